/*
 * Warm pools: sandboxes that have been started and have no tenant. None is ever put back, and all
 * end with the daemon or the policy. The launcher itself refuses to give away one that is stale.
 */
#include "supervisor/daemon/instance.h"

#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/log.h"

#define MAX_AGE_MS 600000 /* For changes to the host that the launcher does not look for. */
#define LOOK_MS 1000
#define QUIET_MS 20 /* Refilling waits for this, so as not to slow the first command. */
#define RETRY_MS 5000

static struct instances pool = TAILQ_HEAD_INITIALIZER(pool);
static struct survey *made_under;
static struct waiters taken;
static int64_t taken_at;
static unsigned emptyings;

static void discard(struct instance *instance)
{
	TAILQ_REMOVE(&pool, instance, link);
	instance_drop(&instance);
}

struct instance *pool_take(const struct survey *survey, const char *template)
{
	struct instance *instance;

	TAILQ_FOREACH(instance, &pool, link) {
		if (survey != made_under || instance->unsure ||
		    !streq(instance->view->template_, template))
			continue;
		TAILQ_REMOVE(&pool, instance, link);
		taken_at = deadline_in(0);
		fiber_wake(&taken);
		return instance;
	}
	return NULL;
}

void pool_empty(const char *template)
{
	emptyings++;
	for (struct instance *instance = TAILQ_FIRST(&pool), *next; instance; instance = next) {
		next = TAILQ_NEXT(instance, link);
		if (!template || streq(instance->view->template_, template))
			discard(instance);
	}
}

static void discard_dead_and_old(void)
{
	for (struct instance *instance = TAILQ_FIRST(&pool), *next; instance; instance = next) {
		next = TAILQ_NEXT(instance, link);
		if (instance->unsure || deadline_left_ms(instance->used_at + MAX_AGE_MS) == 0)
			discard(instance);
	}
}

static int add_one(const Template *template, struct error *err)
{
	auto_instance struct instance *instance = NULL;
	const unsigned before = emptyings;
	Create create = CREATE__INIT;

	create.template_ = template->name;
	create.warm = true;
	instance = create_instance("", &create, NULL, err);
	if (!instance || states_start(instance, err) < 0 || instance_save(instance, err) < 0)
		return -1;
	instance->pooled = true;
	if (emptyings != before) /* It may be as stale as those. */
		return 0;
	lanes_prepare(instance);
	TAILQ_INSERT_TAIL(&pool, instance, link);
	(void)instance_keep(instance);
	return 0;
}

unsigned pool_count(const Template *template)
{
	const struct instance *instance;
	unsigned ready = 0;

	TAILQ_FOREACH(instance, &pool, link)
		ready += streq(instance->view->template_, template->name);
	return ready;
}

/* Buckets are mounted with a tenant's keys. */
unsigned pool_size(const Policy *policy, const Template *template)
{
	const Spec *spec = policy_find(policy, specs, template->spec);

	return spec && template->n_buckets == 0 ? spec->warm : 0;
}

/* Adds one to each pool that is short, and returns for how long there is nothing more to do. */
static int64_t top_up(const Policy *policy)
{
	int64_t pause_ms = LOOK_MS;
	bool failed = false;
	struct error err;

	for (size_t i = 0; i < policy->n_templates; i++) {
		const Template *template = policy->templates[i];
		const unsigned wanted = pool_size(policy, template);
		const unsigned ready = wanted ? pool_count(template) : 0;

		if (ready >= wanted)
			continue;
		if (deadline_left_ms(taken_at + QUIET_MS) > 0) {
			pause_ms = pause_ms ? deadline_left_ms(taken_at + QUIET_MS) : 0;
			if (ready >= wanted / 2)
				continue;
		}
		if (add_one(template, &err) == 0) {
			pause_ms = 0;
			continue;
		}
		log_event(LOG_WARNING, "warming_failed", LOG_FIELDS("template", template->name),
			  "cannot warm a sandbox of template %s: %s", template->name, err.message);
		failed = true;
	}
	return failed && pause_ms ? RETRY_MS : pause_ms;
}

static void keep_filled(void *unused)
{
	struct error ignored;

	for ((void)unused;;) {
		struct survey *survey = survey_take(&ignored);

		if (survey != made_under)
			pool_empty(NULL);
		discard_dead_and_old();
		survey_drop(&made_under);
		made_under = survey;
		(void)fiber_wait(&taken, NULL, 0,
				 deadline_in(survey ? top_up(survey->policy) : RETRY_MS));
	}
}

int pool_start(void)
{
	return fiber_start(keep_filled, NULL);
}
