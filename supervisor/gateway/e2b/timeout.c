/*
 * Timeouts, pausing and resuming. E2B's timeout is Cubby's lifetime, except that it does not run
 * while a sandbox is paused: so pausing lengthens its life, and connecting sets it anew.
 */
#include "supervisor/gateway/e2b/sandboxes.h"

#include <sys/param.h>

#define USUAL_TIMEOUT_S 300 /* Older SDKs send this when their caller gives none. */
#define MAX_TRIES 16

/* What is needed of a sandbox after the answer that showed it. */
struct standing {
	bool paused, pauses;
	int64_t left_ms;  /* Until its time is up, */
	int64_t spare_ms; /* and from then to its spec's max_lifetime. */
};

static struct standing standing_of(const Sandbox *sandbox)
{
	return (struct standing){
		is_paused(sandbox),
		sandbox->pauses_ns != 0,
		(time_up_ns(sandbox) - clock_ns(CLOCK_REALTIME)) / NS_PER_MS,
		(int64_t)sandbox->spec->max_lifetime_ms -
			(time_up_ns(sandbox) - sandbox->created_ns) / NS_PER_MS,
	};
}

static int inspect(struct e2b_request *request, struct standing *ret, struct error *err)
{
	const Sandbox *sandbox = e2b_inspect(request, err);

	if (!sandbox)
		return -1;
	*ret = standing_of(sandbox);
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

static int refuse_paused(const struct e2b_request *request, struct error *err)
{
	return fail(err, ERR_INVALID_STATE, "the sandbox %.80s is paused; connect to resume it",
		    request->id);
}

int e2b_serve_health(struct e2b_request *request, struct error *err)
{
	struct standing standing;

	if (inspect(request, &standing, err) < 0)
		return -1;
	return standing.paused ? refuse_paused(request, err) : e2b_send_nothing(request);
}

/* Other clients may be changing it too. */
static int lift_timeout(struct e2b_request *request, struct standing standing, struct error *err)
{
	struct error unknown;

	for (int tries = 1; !standing.pauses && standing.spare_ms > 0; tries++) {
		const int64_t spare_ms = standing.spare_ms;

		if (extend(request, (ExtendCall){ .by_ms = (uint64_t)spare_ms }, err) == 0)
			return 0;
		if (tries == MAX_TRIES || inspect(request, &standing, &unknown) < 0 ||
		    standing.spare_ms == spare_ms)
			return -1;
	}
	return 0;
}

/* For the latest answer's sandbox, whose pause may have crossed with a new timeout. */
static void lift_if_paused(struct e2b_request *request)
{
	const Sandbox *sandbox = request->api.dialogue.answer->sandbox;
	struct error ignored;

	if (sandbox && is_paused(sandbox))
		(void)lift_timeout(request, standing_of(sandbox), &ignored);
}

int e2b_serve_timeout(struct e2b_request *request, struct error *err)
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
	lift_if_paused(request);
	return e2b_send_nothing(request);
}

static void restore_timeout(struct e2b_request *request, const struct standing *standing)
{
	struct error ignored;

	if (!standing->pauses)
		(void)extend(request,
			     (ExtendCall){ .from_now_ms = (uint64_t)MAX(standing->left_ms, 1) },
			     &ignored);
}

int e2b_serve_pause(struct e2b_request *request, struct error *err)
{
	const E2bPause *body = request->body;
	struct standing standing;

	if (inspect(request, &standing, err) < 0)
		return -1;
	if (standing.paused)
		return refuse_paused(request, err);
	outlast_client(request);
	if (lift_timeout(request, standing, err) < 0)
		return -1;
	if ((!body->keeping_case || body->memory ||
	     change(request, CALL__OPERATION_STOP, err) == 0) &&
	    change(request, CALL__OPERATION_PAUSE, err) == 0) {
		lift_if_paused(request);
		return e2b_send_nothing(request);
	}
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
	struct error ignored;

	if (change(request, memory ? CALL__OPERATION_RESUME : CALL__OPERATION_STOP, err) == 0)
		return 0;
	if (e2b_inspect(request, &ignored))
		lift_if_paused(request);
	return -1;
}

int e2b_serve_connect(struct e2b_request *request, struct error *err)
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
