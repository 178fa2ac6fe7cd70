#include "supervisor/gateway/api/api.h"

int api_serve_health(struct api_request *request, struct error *err)
{
	Health health = HEALTH__INIT;

	health.status = "ok";
	return api_reply(request, &health.base, err);
}

int api_serve_metrics(struct api_request *request, struct error *err)
{
	(void)request;
	return fail(err, ERR_UNAVAILABLE, "not built yet");
}
