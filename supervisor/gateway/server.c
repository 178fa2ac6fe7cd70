#include "supervisor/gateway/server.h"

#include "supervisor/gateway/site.h"

#include <sys/param.h>
#include <sys/socket.h>

#define BUFFER_SIZE \
	(128 * KIB) /* For each connection: a request's head, and a piece of its body. */
#define THREAD_STACK_SIZE (256 * KIB)
#define IDLE_MS 120000 /* Longer than clients and load balancers keep a connection unused. */
#define PASS_OVER_MS 10000
#define PASS_OVER_SIZE MIB
#define TLS_VERSIONS "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"

static _Thread_local struct passage *starting;

static void run_handler(void)
{
	struct passage *passage = starting;
	struct error err;
	int result = exchange_open(passage, &err) < 0 ? -1 : site_serve(&passage->exchange, &err);

	if (result >= 0 && !passage->response)
		result = fail(&err, ERR_UNAVAILABLE, "the gateway is out of memory; try again");
	if (result < 0 && !passage->response)
		(void)exchange_reply_error(&passage->exchange, 0, &err);
	passage->failed = result < 0;
	passage->finished = true;
}

static void resume(struct passage *passage)
{
	struct connection *connection = passage->connection;

	connection->deadline = NO_DEADLINE;
	if (!passage->begun) {
		passage->begun = true;
		starting = passage;
		connections_prepare(connection, run_handler);
	}
	if (!passage->finished)
		(void)swapcontext(&connection->library, &connection->handler);
}

void server_yield(struct passage *passage)
{
	if (!passage->over)
		(void)swapcontext(&passage->connection->handler, &passage->connection->library);
}

static void finish(struct passage *passage)
{
	passage->over = true;
	passage->room = NULL;
	if (passage->begun)
		resume(passage);
}

ssize_t server_fill(void *context, uint64_t position, char *room, size_t size)
{
	struct passage *passage = context;

	passage->room = room;
	passage->room_size = size;
	passage->filled = 0;
	resume(passage);
	if (position + passage->filled == passage->reply_size)
		finish(passage);
	if (passage->failed || (!passage->filled && passage->reply_size != EXCHANGE_UNKNOWN_SIZE))
		return MHD_CONTENT_READER_END_WITH_ERROR;
	return passage->filled > 0 ? (ssize_t)passage->filled : MHD_CONTENT_READER_END_OF_STREAM;
}

static enum MHD_Result send_reply(struct passage *passage)
{
	passage->connection->deadline =
		NO_DEADLINE; /* The kernel times a client that does not read. */
	return passage->response
		       ? MHD_queue_response(passage->library, passage->status, passage->response)
		       : MHD_NO;
}

/*
 * The library can reply before a body, and then hangs up, or else after it. So when a handler wants
 * no more of one that is short or has begun, the rest is passed over, for a while.
 */
static enum MHD_Result await_body(struct passage *passage)
{
	if (!passage->response && !passage->finished) {
		connections_await(passage->connection, passage->allowance_ms);
		return MHD_YES;
	}
	if (!passage->reading && (passage->exchange.size > PASS_OVER_SIZE ||
				  exchange_header(&passage->exchange, "Expect")))
		return send_reply(passage);
	passage->reading = true;
	connections_await(passage->connection, PASS_OVER_MS);
	return MHD_YES;
}

/* Each byte buys a millisecond, so a body that trickles in runs out of time. */
static enum MHD_Result take_piece(struct passage *passage, const char *piece, size_t size)
{
	if (passage->response || passage->finished)
		return MHD_YES;
	passage->allowance_ms =
		passage->pause_ms
			?: MIN(deadline_left_ms(passage->connection->deadline) + (int64_t)size,
			       EXCHANGE_PATIENCE_MS);
	passage->piece = piece;
	passage->piece_size = size;
	resume(passage);
	return await_body(passage);
}

/* Called once with the head, then with each piece of the body, and then once more. */
static enum MHD_Result on_request(void *unused, struct MHD_Connection *library, const char *path,
				  const char *method, const char *version, const char *piece,
				  size_t *size, void **context)
{
	struct passage *passage = *context;
	const size_t taken = *size;

	(void)unused, (void)library, (void)path, (void)version;
	*size = 0;
	if (!passage)
		return MHD_NO;
	if (!passage->exchange.method) {
		passage->exchange.method = method;
		if (!exchange_header(&passage->exchange, "Content-Length") &&
		    !exchange_header(&passage->exchange, "Transfer-Encoding"))
			return MHD_YES;
		resume(passage);
		return await_body(passage);
	}
	if (taken > 0)
		return take_piece(passage, piece, taken);
	passage->read_whole = true;
	if (!passage->response)
		resume(passage);
	return send_reply(passage);
}

/* The only callback that sees the target before it is decoded. */
static void *on_target(void *unused, const char *target, struct MHD_Connection *library)
{
	struct connection *connection =
		MHD_get_connection_info(library, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
			->socket_context;
	const size_t length = strlen(target);
	struct passage *passage = connection ? calloc(1, sizeof *passage + 2 * (length + 1)) : NULL;
	char *copy;

	(void)unused;
	if (!passage)
		return NULL;
	copy = (char *)(passage + 1);
	passage->exchange.target = memcpy(copy, target, length);
	passage->exchange.path = memcpy(copy + length + 1, target, strcspn(target, "?"));
	passage->library = library;
	passage->connection = connection;
	passage->allowance_ms = EXCHANGE_PATIENCE_MS;
	STAILQ_INIT(&passage->headers);
	connection->deadline = MIN(connection->deadline, deadline_in(EXCHANGE_PATIENCE_MS));
	return passage;
}

/* Closing on unread bytes sends a reset, which could overtake the reply. */
static void linger(struct connection *connection)
{
	struct pollfd event = { connection->socket, POLLIN };

	connections_await(connection, PASS_OVER_MS);
	while (!connection->cut && poll(&event, 1, -1) > 0 &&
	       recv(event.fd, NULL, MIB, MSG_TRUNC | MSG_DONTWAIT) > 0)
		continue;
}

static void on_completion(void *unused, struct MHD_Connection *library, void **context,
			  enum MHD_RequestTerminationCode how)
{
	struct passage *passage = *context;

	(void)unused, (void)library;
	if (!passage)
		return;
	finish(passage);
	exchange_close(passage);
	if (passage->response && !passage->reading && !passage->read_whole &&
	    how != MHD_REQUEST_TERMINATED_READ_ERROR)
		linger(passage->connection);
	if (!passage->upgraded)
		connections_await(passage->connection, IDLE_MS);
	free(passage);
	*context = NULL;
}

static void on_connection(void *unused, struct MHD_Connection *library, void **context,
			  enum MHD_ConnectionNotificationCode what)
{
	int socket =
		MHD_get_connection_info(library, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;

	(void)unused;
	if (what == MHD_CONNECTION_NOTIFY_CLOSED && *context)
		connections_remove(*context);
	else if (what == MHD_CONNECTION_NOTIFY_STARTED && !(*context = connections_add(socket)))
		(void)shutdown(socket, SHUT_RDWR);
}

int server_start(int listener, const GatewaySetup *setup, struct error *err)
{
	const bool tls = *setup->certificate;
	const struct MHD_OptionItem plain[] = { { MHD_OPTION_END } }, secure[] = {
		{ MHD_OPTION_HTTPS_MEM_CERT, 0, setup->certificate },
		{ MHD_OPTION_HTTPS_MEM_KEY, 0, setup->key },
		{ MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_VERSIONS },
		{ MHD_OPTION_END },
	};
	const struct MHD_OptionItem options[] = {
		{ MHD_OPTION_LISTEN_SOCKET, listener },
		{ MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS + CLOSING_CONNECTIONS },
		{ MHD_OPTION_CONNECTION_MEMORY_LIMIT, BUFFER_SIZE },
		{ MHD_OPTION_THREAD_STACK_SIZE, THREAD_STACK_SIZE },
		{ MHD_OPTION_SIGPIPE_HANDLED_BY_APP, true },
		{ MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)on_connection },
		{ MHD_OPTION_URI_LOG_CALLBACK, (intptr_t)on_target },
		{ MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_completion },
		{ MHD_OPTION_END },
	};

	if (MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
				     MHD_USE_ITC | MHD_ALLOW_UPGRADE | (tls ? MHD_USE_TLS : 0),
			     0, NULL, NULL, on_request, NULL, MHD_OPTION_ARRAY, options,
			     MHD_OPTION_ARRAY, tls ? secure : plain, MHD_OPTION_END))
		return 0;
	if (tls)
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"cannot use --tls-cert and --tls-key: both must be PEM, and the key must "
			"be the certificate's and have no passphrase");
	return fail(err, ERR_UNAVAILABLE, "cannot start serving HTTP: %m");
}
