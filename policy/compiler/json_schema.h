/*
 * The tables as a JSON Schema, for editors. It passes all that the compiler does, and more: it has
 * no rule that spans keys, and cannot look at the host.
 */
#pragma once

#include "policy/compiler/schema.h"

/* For a file that is one map of this type, which is read into such a message. */
json_t *json_schema_make(const char *title, const struct type *type,
			 const ProtobufCMessageDescriptor *message);
