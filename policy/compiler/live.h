/* What sandboxes and tenants' templates still need of the policy, and of earlier ones. */
#pragma once

#include "common/error.h"
#include "policy/compiler/arena.h"
#include "proto/policy.pb-c.h"

struct live {
	struct arena *arena;
	const Policy *before; /* NULL if it cannot be read. */
	const Policy *after;

	/* What the check finds. */
	char **revisions;
	size_t n_revisions;
	bool revisions_unknown;
	size_t n_sandboxes; /* That a tenant has, running or stopped. */
};

/*
 * Fails with ERR_IN_USE if the change removes a spec or environment that one of them uses.
 * Otherwise returns a descriptor, and no sandbox starts until that is closed.
 */
int live_check_and_hold(struct live *live, struct error *err) must_check;

/* Removes the earlier policies that no sandbox was created under. Only while the hold lasts. */
void live_remove_revisions(const struct live *live);
