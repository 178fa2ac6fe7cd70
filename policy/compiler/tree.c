/*
 * Built from libyaml's events and not by its loader, which reads any depth before it returns,
 * in quadratic time, and searches its anchors one by one.
 */
#include "policy/compiler/tree.h"

#include "policy/compiler/syntax.h"

#include <search.h>
#include <sys/param.h>

#define MAX_DEPTH 32
#define MAX_WEIGHT (64 * MIB)
#define NODE_WEIGHT 32
#define MERGE_KEY "<<"

struct reader {
	struct source *source;
	yaml_parser_t parser;
	yaml_event_t event;
	size_t fed; /* Bytes that the parser has had. */
	void *anchors;
	size_t weight; /* Of all read so far, with aliases written out. */
};

struct anchor {
	const char *name;
	const struct node *node; /* NULL until its end. */
};

/* For a place in a map. Of those with one key, the lowest rank wins. */
struct candidate {
	struct node *value;
	size_t rank;
};

/* Only here can the parser be stopped amid %TAG lines, each of which it compares with all others.
 */
static int feed(void *data, unsigned char *buffer, size_t room, size_t *ret_size)
{
	struct reader *reader = data;

	*ret_size = MIN(room, reader->source->size - reader->fed);
	memcpy(buffer, reader->source->text + reader->fed, *ret_size);
	reader->fed += *ret_size;
	return !syntax_too_many_directives(&reader->parser);
}

static bool advance(struct reader *reader)
{
	yaml_event_delete(&reader->event);
	if (yaml_parser_parse(&reader->parser, &reader->event))
		return true;
	syntax_blame(reader->source, &reader->parser);
	return false;
}

static int compare_anchors(const void *a, const void *b)
{
	return strcmp(((const struct anchor *)a)->name, ((const struct anchor *)b)->name);
}

/* Finds an anchor, or adds it with no node. */
static struct anchor *anchor_named(struct reader *reader, const yaml_char_t *name)
{
	struct anchor *anchor = arena_alloc(reader->source->arena, sizeof *anchor), **found;

	anchor->name = arena_printf(reader->source->arena, "%s", (const char *)name);
	found = tsearch(anchor, &reader->anchors, compare_anchors);
	if (!found)
		arena_exhausted();
	return *found;
}

static int compare_candidates(const void *left, const void *right)
{
	const struct candidate *a = left, *b = right;
	int order = strcmp(a->value->key->text, b->value->key->text);

	return order ? order : (a->rank > b->rank) - (a->rank < b->rank);
}

/* Appends to a map's own values all that one of its merge keys offers. */
static void merge(struct source *source, struct node *map, struct node *value)
{
	struct node **others = value->kind == NODE_LIST ? value->items : &value;
	size_t count = value->kind == NODE_LIST ? value->count : 1;

	for (size_t i = 0; i < count; i++)
		if (others[i]->kind == NODE_MAP)
			for (size_t j = 0; j < others[i]->count; j++)
				arena_push(source->arena, map->items, map->count,
					   others[i]->items[j]);
		else if (others[i]->kind != NODE_EMPTY)
			source_blame(
				source, others[i]->place,
				"only maps can be merged; write <<: *name or <<: [*one, *two]");
}

/* Applies merge keys, sorts, and leaves one value for each key. */
static void settle_map(struct source *source, struct node *map)
{
	size_t own = map->count, count;
	struct candidate *entries;

	for (size_t i = 0; i < own; i++)
		if (streq(map->items[i]->key->text, MERGE_KEY))
			merge(source, map, map->items[i]);
	count = map->count;
	entries = arena_alloc(source->arena, count * sizeof *entries);
	for (size_t i = 0; i < count; i++)
		entries[i] = (struct candidate){ map->items[i], i };
	qsort(entries, count, sizeof *entries, compare_candidates);
	map->count = 0;
	for (size_t i = 0; i < count; i++) {
		const struct node *key = entries[i].value->key;
		const struct node *before = i > 0 ? entries[i - 1].value->key : NULL;
		bool merges = streq(key->text, MERGE_KEY);
		bool repeats = before && streq(before->text, key->text);

		if (repeats && entries[i].rank < own)
			source_blame(source, key->place,
				     "duplicate key " QUOTED ", also on line %u; %s", key->text,
				     before->place.line,
				     merges ? "write <<: [*one, *two]" : "keep one of them");
		if (!repeats && !merges)
			map->items[map->count++] = entries[i].value;
	}
}

static struct node *read_node(struct reader *reader, unsigned depth);

static bool read_items(struct reader *reader, struct node *node, unsigned depth)
{
	struct source *source = reader->source;
	const struct node *key = NULL;

	while (advance(reader)) {
		struct node *item;

		if (reader->event.type == YAML_SEQUENCE_END_EVENT ||
		    reader->event.type == YAML_MAPPING_END_EVENT)
			return true;
		item = read_node(reader, depth + 1);
		if (!item)
			return false;
		if (node->kind == NODE_MAP && !key) {
			key = item;
			continue;
		}
		item->key = key;
		if (key && !key->text)
			source_blame(source, key->place,
				     "a key must be a name; quote text that starts with [ or {");
		else
			arena_push(source->arena, node->items, node->count, item);
		key = NULL;
	}
	return false;
}

static bool is_one_of(const char *text, const char *const *words)
{
	while (*words && !streq(text, *words))
		words++;
	return *words != NULL;
}

/* Any other tag would change what a value means, as !!binary and !include do elsewhere. */
static void check_tag(struct source *source, const struct node *node, const yaml_char_t *tag)
{
	static const char *const harmless[] = {
		YAML_STR_TAG,
		YAML_INT_TAG,
		YAML_FLOAT_TAG,
		YAML_BOOL_TAG,
		YAML_SEQ_TAG,
		YAML_MAP_TAG,
		"tag:yaml.org,2002:merge",
		NULL,
	};

	if (tag && !is_one_of((const char *)tag, harmless))
		source_blame(source, node->place,
			     "the tag " QUOTED " is not supported; quote text that starts with !",
			     (const char *)tag);
}

static void read_scalar(struct source *source, const yaml_event_t *event, struct node *node)
{
	static const char *const nulls[] = { "", "~", "null", "Null", "NULL", NULL };

	node->text = arena_printf(source->arena, "%s", (const char *)event->data.scalar.value);
	node->weight += event->data.scalar.length;
	if (strlen(node->text) != event->data.scalar.length)
		source_blame(source, node->place, "text cannot hold a NUL character; remove it");
	if (!event->data.scalar.plain_implicit || !is_one_of(node->text, nulls))
		node->kind = NODE_SCALAR;
	check_tag(source, node, event->data.scalar.tag);
}

static bool read_collection(struct reader *reader, struct node *node, unsigned depth)
{
	const yaml_event_t *event = &reader->event;
	bool is_map = event->type == YAML_MAPPING_START_EVENT;

	if (depth >= MAX_DEPTH) {
		source_blame(reader->source, node->place,
			     "lists and maps are nested more than %d deep; check the brackets",
			     MAX_DEPTH);
		return false;
	}
	node->kind = is_map ? NODE_MAP : NODE_LIST;
	check_tag(reader->source, node,
		  is_map ? event->data.mapping_start.tag : event->data.sequence_start.tag);
	if (!read_items(reader, node, depth))
		return false;
	if (is_map)
		settle_map(reader->source, node);
	for (size_t i = 0; i < node->count; i++)
		node->weight += node->items[i]->weight + (is_map ? node->items[i]->key->weight : 0);
	return true;
}

/* An alias shares its anchor's items, and keeps a place of its own. */
static bool read_alias(struct reader *reader, struct node *node)
{
	const struct anchor *anchor = anchor_named(reader, reader->event.data.alias.anchor);
	struct place place = node->place;

	if (!anchor->node) {
		source_blame(
			reader->source, place,
			"the alias " QUOTED
			" needs an anchor that ends before it; it cannot refer to what contains it",
			anchor->name);
		return false;
	}
	*node = *anchor->node;
	node->place = place;
	node->key = NULL;
	return true;
}

/* Reads a scalar, list or map, and binds its anchor if it has one. */
static bool read_value(struct reader *reader, struct node *node, unsigned depth)
{
	const yaml_event_t *event = &reader->event;
	const yaml_char_t *name = event->type == YAML_SCALAR_EVENT ? event->data.scalar.anchor
				  : event->type == YAML_MAPPING_START_EVENT
					  ? event->data.mapping_start.anchor
					  : event->data.sequence_start.anchor;
	struct anchor unnamed, *anchor = name ? anchor_named(reader, name) : &unnamed;

	anchor->node = NULL;
	if (event->type == YAML_SCALAR_EVENT)
		read_scalar(reader->source, event, node);
	else if (!read_collection(reader, node, depth))
		return false;
	anchor->node = node;
	return true;
}

/* Reads the node that the current event starts. */
static struct node *read_node(struct reader *reader, unsigned depth)
{
	struct node *node = arena_alloc(reader->source->arena, sizeof *node);
	bool is_alias = reader->event.type == YAML_ALIAS_EVENT;

	*node = (struct node){ .place = syntax_place(reader->event.start_mark),
			       .weight = NODE_WEIGHT };
	if (is_alias ? !read_alias(reader, node) : !read_value(reader, node, depth))
		return NULL;
	reader->weight += is_alias || node->text ? node->weight : NODE_WEIGHT;
	if (reader->weight <= MAX_WEIGHT)
		return node;
	source_blame(reader->source, node->place,
		     "with its aliases written out the policy passes %d MiB here; repeat less",
		     (int)(MAX_WEIGHT / MIB));
	return NULL;
}

/* Empty documents do not count, so that a last line of "---" does no harm. */
static const struct node *read_stream(struct reader *reader)
{
	const struct node *root = NULL, *node;

	while (advance(reader)) {
		struct place start = syntax_place(reader->event.start_mark);

		if (reader->event.type == YAML_STREAM_END_EVENT) {
			if (!root)
				source_blame(
					reader->source, (struct place){ 1, 1 },
					"the file is empty; a policy starts with 'version: 1', and a template names a 'spec'");
			return root;
		}
		if (reader->event.type != YAML_DOCUMENT_START_EVENT)
			continue;
		if (!advance(reader) || !(node = read_node(reader, 0)))
			break;
		if (node->kind != NODE_EMPTY && root)
			source_blame(reader->source, start,
				     "the file must be one YAML document; remove this '---'");
		else if (node->kind != NODE_EMPTY)
			root = node;
	}
	return NULL;
}

static void leave_to_arena(void *anchor)
{
	(void)anchor;
}

const struct node *tree_parse(struct source *source)
{
	struct reader reader = { source };
	const struct node *root;

	if (!yaml_parser_initialize(&reader.parser))
		arena_exhausted();
	yaml_parser_set_input(&reader.parser, feed, &reader);
	root = read_stream(&reader);
	tdestroy(reader.anchors, leave_to_arena);
	yaml_event_delete(&reader.event);
	yaml_parser_delete(&reader.parser);
	return root;
}

static int compare_key(const void *key, const void *item)
{
	return strcmp(key, (*(struct node *const *)item)->key->text);
}

ssize_t tree_index(const struct node *map, const char *key)
{
	struct node **found = NULL;

	if (map && map->kind == NODE_MAP && map->count > 0)
		found = bsearch(key, map->items, map->count, sizeof *map->items, compare_key);
	return found ? found - map->items : -1;
}

const struct node *tree_get(const struct node *map, const char *key)
{
	ssize_t index = tree_index(map, key);

	return index < 0 ? NULL : map->items[index];
}

struct place tree_place(const struct node *map, const char *key)
{
	const struct node *value = tree_get(map, key);

	return (value ? value : map)->place;
}
