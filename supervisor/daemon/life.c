/*
 * A sandbox that pauses when its time is up has that time in pauses_ns, and expires at its spec's
 * max_lifetime. Each of these times is a whole number of milliseconds after its creation.
 */
#include "supervisor/daemon/life.h"

#include "policy/units.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/life_rules.h"

#include <sys/param.h>

static const char *const ending_names[] = {
	[ENDING__ENDING_UNCHANGED] = "",  [ENDING__ENDING_EXPIRE] = "expire",
	[ENDING__ENDING_PAUSE] = "pause", [ENDING__ENDING_DOZE] = "doze",
	[ENDING__ENDING_HALT] = "halt",
};

const char *life_ending_name(Ending ending)
{
	return ending_names[ending];
}

static uint64_t age_at(const Sandbox *view, int64_t ns)
{
	return MIN((uint64_t)(MAX(ns - view->created_ns, 0) / NS_PER_MS),
		   view->spec->max_lifetime_ms);
}

static int64_t time_at(const Sandbox *view, uint64_t age_ms)
{
	return view->created_ns + (int64_t)age_ms * NS_PER_MS;
}

static int check(const ExtendCall *wanted, struct error *err)
{
	if ((unsigned)wanted->ending >= ARRAY_LEN(ending_names))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "an ending is expire, pause, doze or halt; give one of those");
	if (wanted->by_ms && wanted->from_now_ms)
		return fail(err, ERR_INVALID_ARGUMENT, "give by_ms or from_now_ms, not both");
	if (!wanted->by_ms && !wanted->from_now_ms && !wanted->ending)
		return fail(err, ERR_INVALID_ARGUMENT, "extend it by more than zero, such as 30m");
	return 0;
}

static int refuse_length(const Spec *spec, uint64_t left_ms, bool adding, struct error *err)
{
	char limit[UNITS_TEXT], left[UNITS_TEXT];

	return fail(err, ERR_DENIED,
		    "that is past spec %s's max_lifetime of %s, which leaves %s %s; export the "
		    "files to another sandbox for longer",
		    spec->name, units_format_duration(spec->max_lifetime_ms, limit),
		    units_format_duration(left_ms, left), adding ? "to add" : "from now");
}

int life_plan(const Sandbox *view, const ExtendCall *wanted, int64_t now_ns, struct life *ret,
	      struct error *err)
{
	const uint64_t most_ms = view->spec->max_lifetime_ms, now_ms = age_at(view, now_ns);
	const uint64_t old_ms = MAX(now_ms, age_at(view, view->pauses_ns ?: view->expires_ns));
	const uint64_t start_ms = wanted->from_now_ms ? now_ms : old_ms;
	const uint64_t span_ms = wanted->from_now_ms ?: wanted->by_ms;
	const Ending ending = wanted->ending ?: view->ending ?: ENDING__ENDING_EXPIRE;
	int64_t up_ns;

	if (check(wanted, err) < 0)
		return -1;
	if (span_ms > most_ms - start_ms)
		return refuse_length(view->spec, most_ms - start_ms, !wanted->from_now_ms, err);
	up_ns = time_at(view, MAX(start_ms + span_ms, wanted->only_later ? old_ms : 0));
	*ret = ending == ENDING__ENDING_EXPIRE
		       ? (struct life){ up_ns, 0, ending }
		       : (struct life){ time_at(view, most_ms), up_ns, ending };
	return 0;
}

static void set_life(Sandbox *view, struct life life)
{
	view->expires_ns = life.expires_ns;
	view->pauses_ns = life.pauses_ns;
	view->ending = life.ending;
}

int life_begin(StoredSandbox *stored, const ExtendCall *wanted, struct error *err)
{
	Sandbox *view = stored->view;
	struct life life = { life_usual_end(view), 0, ENDING__ENDING_EXPIRE };

	set_life(view, life);
	if (!wanted)
		return 0;
	if (life_plan(view, wanted, view->created_ns, &life, err) < 0)
		return -1;
	set_life(view, life);
	stored->first_span_ms = age_at(view, life.pauses_ns ?: life.expires_ns);
	return 0;
}

int call_extend(struct call *call, struct error *err)
{
	Sandbox *view = call->instance->view;
	const struct life before = { view->expires_ns, view->pauses_ns, view->ending };
	struct life life;

	if (life_plan(view, call->request->extend, clock_ns(CLOCK_REALTIME), &life, err) < 0 ||
	    life_rules_confirm(call, &life, err) < 0)
		return -1;
	set_life(view, life);
	if (instance_save(call->instance, err) == 0)
		return 0;
	set_life(view, before);
	return -1;
}

int64_t life_pause_due(const struct instance *instance)
{
	const Sandbox *view = instance->view;

	return view->pauses_ns && view->state != PAUSED ? deadline_at(view->pauses_ns)
							: NO_DEADLINE;
}

int life_pause(struct instance *instance, struct error *err)
{
	if (instance->view->ending == ENDING__ENDING_HALT && instance->view->state == RUNNING) {
		if (states_stop(instance, err) < 0)
			return -1;
		audit_own(instance, "stop", "lifetime");
	}
	if (states_freeze(instance, true, 0, err) < 0)
		return -1;
	states_note(instance, PAUSED);
	audit_own(instance, "pause", "lifetime");
	return 0;
}

static bool is_time_up(const Sandbox *view)
{
	return view->pauses_ns && deadline_left_ms(deadline_at(view->pauses_ns)) == 0;
}

/* One that would pause again at once gets more time. That never moves its expiry. */
static int resume(struct instance *instance, bool renew, struct error *err)
{
	Sandbox *view = instance->view;
	const uint64_t span_ms = MAX(instance->stored->first_span_ms, view->spec->lifetime_ms);
	const int64_t up_ns = time_at(view, age_at(view, clock_ns(CLOCK_REALTIME)) + span_ms);

	if (states_freeze(instance, false, 0, err) < 0)
		return -1;
	if (renew || is_time_up(view))
		view->pauses_ns = MAX(view->pauses_ns, MIN(up_ns, view->expires_ns));
	states_note(instance, instance->sandbox.init >= 0 ? RUNNING : STOPPED);
	return 0;
}

int call_resume(struct call *call, struct error *err)
{
	return resume(call->instance, false, err);
}

/* Its tender may be just about to pause it. */
static bool is_dozing(const struct instance *instance)
{
	const Sandbox *view = instance->view;

	return life_dozes(view) && instance_is_live(instance) &&
	       (view->state == PAUSED || is_time_up(view));
}

int life_rouse(struct call *call, struct error *err)
{
	auto_locked struct instance *locked = NULL;
	bool paused;

	if (!call->instance || !is_dozing(call->instance))
		return 0;
	locked = instance_lock(call->instance, call, err);
	if (!locked || !is_dozing(locked))
		return locked ? 0 : -1;
	paused = locked->view->state == PAUSED;
	if (resume(locked, true, err) < 0)
		return -1;
	if (paused)
		audit_own(locked, "resume", "it was used");
	return paused ? 0 : instance_save(locked, err);
}
