/* The policy in force, in POLICY_DIR. Root's work. */
#pragma once

#include "policy/compiler/live.h"
#include "policy/compiler/source.h"

/* Waits for other compilers, and returns a descriptor that keeps them out until it is closed. */
int store_lock(struct error *err) must_check;

/* The policy in force, to free as a message, and its text. NULL if this version cannot read it. */
Policy *store_read(struct arena *arena, struct source *ret_source) must_check;

/* Whether POLICY_SOURCE_PATH is there, and is not this text. */
bool store_is_edited(const struct source *applied);

/*
 * Puts live->after in force, in place of live->before, or changes nothing. With copy_source, its
 * text goes beside it.
 */
int store_write(struct live *live, const struct source *source, bool copy_source, struct error *err)
	must_check;

/* Refuses what store_write() would, short of a failed write, and changes nothing. */
int store_rehearse(struct live *live, const struct source *source, struct error *err) must_check;
