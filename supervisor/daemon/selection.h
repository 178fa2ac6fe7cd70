/* Some of the sandboxes that a caller may see, in some order. They are kept while the call waits.
 */
#pragma once

#include "supervisor/daemon/instance.h"

struct selection {
	struct instance **list;
	size_t count;
};

void selection_done(struct selection *selection);
#define auto_selection __attribute__((cleanup(selection_done)))

int selection_take_all(struct selection *ret, const struct call *call, struct error *err)
	must_check;

/* `compare` is for qsort(), on the list. A `first` of 0 takes all that are wanted. */
int selection_make(struct selection *ret, const struct call *call,
		   bool (*is_wanted)(const struct call *call, const struct instance *instance),
		   int (*compare)(const void *left, const void *right), size_t first,
		   struct error *err) must_check;

static inline const Sandbox *selection_view(const void *item)
{
	return (*(struct instance *const *)item)->view;
}

/* For each turn of a long loop: now and then it lets other fibers run. */
static inline void selection_pace(size_t turn)
{
	if (turn % 64 == 63)
		fiber_sleep(0);
}
