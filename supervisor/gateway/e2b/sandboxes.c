/* The control plane's calls that make and end a sandbox. */
#include "supervisor/gateway/e2b/e2b.h"

static int serve_create(struct e2b_request *request, struct error *err)
{
	CreateCall wanted = CREATE_CALL__INIT;
	struct json_object object;

	wanted.template_ = "base";
	E2B_CALL(request, CREATE, create, &wanted);
	if (api_ask(&request->api, err) < 0)
		return -1;
	object = json_begin(request->api.out);
	json_add_string(&object, "sandboxID", request->api.dialogue.answer->sandbox->id);
	json_add_string(&object, "envdVersion", E2B_ENVD_VERSION);
	if (e2b_add_access(request, &object, E2B_TRAFFIC_UNSAID, err) < 0)
		return -1;
	json_end(&object);
	return e2b_send(request, 201, err);
}

static int serve_kill(struct e2b_request *request, struct error *err)
{
	DestroyCall wanted = DESTROY_CALL__INIT;

	E2B_CALL(request, DESTROY, destroy, &wanted);
	return api_ask(&request->api, err) < 0 ? -1 : e2b_send_nothing(request);
}

const struct e2b_route e2b_sandbox_routes[] = {
	{ "POST", "/sandboxes", E2B_CONTROL, NULL, serve_create },
	{ "POST", "/v2/sandboxes", E2B_CONTROL, NULL, serve_create },
	{ "DELETE", "/sandboxes/{id}", E2B_CONTROL, NULL, serve_kill },
	{ 0 },
};
