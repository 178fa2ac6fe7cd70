/* What a handler can learn of a request. */
#include "supervisor/gateway/server.h"

#include <strings.h>
#include <sys/param.h>

#define MAX_HEAD (32 * KIB)
#define BEARER "Bearer "
#define SPACES " \t"

const char *exchange_header(const struct exchange *exchange, const char *name)
{
	return MHD_lookup_connection_value(passage_of(exchange)->library, MHD_HEADER_KIND, name);
}

const char *exchange_parameter(const struct exchange *exchange, const char *name)
{
	const char *value;

	if (!MHD_lookup_connection_value_n(passage_of(exchange)->library, MHD_GET_ARGUMENT_KIND,
					   name, strlen(name), &value, NULL))
		return NULL;
	return value ? value : "";
}

struct tour {
	exchange_visitor *visit;
	void *context;
	int result;
};

static enum MHD_Result visit_one(void *context, enum MHD_ValueKind kind, const char *name,
				 const char *value)
{
	struct tour *tour = context;

	(void)kind;
	tour->result = tour->visit(tour->context, name, value ? value : "");
	return tour->result < 0 ? MHD_NO : MHD_YES;
}

static int visit_all(const struct exchange *exchange, enum MHD_ValueKind kind, struct tour tour)
{
	(void)MHD_get_connection_values(passage_of(exchange)->library, kind, visit_one, &tour);
	return tour.result < 0 ? -1 : 0;
}

int exchange_each_header(const struct exchange *exchange, exchange_visitor *visit, void *context)
{
	return visit_all(exchange, MHD_HEADER_KIND, (struct tour){ visit, context });
}

int exchange_each_parameter(const struct exchange *exchange, exchange_visitor *visit, void *context)
{
	return visit_all(exchange, MHD_GET_ARGUMENT_KIND, (struct tour){ visit, context });
}

bool exchange_lists(const struct exchange *exchange, const char *header, const char *type)
{
	const size_t length = strlen(type);

	for (const char *item = exchange_header(exchange, header); item; item = strchr(item, ',')) {
		item += strspn(item, "," SPACES);
		if (strcspn(item, ",;" SPACES) == length && strncasecmp(item, type, length) == 0)
			return true;
	}
	return false;
}

/* A proxy in front could take another of these than the gateway does. */
static int note_single(void *context, const char *name, const char *value)
{
	static const char *const singles[] = { "Host", "Origin", "Authorization", "Content-Length",
					       "Transfer-Encoding" };
	unsigned *seen = context;

	(void)value;
	for (size_t i = 0; i < ARRAY_LEN(singles); i++) {
		if (strcasecmp(name, singles[i]) != 0)
			continue;
		if (*seen & (1U << i))
			return -1;
		*seen |= 1U << i;
	}
	return strpbrk(name, SPACES) ? -1 : 0;
}

int exchange_open(struct passage *passage, struct error *err)
{
	struct exchange *exchange = &passage->exchange;
	const char *length = exchange_header(exchange, "Content-Length");
	const char *coding = exchange_header(exchange, "Transfer-Encoding");
	const char *credential = exchange_header(exchange, "Authorization");
	const union MHD_ConnectionInfo *head =
		MHD_get_connection_info(passage->library, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE);

	exchange->backend =
		(struct backend){ "", "", "", { passage->connection->socket, POLLRDHUP } };
	if (credential && strncasecmp(credential, BEARER, strlen(BEARER)) == 0)
		exchange->backend.token =
			credential + strlen(BEARER) + strspn(credential + strlen(BEARER), SPACES);
	exchange->size = coding ? EXCHANGE_UNKNOWN_SIZE : length ? strtoull(length, NULL, 10) : 0;
	if (head && head->header_size > MAX_HEAD) {
		error_set(err, ERR_INVALID_ARGUMENT,
			  "a request's URL and headers take at most 32 KiB");
		(void)exchange_reply_error(exchange, MHD_HTTP_REQUEST_HEADER_FIELDS_TOO_LARGE, err);
		return -1;
	}
	if (exchange_each_header(exchange, note_single, &(unsigned){ 0 }) < 0 ||
	    (coding && (length || strcasecmp(coding, "chunked") != 0))) {
		exchange->size = EXCHANGE_UNKNOWN_SIZE; /* So the connection ends here. */
		return fail(err, ERR_INVALID_ARGUMENT,
			    "the request's headers are repeated, or at odds with each other");
	}
	if (*exchange->target != '/' || strstr(exchange->target, "%00"))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a request's target starts with a slash, and has no %%00");
	return 0;
}

void exchange_close(struct passage *passage)
{
	for (struct reply_header *header; (header = STAILQ_FIRST(&passage->headers)); free(header))
		STAILQ_REMOVE_HEAD(&passage->headers, link);
	if (passage->tunnel)
		passage->tunnel(passage->tunnel_context, -1, NULL, 0);
	if (passage->response)
		MHD_destroy_response(passage->response);
	free(passage->body);
	exchange_release(passage);
	free(passage->tenant);
}

int exchange_authenticate(struct exchange *exchange, struct error *err)
{
	auto_backend struct dialogue dialogue = BACKEND_DIALOGUE;
	Nothing nothing = NOTHING__INIT;
	Call call = CALL__INIT;

	call.operation_case = CALL__OPERATION_WHOAMI;
	call.whoami = &nothing;
	if (passage_of(exchange)->tenant)
		return 0;
	if (backend_ask(&exchange->backend, &dialogue, &call, err) < 0)
		return -1;
	if (!dialogue.answer->token || dialogue.answer->token->role == TOKEN__ROLE__LINK)
		return fail(err, ERR_UNAUTHENTICATED,
			    "this needs a token, and not a link's secret");
	passage_of(exchange)->tenant = strdup(dialogue.answer->token->tenant);
	return passage_of(exchange)->tenant ? 0 : fail(err, ERR_UNAVAILABLE, "out of memory");
}

ssize_t exchange_read(struct exchange *exchange, const char **ret_piece, struct error *err)
{
	struct passage *passage = passage_of(exchange);

	passage->reading = true;
	passage->piece_size = 0;
	if (!passage->read_whole && !passage->response)
		server_yield(passage);
	*ret_piece = passage->piece;
	if (passage->piece_size == 0 && !passage->read_whole)
		return fail(err, ERR_INVALID_ARGUMENT, "the request's body was cut short");
	return (ssize_t)passage->piece_size;
}

void exchange_allow_pauses(struct exchange *exchange, int64_t pause_ms)
{
	passage_of(exchange)->allowance_ms = passage_of(exchange)->pause_ms = pause_ms;
}

static int too_long(size_t max_size, struct error *err)
{
	return fail(err, ERR_TRANSFER_TOO_LARGE,
		    "this request's body takes at most %zu KiB; send large data as a file",
		    max_size / KIB);
}

/* Memory is taken as the bytes come, and not on the word of Content-Length. */
const char *exchange_read_all(struct exchange *exchange, size_t max_size, size_t *ret_size,
			      struct error *err)
{
	struct passage *passage = passage_of(exchange);
	size_t size = 0, room = 0;
	const char *piece;
	ssize_t n;

	if (exchange->size != EXCHANGE_UNKNOWN_SIZE && exchange->size > max_size)
		return too_long(max_size, err), NULL;
	while ((n = exchange_read(exchange, &piece, err)) > 0) {
		const size_t needed = size + (size_t)n;

		if (needed > max_size)
			return too_long(max_size, err), NULL;
		if (needed > room) {
			const size_t wanted = MIN(2 * needed, MIN(exchange->size, max_size));
			char *grown;

			if (exchange_charge(exchange, wanted - room, err) < 0)
				return NULL;
			if (!(grown = realloc(passage->body, wanted + 1)))
				return error_set(err, ERR_UNAVAILABLE, "out of memory"), NULL;
			passage->body = grown;
			room = wanted;
		}
		*(char *)mempcpy(passage->body + size, piece, (size_t)n) = '\0';
		size = needed;
	}
	*ret_size = size;
	return n < 0 ? NULL : size > 0 ? passage->body : "";
}
