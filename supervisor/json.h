/*
 * Writing JSON, and any message as JSON by its descriptor. Every field is written, under its own
 * name. An enum is its name in lower case, bytes are base64, an `id` is a string, a map is an
 * object, and an absent message is null. A field NAME_ns is NAME, an RFC 3339 time, or null for 0.
 */
#pragma once

#include "common/base.h"

#include <protobuf-c/protobuf-c.h>
#include <stdio.h>

#define TIME_TEXT 40

/* Nanoseconds since 1970 as RFC 3339, in UTC, to the second or the millisecond. Returns text. */
const char *json_format_time(int64_t ns, bool precise, char text[TIME_TEXT]);

/* A quoted string, with U+FFFD for each byte that is not UTF-8, and no raw control character. */
void json_print_string(FILE *out, const char *text);

/* The same without the quotes, of text that may hold NUL. */
void json_print_escaped(FILE *out, const char *text, size_t size);

/* As a quoted string of base64. */
void json_print_bytes(FILE *out, const void *data, size_t size);

void json_print_message(FILE *out, const ProtobufCMessage *message);
void json_print_field(FILE *out, const ProtobufCMessage *message,
		      const ProtobufCFieldDescriptor *field);

bool json_is_time(const ProtobufCFieldDescriptor *field);
bool json_is_map(const ProtobufCFieldDescriptor *field); /* Its keys are strings. */

/* How much of a field's name is its key. */
size_t json_name_length(const ProtobufCFieldDescriptor *field);

/* The memory that one of its values takes in a message. */
size_t json_value_size(const ProtobufCFieldDescriptor *field);

/* Whether a field is zero, empty or absent. */
bool json_field_empty(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field);

/* An object that is being written, for one that has more members than a message's, or fewer. */
struct json_object {
	FILE *out;
	bool has_members;
};

struct json_object json_begin(FILE *out);
void json_add_key(struct json_object *object, const char *key); /* The caller writes the value. */
void json_add_string(struct json_object *object, const char *key, const char *text);
void json_add_field(struct json_object *object, const ProtobufCMessage *message,
		    const ProtobufCFieldDescriptor *field);
void json_add_fields(struct json_object *object, const ProtobufCMessage *message);
void json_end(struct json_object *object);

/* An enum's value as it is written, without quotes: "unknown" if it has no name. Returns text. */
#define ENUM_TEXT 48
const char *json_format_enum(const ProtobufCEnumDescriptor *type, int value, char text[ENUM_TEXT]);
