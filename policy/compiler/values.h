/* The types of value that any key may have. */
#pragma once

#include "policy/compiler/schema.h"
#include "policy/rules.h"

#define TIB (1024 * GIB)
#define HOUR_MS UINT64_C(3600000)
#define LONGEST_MS (3650 * 24 * HOUR_MS)

/* Parts of patterns. JSON Schema has no flag to ignore letter case. */
#define DECIMAL_PATTERN "([0-9]+(\\.[0-9]*)?|\\.[0-9]+)"
#define SCALED_PATTERN " *" DECIMAL_PATTERN " *([KkMmGgTt][Ii]?)?"
#define NAME_PATTERN "^[A-Za-z0-9_][A-Za-z0-9_.-]{0,62}$"

/* For the type of each entry in a map of names. */
#define NAMED .name_ok = rule_name_ok, .name_rule = NAME_RULE, .name_pattern = NAME_PATTERN

extern const struct type values_size, values_duration, values_count, values_cores, values_boolean;
extern const struct type values_text, values_name;

/* A path inside a sandbox. The rules for it need its environment, and are left to a `finish`. */
extern const struct type values_place;

/* A glob over the paths that the file channel reaches. */
extern const struct type values_pattern;

/* A name that its key's section defines. */
extern const struct type values_reference;

bool values_parse_count(const char *text, uint64_t *ret) must_check;
json_t *values_write_count(const struct viewing *viewing, union value value);

/* People end a folder's name with a slash. */
char *values_without_slash(struct reading *reading, const struct node *node);
