/* The policy's `specs`. */
#pragma once

#include "policy/compiler/schema.h"

/* Reads each entry as a Spec. */
extern const struct type specs_entry;
