/* The control plane's routes for sandboxes, and what its replies say of one. */
#include "supervisor/gateway/e2b/sandboxes.h"

#include "supervisor/gateway/e2b/network.h"

#include <inttypes.h>
#include <sys/param.h>

static void add_identity(struct json_object *object, const Sandbox *sandbox)
{
	json_add_string(object, "sandboxID", sandbox->id);
	json_add_string(object, "templateID", sandbox->template_);
	json_add_string(object, "alias", sandbox->template_);
	json_add_string(object, "clientID", "cubby");
	json_add_string(object, "envdVersion", E2B_ENVD_VERSION);
}

int e2b_print_session(struct e2b_request *request, const char *id, enum e2b_traffic traffic,
		      struct error *err)
{
	const Sandbox *sandbox = request->api.dialogue.answer->sandbox;
	struct json_object object = json_begin(request->api.out);

	if (!sandbox)
		return dialogue_malformed(err);
	add_identity(&object, sandbox);
	request->api.call.sandbox = (char *)id;
	if (e2b_add_access(request, &object, traffic, err) < 0)
		return -1;
	json_end(&object);
	return 0;
}

static void add_number(struct json_object *object, const char *key, uint64_t number)
{
	json_add_key(object, key);
	(void)fprintf(object->out, "%" PRIu64, number);
}

void e2b_add_summary(struct json_object *object, const Sandbox *sandbox)
{
	const int64_t end_ns = is_paused(sandbox) ? sandbox->expires_ns : time_up_ns(sandbox);
	char time[TIME_TEXT];

	add_identity(object, sandbox);
	json_add_string(object, "startedAt", json_format_time(sandbox->created_ns, true, time));
	json_add_string(object, "endAt", json_format_time(end_ns, true, time));
	json_add_string(object, "state", is_paused(sandbox) ? "paused" : "running");
	add_number(object, "cpuCount", howmany(sandbox->spec->cpu_millis, 1000));
	add_number(object, "memoryMB", sandbox->spec->memory / MIB);
	add_number(object, "diskSizeMB", sandbox->spec->disk / MIB);
	json_add_key(object, "metadata");
	json_print_field(object->out, &sandbox->base, decode_find(&sandbox__descriptor, "labels"));
}

static int serve_info(struct e2b_request *request, struct error *err)
{
	const Sandbox *sandbox = e2b_inspect(request, err);
	struct json_object object;

	if (!sandbox)
		return -1;
	object = json_begin(request->api.out);
	e2b_add_summary(&object, sandbox);
	json_add_key(&object, "lifecycle");
	(void)fprintf(object.out, "{\"onTimeout\": \"%s\", \"autoResume\": %s}",
		      sandbox->pauses_ns ? "pause" : "kill",
		      sandbox->ending == ENDING__ENDING_DOZE ? "true" : "false");
	if (e2b_add_network(request, &object,
			    sandbox->exposure == EXPOSURE__EXPOSURE_PRIVATE ? E2B_TRAFFIC_PRIVATE
									    : E2B_TRAFFIC_PUBLIC,
			    err) < 0)
		return -1;
	json_end(&object);
	return e2b_send(request, 200, err);
}

/* One that has expired is gone already, though this frees its files. */
static int serve_kill(struct e2b_request *request, struct error *err)
{
	DestroyCall wanted = DESTROY_CALL__INIT;
	const Sandbox *sandbox;

	E2B_CALL(request, DESTROY, destroy, &wanted);
	request->api.call.describe = true;
	if (api_ask(&request->api, err) < 0)
		return -1;
	sandbox = request->api.dialogue.answer->sandbox;
	if (sandbox && e2b_is_gone(sandbox))
		return fail(err, ERR_NOT_FOUND, "the sandbox had ended already");
	return e2b_send_nothing(request);
}

const struct e2b_route e2b_sandbox_routes[] = {
	{ "POST", "/sandboxes", E2B_CONTROL, &e2b_create__descriptor, e2b_serve_create },
	{ "POST", "/v2/sandboxes", E2B_CONTROL, &e2b_create__descriptor, e2b_serve_create },
	{ "GET", "/v2/sandboxes", E2B_CONTROL, NULL, e2b_serve_list },
	{ "GET", "/sandboxes/{id}", E2B_CONTROL, NULL, serve_info },
	{ "DELETE", "/sandboxes/{id}", E2B_CONTROL, NULL, serve_kill },
	{ "POST", "/sandboxes/{id}/connect", E2B_CONTROL, &e2b_connect__descriptor,
	  e2b_serve_connect },
	{ "POST", "/v2/sandboxes/{id}/connect", E2B_CONTROL, &e2b_connect__descriptor,
	  e2b_serve_connect },
	{ "POST", "/sandboxes/{id}/timeout", E2B_CONTROL, &e2b_timeout__descriptor,
	  e2b_serve_timeout },
	{ "POST", "/sandboxes/{id}/pause", E2B_CONTROL, &e2b_pause__descriptor, e2b_serve_pause },
	{ "POST", "/sandboxes/{id}/fork", E2B_CONTROL, &e2b_fork__descriptor, e2b_serve_fork },
	{ "PUT", "/sandboxes/{id}/network", E2B_CONTROL, &e2b_network__descriptor,
	  e2b_serve_network },
	{ "GET", "/health", E2B_PLAIN, NULL, e2b_serve_health },
	{ 0 },
};
