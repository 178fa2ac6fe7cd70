#include "policy/compiler/json_schema.h"

#include "policy/compiler/view.h"

#define DRAFT "http://json-schema.org/draft-07/schema#" /* The one that all editors know. */
#define MERGE_KEY "<<" /* Left in the map by parsers that keep to YAML 1.2. */

static void set(json_t *schema, const char *keyword, json_t *value)
{
	(void)json_object_set_new(schema, keyword, value);
}

static void allow_type(json_t *schema, const char *name)
{
	if (!json_object_get(schema, "type"))
		set(schema, "type", json_array());
	(void)json_array_append_new(json_object_get(schema, "type"), json_string(name));
}

static void allow_others(json_t *schema, json_t *others)
{
	set(schema, "patternProperties", json_pack("{s{}}", "^" MERGE_KEY "$"));
	set(schema, "additionalProperties", others);
}

static json_t *of_key(const struct key *key, const ProtobufCMessageDescriptor *message);

static void add_map(json_t *schema, const struct type *type,
		    const ProtobufCMessageDescriptor *message)
{
	auto_json json_t *required = json_array();
	json_t *properties = json_object();

	for (const struct key *key = type->keys; key->name; key++) {
		set(properties, key->name, of_key(key, key->elsewhere ? key->elsewhere : message));
		if (key->required && !key->elsewhere)
			(void)json_array_append_new(required, json_string(key->name));
	}
	allow_type(schema, "object");
	set(schema, "properties", properties);
	allow_others(schema, json_false());
	if (json_array_size(required) == 0) {
		allow_type(schema, "null");
		return;
	}
	set(schema, "if", json_pack("{s[s]}", "required", MERGE_KEY));
	set(schema, "else", json_pack("{sO}", "required", required));
}

static void add_words(json_t *schema, const struct key *key)
{
	json_t *words = key->or_word ? json_pack("[s]", key->or_word) : json_array();

	for (size_t i = 0; i < key->type->n_words; i++)
		(void)json_array_append_new(words, json_string(key->type->words[i]));
	set(schema, "enum", words);
}

/* The compiler sees only a scalar's text, so a number may be quoted, and text may look like one. */
static void add_scalar(json_t *schema, const struct key *key)
{
	const struct type *type = key->type;

	if (!type->json_type || !streq(type->json_type, "string"))
		allow_type(schema, type->json_type ? type->json_type : "number");
	if (!type->json_type)
		allow_type(schema, "boolean");
	allow_type(schema, "string");
	if (type->pattern) {
		set(schema, "pattern", json_string(type->pattern));
		set(schema, "patternErrorMessage", json_sprintf("Must be %s.", type->wanted));
	}
	if (type->json_type && streq(type->json_type, "integer")) {
		set(schema, "minimum", json_integer((json_int_t)key->min));
		set(schema, "maximum", json_integer((json_int_t)key->max));
	}
}

/* For a list, of each entry. */
static json_t *of_value(const struct key *key, const ProtobufCFieldDescriptor *field)
{
	const struct type *type = key->type;
	json_t *schema = json_object();

	if (type->keys)
		add_map(schema, type, field ? field->descriptor : key->elsewhere);
	if (type->words)
		add_words(schema, key);
	else if (type->parse || type->read)
		add_scalar(schema, key);
	return schema;
}

static json_t *of_names(const struct key *key, json_t *entry)
{
	json_t *names = json_sprintf("%s|^" MERGE_KEY "$", key->type->name_pattern);
	json_t *schema = json_pack("{s[ss]}", "type", "object", "null");

	set(schema, "propertyNames", json_pack("{so}", "pattern", names));
	allow_others(schema, entry);
	return key->or_word ? json_pack("{s[{s[s]}o]}", "anyOf", "enum", key->or_word, schema)
			    : schema;
}

static json_t *of_list(const struct key *key, json_t *entry)
{
	json_t *schema = json_pack("{s[ss] so}", "type", "array", "null", "items", entry);

	if (key->max_count)
		set(schema, "maxItems", json_integer((json_int_t)key->max_count));
	return schema;
}

static json_t *describe(const struct key *key, bool many)
{
	const struct type *type = key->type;
	char min[UNITS_TEXT], max[UNITS_TEXT];

	if (type->format)
		return json_sprintf("%s %s %s, from %s to %s.", key->about,
				    many ? "Each is" : "It is", type->wanted,
				    type->format(key->min, min), type->format(key->max, max));
	return json_sprintf("%s %s %s.", key->about, many ? "Each is" : "It is", type->wanted);
}

static json_t *of_key(const struct key *key, const ProtobufCMessageDescriptor *message)
{
	const ProtobufCFieldDescriptor *field = schema_field(message, key);
	const bool many = key->switches || (field && field->label == PROTOBUF_C_LABEL_REPEATED);
	const char *fallback = key->fallback ? key->fallback : key->implied;
	json_t *schema = of_value(key, field);

	if (many)
		schema = (key->type->name_ok ? of_names : of_list)(key, schema);
	set(schema, "description", describe(key, many));
	if (fallback) {
		json_t *value = view_literal(key->type, fallback);

		set(schema, "default", many ? json_pack("[o]", value) : value);
	}
	return schema;
}

json_t *json_schema_make(const char *title, const struct type *type,
			 const ProtobufCMessageDescriptor *message)
{
	json_t *schema = json_pack("{ss ss}", "$schema", DRAFT, "title", title);

	add_map(schema, type, message);
	return schema;
}
