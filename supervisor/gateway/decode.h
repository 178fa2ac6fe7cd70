/*
 * Reading JSON into any message by its descriptor: the inverse of supervisor/json.h. It is strict,
 * and a failure is invalid_argument and names the field. A null counts as absent, a map is an
 * object, and a time may also be a date, or a duration ago. A Verbatim takes any value.
 */
#pragma once

#include "proto/frame.h"

#include <jansson.h>

#define DECODE_MAX_DEPTH 32
#define DECODE_MAX_VALUES 16384

#define auto_json __attribute__((cleanup(decode_json_free)))

static inline void decode_json_free(json_t **value)
{
	json_decref(*value);
}

/* Any JSON value, after any byte order mark. Its strings may hold NUL. NULL on failure. */
json_t *decode_parse(const char *text, size_t size, struct error *err) must_check;

/* The most memory that parsing and decoding this text take, for exchange_charge(). */
size_t decode_memory(const char *text, size_t size);

/* A new message, for auto_message, from an object. NULL stands for an empty one. */
void *decode_message(const ProtobufCMessageDescriptor *type, json_t *value, struct error *err)
	must_check;

/* The field that has this name in JSON, or NULL. */
const ProtobufCFieldDescriptor *decode_find(const ProtobufCMessageDescriptor *type,
					    const char *name);

/* Sets one field of such a message, or adds to a list. */
int decode_member(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field, json_t *value,
		  struct error *err) must_check;

/* The same from bare text, as in a query. A map takes KEY=VALUE; no other message is taken. */
int decode_field(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field, const char *text,
		 struct error *err) must_check;
