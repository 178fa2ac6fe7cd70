/* The policy's `environments`. */
#pragma once

#include "policy/compiler/schema.h"

/* Reads each entry as an Environment. */
extern const struct type environments_entry;
