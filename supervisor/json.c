#include "supervisor/json.h"

#include "common/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <nettle/base64.h>
#include <sys/param.h>
#include <time.h>

#define NS_PER_SECOND 1000000000
#define TIME_SUFFIX "_ns"

const char *json_format_time(int64_t ns, bool precise, char text[TIME_TEXT])
{
	int64_t rest = (ns % NS_PER_SECOND + NS_PER_SECOND) % NS_PER_SECOND;
	time_t seconds = ns / NS_PER_SECOND - (ns < 0 && rest);
	struct tm parts = { 0 };
	size_t used;

	(void)gmtime_r(&seconds, &parts);
	used = strftime(text, TIME_TEXT, "%FT%TZ", &parts);
	if (precise && used > 0)
		(void)snprintf(text + used - 1, TIME_TEXT - used, ".%03dZ", (int)(rest / 1000000));
	return text;
}

/* Formats go by their files' endings. */
static const char *const spellings[][2] = {
	{ "FILES_FORMAT_STREAM", "default" },  { "FILES_FORMAT_TAR", "tar" },
	{ "FILES_FORMAT_TAR_GZIP", "tar.gz" }, { "FILES_FORMAT_TAR_ZSTD", "tar.zst" },
	{ "FILES_FORMAT_ZIP", "zip" },
};

const char *json_format_enum(const ProtobufCEnumDescriptor *type, int value, char text[ENUM_TEXT])
{
	const ProtobufCEnumValue *known = protobuf_c_enum_descriptor_get_value(type, value);
	const char *name = known ? known->name : "unknown";

	for (size_t i = 0; i < ARRAY_LEN(spellings); i++)
		if (streq(name, spellings[i][0]))
			name = spellings[i][1];
	if (starts_with(name, "ENDING_") || starts_with(name, "EXPOSURE_"))
		name = strchr(name, '_') + 1;
	(void)snprintf(text, ENUM_TEXT, "%s", name);
	for (char *letter = text; *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	return text;
}

static char *put_escape(char *to, unsigned code)
{
	*to++ = '\\';
	*to++ = 'u';
	for (int shift = 12; shift >= 0; shift -= 4)
		*to++ = "0123456789abcdef"[code >> shift & 0xf];
	return to;
}

/* Through a buffer of its own: a call to stdio for each character would take ten times as long. */
void json_print_escaped(FILE *out, const char *text, size_t size)
{
	char buffer[4096], *to = buffer;

	for (size_t i = 0, length; i < size; i += length) {
		const unsigned char byte = (unsigned char)text[i];

		length = byte < 0x80 ? 1 : text_char_length_within(text + i, size - i);
		if (byte >= ' ' && byte < 0x7f && byte != '"' && byte != '\\') {
			*to++ = (char)byte;
		} else if (byte == '"' || byte == '\\' || byte == '\n' || byte == '\t') {
			*to++ = '\\';
			*to++ = (char)(byte == '\n' ? 'n' : byte == '\t' ? 't' : byte);
		} else if (length == 0) {
			to = put_escape(to, 0xfffd);
			length = 1;
		} else if (length == 1 || text_is_control(text + i)) {
			to = put_escape(to, (unsigned char)text[i + length - 1]);
		} else {
			to = mempcpy(to, text + i, length);
		}
		if (to > buffer + sizeof buffer - strlen("\\u0000") || i + length == size) {
			(void)fwrite(buffer, 1, (size_t)(to - buffer), out);
			to = buffer;
		}
	}
}

void json_print_string(FILE *out, const char *text)
{
	(void)fputc('"', out);
	json_print_escaped(out, text, strlen(text));
	(void)fputc('"', out);
}

void json_print_bytes(FILE *out, const void *data, size_t size)
{
	char text[4096];

	(void)fputc('"', out);
	for (size_t done = 0, part; done < size; done += part) {
		part = MIN(size - done, sizeof text / 4 * 3);
		base64_encode_raw(text, part, (const uint8_t *)data + done);
		(void)fwrite(text, 1, BASE64_ENCODE_RAW_LENGTH(part), out);
	}
	(void)fputc('"', out);
}

bool json_is_time(const ProtobufCFieldDescriptor *field)
{
	const char *tail = strrchr(field->name, '_');

	return field->type == PROTOBUF_C_TYPE_INT64 && tail && streq(tail, TIME_SUFFIX);
}

bool json_is_map(const ProtobufCFieldDescriptor *field)
{
	const ProtobufCMessageDescriptor *type = field->descriptor;

	return field->type == PROTOBUF_C_TYPE_MESSAGE && type->n_fields == 2 &&
	       streq(type->fields[0].name, "key") && streq(type->fields[1].name, "value");
}

size_t json_name_length(const ProtobufCFieldDescriptor *field)
{
	return strlen(field->name) - (json_is_time(field) ? strlen(TIME_SUFFIX) : 0);
}

static void print_signed(FILE *out, const ProtobufCFieldDescriptor *field, int64_t value)
{
	char text[TIME_TEXT];

	if (!json_is_time(field))
		(void)fprintf(out, "%" PRId64, value);
	else if (value)
		json_print_string(out, json_format_time(value, true, text));
	else
		(void)fputs("null", out);
}

/* The types that proto/ does not use are written as null. */
static void print_value(FILE *out, const ProtobufCFieldDescriptor *field, const void *value)
{
	const ProtobufCBinaryData *bytes = value;
	char text[ENUM_TEXT];

	switch (field->type) {
	case PROTOBUF_C_TYPE_BOOL:
		(void)fputs(*(const protobuf_c_boolean *)value ? "true" : "false", out);
		break;
	case PROTOBUF_C_TYPE_UINT32:
		(void)fprintf(out, "%" PRIu32, *(const uint32_t *)value);
		break;
	case PROTOBUF_C_TYPE_UINT64:
		(void)fprintf(out, streq(field->name, "id") ? "\"%" PRIu64 "\"" : "%" PRIu64,
			      *(const uint64_t *)value);
		break;
	case PROTOBUF_C_TYPE_INT64:
		print_signed(out, field, *(const int64_t *)value);
		break;
	case PROTOBUF_C_TYPE_ENUM:
		json_print_string(out,
				  json_format_enum(field->descriptor, *(const int *)value, text));
		break;
	case PROTOBUF_C_TYPE_STRING:
		json_print_string(out, *(char *const *)value);
		break;
	case PROTOBUF_C_TYPE_BYTES:
		json_print_bytes(out, bytes->data, bytes->len);
		break;
	case PROTOBUF_C_TYPE_MESSAGE:
		json_print_message(out, *(ProtobufCMessage *const *)value);
		break;
	default:
		(void)fputs("null", out);
	}
}

size_t json_value_size(const ProtobufCFieldDescriptor *field)
{
	switch (field->type) {
	case PROTOBUF_C_TYPE_UINT64:
	case PROTOBUF_C_TYPE_INT64:
		return sizeof(uint64_t);
	case PROTOBUF_C_TYPE_STRING:
	case PROTOBUF_C_TYPE_MESSAGE:
		return sizeof(void *);
	case PROTOBUF_C_TYPE_BYTES:
		return sizeof(ProtobufCBinaryData);
	default:
		return sizeof(uint32_t);
	}
}

static const void *member(const ProtobufCMessage *message, unsigned offset)
{
	return (const char *)message + offset;
}

/* The members of a oneof share their place, so only the chosen one can be read. */
static bool passed_over(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
	return (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) &&
	       *(const uint32_t *)member(message, field->quantifier_offset) != field->id;
}

bool json_field_empty(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
	static const ProtobufCBinaryData zeroes;
	const void *value = member(message, field->offset);

	if (field->label == PROTOBUF_C_LABEL_REPEATED)
		return *(const size_t *)member(message, field->quantifier_offset) == 0;
	if (passed_over(message, field))
		return true;
	if (field->type == PROTOBUF_C_TYPE_STRING)
		return **(char *const *)value == '\0';
	return memcmp(value, &zeroes, json_value_size(field)) == 0;
}

static void print_entry(FILE *out, const ProtobufCMessage *entry)
{
	json_print_field(out, entry, &entry->descriptor->fields[0]);
	(void)fputs(": ", out);
	json_print_field(out, entry, &entry->descriptor->fields[1]);
}

void json_print_field(FILE *out, const ProtobufCMessage *message,
		      const ProtobufCFieldDescriptor *field)
{
	const void *value = member(message, field->offset);

	if (field->label != PROTOBUF_C_LABEL_REPEATED) {
		print_value(out, field, value);
		return;
	}
	(void)fputc(json_is_map(field) ? '{' : '[', out);
	for (size_t i = 0; i < *(const size_t *)member(message, field->quantifier_offset); i++) {
		const void *item = *(char *const *)value + i * json_value_size(field);

		(void)fputs(i ? "," : "", out);
		if (json_is_map(field))
			print_entry(out, *(ProtobufCMessage *const *)item);
		else
			print_value(out, field, item);
	}
	(void)fputc(json_is_map(field) ? '}' : ']', out);
}

struct json_object json_begin(FILE *out)
{
	(void)fputc('{', out);
	return (struct json_object){ out };
}

static void add_key(struct json_object *object, const char *key, size_t length)
{
	(void)fprintf(object->out, "%s\"%.*s\": ", object->has_members ? ", " : "", (int)length,
		      key);
	object->has_members = true;
}

void json_add_key(struct json_object *object, const char *key)
{
	add_key(object, key, strlen(key));
}

void json_add_string(struct json_object *object, const char *key, const char *text)
{
	json_add_key(object, key);
	json_print_string(object->out, text);
}

void json_add_field(struct json_object *object, const ProtobufCMessage *message,
		    const ProtobufCFieldDescriptor *field)
{
	add_key(object, field->name, json_name_length(field));
	json_print_field(object->out, message, field);
}

void json_add_fields(struct json_object *object, const ProtobufCMessage *message)
{
	const ProtobufCFieldDescriptor *fields = message->descriptor->fields;

	for (size_t i = 0; i < message->descriptor->n_fields; i++)
		if (!passed_over(message, &fields[i]))
			json_add_field(object, message, &fields[i]);
}

void json_end(struct json_object *object)
{
	(void)fputc('}', object->out);
}

void json_print_message(FILE *out, const ProtobufCMessage *message)
{
	struct json_object object;

	if (!message) {
		(void)fputs("null", out);
		return;
	}
	object = json_begin(out);
	json_add_fields(&object, message);
	json_end(&object);
}
