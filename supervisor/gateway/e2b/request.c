/* What a request says: who is calling, for which sandbox, and its message. */
#include "supervisor/gateway/e2b/e2b.h"

#include <microhttpd.h>
#include <nettle/base64.h>
#include <sys/param.h>

#define BASIC "Basic "
#define MAX_DIGITS 10

/* 0 if there is none. */
static int read_number(const char *name, const char *text, uint64_t *ret, struct error *err)
{
	*ret = text ? strtoull(text, NULL, 10) : 0;
	if (text && (!*text || text[strspn(text, "0123456789")] || strlen(text) > MAX_DIGITS))
		return fail(err, ERR_INVALID_ARGUMENT, "%s must be a number of up to %d digits",
			    name, MAX_DIGITS);
	return 0;
}

static int read_times(struct e2b_request *request, struct error *err)
{
	const struct exchange *exchange = request->api.exchange;
	const char *timeout = "Connect-Timeout-Ms", *interval = "Keepalive-Ping-Interval";
	uint64_t timeout_ms, interval_s;

	if (read_number(timeout, exchange_header(exchange, timeout), &timeout_ms, err) < 0 ||
	    read_number(interval, exchange_header(exchange, interval), &interval_s, err) < 0)
		return -1;
	request->deadline = timeout_ms ? deadline_in((int64_t)timeout_ms) : NO_DEADLINE;
	request->keep_alive_ms = (int64_t)interval_s * 1000;
	return 0;
}

static int read_user(struct e2b_request *request, struct error *err)
{
	const struct exchange *exchange = request->api.exchange;
	const char *name = exchange_parameter(exchange, "username");
	const char *basic = exchange_header(exchange, "Authorization") ?: "";
	struct base64_decode_ctx base64;
	size_t size;

	request->user = name ? strdup(name) : calloc(1, strlen(basic) + 1);
	if (!request->user)
		return api_no_memory(err);
	request->api.backend.user = request->user;
	if (name || !starts_with(basic, BASIC))
		return 0;
	basic += strlen(BASIC);
	base64_decode_init(&base64);
	if (!base64_decode_update(&base64, &size, (uint8_t *)request->user, strlen(basic), basic))
		return fail(err, ERR_INVALID_ARGUMENT, "the user in Authorization is not base64");
	request->user[strcspn(request->user, ":")] = '\0';
	return 0;
}

static int read_signature(struct e2b_request *request, struct error *err)
{
	const struct exchange *exchange = request->api.exchange;
	const char *value = exchange_parameter(exchange, "signature");
	const char *expiry = "signature_expiration";

	if (!value || *exchange->backend.token || request->route->kind != E2B_PLAIN)
		return 0;
	request->signature = (Signature)SIGNATURE__INIT;
	request->signature.value = (char *)value;
	request->signature.path = (char *)(exchange_parameter(exchange, "path") ?: "");
	request->api.backend.signature = &request->signature;
	return read_number(expiry, exchange_parameter(exchange, expiry),
			   &request->signature.expires, err);
}

static int read_id(struct e2b_request *request, const char *sandbox, struct error *err)
{
	const struct exchange *exchange = request->api.exchange;
	const char *brace = strchr(request->route->path, '{');

	if (brace) {
		const char *start = exchange->path + (brace - request->route->path);

		request->id = strndup(start, strcspn(start, "/"));
		if (request->id)
			(void)MHD_http_unescape(request->id);
	} else if (request->route->kind == E2B_CONTROL) {
		request->id = strdup("");
	} else {
		request->id = strdup(sandbox ?: exchange_header(exchange, "E2b-Sandbox-Id") ?: "");
	}
	request->api.call.sandbox = request->id;
	return request->id ? 0 : api_no_memory(err);
}

/* Messages come one at a time, so only the largest counts. */
static int charge(struct e2b_request *request, size_t size, struct error *err)
{
	const size_t before = request->charged;

	request->charged = MAX(before, size);
	return exchange_charge(request->api.exchange, request->charged - before, err);
}

static int decode(struct e2b_request *request, const char *text, size_t size, struct error *err)
{
	auto_json json_t *value = NULL;

	frame_message_free(&request->body);
	if (size > 0 && (charge(request, size + decode_memory(text, size), err) < 0 ||
			 !(value = decode_parse(text, size, err))))
		return -1;
	request->body = decode_message(request->route->body, value, err);
	return request->body ? 0 : -1;
}

int e2b_receive(struct e2b_request *request, struct error *err)
{
	auto_free char *text = NULL;
	size_t size;
	const int found = envelope_next(&request->envelopes, API_MAX_JSON, &size, err);

	if (found <= 0)
		return found;
	if (charge(request, size, err) < 0)
		return -1;
	if (!(text = malloc(size + 1)))
		return api_no_memory(err);
	if (envelope_read(&request->envelopes, text, size, err) < 0)
		return -1;
	return decode(request, text, size, err) < 0 ? -1 : 1;
}

static int receive_only_one(struct e2b_request *request, struct error *err)
{
	int found = e2b_receive(request, err);
	size_t size;

	if (found > 0 && (found = envelope_next(&request->envelopes, 0, &size, err)) == 0)
		return 0;
	return found < 0 && !request->body
		       ? -1
		       : fail(err, ERR_INVALID_ARGUMENT, "this call takes exactly one envelope");
}

static int read_body(struct e2b_request *request, struct error *err)
{
	const enum e2b_kind kind = request->route->kind;
	const char *type = kind == E2B_UNARY ? JSON_TYPE : ENVELOPE_TYPE, *text;
	struct exchange *exchange = request->api.exchange;
	size_t size;

	if (kind >= E2B_UNARY && !exchange_lists(exchange, "Content-Type", type)) {
		request->status = 415;
		return fail(err, ERR_INVALID_ARGUMENT, "this call takes only %s", type);
	}
	request->envelopes.source = api_body(&request->api);
	if (kind == E2B_STREAM)
		return receive_only_one(request, err);
	if (kind == E2B_UPSTREAM || !request->route->body)
		return 0;
	text = exchange_read_all(exchange, API_MAX_JSON, &size, err);
	return text ? decode(request, text, size, err) : -1;
}

int e2b_read_request(struct e2b_request *request, const char *sandbox, struct error *err)
{
	const bool control = request->route->kind == E2B_CONTROL;
	struct exchange *exchange = request->api.exchange;

	exchange->backend.token =
		exchange_header(exchange, control ? "X-API-Key" : "X-Access-Token")
			?: exchange->backend.token;
	request->api.backend = exchange->backend;
	if (read_id(request, sandbox, err) < 0 || read_times(request, err) < 0 ||
	    (!control && (read_user(request, err) < 0 || read_signature(request, err) < 0)))
		return -1;
	if (!*exchange->backend.token && !request->api.backend.signature)
		return fail(err, ERR_UNAUTHENTICATED,
			    "this needs a token; `cubby token create` makes one for E2B_API_KEY");
	return read_body(request, err);
}
