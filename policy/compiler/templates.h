/* The policy's `templates`. */
#pragma once

#include "policy/compiler/schema.h"

/* Reads each entry as a Template. */
extern const struct type templates_entry;
