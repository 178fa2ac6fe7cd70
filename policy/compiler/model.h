/* Every key of a policy, with its default and its bounds, and the rules between keys. */
#pragma once

#include "policy/compiler/schema.h"

extern const struct type model_whole;

/*
 * Returns the checked policy, in the source's arena and with no blanks, filters or batches yet,
 * or NULL if the source has problems. What is written as a map comes out sorted by name.
 */
Policy *model_read(struct source *source) must_check;

/*
 * In a policy that an earlier version compiled from this source, gives the keys that it lacked
 * their defaults. Its uplink is replaced with one in the arena.
 */
void model_upgrade(struct source *source, Policy *policy);

/* Like model_read(), for a source that is one template. What it names is not looked up. */
Template *model_read_template(struct source *source, char *name) must_check;
