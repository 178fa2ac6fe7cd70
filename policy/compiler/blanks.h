/* Blank volumes: formatted once here, so that the launcher only copies a few blocks. */
#pragma once

#include "common/error.h"
#include "policy/compiler/arena.h"
#include "proto/policy.pb-c.h"

#include <stdio.h>

/* Replaces policy->blanks, and writes the blocks of their extents to data, which starts empty. */
int blanks_make(struct arena *arena, Policy *policy, FILE *data, struct error *err) must_check;
