/*
 * To the app, a request looks as if it had been made on its own loopback, since that is all that
 * development servers accept. The head is written afresh, so nothing in it can be read two ways.
 */
#include "supervisor/gateway/ports/fields.h"
#include "supervisor/gateway/ports/visit.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

struct draft {
	const struct visit *visit;
	FILE *out;
	struct error *err;
};

static int malformed(struct error *err)
{
	return fail(err, ERR_INVALID_ARGUMENT,
		    "the request's method, target or headers have a character that HTTP forbids");
}

/* An app may have credentials of its own in these headers. */
static bool is_secret(const struct visit *visit, const char *name, const char *value)
{
	const char *token = visit->exchange->backend.token;

	return (*token && strstr(value, token)) || strcasecmp(name, TRAFFIC_HEADER) == 0 ||
	       (fields_lists("Authorization, X-API-Key, X-Access-Token", name) &&
		strstr(value, TOKEN_PREFIX));
}

static int add_header(void *context, const char *name, const char *value)
{
	const struct draft *draft = context;
	const struct visit *visit = draft->visit;
	const bool is_cookie = strcasecmp(name, "Cookie") == 0;
	const bool is_url = strcasecmp(name, "Referer") == 0 || strcasecmp(name, "Origin") == 0;
	auto_free char *changed = is_cookie || is_url ? malloc(strlen(value) + 1) : NULL;
	const char *rest;

	if (!fields_is_token(name) || !fields_is_value(value))
		return malformed(draft->err);
	if ((is_cookie || is_url) && !changed)
		return fail(draft->err, ERR_UNAVAILABLE, "the gateway is out of memory; try again");
	if (is_cookie)
		fields_filter_cookies(value, changed);
	else if (is_url)
		(void)fields_take_link(value, changed);
	value = changed ? changed : value;
	if (!fields_request_passes(name) || exchange_lists(visit->exchange, "Connection", name) ||
	    is_secret(visit, name, value) || (is_cookie && !*value))
		return 0;
	if (is_url && (rest = fields_after_origin(value, visit->origin)))
		(void)fprintf(draft->out, "%s: http://localhost:%u%s\r\n", name, visit->port, rest);
	else
		(void)fprintf(draft->out, "%s: %s\r\n", name, value);
	return 0;
}

/* A connection carries one request, so a body that the app ignores cannot pass for another. */
static int write_head(struct draft *draft)
{
	const struct visit *visit = draft->visit;
	const struct exchange *exchange = visit->exchange;

	if (!fields_is_token(exchange->method) || !fields_is_target(exchange->target))
		return malformed(draft->err);
	if (streq(exchange->method, "CONNECT"))
		return fail(draft->err, ERR_INVALID_ARGUMENT,
			    "CONNECT is not passed on; use a WebSocket, or `cubby forward`");
	(void)fprintf(draft->out, "%s %s HTTP/1.1\r\nHost: localhost:%u\r\n", exchange->method,
		      exchange->target, visit->port);
	if (exchange_each_header(exchange, add_header, draft) < 0)
		return -1;
	if (exchange->size == EXCHANGE_UNKNOWN_SIZE)
		(void)fputs("Transfer-Encoding: chunked\r\n", draft->out);
	else if (exchange_header(exchange, "Content-Length"))
		(void)fprintf(draft->out, "Content-Length: %" PRIu64 "\r\n", exchange->size);
	(void)fprintf(draft->out,
		      "X-Forwarded-Host: %s\r\nX-Forwarded-Proto: %s\r\nConnection: %s\r\n\r\n",
		      strrchr(visit->origin, '/') + 1, visit->secure ? "https" : "http",
		      visit->websocket ? "Upgrade\r\nUpgrade: websocket" : "close");
	return 0;
}

char *visit_request_head(const struct visit *visit, size_t *ret_size, struct error *err)
{
	char *text = NULL;
	struct draft draft = { visit, open_memstream(&text, ret_size), err };
	int result = draft.out ? write_head(&draft) : 0;

	if (!draft.out || fclose(draft.out) != 0)
		result = fail(err, ERR_UNAVAILABLE, "the gateway is out of memory; try again");
	if (result == 0)
		return text;
	free(text);
	return NULL;
}

void visit_pass_headers(const struct visit *visit, const struct app_reply *reply)
{
	char changed[ORIGIN_TEXT + sizeof reply->text];

	for (size_t i = 0; i < reply->n_headers; i++) {
		const char *name = reply->headers[i].name, *value = reply->headers[i].value, *rest;

		if (!fields_reply_passes(name) || app_reply_lists(reply, "Connection", name))
			continue;
		/* A cache in front would then serve the app's bytes as the console's. */
		if (visit->on_api && fields_guides_caches(name))
			continue;
		if (strcasecmp(name, "Set-Cookie") == 0) {
			if (!fields_filter_set_cookie(value, changed))
				continue;
			value = changed;
		} else if (strcasecmp(name, "Location") == 0 &&
			   (rest = fields_after_loopback(value, visit->port))) {
			(void)stpcpy(stpcpy(changed, visit->origin), rest);
			value = changed;
		}
		exchange_add_header(visit->exchange, name, value);
	}
	/* For plain HTTP, where browsers send no Sec-Fetch-Site; and against document.domain. */
	exchange_add_header(visit->exchange, "Cross-Origin-Resource-Policy", "same-origin");
	exchange_add_header(visit->exchange, "Origin-Agent-Cluster", "?1");
}
