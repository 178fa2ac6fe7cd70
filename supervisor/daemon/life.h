/* When a sandbox's time is up, and what happens then. */
#pragma once

#include "supervisor/daemon/instance.h"

/* As in a Sandbox. */
struct life {
	int64_t expires_ns, pauses_ns;
	Ending ending;
};

/* The life that the call would give it, if it came at that time. */
int life_plan(const Sandbox *view, const ExtendCall *wanted, int64_t now_ns, struct life *ret,
	      struct error *err) must_check;

/* For a new sandbox. `wanted` may be NULL. */
int life_begin(StoredSandbox *stored, const ExtendCall *wanted, struct error *err) must_check;

/* Where the spec's own lifetime ends. */
static inline int64_t life_usual_end(const Sandbox *view)
{
	return view->created_ns + (int64_t)view->spec->lifetime_ms * NS_PER_MS;
}

static inline bool life_dozes(const Sandbox *view)
{
	return view->ending == ENDING__ENDING_DOZE;
}

/* "" for ENDING_UNCHANGED. */
const char *life_ending_name(Ending ending);

/* The tender's chore, for a sandbox that pauses when its time is up. */
int64_t life_pause_due(const struct instance *instance);
int life_pause(struct instance *instance, struct error *err) must_check;
