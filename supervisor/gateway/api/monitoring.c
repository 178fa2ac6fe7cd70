/* /healthz and /metrics. */
#include "supervisor/gateway/api/api.h"

#include <pthread.h>

#define HEALTH_PATIENCE_MS 5000
#define HEALTH_FRESH_MS 1000

static bool ask_health(void)
{
	auto_backend struct dialogue dialogue = BACKEND_DIALOGUE;
	const struct backend nobody = { "", "", "", .cancel = { -1 } };
	Nothing nothing = NOTHING__INIT;
	struct error ignored;

	dialogue.deadline = deadline_in(HEALTH_PATIENCE_MS);
	return backend_ask(&nobody, &dialogue, &API_CALL("", HEALTH, health, &nothing), &ignored) ==
	       0;
}

/* All who ask meanwhile share one answer, so a flood never reaches cubbyd. */
static bool is_healthy(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static int64_t fresh_until;
	static bool latest;
	const int64_t asked_at = deadline_in(0);
	bool healthy;

	(void)pthread_mutex_lock(&lock);
	if (asked_at >= fresh_until) {
		latest = ask_health();
		fresh_until = deadline_in(HEALTH_FRESH_MS);
	}
	healthy = latest;
	(void)pthread_mutex_unlock(&lock);
	return healthy;
}

int api_serve_health(struct api_request *request, struct error *err)
{
	Health health = HEALTH__INIT;

	if (!is_healthy())
		return fail(err, ERR_UNAVAILABLE, "Cubby cannot serve now; try again");
	health.status = "ok";
	return api_reply(request, &health.base, err);
}

/* Sent whole, so that a scrape that fails half way is never taken for a short one. */
int api_serve_metrics(struct api_request *request, struct error *err)
{
	if (api_start(request, NULL, err) < 0)
		return -1;
	while (!dialogue_ended(&request->dialogue)) {
		const ProtobufCBinaryData *data;

		if (api_next(request, err) < 0)
			return -1;
		data = &request->dialogue.answer->data;
		if (data->len > 0)
			(void)fwrite(data->data, 1, data->len, request->out);
		if (api_charge(request, err) < 0)
			return -1;
	}
	return exchange_reply(request->exchange, 200, METRICS_TYPE, request->text, request->size);
}
