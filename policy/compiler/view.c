#include "policy/compiler/view.h"

#include "common/text.h"
#include "policy/file.h"

json_t *view_text(const char *text)
{
	json_t *string = json_string(text);
	auto_free char *escaped = NULL;
	size_t size;
	FILE *out;

	if (string)
		return string;
	out = open_memstream(&escaped, &size);
	if (!out)
		arena_exhausted();
	text_print(out, text);
	if (fclose(out) != 0)
		arena_exhausted();
	return json_string(escaped);
}

json_t *view_literal(const struct type *type, const char *text)
{
	union value value = { 0 };

	if (type->write && type->parse && type->parse(text, &value.number))
		return type->write(NULL, value);
	return json_string(text);
}

/* Entry `index` of an array of the field's type. */
static union value load(const ProtobufCFieldDescriptor *field, const void *array, size_t index)
{
	if (field->type == PROTOBUF_C_TYPE_UINT32 || field->type == PROTOBUF_C_TYPE_ENUM)
		return (union value){ ((const uint32_t *)array)[index] };
	if (field->type == PROTOBUF_C_TYPE_UINT64)
		return (union value){ ((const uint64_t *)array)[index] };
	if (field->type == PROTOBUF_C_TYPE_BOOL)
		return (union value){ ((const protobuf_c_boolean *)array)[index] != 0 };
	return (union value){ .message = ((void *const *)array)[index] };
}

static json_t *view_value(const struct viewing *viewing, const struct type *type,
			  const ProtobufCFieldDescriptor *field, union value value)
{
	const uint64_t word = value.number - (field->type == PROTOBUF_C_TYPE_ENUM);
	char text[UNITS_TEXT];

	if (type->keys)
		return view_map(viewing, type, value.message);
	if (type->write)
		return type->write(viewing, value);
	if (field->type == PROTOBUF_C_TYPE_STRING)
		return view_text(value.text);
	if (type->words)
		return word < type->n_words ? json_string(type->words[word]) : NULL;
	return json_string(type->format(value.number, text));
}

/* An absent key leaves what no written one could. */
static bool is_absent(const struct key *key, const ProtobufCFieldDescriptor *field,
		      union value value)
{
	if (field->type == PROTOBUF_C_TYPE_MESSAGE)
		return !value.message;
	if (field->type == PROTOBUF_C_TYPE_STRING)
		return value.text[0] == '\0' && !key->required;
	return key->type->format && (value.number < key->min || value.number > key->max);
}

static json_t *view_switches(const struct key *key, const ProtobufCMessage *message)
{
	json_t *list = json_array();

	for (size_t i = 0; i < key->type->n_words; i++) {
		const struct key named = { key->type->words[i] };
		const ProtobufCFieldDescriptor *field = schema_field(message->descriptor, &named);

		if (load(field, (const char *)message + field->offset, 0).number)
			(void)json_array_append_new(list, json_string(named.name));
	}
	return list;
}

static json_t *view_list(const struct viewing *viewing, const struct key *key,
			 const ProtobufCFieldDescriptor *field, const char *message)
{
	const size_t count = *(const size_t *)(message + field->quantifier_offset);
	const void *array = *(void *const *)(message + field->offset);
	json_t *list = key->type->name_ok ? json_object() : json_array();

	for (size_t i = 0; i < count; i++) {
		union value value = load(field, array, i);
		json_t *entry = view_value(viewing, key->type, field, value);

		if (key->type->name_ok)
			(void)json_object_set_new(list, policy_name(value.message), entry);
		else
			(void)json_array_append_new(list, entry);
	}
	if (count == 0 && key->implied)
		(void)json_array_append_new(list, view_literal(key->type, key->implied));
	return list;
}

json_t *view_field(const struct viewing *viewing, const struct key *key, const void *message)
{
	const ProtobufCFieldDescriptor *field =
		schema_field(((const ProtobufCMessage *)message)->descriptor, key);

	if (key->switches)
		return view_switches(key, message);
	if (!field && key->elsewhere)
		return NULL;
	if (field && field->label == PROTOBUF_C_LABEL_REPEATED)
		return view_list(viewing, key, field, message);
	if (field) {
		union value value = load(field, (const char *)message + field->offset, 0);

		if (!is_absent(key, field, value))
			return view_value(viewing, key->type, field, value);
	}
	return key->implied ? view_literal(key->type, key->implied) : NULL;
}

json_t *view_map(const struct viewing *viewing, const struct type *type, const void *message)
{
	json_t *map = json_object();

	for (const struct key *key = type->keys; key->name; key++) {
		json_t *value = (key->view ? key->view : view_field)(viewing, key, message);

		if (value)
			(void)json_object_set_new(map, key->name, value);
	}
	return map;
}
