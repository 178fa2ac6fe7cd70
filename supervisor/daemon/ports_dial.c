/* Only init can make a socket in the sandbox's network, and nothing from init is trusted. */
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/ports.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#define INIT_PATIENCE_MS 10000

static const int families[] = { AF_INET, AF_INET6 };

static int option(int socket, int name)
{
	int value;

	return getsockopt(socket, SOL_SOCKET, name, &value, &(socklen_t){ sizeof value }) < 0
		       ? -1
		       : value;
}

static uint64_t network_of(int socket)
{
	uint64_t cookie = 0;

	(void)getsockopt(socket, SOL_SOCKET, SO_NETNS_COOKIE, &cookie,
			 &(socklen_t){ sizeof cookie });
	return cookie;
}

bool ports_socket_ok(int socket, int family, int own_socket)
{
	return option(socket, SO_DOMAIN) == family && option(socket, SO_TYPE) == SOCK_STREAM &&
	       option(socket, SO_PROTOCOL) == IPPROTO_TCP &&
	       network_of(socket) != network_of(own_socket);
}

static int init_failed(const struct instance *instance, struct error *err)
{
	if (errno == ECONNRESET)
		return fail(err, ERR_UNAVAILABLE,
			    "the init of sandbox %s gave no connection, as when an earlier release "
			    "of Cubby has started it; stop the sandbox, and try again",
			    instance->view->id);
	return fail(err, ERR_UNAVAILABLE,
		    "cannot reach the init of sandbox %s: %m; try again, or stop the sandbox",
		    instance->view->id);
}

static int ask_init(const struct instance *instance, struct frame_fds *sockets, int64_t deadline,
		    struct error *err)
{
	auto_close int link =
		message_open_socket(instance->sandbox.init,
				    &INIT_REQUEST(OPEN_SOCKETS, open_sockets, true)->base, NULL);
	auto_message InitEvent *event = link < 0 ? NULL
						 : frame_receive(link, &init_event__descriptor,
								 MAX_INIT_EVENT, sockets, deadline);
	bool ok;

	if (!event)
		return init_failed(instance, err);
	if (event->event_case == INIT_EVENT__EVENT_FAILURE)
		return failure_to_error(event->failure, err);
	ok = event->event_case == INIT_EVENT__EVENT_SOCKETS && sockets->count > 0 &&
	     sockets->count <= ARRAY_LEN(families);
	for (size_t i = 0; ok && i < sockets->count; i++)
		ok = ports_socket_ok(sockets->fd[i], families[i], link);
	return ok ? 0 : fail(err, ERR_INTERNAL, "the sandbox's init sent a malformed event");
}

/* In turn, or a burst would fill init's channel, and commands could not start. */
static int take_sockets(struct instance *instance, struct frame_fds *sockets, struct error *err)
{
	const int64_t deadline = deadline_in(INIT_PATIENCE_MS);
	int result;

	fiber_lock(&instance->ports.asking);
	errno = ETIMEDOUT;
	result = deadline_left_ms(deadline) > 0 ? ask_init(instance, sockets, deadline, err)
						: init_failed(instance, err);
	fiber_unlock(&instance->ports.asking);
	return result;
}

/* With nothing listening, a socket that happens to be given that very port connects to itself. */
static bool has_port(int socket, uint16_t port)
{
	struct sockaddr_in6 own = { 0 }; /* Both families have the port in the same place. */

	(void)getsockname(socket, (struct sockaddr *)&own, &(socklen_t){ sizeof own });
	return own.sin6_port == htons(port);
}

/* Returns 0, ECONNREFUSED or ETIMEDOUT. */
static int connect_one(int socket, int family, uint16_t port, int64_t wait_ms)
{
	const struct sockaddr_in four = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
	const struct sockaddr_in6 six = { AF_INET6, htons(port), 0, IN6ADDR_LOOPBACK_INIT };
	struct pollfd event = { socket, POLLOUT };

	if (fcntl(socket, F_SETFL, O_NONBLOCK) < 0 ||
	    (connect(socket, family == AF_INET ? (const void *)&four : (const void *)&six,
		     family == AF_INET ? sizeof four : sizeof six) < 0 &&
	     errno != EINPROGRESS))
		return ECONNREFUSED;
	if (poll(&event, 1, 0) <= 0 && !fiber_wait(NULL, &event, 1, deadline_in(wait_ms)))
		return ETIMEDOUT;
	if (option(socket, SO_ERROR) != 0 || has_port(socket, port))
		return ECONNREFUSED;
	(void)setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	return 0;
}

int ports_dial(struct instance *instance, uint16_t port, int64_t wait_ms, int *ret_cause,
	       struct error *err)
{
	auto_fds struct frame_fds sockets = { 0 };

	*ret_cause = 0;
	if (take_sockets(instance, &sockets, err) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_LEN(families) && i < sockets.count; i++) {
		*ret_cause = connect_one(sockets.fd[i], families[i], port, wait_ms);
		if (*ret_cause == 0)
			return take_fd(&sockets.fd[i]);
		if (*ret_cause == ETIMEDOUT)
			break;
	}
	return -1;
}
