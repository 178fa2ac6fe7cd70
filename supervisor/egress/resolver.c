/* Fresh queries to the policy's resolvers, or to the host's as they are at that moment, on c-ares.
 */
#include "supervisor/egress/broker.h"

#include <arpa/nameser.h>

#define MAX_SOCKETS (4 * RESOLVERS_MAX)

static struct resolvers resolvers;
static struct watch sockets[MAX_SOCKETS];

static void socket_ready(struct watch *watch, uint32_t events)
{
	ares_process_fd(resolvers.channel, events & ~EPOLLOUT ? watch->fd : ARES_SOCKET_BAD,
			events & EPOLLOUT ? watch->fd : ARES_SOCKET_BAD);
}

static struct watch *find_socket(int fd)
{
	for (size_t i = 0; i < MAX_SOCKETS; i++)
		if (sockets[i].fd == fd)
			return &sockets[i];
	return NULL;
}

/* A socket that cannot be watched only makes its queries time out. */
static void socket_changed(void *context, ares_socket_t fd, int readable, int writable)
{
	struct watch *watch = find_socket(fd) ? find_socket(fd) : find_socket(-1);

	(void)context;
	if (!watch)
		return;
	*watch = (struct watch){ fd, socket_ready };
	if ((!readable && !writable) ||
	    loop_watch(watch, (readable ? EPOLLIN : 0) | (writable ? EPOLLOUT : 0)) < 0)
		loop_unwatch(watch);
}

/* This root is empty, so the keeper opens the file. */
void resolver_refresh(void)
{
	auto_fds struct frame_fds file = { 0 };

	if (broker.uplink->n_resolvers == 0 && keeper_ask_resolvers(&file))
		resolvers_follow(&resolvers, file.count > 0 ? file.fd[0] : -1);
}

int resolver_open(struct error *err)
{
	for (size_t i = 0; i < MAX_SOCKETS; i++)
		sockets[i].fd = -1;
	return resolvers_open(&resolvers, broker.uplink, socket_changed, err);
}

void resolver_ask(const char *name, int type, resolver_answer *answer, void *context)
{
	ares_query(resolvers.channel, name, ns_c_in, type, answer, context);
}

int64_t resolver_tick(void)
{
	struct timeval left;

	if (ares_timeout(resolvers.channel, NULL, &left) && left.tv_sec == 0 && left.tv_usec == 0)
		ares_process_fd(resolvers.channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
	return ares_timeout(resolvers.channel, NULL, &left)
		       ? deadline_in(left.tv_sec * 1000 + left.tv_usec / 1000 + 1)
		       : NO_DEADLINE;
}
