/*
 * The control plane's calls on one sandbox. E2B's timeout is Cubby's lifetime, except that it does
 * not run while a sandbox is paused: so pausing lengthens its life, and connecting sets it anew.
 */
#include "supervisor/gateway/e2b/sandboxes.h"

#include "supervisor/gateway/e2b/network.h"

#include <inttypes.h>
#include <sys/param.h>

#define USUAL_TIMEOUT_S 300 /* Older SDKs send this when their caller gives none. */

/* What is needed of a sandbox after the answer that showed it. */
struct standing {
	bool paused, pauses;
	int64_t left_ms;  /* Until its time is up, */
	int64_t spare_ms; /* and from then to its spec's max_lifetime. */
};

static int64_t time_up_ns(const Sandbox *sandbox)
{
	return sandbox->pauses_ns ?: sandbox->expires_ns;
}

static bool is_paused(const Sandbox *sandbox)
{
	return sandbox->state == SANDBOX__STATE__PAUSED;
}

static int inspect(struct e2b_request *request, struct standing *ret, struct error *err)
{
	const Sandbox *sandbox = e2b_inspect(request, err);

	if (!sandbox)
		return -1;
	*ret = (struct standing){
		is_paused(sandbox),
		sandbox->pauses_ns != 0,
		(time_up_ns(sandbox) - clock_ns(CLOCK_REALTIME)) / NS_PER_MS,
		(int64_t)sandbox->spec->max_lifetime_ms -
			(time_up_ns(sandbox) - sandbox->created_ns) / NS_PER_MS,
	};
	return 0;
}

/* Pausing and resuming take several calls, and half of them would leave the wrong timeout. */
static void outlast_client(struct e2b_request *request)
{
	request->api.backend.cancel.fd = -1;
}

/* As api_ask(), but even then no approver is waited for once the client has gone. */
static int ask(struct api_request *api, struct error *err)
{
	if (api_start(api, NULL, err) < 0 || api_next(api, err) < 0)
		return -1;
	if (api->dialogue.answer->approval)
		api->dialogue.cancel = api->exchange->backend.cancel;
	return api_finish(api, err);
}

/* For an operation that takes Nothing: all are in one place. */
static int change(struct e2b_request *request, Call__OperationCase operation, struct error *err)
{
	Nothing nothing = NOTHING__INIT;

	E2B_CALL(request, STOP, stop, &nothing);
	request->api.call.operation_case = operation;
	return ask(&request->api, err);
}

static int extend(struct e2b_request *request, ExtendCall wanted, struct error *err)
{
	wanted.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&extend_call__descriptor);
	E2B_CALL(request, EXTEND, extend, &wanted);
	return ask(&request->api, err);
}

/* Replies */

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

/* Changes */

static int refuse_paused(const struct e2b_request *request, struct error *err)
{
	return fail(err, ERR_INVALID_STATE, "the sandbox %.80s is paused; connect to resume it",
		    request->id);
}

static int serve_health(struct e2b_request *request, struct error *err)
{
	struct standing standing;

	if (inspect(request, &standing, err) < 0)
		return -1;
	return standing.paused ? refuse_paused(request, err) : e2b_send_nothing(request);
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

static int serve_timeout(struct e2b_request *request, struct error *err)
{
	const E2bTimeout *body = request->body;
	struct standing standing;

	if (!body->timed_case)
		return fail(err, ERR_INVALID_ARGUMENT, "give `timeout`, in seconds");
	if (inspect(request, &standing, err) < 0)
		return -1;
	if (standing.paused)
		return refuse_paused(request, err);
	if (extend(request, (ExtendCall){ .from_now_ms = MAX(body->timeout * MS_PER_S, 1) }, err) <
	    0)
		return -1;
	return e2b_send_nothing(request);
}

/* Another client may have got there first. */
static int lift_timeout(struct e2b_request *request, const struct standing *standing,
			struct error *err)
{
	struct standing now;
	struct error unknown;

	if (standing->pauses || standing->spare_ms <= 0 ||
	    extend(request, (ExtendCall){ .by_ms = (uint64_t)standing->spare_ms }, err) == 0)
		return 0;
	return inspect(request, &now, &unknown) == 0 && now.spare_ms <= 0 ? 0 : -1;
}

static void restore_timeout(struct e2b_request *request, const struct standing *standing)
{
	struct error ignored;

	if (!standing->pauses)
		(void)extend(request,
			     (ExtendCall){ .from_now_ms = (uint64_t)MAX(standing->left_ms, 1) },
			     &ignored);
}

static int serve_pause(struct e2b_request *request, struct error *err)
{
	const E2bPause *body = request->body;
	struct standing standing;

	if (inspect(request, &standing, err) < 0)
		return -1;
	if (standing.paused)
		return refuse_paused(request, err);
	outlast_client(request);
	if (lift_timeout(request, &standing, err) < 0)
		return -1;
	if ((!body->keeping_case || body->memory ||
	     change(request, CALL__OPERATION_STOP, err) == 0) &&
	    change(request, CALL__OPERATION_PAUSE, err) == 0)
		return e2b_send_nothing(request);
	restore_timeout(request, &standing);
	return -1;
}

int e2b_check_timeout(bool given, uint32_t timeout_s, struct error *err)
{
	if (given && timeout_s == 0)
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"a `timeout` of 0 would end the sandbox at once; give 1 second or more");
	return 0;
}

/* The usual timeout is nobody's wish, so no limit and no rule on it keeps a client out. */
static int renew_timeout(struct e2b_request *request, const struct standing *standing,
			 uint32_t timeout_s, struct error *err)
{
	const bool usual = timeout_s == USUAL_TIMEOUT_S;
	ExtendCall wanted = { .from_now_ms = timeout_s * MS_PER_S,
			      .only_later = !standing->paused };

	if (usual && (int64_t)wanted.from_now_ms > standing->left_ms + standing->spare_ms) {
		if (standing->spare_ms <= 0 || standing->left_ms < 0)
			return 0;
		wanted = (ExtendCall){ .by_ms = (uint64_t)standing->spare_ms };
	} else if (!standing->paused && (int64_t)wanted.from_now_ms <= standing->left_ms) {
		return 0;
	}
	return extend(request, wanted, err) == 0 || (usual && err->code == ERR_DENIED) ? 0 : -1;
}

/* A sandbox that is stopped starts by itself. One that stays paused must not time out. */
static int resume(struct e2b_request *request, bool memory, struct error *err)
{
	struct standing standing;
	struct error ignored;

	if (change(request, memory ? CALL__OPERATION_RESUME : CALL__OPERATION_STOP, err) == 0)
		return 0;
	if (inspect(request, &standing, &ignored) == 0 && standing.paused)
		(void)lift_timeout(request, &standing, &ignored);
	return -1;
}

static int serve_connect(struct e2b_request *request, struct error *err)
{
	const E2bConnect *body = request->body;
	struct standing standing;

	outlast_client(request);
	if (e2b_check_timeout(body->timed_case, body->timeout, err) < 0 ||
	    inspect(request, &standing, err) < 0 ||
	    renew_timeout(request, &standing, body->timeout ?: USUAL_TIMEOUT_S, err) < 0 ||
	    (standing.paused && resume(request, !body->keeping_case || body->memory, err) < 0) ||
	    (!request->api.dialogue.answer->sandbox && !e2b_inspect(request, err)) ||
	    e2b_print_session(request, request->id, E2B_TRAFFIC_UNSAID, err) < 0)
		return -1;
	return e2b_send(request, standing.paused ? 201 : 200, err);
}

const struct e2b_route e2b_sandbox_routes[] = {
	{ "POST", "/sandboxes", E2B_CONTROL, &e2b_create__descriptor, e2b_serve_create },
	{ "POST", "/v2/sandboxes", E2B_CONTROL, &e2b_create__descriptor, e2b_serve_create },
	{ "GET", "/v2/sandboxes", E2B_CONTROL, NULL, e2b_serve_list },
	{ "GET", "/sandboxes/{id}", E2B_CONTROL, NULL, serve_info },
	{ "DELETE", "/sandboxes/{id}", E2B_CONTROL, NULL, serve_kill },
	{ "POST", "/sandboxes/{id}/connect", E2B_CONTROL, &e2b_connect__descriptor, serve_connect },
	{ "POST", "/v2/sandboxes/{id}/connect", E2B_CONTROL, &e2b_connect__descriptor,
	  serve_connect },
	{ "POST", "/sandboxes/{id}/timeout", E2B_CONTROL, &e2b_timeout__descriptor, serve_timeout },
	{ "POST", "/sandboxes/{id}/pause", E2B_CONTROL, &e2b_pause__descriptor, serve_pause },
	{ "POST", "/sandboxes/{id}/fork", E2B_CONTROL, &e2b_fork__descriptor, e2b_serve_fork },
	{ "GET", "/health", E2B_PLAIN, NULL, serve_health },
	{ 0 },
};
