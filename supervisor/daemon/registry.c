/* Every sandbox that has been acknowledged or is about to be, oldest first. */
#include "supervisor/daemon/instance.h"

#include "supervisor/daemon/selection.h"
#include "supervisor/daemon/tokens.h"

#include <search.h>

struct instances registry = TAILQ_HEAD_INITIALIZER(registry);

static void *by_id, *by_name;

static int compare_ids(const void *left, const void *right)
{
	const struct instance *a = left, *b = right;

	return strcmp(a->view->id, b->view->id);
}

static int compare_names(const void *left, const void *right)
{
	const struct instance *a = left, *b = right;
	int order = strcmp(a->view->tenant, b->view->tenant);

	return order ? order : strcmp(a->view->shared, b->view->shared);
}

int registry_add(struct instance *instance, struct error *err)
{
	struct instance **named = NULL;

	if (!tsearch(instance, &by_id, compare_ids))
		return no_memory(err);
	TAILQ_INSERT_TAIL(&registry, instance, link);
	(void)instance_keep(instance);
	instance->pooled = false;
	if ((*instance->view->shared && !(named = tsearch(instance, &by_name, compare_names))) ||
	    tender_start(instance) < 0) {
		registry_remove(instance);
		return no_memory(err);
	}
	if (named && (*named)->view->created_ns < instance->view->created_ns)
		*named = instance; /* The name of one that has expired passes to the next. */
	return 0;
}

void registry_remove(struct instance *instance)
{
	struct instance **named = tfind(instance, &by_name, compare_names);

	if (named && *named == instance)
		(void)tdelete(instance, &by_name, compare_names);
	(void)tdelete(instance, &by_id, compare_ids);
	TAILQ_REMOVE(&registry, instance, link);
	instance->gone = true;
	fiber_wake(&instance->tender);
	instance_drop(&instance);
}

struct instance *registry_by_id(const char *id)
{
	struct instance key = { .view = &(Sandbox){ .id = (char *)id } };
	struct instance **found = tfind(&key, &by_id, compare_ids);

	return found ? *found : NULL;
}

bool registry_shows(const struct call *call, const struct instance *instance)
{
	const char *only = tokens_confinement(call);

	return instance->stored->acknowledged && !instance->gone &&
	       (!*only || streq(instance->view->id, only)) &&
	       (call->admin || streq(instance->view->tenant, call->grants->tenant));
}

struct instance *registry_find(const struct call *call, const char *name)
{
	struct instance key = {
		.view = &(Sandbox){ .tenant = (char *)call->grants->tenant,
				    .shared = (char *)name },
	};
	struct instance *instance = registry_by_id(name), **named;

	if (!instance && (named = tfind(&key, &by_name, compare_names)))
		instance = *named;
	return instance && registry_shows(call, instance) ? instance : NULL;
}

void registry_abandon(const struct client *creator)
{
	struct instance *instance;

	TAILQ_FOREACH(instance, &registry, link) {
		if (instance->creator != creator)
			continue;
		instance->creator = NULL;
		instance->abandoned = true;
		tender_notify(instance);
	}
}

int registry_each(struct call *call, int (*visit)(struct call *, struct instance *, struct error *),
		  struct error *err)
{
	auto_selection struct selection all = { 0 };

	if (selection_take_all(&all, call, err) < 0)
		return -1;
	for (size_t i = 0; i < all.count; i++) {
		selection_pace(i);
		if (!all.list[i]->gone && visit(call, all.list[i], err) < 0)
			return -1;
	}
	return 0;
}
