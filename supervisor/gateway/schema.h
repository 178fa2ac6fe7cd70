/* JSON Schema (2020-12) for any message, by its descriptor. The caller owns each result. */
#pragma once

#include <jansson.h>
#include <protobuf-c/protobuf-c.h>

enum schema_use {
	SCHEMA_READ,	/* What decode.h takes: nothing is required, and nothing else allowed. */
	SCHEMA_WRITTEN, /* What supervisor/json.h writes: every field, and perhaps more later. */
};

/*
 * With no `components`, inner messages are written out in place. Otherwise each message is added
 * there, with "Input" after its name if it is read, and is referred to as OpenAPI does.
 */
json_t *schema_of(const ProtobufCMessageDescriptor *type, enum schema_use use, json_t *components);
json_t *schema_of_field(const ProtobufCFieldDescriptor *field, enum schema_use use,
			json_t *components);
