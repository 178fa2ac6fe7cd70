/* The changes of a sandbox's state, whether a call or the clock asks for them. */
#include "supervisor/daemon/instance.h"

#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/buckets.h"
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/lines.h"
#include "supervisor/daemon/log_events.h"
#include "supervisor/daemon/ports.h"
#include "supervisor/daemon/store.h"

#define ROOM_MS 3000

/* The keeper can always say it again, so a state that cannot be stored holds all the same. */
void states_note(struct instance *instance, Sandbox__State state)
{
	Sandbox *view = instance->view;
	const bool started = instance->sandbox.init >= 0;
	int64_t ended_ns = state == LOST ? clock_ns(CLOCK_REALTIME) : view->expires_ns;
	struct error err;

	if (view->state == state && !instance->stored->started == !started)
		return;
	if ((state == EXPIRED || state == LOST) && !view->kept_until_ns)
		view->kept_until_ns = (ended_ns < view->expires_ns ? ended_ns : view->expires_ns) +
				      (int64_t)view->spec->retention_ms * NS_PER_MS;
	while ((state == EXPIRED || state == LOST) && view->n_attached > 0)
		free(view->attached[--view->n_attached]);
	if (state == EXPIRED || state == LOST)
		view->pauses_ns = 0;
	view->state = state;
	instance->stored->started = started;
	if (!started) {
		instance->stored->app_started = false;
		ports_end(instance);
	}
	if (*view->tenant && instance_save(instance, &err) < 0)
		log_sandbox_trouble(view->id, view->tenant, &err);
	tender_notify(instance);
}

int states_start(struct instance *instance, struct error *err)
{
	Narrowing narrowing = NARROWING__INIT;

	if (instance->view->state == PAUSED)
		return fail(err, ERR_INVALID_STATE,
			    "sandbox %s is paused; run `cubby resume` first", instance->view->id);
	if (keeping_connect(instance, err) < 0)
		return -1;
	if (instance->sandbox.init >= 0)
		return 0;
	narrowing.rules = instance->stored->narrowing;
	if (credentials_send(instance, err) < 0 ||
	    keeping_ask(instance, KEEPER_REQUEST(START, start, &narrowing), NULL,
			&instance->sandbox.init, err) < 0)
		return -1;
	if (instance->sandbox.init < 0) {
		instance->unsure = true;
		return fail(err, ERR_LIMIT_REACHED,
			    "the daemon has too many files open; try again");
	}
	instance->starts++;
	states_note(instance, RUNNING);
	return 0;
}

int states_freeze(struct instance *instance, bool paused, uint32_t lease_ms, struct error *err)
{
	Freeze freeze = FREEZE__INIT;

	if (instance->sandbox.init < 0)
		return 0;
	freeze.paused = paused;
	freeze.lease_ms = lease_ms;
	if (keeping_ask(instance, KEEPER_REQUEST(FREEZE, freeze, &freeze), NULL, NULL, err) < 0)
		return -1;
	instance->frozen = paused || lease_ms > 0;
	return 0;
}

/* Init first gets a moment to say how each command ended, and to hand over its output. */
static void end_commands(struct instance *instance)
{
	struct error ignored;

	ports_end(instance);
	jobs_kill_all(instance);
	if (instance->frozen && instance->n_jobs > 0)
		(void)!states_freeze(instance, false, 0, &ignored);
	jobs_await_all(instance);
	lanes_close(instance);
}

static int stop_with(struct instance *instance, const Request *request, struct error *err)
{
	end_commands(instance);
	if (keeping_ask(instance, request, NULL, NULL, err) < 0)
		return -1;
	lanes_close(instance);
	instance->frozen = false;
	states_note(instance, STOPPED);
	return 0;
}

/* With no keeper it has been unmounted, or is being; a new one waits for that. */
int states_stop(struct instance *instance, struct error *err)
{
	return stop_with(instance, KEEPER_REQUEST(STOP, stop, true), err);
}

int states_reset(struct instance *instance, struct error *err)
{
	lines_close(instance);
	return stop_with(instance, KEEPER_REQUEST(RESET, reset, true), err);
}

int states_narrow(struct instance *instance, struct error *err)
{
	Narrowing narrowing = NARROWING__INIT;

	narrowing.rules = instance->stored->narrowing;
	if (instance->sandbox.init >= 0 &&
	    keeping_ask(instance, KEEPER_REQUEST(NARROW, narrow, &narrowing), NULL, NULL, err) < 0)
		return -1;
	instance->stored->narrowing_unsent = false;
	if (instance->stored->acknowledged)	    /* A new one is about to be stored. */
		(void)instance_save(instance, err); /* Sending it twice does no harm. */
	return 0;
}

static int finish(struct instance *instance, bool keep, struct error *err)
{
	Finish finish = FINISH__INIT;

	finish.keep = keep;
	finish.since_ns = instance->view->expires_ns;
	lines_close(instance);
	end_commands(instance);
	if (keeping_ask(instance, KEEPER_REQUEST(FINISH, finish, &finish), NULL, NULL, err) < 0)
		return -1;
	keeping_disconnect(instance);
	return 0;
}

int states_expire(struct instance *instance, const char *reason, struct error *err)
{
	if (keeping_connect(instance, err) < 0 || instance->view->state == EXPIRED)
		return instance->view->state == EXPIRED ? 0 : -1;
	if (finish(instance, true, err) < 0)
		return -1;
	states_note(instance, EXPIRED);
	if (reason)
		audit_own(instance, "expire", reason);
	instance->unsure = instance->view->spec->in_memory; /* Its keeper stays, to be watched. */
	return 0;
}

int states_discard(const char *id, struct error *err)
{
	auto_sandbox struct sandbox launcher = SANDBOX_NONE;

	launcher.patience_ms = KEEPER_PATIENCE_MS;
	return sandbox_launch(&launcher, "", KEEPER_REQUEST(DISCARD, discard, (char *)id), NULL,
			      NULL, err);
}

static int remove_all(struct instance *instance, struct error *err)
{
	if (instance->sandbox.keeper >= 0)
		return finish(instance, false, err);
	if (states_discard(instance->view->id, err) == 0)
		return 0;
	/* A keeper was on its way out. */
	if (err->code == ERR_IN_USE && finish(instance, false, err) == 0)
		return 0;
	return instance->view->state == LOST ? states_discard(instance->view->id, err) : -1;
}

/* On a full disk there is room for this only once the keeper has cleared up. */
static void forget(const char *id)
{
	struct error ignored;

	for (int64_t deadline = deadline_in(ROOM_MS); deadline_left_ms(deadline) > 0;
	     fiber_sleep(20)) {
		if (instance_erase(id, &ignored) == 0)
			return;
	}
}

/* It is marked first, so that the next daemon finishes what this one may not. */
int states_destroy(struct instance *instance, struct error *err)
{
	const bool acknowledged = instance->stored->acknowledged;
	struct error unstored;

	instance->stored->acknowledged = false;
	(void)instance_save(instance, &unstored); /* Destroying is how a full disk gets room. */
	if (remove_all(instance, err) < 0) {
		instance->stored->acknowledged = acknowledged;
		(void)instance_save(instance, &unstored);
		return -1;
	}
	registry_remove(instance);
	forget(instance->view->id);
	return 0;
}
