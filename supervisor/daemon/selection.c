#include "supervisor/daemon/selection.h"

static void cut_to(struct selection *selection, size_t count)
{
	while (selection->count > count)
		instance_drop(&selection->list[--selection->count]);
}

void selection_done(struct selection *selection)
{
	cut_to(selection, 0);
	free(selection->list);
}

int selection_take_all(struct selection *ret, const struct call *call, struct error *err)
{
	struct instance *instance;
	size_t room = 1;

	TAILQ_FOREACH(instance, &registry, link)
		room++;
	*ret = (struct selection){ calloc(room, sizeof(struct instance *)) };
	if (!ret->list)
		return no_memory(err);
	TAILQ_FOREACH(instance, &registry, link)
		if (registry_shows(call, instance))
			ret->list[ret->count++] = instance_keep(instance);
	return 0;
}

int selection_make(struct selection *ret, const struct call *call,
		   bool (*is_wanted)(const struct call *call, const struct instance *instance),
		   int (*compare)(const void *left, const void *right), size_t first,
		   struct error *err)
{
	size_t wanted = 0;

	if (selection_take_all(ret, call, err) < 0)
		return -1;
	for (size_t i = 0; i < ret->count; i++) {
		selection_pace(i);
		if (!ret->list[i]->gone && is_wanted(call, ret->list[i]))
			ret->list[wanted++] = ret->list[i];
		else
			instance_drop(&ret->list[i]);
	}
	ret->count = wanted;
	qsort(ret->list, ret->count, sizeof(struct instance *), compare);
	if (first)
		cut_to(ret, first);
	return 0;
}
