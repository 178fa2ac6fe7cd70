/* The types of value that any key may have. */
#pragma once

#include "policy/compiler/schema.h"

extern const struct type values_size, values_duration, values_count, values_cores, values_boolean;
extern const struct type values_text, values_name;

/* A path inside a sandbox. The rules for it need its environment, and are left to a `finish`. */
extern const struct type values_place;

/* A glob over the paths that the file channel reaches. */
extern const struct type values_pattern;

/* A name that its key's section defines. */
extern const struct type values_reference;

bool values_parse_count(const char *text, uint64_t *ret) must_check;

/* People end a folder's name with a slash. */
char *values_without_slash(struct reading *reading, const struct node *node);
