#include "supervisor/gateway/decode.h"

#include "proto/verbatim.pb-c.h"
#include "supervisor/cli/values.h"
#include "supervisor/json.h"

#include <inttypes.h>
#include <nettle/base64.h>
#include <sys/param.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define VALUE_COST 512 /* An empty object takes half of this in jansson, and a message less. */
#define PLACE_TEXT 160
#define MAX_EXACT 9007199254740992.0 /* A double holds every whole number up to this. */

/* Where a value is, for errors: as in "files[2].path". */
struct place {
	char text[PLACE_TEXT];
};

#define refuse(err, place, format, ...) \
	fail(err, ERR_INVALID_ARGUMENT, "`%s` " format, (place)->text, ##__VA_ARGS__)

static int out_of_memory(struct error *err)
{
	return fail(err, ERR_UNAVAILABLE, "out of memory; try again");
}

struct extent {
	size_t values;
	long depth;
};

static struct extent extent_of(const char *text, size_t size)
{
	struct extent extent = { 0 };
	long depth = 0;

	for (size_t i = 0; i < size; i++) {
		if (text[i] == '"')
			for (i++; i < size && text[i] != '"'; i++)
				i += text[i] == '\\';
		else if (text[i] == '[' || text[i] == '{')
			depth++, extent.values++;
		else if (text[i] == ']' || text[i] == '}')
			depth--;
		else if (text[i] == ',')
			extent.values++;
		extent.depth = MAX(extent.depth, depth);
	}
	return extent;
}

/* jansson bounds neither its memory nor, usefully for a small stack, its depth. */
static int check_extent(struct extent extent, struct error *err)
{
	if (extent.depth > DECODE_MAX_DEPTH)
		return fail(err, ERR_INVALID_ARGUMENT, "the JSON is nested more than %d deep",
			    DECODE_MAX_DEPTH);
	if (extent.values > DECODE_MAX_VALUES)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "the JSON has more than %d values; send less at a time",
			    DECODE_MAX_VALUES);
	return 0;
}

/* jansson reads a string into a buffer that doubles, and copies it; the message has one more. */
size_t decode_memory(const char *text, size_t size)
{
	const size_t values = extent_of(text, size).values;

	return 4 * size + MIN(values, DECODE_MAX_VALUES) * VALUE_COST;
}

json_t *decode_parse(const char *text, size_t size, struct error *err)
{
	const size_t mark = strlen(BYTE_ORDER_MARK);
	json_error_t problem;
	json_t *value;
	char *quote;

	if (size >= mark && memcmp(text, BYTE_ORDER_MARK, mark) == 0)
		text += mark, size -= mark;
	if (check_extent(extent_of(text, size), err) < 0)
		return NULL;
	value = json_loadb(text, size, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY | JSON_ALLOW_NUL,
			   &problem);
	if (value)
		return value;
	quote = strstr(problem.text, " near '"); /* What follows may be part of a secret. */
	if (quote && json_error_code(&problem) != json_error_duplicate_key)
		*quote = '\0';
	error_set(err, ERR_INVALID_ARGUMENT, "this is not valid JSON: %s, at line %d, column %d",
		  problem.text, problem.line, problem.column);
	return NULL;
}

const ProtobufCFieldDescriptor *decode_find(const ProtobufCMessageDescriptor *type,
					    const char *name)
{
	const size_t length = strlen(name);

	for (size_t i = 0; i < type->n_fields; i++)
		if (json_name_length(&type->fields[i]) == length &&
		    starts_with(type->fields[i].name, name))
			return &type->fields[i];
	return NULL;
}

static struct place inside(const struct place *outer, const char *name)
{
	struct place place;

	(void)snprintf(place.text, sizeof place.text, "%.90s%s%.64s", outer->text,
		       *outer->text && *name != '[' ? "." : "", name);
	return place;
}

static void *member(ProtobufCMessage *message, unsigned offset)
{
	return (char *)message + offset;
}

static void list_word(char *list, size_t size, const char *word, size_t length)
{
	const size_t used = strlen(list);

	(void)snprintf(list + used, size - used, "%s%.*s", used ? ", " : "", (int)length, word);
}

static int read_enum(const ProtobufCEnumDescriptor *type, const char *text, int *ret,
		     const struct place *place, struct error *err)
{
	char name[ENUM_TEXT], names[512] = "";

	for (size_t i = 0; i < type->n_values; i++) {
		*ret = type->values[i].value;
		if (streq(json_format_enum(type, *ret, name), text))
			return 0;
		list_word(names, sizeof names, name, strlen(name));
	}
	return refuse(err, place, "must be one of: %s", names);
}

static int read_number(const ProtobufCFieldDescriptor *field, const char *text, void *slot,
		       const struct place *place, struct error *err)
{
	const uint64_t most = field->type == PROTOBUF_C_TYPE_UINT32 ? UINT32_MAX : INT64_MAX;
	const uint64_t number = strtoull(text, NULL, 10);

	if (!*text || text[strspn(text, "0123456789")] || number > most)
		return refuse(err, place, "must be a whole number from 0 to %" PRIu64, most);
	if (field->type == PROTOBUF_C_TYPE_UINT32)
		*(uint32_t *)slot = (uint32_t)number;
	else
		*(uint64_t *)slot = number;
	return 0;
}

static int read_bytes(const char *text, ProtobufCBinaryData *ret, const struct place *place,
		      struct error *err)
{
	const size_t length = strlen(text);
	struct base64_decode_ctx base64;

	free(ret->data);
	*ret = (ProtobufCBinaryData){ 0, malloc(BASE64_DECODE_LENGTH(length) + 1) };
	if (!ret->data)
		return out_of_memory(err);
	base64_decode_init(&base64);
	if (!base64_decode_update(&base64, &ret->len, ret->data, length, text) ||
	    !base64_decode_final(&base64))
		return refuse(err, place, "must be base64, with its padding");
	return 0;
}

static int read_string(const char *text, char **ret, struct error *err)
{
	if (*ret != protobuf_c_empty_string)
		free(*ret);
	*ret = strdup(text);
	return *ret ? 0 : out_of_memory(err);
}

static int read_scalar(const ProtobufCFieldDescriptor *field, const char *text, void *slot,
		       const struct place *place, struct error *err)
{
	if (json_is_time(field))
		return value_time.parse(text, slot)
			       ? 0
			       : refuse(err, place, "must be a time, such as 2027-01-31T09:00:00Z");
	switch (field->type) {
	case PROTOBUF_C_TYPE_BOOL:
		*(protobuf_c_boolean *)slot = !streq(text, "false") && !streq(text, "0");
		if (*(protobuf_c_boolean *)slot && *text && !streq(text, "true") &&
		    !streq(text, "1"))
			return refuse(err, place, "must be true or false");
		return 0;
	case PROTOBUF_C_TYPE_UINT32:
	case PROTOBUF_C_TYPE_UINT64:
	case PROTOBUF_C_TYPE_INT64:
		return read_number(field, text, slot, place, err);
	case PROTOBUF_C_TYPE_ENUM:
		return read_enum(field->descriptor, text, slot, place, err);
	case PROTOBUF_C_TYPE_STRING:
		return read_string(text, slot, err);
	case PROTOBUF_C_TYPE_BYTES:
		return read_bytes(text, slot, place, err);
	default:
		return refuse(err, place, "cannot be given here");
	}
}

static bool is_numeric(const ProtobufCFieldDescriptor *field)
{
	return field->type == PROTOBUF_C_TYPE_UINT32 || field->type == PROTOBUF_C_TYPE_UINT64 ||
	       (field->type == PROTOBUF_C_TYPE_INT64 && !json_is_time(field));
}

/* As text that read_number() refuses, unless it is a whole number. 5.0 is one, in JSON Schema. */
static const char *number_text(const json_t *value, char text[static 24])
{
	const double real = json_real_value(value);
	json_int_t whole = json_is_integer(value) ? json_integer_value(value) : -1;

	if (json_is_real(value) && real >= 0 && real <= MAX_EXACT && real == (double)(int64_t)real)
		whole = (json_int_t)real;
	(void)snprintf(text, 24, "%" JSON_INTEGER_FORMAT, whole);
	return text;
}

static int read_object(const ProtobufCMessageDescriptor *type, json_t *value,
		       ProtobufCMessage **ret, const struct place *place, struct error *err);

static int read_verbatim(const json_t *value, Verbatim **ret, struct error *err)
{
	char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);

	*ret = text ? malloc(sizeof **ret) : NULL;
	if (!*ret) {
		free(text);
		return out_of_memory(err);
	}
	verbatim__init(*ret);
	(*ret)->json = text;
	return 0;
}

static int read_value(const ProtobufCFieldDescriptor *field, json_t *value, void *slot,
		      const struct place *place, struct error *err)
{
	const char *text = json_string_value(value);
	char number[24];

	if (field->descriptor == &verbatim__descriptor)
		return read_verbatim(value, slot, err);
	if (field->type == PROTOBUF_C_TYPE_MESSAGE)
		return read_object(field->descriptor, value, slot, place, err);
	if (text && strlen(text) != json_string_length(value))
		return refuse(err, place, "cannot hold a NUL character");
	if (field->type == PROTOBUF_C_TYPE_BOOL)
		text = json_is_true(value) ? "true" : json_is_false(value) ? "false" : "neither";
	else if (is_numeric(field) && !(text && streq(field->name, "id")))
		text = number_text(value, number);
	return text ? read_scalar(field, text, slot, place, err)
		    : refuse(err, place, "must be a string");
}

/* Where the field's next value goes. It is zeroed or as it was, so the message can be freed. */
static void *make_slot(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
		       const struct place *place, struct error *err)
{
	void *slot = member(message, field->offset);

	if (field->label == PROTOBUF_C_LABEL_REPEATED) {
		size_t *count = member(message, field->quantifier_offset);
		const size_t size = json_value_size(field);
		char *list = *(char **)slot;

		if (powerof2(*count) && !(list = reallocarray(list, 2 * *count + 1, size)))
			return (void)out_of_memory(err), NULL;
		*(char **)slot = list;
		return memset(list + (*count)++ * size, 0, size);
	}
	if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
		uint32_t *chosen = member(message, field->quantifier_offset);
		const ProtobufCFieldDescriptor *other =
			protobuf_c_message_descriptor_get_field(message->descriptor, *chosen);

		if (other && other != field)
			return (void)refuse(err, place, "cannot go with `%s`", other->name), NULL;
		*chosen = field->id;
	}
	return slot;
}

static int add_value(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
		     json_t *value, const struct place *place, struct error *err)
{
	void *slot = make_slot(message, field, place, err);

	return slot ? read_value(field, value, slot, place, err) : -1;
}

/* Returns the entry, for its value to be filled in. */
static ProtobufCMessage *add_entry(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
				   const char *key, const struct place *place, struct error *err)
{
	const ProtobufCMessageDescriptor *type = field->descriptor;
	ProtobufCMessage **entry = make_slot(message, field, place, err);

	if (!entry || read_object(type, NULL, entry, place, err) < 0 ||
	    read_string(key, member(*entry, type->fields[0].offset), err) < 0)
		return NULL;
	return *entry;
}

static int read_map(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field, json_t *map,
		    const struct place *place, struct error *err)
{
	const char *key;
	json_t *value;

	if (!json_is_object(map))
		return refuse(err, place, "must be an object, such as {\"NAME\": \"value\"}");
	json_object_foreach(map, key, value)
	{
		const struct place here = inside(place, key);
		ProtobufCMessage *entry = add_entry(message, field, key, &here, err);

		if (!entry ||
		    add_value(entry, &entry->descriptor->fields[1], value, &here, err) < 0)
			return -1;
	}
	return 0;
}

static int read_field(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
		      json_t *value, const struct place *place, struct error *err)
{
	if (json_is_map(field))
		return read_map(message, field, value, place, err);
	if (field->label != PROTOBUF_C_LABEL_REPEATED)
		return add_value(message, field, value, place, err);
	if (!json_is_array(value))
		return refuse(err, place, "must be an array");
	for (size_t i = 0; i < json_array_size(value); i++) {
		char index[24];
		struct place here;

		(void)snprintf(index, sizeof index, "[%zu]", i);
		here = inside(place, index);
		if (add_value(message, field, json_array_get(value, i), &here, err) < 0)
			return -1;
	}
	return 0;
}

static int refuse_unknown(const ProtobufCMessageDescriptor *type, const struct place *place,
			  struct error *err)
{
	char names[512] = "";

	for (size_t i = 0; i < type->n_fields; i++)
		list_word(names, sizeof names, type->fields[i].name,
			  json_name_length(&type->fields[i]));
	return refuse(err, place, "is not a field here; there are: %s", *names ? names : "none");
}

static int read_object(const ProtobufCMessageDescriptor *type, json_t *object,
		       ProtobufCMessage **ret, const struct place *place, struct error *err)
{
	const char *key;
	json_t *value;

	if (object && !json_is_object(object))
		return *place->text ? refuse(err, place, "must be an object")
				    : fail(err, ERR_INVALID_ARGUMENT, "give a JSON object");
	*ret = malloc(type->sizeof_message);
	if (!*ret)
		return out_of_memory(err);
	protobuf_c_message_init(type, *ret);
	json_object_foreach(object, key, value)
	{
		const ProtobufCFieldDescriptor *field = decode_find(type, key);
		const struct place here = inside(place, key);

		if (!field)
			return refuse_unknown(type, &here, err);
		if (!json_is_null(value) && read_field(*ret, field, value, &here, err) < 0)
			return -1;
	}
	return 0;
}

void *decode_message(const ProtobufCMessageDescriptor *type, json_t *value, struct error *err)
{
	ProtobufCMessage *message = NULL;

	if (read_object(type, value, &message, &(struct place){ "" }, err) == 0)
		return message;
	frame_message_free(&message);
	return NULL;
}

static struct place place_of(const ProtobufCFieldDescriptor *field)
{
	struct place place;

	(void)snprintf(place.text, sizeof place.text, "%.*s", (int)json_name_length(field),
		       field->name);
	return place;
}

int decode_member(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field, json_t *value,
		  struct error *err)
{
	const struct place place = place_of(field);

	return json_is_null(value) ? 0 : read_field(message, field, value, &place, err);
}

int decode_field(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field, const char *text,
		 struct error *err)
{
	const struct place place = place_of(field);
	void *slot;

	if (json_is_map(field)) {
		const char *equals = strchr(text, '=');
		auto_free char *key = equals ? strndup(text, (size_t)(equals - text)) : NULL;

		if (!key)
			return refuse(err, &place, "must be NAME=value");
		message = add_entry(message, field, key, &place, err);
		if (!message)
			return -1;
		field = &message->descriptor->fields[1];
		text = equals + 1;
	}
	slot = make_slot(message, field, &place, err);
	return slot ? read_scalar(field, text, slot, &place, err) : -1;
}
