/*
 * What a mistake may have meant. Each returns the end of a message, which starts with "; ".
 * Looking through a policy's names stops once it has cost enough, so it adds bounded time.
 */
#pragma once

#include "policy/compiler/schema.h"

/* For a key that the type lacks: a like one, or where this one belongs, or else all the keys. */
const char *hints_for_key(struct reading *reading, const struct type *type, const char *name);

/* For a name that a section lacks. The section may be NULL. */
const char *hints_for_name(struct reading *reading, const struct node *section, const char *name);

/* For a value that is not of its key's type. May be "". */
const char *hints_for_value(struct reading *reading, const struct key *key,
			    const struct node *node);
