/* YAML as a tree, with aliases and merge keys resolved and each node's place in the file. */
#pragma once

#include "policy/compiler/source.h"

enum node_kind { NODE_EMPTY, NODE_SCALAR, NODE_LIST, NODE_MAP };

struct node {
	enum node_kind kind;
	struct place place;
	char *text;		/* As written, for NODE_EMPTY too. */
	const struct node *key; /* For a value in a map. */
	struct node **items;	/* A list's in order; a map's values sorted by their keys. */
	size_t count;
	size_t weight; /* About how many bytes it stands for. */
};

/* Returns the one document, or NULL after a problem that leaves nothing worth reading. */
const struct node *tree_parse(struct source *source);

/* The index of a key among a map's items, or -1. Anything but a map, NULL too, has no keys. */
ssize_t tree_index(const struct node *map, const char *key);

/* The value of a key, or NULL. */
const struct node *tree_get(const struct node *map, const char *key);

/* Where to blame a rule between keys: at the key's value, or at the map if that is a default. */
struct place tree_place(const struct node *map, const char *key);
