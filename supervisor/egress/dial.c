/* Reaching the far end, at exactly the address that was judged, before the client's connect() ends.
 */
#include "supervisor/egress/flow.h"

#include <netinet/tcp.h>

/*
 * Until a flow ends cleanly, closing resets it: if the broker is killed, no one takes a cut stream
 * for a whole one. Keep-alives find a peer that vanished, and hold the place in a NAT on the way.
 */
int dial_set_options(int fd)
{
	if (setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
		       sizeof(struct linger)) < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int)) < 0 ||
	    setsockopt(fd, SOL_TCP, TCP_KEEPIDLE, &(int){ 120 }, sizeof(int)) < 0)
		return -1;
	return setsockopt(fd, SOL_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
}

static void dial_failed(struct flow *flow, int cause)
{
	static const struct address ipv6_loopback = { { [15] = 1 } };

	close_owned(&flow->ends[OUTER].watch.fd);
	if (flow->proxied) {
		proxy_unreachable(flow);
	} else if (flow->to_host_port && flow->attempt++ == 0) {
		dial_address(flow, &ipv6_loopback, flow->syn.port);
	} else {
		admission_note(flow, "unavailable", "");
		flow_answer(flow, cause == ECONNREFUSED || flow->to_host_port ? SYN_RESET
									      : SYN_UNREACHABLE);
	}
}

static void dial_ready(struct watch *watch, uint32_t events)
{
	struct flow *flow = ((struct end *)watch)->flow;
	int cause = 0;

	/* There will be no other event for what the server says before the client is accepted. */
	flow->ends[OUTER].readable |= (events & ~EPOLLOUT) != 0;
	if (flow->state == FLOW_TUNNELLING)
		proxy_read_reply(flow, events & (EPOLLRDHUP | EPOLLHUP));
	if (flow->state != FLOW_DIALLING)
		return;
	if (events & (EPOLLERR | EPOLLHUP))
		(void)getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &cause,
				 &(socklen_t){ sizeof cause });
	/* These two mean that it did connect, and the far end then reset it at once. */
	flow->ends[OUTER].broken = !flow->proxied && (cause == ECONNRESET || cause == EPIPE);
	if ((events & (EPOLLERR | EPOLLHUP)) && !flow->ends[OUTER].broken)
		dial_failed(flow, cause);
	else if (flow->proxied)
		proxy_request(flow);
	else
		flow_answer(flow, SYN_ACCEPT);
}

void dial_address(struct flow *flow, const struct address *address, uint16_t port)
{
	struct watch *watch = &flow->ends[OUTER].watch;
	union endpoint far;
	socklen_t size = endpoint_make(&far, address, port);

	*watch = (struct watch){ socket(far.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0),
				 dial_ready };
	if (watch->fd >= 0)
		flow_limit_buffers(watch->fd);
	if (watch->fd < 0 || dial_set_options(watch->fd) < 0 ||
	    (connect(watch->fd, &far.any, size) < 0 && errno != EINPROGRESS) ||
	    loop_watch(watch, FLOW_EVENTS) < 0)
		dial_failed(flow, errno);
}

void dial_start(struct flow *flow)
{
	const struct address loopback = address_from_ipv4((uint8_t[]){ 127, 0, 0, 1 });
	const struct address *address = flow->to_host_port ? &loopback : &flow->syn.destination;

	flow->proxied = broker.uplink->proxy && !flow->host_owns &&
			verdict_is_public(broker.rules, address);
	if (flow->proxied)
		proxy_dial(flow);
	else
		dial_address(flow, address, flow->syn.port);
}
