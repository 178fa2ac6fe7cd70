/*
 * Reads a tree into protobuf messages, as tables of keys direct. A value that is wrong is blamed
 * and left zero or "", and reading goes on. Lists keep their nodes' order, wrong entries included,
 * so entry i of a message's list comes from item i of its node.
 *
 * The same tables direct the way back (view.h), the JSON Schema and the hints.
 */
#pragma once

#include "policy/compiler/tree.h"
#include "policy/units.h"
#include "proto/policy.pb-c.h"

#include <jansson.h>

struct viewing;

struct reading {
	struct source *source;
	const struct type *whole; /* The type of a policy. */
	const struct node *root;  /* NULL for a template that is read alone, with no policy. */
	Policy *policy;		  /* Filled in as far as the keys before the current one. */
	uint64_t hint_cost;	  /* Spent so far on looking for what was meant. */
};

union value {
	uint64_t number; /* Booleans too. */
	char *text;
	void *message; /* Made before it is read. */
};

/* Keys are read in the order of their table, which ends with an empty row. */
struct key {
	const char *name;
	const struct type *type; /* Of each entry, where the field is repeated. */
	const char *fallback;	 /* Read as if written, when the key is absent. */
	uint64_t min, max;	 /* For a number. */
	const char *field;   /* In the message, if not `name`. With no field it is only checked. */
	size_t max_count;    /* For a list; 0 for no bound. */
	const char *section; /* For a reference: the top-level key that defines the names. */
	const char *or_word; /* Accepted in place of a map of names, or of its type's words. */
	const char *implied; /* What an absent key stands for, where its field is left zero. */
	const char *about;   /* For editors to show. */

	const ProtobufCMessageDescriptor
		*elsewhere; /* Another message has it: `finish` reads it. */

	/* Where its field does not hold all that is written. Returns NULL for an absent key. */
	json_t *(*view)(const struct viewing *viewing, const struct key *key, const void *message);

	bool required;
	bool secret;   /* A list of changes leaves out its values. */
	bool not_kept; /* At the top level: no sandbox keeps a copy. */
	bool distinct; /* For a bounded list of texts. */
	bool switches; /* A list of texts, each of which turns on the boolean field of that name. */
};

struct type {
	const char *wanted; /* Follows "must be". */

	/* A number. With `format`, it is held to its key's bounds. */
	bool (*parse)(const char *text, uint64_t *ret);
	const char *(*format)(uint64_t number, char text[UNITS_TEXT]);

	/* Any other scalar. False has it blamed for not being `wanted`. */
	bool (*read)(struct reading *reading, const struct key *key, const struct node *node,
		     union value *value);

	/* One of these: kept as text, or as its index, which for an enum counts from 1. */
	const char *const *words;
	size_t n_words;

	/* The inverse of `parse` or `read`, where that is not `format` or the text itself. */
	json_t *(*write)(const struct viewing *viewing, union value value);

	/* For the JSON Schema, which must pass all that is read. */
	const char *pattern;
	const char *json_type; /* What YAML may take it for besides a string. NULL for anything. */

	/* A map. `finish` has the rules that span keys. */
	const struct key *keys;
	const char *called; /* Follows "it belongs". */
	void (*finish)(struct reading *reading, const struct node *node, void *message);

	/* Where a list is written as a map, whose keys go to each message's first field. */
	bool (*name_ok)(const char *name);
	const char *name_rule, *name_pattern;
};

#define ONE_OF(list) .words = (list), .n_words = ARRAY_LEN(list)

/* The row for a name, or NULL. */
const struct key *schema_key(const struct type *type, const char *name);

/* NULL if the message has none for this key. */
const ProtobufCFieldDescriptor *schema_field(const ProtobufCMessageDescriptor *descriptor,
					     const struct key *key);

/* Fills in a message from a node that should be a map of this type. */
void schema_read(struct reading *reading, const struct type *type, const struct node *node,
		 ProtobufCMessage *message);

/* Fills in one of its fields, from one key of a map. */
void schema_read_key(struct reading *reading, const struct key *key, const struct node *map,
		     ProtobufCMessage *message);

/* Gives its default to each size or duration that is zero, though its key allows no zero. */
void schema_fill_unset(struct reading *reading, const struct type *type, ProtobufCMessage *message);
