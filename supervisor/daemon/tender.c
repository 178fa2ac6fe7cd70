/* What happens to a sandbox with nobody asking: expiry, idling, and giving back what is spare. */
#include "supervisor/daemon/instance.h"

#include "supervisor/daemon/app.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/buckets.h"
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/life.h"
#include "supervisor/daemon/lines.h"
#include "supervisor/daemon/log_events.h"
#include "supervisor/daemon/usage.h"

#include <sys/param.h>

#define SPARE_MS 10000	  /* For how long lanes, workers and a stopped sandbox's keeper are kept. */
#define MEASURE_MS 300000 /* At most this much usage goes uncounted if a keeper is killed. */
#define RETRY_MS 5000
#define CLOCK_MS 60000 /* The time of day can be set, and the host suspended. */

static bool is_over(const struct instance *instance)
{
	return instance->view->state == EXPIRED || instance->view->state == LOST;
}

static int64_t removal_due(const struct instance *instance)
{
	if (instance->abandoned)
		return 0;
	return is_over(instance) ? deadline_at(instance->view->kept_until_ns) : NO_DEADLINE;
}

static int remove_it(struct instance *instance, struct error *err)
{
	const char *reason = !instance->abandoned ? "retention"
			     : instance->view->transient
				     ? "its creator's connection closed"
				     : "it was never fully created or destroyed";

	if (states_destroy(instance, err) < 0)
		return -1;
	audit_own(instance, "destroy", reason);
	return 0;
}

static int64_t expiry_due(const struct instance *instance)
{
	return is_over(instance) ? NO_DEADLINE : deadline_at(instance->view->expires_ns);
}

static int expire(struct instance *instance, struct error *err)
{
	return states_expire(instance, "lifetime", err);
}

static int64_t tidying_due(const struct instance *instance)
{
	return instance->untidy ? 0 : NO_DEADLINE;
}

/* A launcher does it on the way. One at a time, since after a reboot every sandbox needs it. */
static int tidy(struct instance *instance, struct error *err)
{
	static struct lock turn;
	int result;

	if (turn.held) {
		instance->retry_at = deadline_in(100 + random() % 1000);
		return 0;
	}
	fiber_lock(&turn);
	result = instance->view->state == LOST ? states_discard(instance->view->id, err)
					       : keeping_connect(instance, err);
	fiber_unlock(&turn);
	instance->untidy = result < 0;
	return result;
}

static int64_t keys_due(const struct instance *instance)
{
	return instance->keys_stale && instance->sandbox.init >= 0 ? 0 : NO_DEADLINE;
}

static int64_t idling_due(const struct instance *instance)
{
	if (instance->view->state != RUNNING || instance->users > 0 ||
	    instance->n_jobs > instance->n_apps)
		return NO_DEADLINE;
	return instance->used_at + (int64_t)instance->view->spec->idle_timeout_ms;
}

static int stop_idle(struct instance *instance, struct error *err)
{
	if (states_stop(instance, err) < 0)
		return -1;
	audit_own(instance, "stop", "idle");
	return 0;
}

static bool keeper_is_spare(const struct instance *instance)
{
	return instance->sandbox.keeper >= 0 && instance->sandbox.init < 0 &&
	       !instance->view->spec->in_memory && instance->users == 0;
}

static int64_t trimming_due(const struct instance *instance)
{
	if (instance->n_lanes == 0 && !lines_have_spare(instance) && !keeper_is_spare(instance))
		return NO_DEADLINE;
	return instance->used_at + SPARE_MS;
}

static int trim(struct instance *instance, struct error *err)
{
	(void)err;
	lanes_close(instance);
	lines_close_spare(instance);
	if (keeper_is_spare(instance))
		keeping_disconnect(instance);
	return 0;
}

static int64_t measuring_due(const struct instance *instance)
{
	return instance->sandbox.init >= 0 ? instance->measured_at + MEASURE_MS : NO_DEADLINE;
}

/* For one that came from a warm pool, or whose last daemon died as it started it. */
static int64_t app_due(const struct instance *instance)
{
	return app_is_owed(instance) ? 0 : NO_DEADLINE;
}

static const struct chore {
	int64_t (*due)(const struct instance *instance);
	int (*run)(struct instance *instance, struct error *err);
} chores[] = {
	{ removal_due, remove_it },	 { expiry_due, expire },
	{ life_pause_due, life_pause },	 { tidying_due, tidy },
	{ idling_due, stop_idle },	 { trimming_due, trim },
	{ measuring_due, usage_update }, { keys_due, credentials_send },
	{ app_due, app_start },
};

static int64_t next_due(const struct instance *instance)
{
	int64_t due = instance->unsure ? 0 : NO_DEADLINE;

	for (size_t i = 0; i < ARRAY_LEN(chores); i++)
		due = MIN(due, chores[i].due(instance));
	return MAX(due, instance->retry_at);
}

static int do_a_chore(struct instance *instance, struct error *err)
{
	auto_locked struct instance *locked = instance_lock(instance, NULL, err);

	for (size_t i = 0; locked && i < ARRAY_LEN(chores); i++)
		if (deadline_left_ms(chores[i].due(instance)) == 0)
			return chores[i].run(instance, err);
	return locked || instance->gone ? 0 : -1;
}

static void tend(void *context)
{
	auto_instance struct instance *instance = context;
	struct error err;

	while (!instance->gone) {
		instance->tender_due = MIN(next_due(instance), deadline_in(CLOCK_MS));
		(void)fiber_wait(&instance->tender, NULL, 0, instance->tender_due);
		if (deadline_left_ms(next_due(instance)) == 0 && do_a_chore(instance, &err) < 0) {
			log_sandbox_trouble(instance->view->id, instance->view->tenant, &err);
			instance->retry_at = deadline_in(RETRY_MS);
		}
	}
}

int tender_start(struct instance *instance)
{
	if (fiber_start(tend, instance) < 0)
		return -1;
	(void)instance_keep(instance);
	return 0;
}

void tender_notify(struct instance *instance)
{
	if (!LIST_EMPTY(&instance->tender) && next_due(instance) < instance->tender_due)
		fiber_wake(&instance->tender);
}
