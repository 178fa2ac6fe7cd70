/* What differs between two policies, in their own words and units. */
#pragma once

#include "policy/compiler/arena.h"
#include "proto/policy.pb-c.h"

#include <stdio.h>

struct changes {
	bool any;
	bool to_what_is_kept; /* Something of which a sandbox may keep its own copy. */
};

/* Prints a line for each difference, and no secret. A NULL `before` is an empty policy. */
struct changes changes_print(struct arena *arena, const Policy *before, const Policy *after,
			     FILE *out);
