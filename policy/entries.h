/*
 * The entries of a network's lists as people write them, in the policy or to `cubby network`. Pure
 * functions. `list` is "allow" or "deny". A failure's message is worded to follow the entry.
 */
#pragma once

#include "common/error.h"
#include "policy/verdict.h"

#define ENTRY_NAME "a name such as example.com, \"*.example.org\" or \"db.example.net:5432\""
#define ENTRY_RANGE "an address, or a range such as 10.20.0.0/16 or \"fd00::/8\""

/* These fill in a message, all but its line. It then points to `name`, or to `first`. */
int entry_parse_name(const char *list, const char *text, NameRule *rule, char name[NAME_SIZE],
		     struct error *err) must_check;
int entry_parse_range(const char *list, const char *text, Range *range, struct address *first,
		      struct error *err) must_check;

/* ADDRESS or ADDRESS/LENGTH. Bits past the prefix are left as written. */
bool entry_parse_block(const char *text, struct block *ret) must_check;

/* Puts `allow` and `deny` in the order that a verdict needs. */
void entry_sort(Rules *rules);
