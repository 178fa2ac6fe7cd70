/* Failures, told so that the SDKs throw the right class, and retry only what may then work. */
#include "supervisor/gateway/e2b/e2b.h"

#define STATUS_GONE 502
#define GONE "was not found" /* The SDKs look for these words. */

/* `resource_exhausted` is taken for a rate limit, which a full disk is not. */
static const struct connect_failure {
	const char *code;
	unsigned status;
} connect_failures[] = {
	[ERR_INTERNAL] = { "internal", 500 },
	[ERR_INVALID_ARGUMENT] = { "invalid_argument", 400 },
	[ERR_INVALID_PATH] = { "invalid_argument", 400 },
	[ERR_UNAUTHENTICATED] = { "unauthenticated", 401 },
	[ERR_DENIED] = { "permission_denied", 403 },
	[ERR_NOT_FOUND] = { "not_found", 404 },
	[ERR_FILE_NOT_FOUND] = { "not_found", 404 },
	[ERR_BUSY] = { "aborted", 409 },
	[ERR_IN_USE] = { "aborted", 409 },
	[ERR_INVALID_STATE] = { "failed_precondition", 400 },
	[ERR_TRANSFER_TOO_LARGE] = { "invalid_argument", 400 },
	[ERR_IMPORT_TOO_LARGE] = { "invalid_argument", 400 },
	[ERR_EXPORT_TOO_LARGE] = { "invalid_argument", 400 },
	[ERR_LIMIT_REACHED] = { "resource_exhausted", 429 },
	[ERR_DISK_FULL] = { "failed_precondition", 400 },
	[ERR_UNAVAILABLE] = { "unavailable", 503 },
};

static int refuse_gone(const struct e2b_request *request, struct error *err)
{
	return fail(err, ERR_NOT_FOUND, "the sandbox \"%.80s\" " GONE, request->id);
}

const Sandbox *e2b_inspect(struct e2b_request *request, struct error *err)
{
	const Sandbox *sandbox;
	Nothing nothing = NOTHING__INIT;

	E2B_CALL(request, INSPECT, inspect, &nothing);
	if (api_ask(&request->api, err) < 0)
		return err->code == ERR_NOT_FOUND ? (void)refuse_gone(request, err) : (void)0, NULL;
	sandbox = request->api.dialogue.answer->sandbox;
	if (sandbox && !e2b_is_gone(sandbox))
		return sandbox;
	(void)(sandbox ? refuse_gone(request, err) : dialogue_malformed(err));
	return NULL;
}

/* Whatever failed, it matters more that the sandbox has ended or, to its data plane, is paused. */
static void look_for_cause(struct e2b_request *request, struct error *err)
{
	const bool control = request->route->kind == E2B_CONTROL;
	const Sandbox *sandbox;
	struct error cause;

	if (request->status || !*request->id ||
	    (err->code != ERR_NOT_FOUND && err->code != ERR_INVALID_STATE &&
	     err->code != ERR_UNAUTHENTICATED && err->code != ERR_UNAVAILABLE) ||
	    (control && !strstr(request->route->path, "/sandboxes/")))
		return;
	sandbox = e2b_inspect(request, &cause);
	if (sandbox && !control && sandbox->state == SANDBOX__STATE__PAUSED &&
	    err->code == ERR_INVALID_STATE)
		error_set(&cause, ERR_INVALID_STATE,
			  "the sandbox %s " GONE
			  " running, since it is paused; connect to resume it",
			  sandbox->id);
	else if (sandbox || cause.code != ERR_NOT_FOUND)
		return;
	*err = cause;
	request->status = control ? 404 : STATUS_GONE;
	request->connect_code = "unavailable";
}

static void print_message(FILE *out, const struct error *err)
{
	(void)fprintf(out, "\"message\": \"%s: ", error_name(err->code));
	json_print_escaped(out, err->message, strlen(err->message));
	(void)fputs("\"}", out);
}

void e2b_print_failure(FILE *out, unsigned status, const struct error *err)
{
	(void)fprintf(out, "{\"code\": %u, ", status);
	print_message(out, err);
}

static void print_for_connect(const struct e2b_request *request, const struct error *err)
{
	(void)fprintf(request->api.out, "{\"code\": \"%s\", ",
		      request->connect_code ?: connect_failures[err->code].code);
	print_message(request->api.out, err);
}

static int end_stream(struct e2b_request *request, struct error *err)
{
	const long start = e2b_begin_message(request);

	(void)fputs("{\"error\": ", request->api.out);
	print_for_connect(request, err);
	(void)fputc('}', request->api.out);
	e2b_end_message(request, start, ENVELOPE_LAST);
	return e2b_flush(request, err);
}

int e2b_tell_failure(struct e2b_request *request, struct error *err)
{
	const enum e2b_kind kind = request->route->kind;
	struct api_request *api = &request->api;

	if (!api->out || exchange_has_replied(api->exchange) != api->begun)
		return -1;
	rewind(api->out);
	look_for_cause(request, err);
	api_reword(err);
	/* Until a stream has begun, what keeps the caller from the sandbox has a status. */
	if (api->begun ||
	    (kind >= E2B_STREAM && !request->status && err->code != ERR_UNAUTHENTICATED))
		return end_stream(request, err);
	if (err->code != ERR_UNAVAILABLE)
		exchange_add_header(api->exchange, "Should-Retry", "false");
	if (kind >= E2B_UNARY && request->status != STATUS_GONE) {
		print_for_connect(request, err);
		return e2b_send(request, request->status ?: connect_failures[err->code].status,
				err);
	}
	request->status = request->status ?: exchange_status_of(err->code);
	e2b_print_failure(api->out, request->status, err);
	return e2b_send(request, request->status, err);
}
