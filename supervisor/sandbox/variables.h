/* A command's environment: Cubby's own variables, then the template's, then the caller's. */
#pragma once

#include "common/error.h"
#include "proto/launcher.pb-c.h"

struct variables {
	char **list; /* NAME=value */
	size_t count;
};

/*
 * `given` holds the caller's NAME=value, which may add to the template's but change only the
 * configurable ones. `terminal` is the value for TERM, or NULL. `e2b_id` is the id of a sandbox
 * that E2B's clients made, whose commands expect to be told it; or NULL.
 */
int variables_build(struct variables *ret, const SandboxInfo *info, char *const *given,
		    size_t n_given, const char *terminal, const char *e2b_id, struct error *err)
	must_check;
void variables_done(struct variables *variables);
#define auto_variables __attribute__((cleanup(variables_done)))
