/* The sandbox's resolver, over UDP and TCP. */
#include "supervisor/egress/lookup.h"

#include <sys/uio.h>

#define MAX_QUERY 1232
#define MAX_CLIENTS 128 /* A new one takes the place of the oldest. */
#define BATCH 64	/* So that a flood cannot hold up connections. */

static struct client {
	struct watch watch;
	uint64_t serial;
	size_t held, unanswered;
	bool ended;
	uint8_t buffer[2 + MAX_QUERY];
} clients[MAX_CLIENTS];

static uint64_t accepted;

static void deliver_datagram(const struct asker *asker, const uint8_t *reply, size_t size)
{
	if (size > 0)
		(void)sendto(BROKER_FD(DNS_UDP), reply, size, 0, &asker->peer.any,
			     sizeof asker->peer.ipv4);
}

static void read_datagrams(struct watch *watch, uint32_t events)
{
	struct asker asker = { deliver_datagram };
	uint8_t query[MAX_QUERY];
	ssize_t size = 0;

	(void)events;
	for (int i = 0; i < BATCH && size >= 0; i++) {
		size = recvfrom(watch->fd, query, sizeof query, 0, &asker.peer.any,
				&(socklen_t){ sizeof asker.peer });
		if (size > 0)
			lookup_start(&asker, query, (size_t)size);
	}
}

/* A client that leaves a whole socket buffer of answers unread is dropped. */
static void deliver_stream(const struct asker *asker, const uint8_t *reply, size_t size)
{
	struct client *client = &clients[asker->connection % MAX_CLIENTS];
	struct iovec parts[] = { { &(uint16_t){ htons((uint16_t)size) }, 2 },
				 { (void *)reply, size } };

	if (client->serial != asker->connection || client->watch.fd < 0)
		return;
	client->unanswered--;
	if (size == 0 || writev(client->watch.fd, parts, 2) != (ssize_t)size + 2 ||
	    (client->ended && client->unanswered == 0))
		close_owned(&client->watch.fd);
}

static void read_stream(struct watch *watch, uint32_t events)
{
	struct client *client = (struct client *)watch;
	const struct asker asker = { deliver_stream, true, .connection = client->serial };
	ssize_t got = read(watch->fd, client->buffer + client->held,
			   sizeof client->buffer - client->held);

	(void)events;
	if (got < 0 && errno == EAGAIN)
		return;
	/* The end of its queries, or one that is too long. It may still be owed answers. */
	if (got <= 0) {
		client->ended = true;
		if (client->unanswered == 0 || got < 0 || loop_watch(watch, EPOLLONESHOT) < 0)
			close_owned(&watch->fd);
		return;
	}
	for (client->held += (size_t)got; client->held >= 2 && watch->fd >= 0;) {
		size_t size = 2 + (size_t)(client->buffer[0] << 8 | client->buffer[1]);

		if (size > client->held)
			break;
		client->unanswered++;
		lookup_start(&asker, client->buffer + 2, size - 2);
		memmove(client->buffer, client->buffer + size, client->held -= size);
	}
}

static void accept_client(struct watch *watch, uint32_t events)
{
	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK);
	struct client *client = &clients[accepted % MAX_CLIENTS];

	(void)events;
	if (fd < 0)
		return;
	if (accepted >= MAX_CLIENTS)
		close_owned(&client->watch.fd);
	*client = (struct client){ { fd, read_stream }, accepted++ };
	if (loop_watch(&client->watch, EPOLLIN) < 0)
		close_owned(&client->watch.fd);
}

int nameserver_open(void)
{
	static struct watch datagrams = { .ready = read_datagrams },
			    streams = { .ready = accept_client };

	datagrams.fd = BROKER_FD(DNS_UDP);
	streams.fd = BROKER_FD(DNS_TCP);
	return loop_watch(&datagrams, EPOLLIN) < 0 ? -1 : loop_watch(&streams, EPOLLIN);
}
