/*
 * The TLS of an upgraded connection. libmicrohttpd 0.9.75 would do this itself, but has no memory
 * left for it by then, and so moves four bytes at a time.
 */
#include "supervisor/gateway/server.h"

#include <gnutls/gnutls.h>
#include <sys/socket.h>

#define RECORD_SIZE (16 * KIB)

struct tls_way {
	size_t start, end;
	char bytes[RECORD_SIZE];
};

struct tls_pump {
	gnutls_session_t session;
	struct pollfd secure, plain; /* What to wait for, if nothing moves. */
	struct tls_way in, out;
	bool moved, over;
	bool deaf; /* The plain end takes no more, but may have more to say. */
};

/* Both return how many bytes a call has moved. */

static size_t moved_secure(struct tls_pump *pump, ssize_t n)
{
	if (n == GNUTLS_E_AGAIN || n == GNUTLS_E_INTERRUPTED)
		pump->secure.events |=
			gnutls_record_get_direction(pump->session) ? POLLOUT : POLLIN;
	else if (n <= 0)
		pump->over = true;
	pump->moved |= n > 0;
	return n > 0 ? (size_t)n : 0;
}

static size_t moved_plain(struct tls_pump *pump, ssize_t n, short event, bool *ended)
{
	if (n < 0 && errno == EAGAIN)
		pump->plain.events = (short)(pump->plain.events | event);
	else if (n <= 0)
		*ended = true;
	pump->moved |= n > 0;
	return n > 0 ? (size_t)n : 0;
}

static void pump_in(struct tls_pump *pump)
{
	struct tls_way *way = &pump->in;

	if (way->start == way->end) {
		way->start = 0;
		way->end = moved_secure(pump,
					gnutls_record_recv(pump->session, way->bytes, RECORD_SIZE));
	}
	if (way->start < way->end)
		way->start += moved_plain(pump,
					  send(pump->plain.fd, way->bytes + way->start,
					       way->end - way->start, MSG_DONTWAIT | MSG_NOSIGNAL),
					  POLLOUT, &pump->deaf);
}

/* GnuTLS wants a send that could not finish repeated with the same arguments. */
static void pump_out(struct tls_pump *pump)
{
	struct tls_way *way = &pump->out;

	if (way->start == way->end) {
		way->start = 0;
		way->end = moved_plain(pump,
				       recv(pump->plain.fd, way->bytes, RECORD_SIZE, MSG_DONTWAIT),
				       POLLIN, &pump->over);
	}
	if (way->start < way->end)
		way->start += moved_secure(pump, gnutls_record_send(pump->session,
								    way->bytes + way->start,
								    way->end - way->start));
}

static void await(struct tls_pump *pump)
{
	struct pollfd events[] = { pump->secure, pump->plain };

	if (!events[1].events)
		events[1].fd = -1;
	(void)poll(events, ARRAY_LEN(events), -1);
	pump->over = events[0].revents & POLLERR;
	/* Behind bytes that nobody takes, this is all that shows that the client has gone. */
	pump->over |= (events[0].revents & POLLHUP) && !(events[0].events & POLLIN);
}

void exchange_pump_tls(void *session, int secure, int plain)
{
	struct tls_pump pump = { session, { secure }, { plain } };

	while (!pump.over) {
		pump.moved = false;
		pump.secure.events = pump.plain.events = 0;
		if (!pump.deaf)
			pump_in(&pump);
		pump_out(&pump);
		if (!pump.moved && !pump.over)
			await(&pump);
	}
}
