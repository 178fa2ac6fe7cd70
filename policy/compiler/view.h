/* A compiled policy in the words and units that it is written in, with its defaults filled in. */
#pragma once

#include "policy/compiler/schema.h"

#define auto_json __attribute__((cleanup(json_decrefp)))

struct viewing {
	struct arena *arena;
	const Policy *policy;
	bool secrets; /* Whether to show the proxy's user and password. */
};

/* A message as a map of this type. A key that has no value and no default is left out. */
json_t *view_map(const struct viewing *viewing, const struct type *type, const void *message);

/* The value of one key, or NULL for none. */
json_t *view_field(const struct viewing *viewing, const struct key *key, const void *message);

/* A scalar that the tables give, such as a default, in the form that a view has it. */
json_t *view_literal(const struct type *type, const char *text);

/* Bytes of the host's that are not UTF-8 come out as \xNN. */
json_t *view_text(const char *text);
