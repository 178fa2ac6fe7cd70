/* Replies, whole or as a stream of envelopes. */
#include "supervisor/gateway/e2b/e2b.h"

#include <sys/param.h>

int e2b_send(struct e2b_request *request, unsigned status, struct error *err)
{
	request->api.status = status;
	return api_send(&request->api, err);
}

int e2b_send_nothing(struct e2b_request *request)
{
	struct exchange *exchange = request->api.exchange;

	return request->route->kind == E2B_UNARY ? exchange_reply(exchange, 200, JSON_TYPE, "{}", 2)
						 : exchange_reply(exchange, 204, NULL, "", 0);
}

long e2b_begin_message(struct e2b_request *request)
{
	const long start = ftell(request->api.out);

	(void)fwrite((char[ENVELOPE_HEADER]){ 0 }, 1, ENVELOPE_HEADER, request->api.out);
	return start;
}

/* If `out` has failed, so does e2b_flush(). */
void e2b_end_message(struct e2b_request *request, long start, enum envelope_flags flags)
{
	struct api_request *api = &request->api;

	if (fflush(api->out) == 0 && !ferror(api->out))
		envelope_write_header(api->text + start, flags,
				      api->size - (size_t)start - ENVELOPE_HEADER);
}

int e2b_flush(struct e2b_request *request, struct error *err)
{
	return api_send_piece(&request->api, ENVELOPE_TYPE, err);
}

int e2b_emit(struct e2b_request *request, const char *json, struct error *err)
{
	const long start = e2b_begin_message(request);

	(void)fputs(json, request->api.out);
	e2b_end_message(request, start, ENVELOPE_MESSAGE);
	return e2b_flush(request, err);
}

int e2b_next(struct e2b_request *request, struct error *err)
{
	struct api_request *api = &request->api;
	const bool pings = api->begun && request->keep_alive && request->keep_alive_ms > 0;

	for (;;) {
		struct pollfd events[] = { { api->dialogue.socket, POLLIN }, api->backend.cancel };
		const int64_t wake = MIN(request->deadline,
					 pings ? deadline_in(request->keep_alive_ms) : NO_DEADLINE);

		if (deadline_left_ms(request->deadline) == 0) {
			request->connect_code = "deadline_exceeded";
			return fail(err, ERR_UNAVAILABLE, "the call's time is up");
		}
		if (poll(events, ARRAY_LEN(events),
			 wake == NO_DEADLINE ? -1 : deadline_left_ms(wake)) != 0)
			return api_next(api, err);
		if (wake < request->deadline && e2b_emit(request, request->keep_alive, err) < 0)
			return -1;
	}
}
