/* Host names: parsed once, with their length, into one normal form. Pure functions. */
#pragma once

#include "common/base.h"

#define NAME_SIZE 254 /* With the NUL. */

/*
 * Lower-cases, and takes one trailing dot off. Labels are 1 to 63 ASCII letters, digits, '-' and
 * '_'. The last label is not a number, decimal or 0x, so no form of an address is a name.
 */
bool name_parse(const char *text, size_t length, char ret[NAME_SIZE]) must_check;
