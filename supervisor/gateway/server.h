/* Between libmicrohttpd, which calls back, and the handlers, which wait. */
#pragma once

#include "proto/gateway.pb-c.h"
#include "supervisor/gateway/connections.h"
#include "supervisor/gateway/exchange.h"

#include <microhttpd.h>

struct reply_header {
	STAILQ_ENTRY(reply_header) link;
	char *value;
	char name[];
};

/* The whole of an exchange. Only server.c and the exchange functions see more than its first part.
 */
struct passage {
	struct exchange exchange;
	struct MHD_Connection *library;
	struct connection *connection;
	bool begun, finished, failed; /* Said of its handler. */
	bool over;		      /* The client has gone, or has had all that it will. */
	char *tenant;		      /* Its token's, once cubbyd has been asked. */

	size_t uncharged, charged; /* Of memory. Only the second counts against the bound. */
	LIST_ENTRY(passage) charged_link;

	const char *piece; /* Of the body, not yet taken. */
	size_t piece_size;
	bool reading, read_whole;
	int64_t allowance_ms; /* How much longer the body may keep the gateway waiting. */
	int64_t pause_ms;     /* What any piece buys, if not 0. */
	char *body;

	STAILQ_HEAD(, reply_header) headers;
	struct MHD_Response *response;
	unsigned status;
	uint64_t reply_size;
	char *room; /* For the reply's next piece. NULL if no more is wanted. */
	size_t room_size, filled;

	exchange_tunnel *tunnel; /* Until it has been called. */
	void *tunnel_context;
	bool upgraded;
};

static inline struct passage *passage_of(const struct exchange *exchange)
{
	return (struct passage *)exchange;
}

/* Takes the listener. `setup` must last. */
int server_start(int listener, const GatewaySetup *setup, struct error *err) must_check;

/* From a handler: lets the library go on until it has a piece, or room for one, or is done. */
void server_yield(struct passage *passage);

/* For MHD_create_response_from_callback(). */
ssize_t server_fill(void *context, uint64_t position, char *room, size_t size);

/* In exchange_request.c. Fills in the first part, and refuses what HTTP does not allow. */
int exchange_open(struct passage *passage, struct error *err) must_check;
void exchange_close(struct passage *passage);

/* In exchange_memory.c. Gives back all that exchange_charge() has counted. */
void exchange_release(struct passage *passage);

/* In exchange_tls.c. Copies between a session's socket and a plain one, until either ends. */
void exchange_pump_tls(void *session, int secure, int plain);
