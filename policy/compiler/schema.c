#include "policy/compiler/schema.h"

#include "policy/compiler/hints.h"

/* What a message calls a value. */
static const char *label(struct reading *reading, const struct key *key, const struct node *node)
{
	if (node->key)
		return arena_printf(reading->source->arena, QUOTED, node->key->text);
	if (!key)
		return reading->root ? "the policy" : "the template";
	return arena_printf(reading->source->arena, "each entry of '%s'", key->name);
}

static void blame_type(struct reading *reading, const struct key *key, const struct node *node,
		       const char *wanted)
{
	static const char *const kinds[] = {
		[NODE_EMPTY] = "empty", [NODE_LIST] = "a list", [NODE_MAP] = "a map"
	};
	struct source *source = reading->source;

	source_blame(
		source, node->place, "%s must be %s, not %s%s", label(reading, key, node), wanted,
		node->kind == NODE_SCALAR ? arena_printf(source->arena, QUOTED,
							 source_without_secret(source, node->text))
					  : kinds[node->kind],
		key ? hints_for_value(reading, key, node) : "");
}

static bool read_number(struct reading *reading, const struct key *key, const struct node *node,
			union value *value)
{
	const struct type *type = key->type;
	char min[UNITS_TEXT], max[UNITS_TEXT];
	uint64_t number = 0;

	if (!type->parse(node->text, &number))
		return false;
	if (!type->format || (number >= key->min && number <= key->max))
		value->number = number;
	else
		blame_type(reading, key, node,
			   arena_printf(reading->source->arena, "from %s to %s",
					type->format(key->min, min), type->format(key->max, max)));
	return true;
}

static bool read_scalar(struct reading *reading, const struct key *key,
			const ProtobufCFieldDescriptor *field, const struct node *node,
			union value *value)
{
	const struct type *type = key->type;

	if (type->parse || type->read)
		return (type->parse ? read_number : type->read)(reading, key, node, value);
	for (size_t i = 0; i < type->n_words; i++) {
		if (!streq(node->text, type->words[i]))
			continue;
		if (!field || field->type == PROTOBUF_C_TYPE_STRING)
			value->text = node->text;
		else
			value->number = i + (field->type == PROTOBUF_C_TYPE_ENUM);
		return true;
	}
	return false;
}

static void read_map(struct reading *reading, const struct type *type, const struct node *node,
		     ProtobufCMessage *message);

static union value read_value(struct reading *reading, const struct key *key,
			      const ProtobufCFieldDescriptor *field, const struct node *node)
{
	const struct type *type = key->type;
	union value value = { 0 };

	if (field && field->type == PROTOBUF_C_TYPE_STRING)
		value.text = (char *)protobuf_c_empty_string;
	if (field && field->type == PROTOBUF_C_TYPE_MESSAGE) {
		const ProtobufCMessageDescriptor *descriptor = field->descriptor;

		value.message = arena_alloc(reading->source->arena, descriptor->sizeof_message);
		protobuf_c_message_init(descriptor, value.message);
	}
	if (type->keys && (node->kind == NODE_MAP || (node->kind == NODE_EMPTY && !type->read)))
		read_map(reading, type, node, value.message);
	else if (node->kind != NODE_SCALAR || !read_scalar(reading, key, field, node, &value))
		blame_type(reading, key, node, type->wanted);
	return value;
}

/* Stores a value as entry `index` of an array of the field's type. */
static void store(const ProtobufCFieldDescriptor *field, void *array, size_t index,
		  union value value)
{
	if (field->type == PROTOBUF_C_TYPE_UINT32 || field->type == PROTOBUF_C_TYPE_ENUM)
		((uint32_t *)array)[index] = (uint32_t)value.number;
	else if (field->type == PROTOBUF_C_TYPE_UINT64)
		((uint64_t *)array)[index] = value.number;
	else if (field->type == PROTOBUF_C_TYPE_BOOL)
		((protobuf_c_boolean *)array)[index] = value.number != 0;
	else if (field->type == PROTOBUF_C_TYPE_STRING)
		((char **)array)[index] = value.text;
	else
		((void **)array)[index] = value.message;
}

static void name_entry(struct reading *reading, const struct type *type, const struct node *name,
		       ProtobufCMessage *message)
{
	if (!type->name_ok(name->text))
		source_blame(reading->source, name->place, QUOTED " cannot be a name here; use %s",
			     name->text, type->name_rule);
	*(char **)((char *)message + message->descriptor->fields[0].offset) = name->text;
}

static void check_distinct(struct reading *reading, const struct node *list, char **texts)
{
	for (size_t i = 0; i < list->count; i++)
		for (size_t j = 0; j < i; j++)
			if (texts[i][0] != '\0' && streq(texts[i], texts[j]))
				source_blame(reading->source, list->items[i]->place,
					     QUOTED " is listed twice; keep one", texts[i]);
}

static bool is_list_for(struct reading *reading, const struct key *key, const struct node *node)
{
	const char *wanted = key->type->name_ok ? "a map of names, as in {name: ...}"
						: "a list, as in [one, two]";

	if (node->kind == (key->type->name_ok ? NODE_MAP : NODE_LIST))
		return true;
	if (key->or_word && node->kind == NODE_SCALAR && streq(node->text, key->or_word))
		return false;
	if (key->or_word)
		wanted = arena_printf(reading->source->arena, "%s or %s", key->or_word, wanted);
	if (node->kind != NODE_EMPTY)
		blame_type(reading, key, node, wanted);
	return false;
}

static void read_list(struct reading *reading, const struct key *key,
		      const ProtobufCFieldDescriptor *field, const struct node *node, char *message)
{
	void *array = arena_alloc(reading->source->arena, node->count * sizeof(union value));

	for (size_t i = 0; i < node->count; i++) {
		union value value = read_value(reading, key, field, node->items[i]);

		if (key->type->name_ok)
			name_entry(reading, key->type, node->items[i]->key, value.message);
		store(field, array, i, value);
	}
	if (key->max_count && node->count > key->max_count)
		source_blame(reading->source, node->items[key->max_count]->place,
			     "'%s' has %zu entries; keep at most %zu", key->name, node->count,
			     key->max_count);
	else if (key->distinct)
		check_distinct(reading, node, array);
	*(void **)(message + field->offset) = array;
	*(size_t *)(message + field->quantifier_offset) = node->count;
}

const struct key *schema_key(const struct type *type, const char *name)
{
	for (const struct key *key = type->keys; key && key->name; key++)
		if (streq(key->name, name))
			return key;
	return NULL;
}

const ProtobufCFieldDescriptor *schema_field(const ProtobufCMessageDescriptor *descriptor,
					     const struct key *key)
{
	return protobuf_c_message_descriptor_get_field_by_name(descriptor,
							       key->field ? key->field : key->name);
}

static void read_switches(struct reading *reading, const struct key *key, const struct node *node,
			  ProtobufCMessage *message)
{
	if (!is_list_for(reading, key, node))
		return;
	for (size_t i = 0; i < node->count; i++) {
		struct key named = { read_value(reading, key, NULL, node->items[i]).text };
		const ProtobufCFieldDescriptor *field =
			named.name ? schema_field(message->descriptor, &named) : NULL;

		if (field)
			store(field, (char *)message + field->offset, 0, (union value){ true });
	}
}

void schema_read_key(struct reading *reading, const struct key *key, const struct node *map,
		     ProtobufCMessage *message)
{
	const ProtobufCFieldDescriptor *field = schema_field(message->descriptor, key);
	struct node fallback = { NODE_SCALAR, map->place, (char *)key->fallback };
	const struct node *node = tree_get(map, key->name);

	if (!node && key->required)
		source_blame(reading->source, (map->key ? map->key : map)->place,
			     "'%s' is missing; add it: it must be %s%s", key->name,
			     key->switches ? "[] or a list from " : "", key->type->wanted);
	if (!node && !key->fallback)
		return;
	if (!node)
		node = &fallback;
	if (key->switches)
		read_switches(reading, key, node, message);
	else if (!field)
		(void)read_value(reading, key, NULL, node);
	else if (field->label != PROTOBUF_C_LABEL_REPEATED)
		store(field, (char *)message + field->offset, 0,
		      read_value(reading, key, field, node));
	else if (is_list_for(reading, key, node))
		read_list(reading, key, field, node, (char *)message);
}

static void check_known(struct reading *reading, const struct type *type, const struct node *name)
{
	if (!schema_key(type, name->text))
		source_blame(reading->source, name->place, "unknown key " QUOTED "%s",
			     source_without_secret(reading->source, name->text),
			     hints_for_key(reading, type, name->text));
}

static void read_map(struct reading *reading, const struct type *type, const struct node *node,
		     ProtobufCMessage *message)
{
	for (size_t i = 0; i < node->count; i++)
		check_known(reading, type, node->items[i]->key);
	for (const struct key *key = type->keys; key->name; key++)
		if (!key->elsewhere)
			schema_read_key(reading, key, node, message);
	if (type->finish)
		type->finish(reading, node, message);
}

void schema_read(struct reading *reading, const struct type *type, const struct node *node,
		 ProtobufCMessage *message)
{
	if (node->kind == NODE_MAP || node->kind == NODE_EMPTY)
		read_map(reading, type, node, message);
	else
		blame_type(reading, NULL, node, type->wanted);
}

void schema_fill_unset(struct reading *reading, const struct type *type, ProtobufCMessage *message)
{
	static const struct node nothing_written = { NODE_EMPTY };

	for (const struct key *key = type->keys; key->name; key++) {
		const ProtobufCFieldDescriptor *field = schema_field(message->descriptor, key);

		if (key->fallback && key->min > 0 && field->type == PROTOBUF_C_TYPE_UINT64 &&
		    *(uint64_t *)((char *)message + field->offset) == 0)
			schema_read_key(reading, key, &nothing_written, message);
	}
}
