/*
 * One HTTP request and its reply. Each connection has a thread, and a handler reads top to bottom:
 * it takes the body, and then gives the reply. Every wait here fails once the client has gone.
 */
#pragma once

#include "supervisor/gateway/backend.h"

#define EXCHANGE_UNKNOWN_SIZE UINT64_MAX
#define EXCHANGE_PATIENCE_MS 30000 /* For the client's next bytes, or for room for ours. */
#define JSON_TYPE "application/json"

struct exchange {
	const char *method;
	const char *target; /* As it was sent, with the query. */
	const char *path;   /* Not decoded. It has no %00. */
	uint64_t size;	    /* Of the body, or EXCHANGE_UNKNOWN_SIZE. */

	/* The token is `Authorization: Bearer`'s, or empty. Only cubbyd knows whether it is good.
	 */
	struct backend backend;
};

/*
 * One that fails before it has replied has its error sent as JSON, with the headers that it added.
 * After that, failing cuts the connection, so that the client cannot take the reply for whole.
 */
typedef int exchange_handler(struct exchange *exchange, struct error *err);

/* NULL if there is none. A parameter is decoded, and is "" if it has no value. */
const char *exchange_header(const struct exchange *exchange, const char *name);
const char *exchange_parameter(const struct exchange *exchange, const char *name);

/* These stop at a visit that returns -1, and then do so too. */
typedef int exchange_visitor(void *context, const char *name, const char *value);
int exchange_each_header(const struct exchange *exchange, exchange_visitor *visit, void *context);
int exchange_each_parameter(const struct exchange *exchange, exchange_visitor *visit,
			    void *context);

/* Whether a header such as Accept or Content-Type names this type, among any others. */
bool exchange_lists(const struct exchange *exchange, const char *header, const char *type);

/* The body's next piece, which lasts until the next call here. Returns its size: 0 at the end. */
ssize_t exchange_read(struct exchange *exchange, const char **ret_piece, struct error *err)
	must_check;

/* For a body that is a conversation: it may now pause this long, as often as it likes. */
void exchange_allow_pauses(struct exchange *exchange, int64_t pause_ms);

/*
 * All of it, with a NUL after, for as long as the exchange lasts. Past max_size it is
 * transfer_too_large. It is charged as by exchange_charge().
 */
const char *exchange_read_all(struct exchange *exchange, size_t max_size, size_t *ret_size,
			      struct error *err) must_check;

/*
 * Counts memory against the gateway's bound, until the exchange ends. The first 128 KiB are always
 * granted. More takes a good token, and comes from its tenant's share.
 */
int exchange_charge(struct exchange *exchange, size_t size, struct error *err) must_check;

/* Fails unless cubbyd knows the token. For a handler that would otherwise work before it calls. */
int exchange_authenticate(struct exchange *exchange, struct error *err) must_check;

/* For the reply. Both strings are copied. One with a line break is left out. */
void exchange_add_header(struct exchange *exchange, const char *name, const char *value);

/*
 * Whole replies. Any unread body is passed over. `type` may be NULL. They return 0, for a handler
 * to return. The second takes memory from malloc(), the third memory that is never freed, and the
 * fourth a regular file.
 */
int exchange_reply(struct exchange *exchange, unsigned status, const char *type, const void *body,
		   size_t size);
int exchange_reply_owned(struct exchange *exchange, unsigned status, const char *type, void *body,
			 size_t size);
int exchange_reply_lasting(struct exchange *exchange, unsigned status, const char *type,
			   const void *body, size_t size);
int exchange_reply_file(struct exchange *exchange, unsigned status, const char *type, int file,
			uint64_t offset, uint64_t size);

bool exchange_has_replied(const struct exchange *exchange); /* Or has begun to. */

/* The error as JSON, under its code's status unless that is given. */
int exchange_reply_error(struct exchange *exchange, unsigned status, const struct error *err);
unsigned exchange_status_of(enum error_code code);

/*
 * A reply in pieces, each sent at once; it ends when the handler returns. Of a known size, the last
 * piece is held back until then, so that a late failure still shows. For HEAD, writing fails.
 */
int exchange_begin(struct exchange *exchange, unsigned status, const char *type, uint64_t size,
		   struct error *err) must_check;
int exchange_write(struct exchange *exchange, const void *data, size_t size, struct error *err)
	must_check;

/* Writes all that a pipe or a socket gives, to its end. */
int exchange_write_from(struct exchange *exchange, int source, struct error *err) must_check;

/*
 * Replies 101, with the headers that were added. Then `run` has the connection, without its TLS, on
 * a thread of its own; it is closed afterwards. `early` is what the client had already sent.
 * `run` is called exactly once, and with -1 if the upgrade failed.
 */
typedef void exchange_tunnel(void *context, int socket, const char *early, size_t early_size);
int exchange_upgrade(struct exchange *exchange, exchange_tunnel *run, void *context);
