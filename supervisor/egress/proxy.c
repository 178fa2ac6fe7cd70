/*
 * The policy's upstream proxy, by CONNECT. It is given the address that was judged and not the
 * name, which it could resolve to something else.
 */
#include "supervisor/egress/flow.h"

#include "supervisor/egress/tunnel.h"

#include <ares.h>
#include <arpa/nameser.h>
#include <stdio.h>

#define MAX_REPLY (16 * KIB)
#define REPLY_MS 130000 /* As long as a client's own connect() lasts. */
#define MAX_AGE_S 60

/* The proxy's addresses. A flow that cannot reach one tries the next. */
static struct address known[RESOLVER_MAX_ADDRESSES];
static size_t n_known, preferred;
static int64_t stale;

static void give_up(struct flow *flow, const char *reason)
{
	admission_note(flow, "unavailable", reason);
	flow_answer(flow, SYN_UNREACHABLE);
}

static void dial_known(struct flow *flow)
{
	if (flow->revoked) {
		flow_end(flow, false);
		return;
	}
	if (flow->attempt < n_known && flow->attempt < 4) {
		dial_address(flow, &known[(preferred + flow->attempt) % n_known],
			     (uint16_t)broker.uplink->proxy->port);
		return;
	}
	stale = 0;
	give_up(flow, "it is allowed, but the policy's upstream_proxy cannot be reached");
}

static void found_ipv6(void *context, int status, int timeouts, unsigned char *reply, int size);

/* A flow with no socket yet has no deadline and gets no event, so it is still there. */
static void found(struct flow *flow, int type, int status, const uint8_t *reply, int size)
{
	uint32_t ttl = 0;
	size_t count =
		status == ARES_SUCCESS ? resolver_addresses(reply, size, type, known, &ttl) : 0;

	if (count == 0 && type == ns_t_a && (status == ARES_SUCCESS || status == ARES_ENODATA)) {
		resolver_ask(broker.uplink->proxy->host, ns_t_aaaa, found_ipv6, flow);
		return;
	}
	if (count > 0) {
		n_known = count;
		stale = deadline_in(1000 * (ttl < MAX_AGE_S ? ttl : MAX_AGE_S));
	}
	dial_known(flow);
}

static void found_ipv4(void *context, int status, int timeouts, unsigned char *reply, int size)
{
	(void)timeouts;
	found(context, ns_t_a, status, reply, size);
}

static void found_ipv6(void *context, int status, int timeouts, unsigned char *reply, int size)
{
	(void)timeouts;
	found(context, ns_t_aaaa, status, reply, size);
}

void proxy_dial(struct flow *flow)
{
	const char *host = streq(broker.uplink->proxy->host, "localhost")
				   ? "127.0.0.1"
				   : broker.uplink->proxy->host;
	struct address literal;

	if (address_parse(host, strlen(host), &literal)) {
		known[0] = literal;
		n_known = 1;
	} else if (deadline_left_ms(stale) == 0) {
		resolver_refresh();
		resolver_ask(host, ns_t_a, found_ipv4, flow);
		return;
	}
	dial_known(flow);
}

void proxy_unreachable(struct flow *flow)
{
	flow->attempt++;
	dial_known(flow);
}

void proxy_request(struct flow *flow)
{
	const char *authorization = broker.uplink->proxy->authorization;
	struct host far = { .address = flow->syn.destination, .port = flow->syn.port };
	auto_free char *request = NULL;
	char target[HOST_TEXT];
	int size;

	(void)host_format(&far, target);
	size = asprintf(&request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s%s%s\r\n", target, target,
			*authorization ? "Proxy-Authorization: " : "", authorization,
			*authorization ? "\r\n" : "");
	preferred += flow->attempt;
	flow->state = FLOW_TUNNELLING;
	flow_set_deadline(flow, deadline_in(REPLY_MS));
	if (size < 0)
		request = NULL;
	if (size < 0 || send(flow->ends[OUTER].watch.fd, request, (size_t)size, 0) != size)
		give_up(flow, "it is allowed, but the policy's upstream_proxy hung up");
}

/* Takes the reply's head and no more: what follows is the server's, if it speaks first. */
void proxy_read_reply(struct flow *flow, bool hung_up)
{
	static uint8_t head[MAX_REPLY];
	int fd = flow->ends[OUTER].watch.fd, status = 0;
	ssize_t got = recv(fd, head, sizeof head, MSG_PEEK);
	size_t size = got > 0 ? tunnel_reply_size(head, (size_t)got, &status) : 0;
	char reason[100];

	if (size == 0 && !hung_up && got < (ssize_t)sizeof head)
		return;
	if (size > 0 && status / 100 == 2 && recv(fd, head, size, 0) == (ssize_t)size) {
		flow_answer(flow, SYN_ACCEPT);
		return;
	}
	/* Only the number is shown: the proxy's own words could repeat the credentials. */
	(void)snprintf(
		reason, sizeof reason,
		status ? "it is allowed, but the policy's upstream_proxy answered %d"
		       : "it is allowed, but the policy's upstream_proxy gave no proper answer",
		status);
	admission_note(flow, "unavailable", reason);
	flow_answer(flow, SYN_RESET);
}
