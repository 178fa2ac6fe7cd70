/* The ways in which a handler can reply. */
#include "supervisor/gateway/server.h"

#include "supervisor/json.h"
#include "supervisor/thread.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/param.h>

#define PIECE_SIZE (256 * KIB)
#define TUNNEL_STACK_SIZE (512 * KIB)

unsigned exchange_status_of(enum error_code code)
{
	static const unsigned statuses[] = {
		[ERR_INTERNAL] = 500,
		[ERR_INVALID_ARGUMENT] = 400,
		[ERR_INVALID_PATH] = 400,
		[ERR_UNAUTHENTICATED] = 401,
		[ERR_DENIED] = 403,
		[ERR_NOT_FOUND] = 404,
		[ERR_FILE_NOT_FOUND] = 404,
		[ERR_BUSY] = 409,
		[ERR_IN_USE] = 409,
		[ERR_INVALID_STATE] = 409,
		[ERR_TRANSFER_TOO_LARGE] = 413,
		[ERR_IMPORT_TOO_LARGE] = 413,
		[ERR_EXPORT_TOO_LARGE] = 413,
		[ERR_LIMIT_REACHED] = 429,
		[ERR_DISK_FULL] = 507,
		[ERR_UNAVAILABLE] = 503,
	};

	return statuses[code];
}

void exchange_add_header(struct exchange *exchange, const char *name, const char *value)
{
	struct reply_header *header = malloc(sizeof *header + strlen(name) + strlen(value) + 2);

	if (!header)
		abort(); /* The reply might be unsafe without it. */
	header->value = stpcpy(header->name, name) + 1;
	(void)stpcpy(header->value, value);
	STAILQ_INSERT_TAIL(&passage_of(exchange)->headers, header, link);
}

/* The library refuses a header with a line break. `response` is NULL for want of memory. */
static int settle(struct exchange *exchange, unsigned status, const char *type,
		  struct MHD_Response *response)
{
	struct passage *passage = passage_of(exchange);
	const struct reply_header *header;

	if (passage->response)
		abort();
	if (response && type)
		(void)MHD_add_response_header(response, "Content-Type", type);
	for (header = STAILQ_FIRST(&passage->headers); response && header;
	     header = STAILQ_NEXT(header, link))
		(void)MHD_add_response_header(response, header->name, header->value);
	passage->response = response;
	passage->status = status;
	return 0;
}

int exchange_reply(struct exchange *exchange, unsigned status, const char *type, const void *body,
		   size_t size)
{
	return settle(exchange, status, type,
		      MHD_create_response_from_buffer(size, (void *)body, MHD_RESPMEM_MUST_COPY));
}

int exchange_reply_owned(struct exchange *exchange, unsigned status, const char *type, void *body,
			 size_t size)
{
	struct MHD_Response *response =
		MHD_create_response_from_buffer(size, body, MHD_RESPMEM_MUST_FREE);

	if (!response)
		free(body);
	return settle(exchange, status, type, response);
}

int exchange_reply_lasting(struct exchange *exchange, unsigned status, const char *type,
			   const void *body, size_t size)
{
	return settle(exchange, status, type,
		      MHD_create_response_from_buffer(size, (void *)body, MHD_RESPMEM_PERSISTENT));
}

int exchange_reply_file(struct exchange *exchange, unsigned status, const char *type, int file,
			uint64_t offset, uint64_t size)
{
	struct MHD_Response *response = MHD_create_response_from_fd_at_offset64(size, file, offset);

	if (!response)
		(void)close(file);
	return settle(exchange, status, type, response);
}

bool exchange_has_replied(const struct exchange *exchange)
{
	return passage_of(exchange)->response != NULL;
}

int exchange_reply_error(struct exchange *exchange, unsigned status, const struct error *err)
{
	Failure failure = failure_from_error((struct error *)err);
	char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		return 0;
	json_print_message(out, &failure.base);
	(void)fputc('\n', out);
	if (fclose(out) != 0) {
		free(text);
		return 0;
	}
	if (err->code == ERR_UNAUTHENTICATED)
		exchange_add_header(exchange, "WWW-Authenticate", "Bearer realm=\"cubby\"");
	return exchange_reply_owned(exchange, status ? status : exchange_status_of(err->code),
				    JSON_TYPE, text, size);
}

static int client_went(struct error *err)
{
	return fail(err, ERR_UNAVAILABLE, "the client has gone");
}

int exchange_begin(struct exchange *exchange, unsigned status, const char *type, uint64_t size,
		   struct error *err)
{
	struct passage *passage = passage_of(exchange);

	/* A reply of unknown size goes in chunks, through the connection's own buffer. */
	(void)settle(exchange, status, type,
		     MHD_create_response_from_callback(
			     size,
			     size == EXCHANGE_UNKNOWN_SIZE ? 4 * KIB : MIN(size + 1, PIECE_SIZE),
			     server_fill, passage, NULL));
	if (!passage->response)
		return fail(err, ERR_UNAVAILABLE, "the gateway is out of memory; try again");
	/* The library would send a last chunk even where there is no body. This has it close
	 * instead. */
	if (size == EXCHANGE_UNKNOWN_SIZE && (status == 304 || streq(exchange->method, "HEAD")))
		(void)MHD_set_response_options(passage->response, MHD_RF_HTTP_1_0_COMPATIBLE_STRICT,
					       MHD_RO_END);
	passage->reply_size = size;
	server_yield(passage);
	return 0;
}

static void send_piece(struct passage *passage, size_t size)
{
	passage->filled = size;
	server_yield(passage);
}

int exchange_write(struct exchange *exchange, const void *data, size_t size, struct error *err)
{
	struct passage *passage = passage_of(exchange);

	for (size_t done = 0, n; done < size; done += n) {
		if (!passage->room)
			return client_went(err);
		n = MIN(size - done, passage->room_size);
		memcpy(passage->room, (const char *)data + done, n);
		send_piece(passage, n);
	}
	return 0;
}

int exchange_write_from(struct exchange *exchange, int source, struct error *err)
{
	struct passage *passage = passage_of(exchange);

	for (;;) {
		struct pollfd events[] = { { source, POLLIN }, exchange->backend.cancel };
		char surplus;
		ssize_t n;

		if (poll(events, ARRAY_LEN(events), -1) < 0 || !events[0].revents)
			return client_went(err);
		n = passage->room ? read(source, passage->room, passage->room_size)
				  : read(source, &surplus, 1);
		if (n == 0)
			return 0;
		if (n < 0 && errno != EAGAIN)
			return fail(err, ERR_UNAVAILABLE, "cannot read what was to be sent: %m");
		if (n > 0 && !passage->room)
			return client_went(err);
		if (n > 0)
			send_piece(passage, (size_t)n);
	}
}

struct upgraded {
	exchange_tunnel *run;
	void *context;
	struct MHD_UpgradeResponseHandle *handle; /* NULL if the socket is not the library's. */
	int socket;
	size_t early_size;
	char early[];
};

static void *run_tunnel(void *context)
{
	struct upgraded *upgraded = context;

	upgraded->run(upgraded->context, upgraded->socket, upgraded->early, upgraded->early_size);
	if (upgraded->handle)
		(void)MHD_upgrade_action(upgraded->handle, MHD_UPGRADE_ACTION_CLOSE);
	else
		(void)close(upgraded->socket);
	free(upgraded);
	return NULL;
}

static void start_tunnel(struct passage *passage, struct MHD_UpgradeResponseHandle *handle,
			 int socket, const char *early, size_t early_size)
{
	struct upgraded *upgraded = malloc(sizeof *upgraded + early_size);

	if (!upgraded)
		return;
	*upgraded = (struct upgraded){ passage->tunnel, passage->tunnel_context, handle, socket,
				       early_size };
	memcpy(upgraded->early, early, early_size);
	passage->upgraded = thread_start(run_tunnel, upgraded, TUNNEL_STACK_SIZE);
	if (passage->upgraded)
		passage->tunnel = NULL;
	else
		free(upgraded);
}

/* Under TLS, the connection's own thread stays here to encrypt and decrypt. */
static void on_upgrade(void *context, struct MHD_Connection *library, void *unused,
		       const char *early, size_t early_size, int socket,
		       struct MHD_UpgradeResponseHandle *handle)
{
	const union MHD_ConnectionInfo *tls =
		MHD_get_connection_info(library, MHD_CONNECTION_INFO_GNUTLS_SESSION);
	struct passage *passage = context;
	int ends[2];

	(void)unused;
	/* The library has just turned this off. */
	(void)setsockopt(passage->connection->socket, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 },
			 sizeof(int));
	if (!tls) {
		start_tunnel(passage, handle, socket, early, early_size);
	} else if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) {
		start_tunnel(passage, NULL, ends[0], early, early_size);
		if (passage->upgraded)
			exchange_pump_tls(tls->tls_session, passage->connection->socket, ends[1]);
		else
			(void)close(ends[0]);
		(void)close(ends[1]);
	}
	if (tls || !passage->upgraded)
		(void)MHD_upgrade_action(handle, MHD_UPGRADE_ACTION_CLOSE);
}

int exchange_upgrade(struct exchange *exchange, exchange_tunnel *run, void *context)
{
	struct passage *passage = passage_of(exchange);

	passage->tunnel = run;
	passage->tunnel_context = context;
	return settle(exchange, MHD_HTTP_SWITCHING_PROTOCOLS, NULL,
		      MHD_create_response_for_upgrade(on_upgrade, passage));
}
