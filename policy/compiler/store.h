/* The policy in force, in POLICY_DIR. Root's work. */
#pragma once

#include "policy/compiler/source.h"
#include "proto/policy.pb-c.h"

/* Waits for other compilers, and returns a descriptor that keeps them out until it is closed. */
int store_lock(struct error *err) must_check;

/* The policy in force, to free as a message, and its text. NULL if this version cannot read it. */
Policy *store_read(struct arena *arena, struct source *ret_source) must_check;

/* Puts a policy in force or changes nothing. With copy_source, its text goes beside it. */
int store_write(const Policy *policy, const struct source *source, bool copy_source,
		struct error *err) must_check;
