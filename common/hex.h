/* Lower-case hexadecimal text, for digests and random names. */
#pragma once

#include "common/base.h"

/* Writes two digits for each byte, and a NUL. */
void hex_format(char *text, const void *bytes, size_t size);

/* Writes up to 256 digits that nobody can guess, and a NUL. Or -1, with errno. */
int hex_draw(char *text, size_t digits) must_check;
