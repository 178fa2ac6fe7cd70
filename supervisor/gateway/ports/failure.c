/* Failures on the way to a port. Whoever came as E2B's clients do is told as its proxy would. */
#include "supervisor/gateway/ports/visit.h"
#include "supervisor/json.h"

static int reply(const struct visit *visit, unsigned status, const char *words,
		 const struct error *err)
{
	char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);
	struct json_object object;

	if (!out)
		return -1;
	object = json_begin(out);
	json_add_string(&object, "sandboxId", visit->sandbox);
	json_add_string(&object, "message", words);
	json_add_string(&object, "detail", err->message);
	(void)fprintf(out, ", \"port\": %u, \"code\": %u", visit->port, status);
	json_end(&object);
	if (fclose(out) == 0)
		return exchange_reply_owned(visit->exchange, status, JSON_TYPE, text, size);
	free(text);
	return -1;
}

int visit_tell_failure(const struct visit *visit, struct error *err)
{
	if (visit->way == WAY_PUBLIC && err->code == ERR_UNAUTHENTICATED) {
		*err = visit->refusal;
		return -1;
	}
	if (visit->way == WAY_OWN && err->code == ERR_UNAVAILABLE &&
	    streq(exchange_header(visit->exchange, "Sec-Fetch-Dest") ?: "", "iframe"))
		return exchange_reply(visit->exchange, exchange_status_of(err->code),
				      "text/plain; charset=utf-8", err->message,
				      strlen(err->message));
	if (visit->way == WAY_OWN)
		return -1;
	if (err->code == ERR_NOT_FOUND || err->code == ERR_INVALID_STATE)
		return reply(visit, 502, "The sandbox was not found", err);
	if (err->code == ERR_UNAVAILABLE)
		return reply(visit, 502, "The sandbox is running but port is not open", err);
	if (err->code == ERR_UNAUTHENTICATED)
		return reply(visit, 403, "The header " TRAFFIC_HEADER " is missing or invalid",
			     err);
	return -1;
}
