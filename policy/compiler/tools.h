/* A template's `tools`. */
#pragma once

#include "policy/compiler/schema.h"

/* Reads each entry as a ToolRule. */
extern const struct type tools_entry;
