/*
 * One MCP message and its reply, on either transport. Nothing is kept from one to the next, so a
 * handshake changes nothing, and each request says which revision it speaks.
 */
#pragma once

#include "supervisor/gateway/backend.h"
#include "supervisor/gateway/decode.h"

#include <pthread.h>
#include <sys/queue.h>

#define MCP_MAX_MESSAGE (16 * MIB)
#define MCP_SANDBOX_TEXT 64
#define MCP_URL_TEXT 512

enum mcp_error {
	MCP_PARSE_ERROR = -32700,
	MCP_INVALID_REQUEST = -32600,
	MCP_METHOD_NOT_FOUND = -32601,
	MCP_INVALID_PARAMS = -32602,
	MCP_INTERNAL_ERROR = -32603,
	MCP_HEADER_MISMATCH = -32020,
	MCP_UNSUPPORTED_VERSION = -32022,
};

/* The one sandbox that a model is held to: `sandbox`, or else the own one of backend.agent. */
struct mcp_pin {
	const char *sandbox, *template; /* Either may be empty. */
	bool remembers;			/* It serves more than one request. */
	pthread_mutex_t lock;
	char found[MCP_SANDBOX_TEXT]; /* The agent's, once it is known. */
};

/* What HTTP repeats of a message. Any may be NULL. */
struct mcp_headers {
	const char *version, *method, *name;
};

struct mcp_request;

/* Any but the first may be NULL. */
struct mcp_transport {
	/* Sends a notification. NULL text only shows that the request is alive. */
	int (*notify)(struct mcp_request *request, const char *text, struct error *err);
	int (*charge)(struct mcp_request *request, size_t size, struct error *err);
	int (*locate)(struct mcp_request *request, const Token *link, char url[MCP_URL_TEXT],
		      struct error *err);
};

struct mcp_request {
	/* The transport sets these, and leaves the rest zero. */
	const struct mcp_transport *transport;
	struct backend backend;
	struct mcp_pin *pin;
	const struct mcp_headers *headers; /* NULL on the standard streams. */

	json_t *message, *id, *params; /* With no id, and no error, there is no reply. */
	const char *method;
	bool stateless; /* Revision 2026-07-28. */

	enum mcp_error error; /* 0 if there is none. */
	char *reply;	      /* One line, with its newline. NULL if it was cancelled. */
	size_t reply_size;

	bool authenticated; /* cubbyd has taken the token. */

	/* While it can be cancelled by a notification. */
	const char *scope;
	int cancel_fd;
	_Atomic bool cancelled;
	LIST_ENTRY(mcp_request) link;
};

/* Checks the message. If it is refused, this sets `error` and `reply`. */
void mcp_parse(struct mcp_request *request, const char *text, size_t size);

/* Whether mcp_answer() would call cubbyd. */
bool mcp_may_wait(const struct mcp_request *request);

/* Does what it asks, and sets `reply` if one is due. */
void mcp_answer(struct mcp_request *request);

/* Sets `error` and `reply`. Returns -1. */
int mcp_refuse(struct mcp_request *request, enum mcp_error code, const char *format, ...)
	printf_like(3, 4);

void mcp_request_done(struct mcp_request *request);

/*
 * Until mcp_request_done(), a notification with the same token and `scope` can cancel it. If that
 * cannot be arranged, it is refused.
 */
int mcp_allow_cancel(struct mcp_request *request) must_check;

/* The string at `key`, or NULL if it is something else, or has a NUL in it. */
const char *mcp_string(const json_t *object, const char *key);

/* Whether it can be a request's id, or a progress token. */
bool mcp_id_ok(const json_t *id);

/* Fails if `pin` and backend.agent do not go together. */
int mcp_check_pin(const struct mcp_request *request, struct error *err) must_check;
