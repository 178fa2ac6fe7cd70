/* Writing JSON. */
#pragma once

#include <stdio.h>

/* A quoted string, with U+FFFD for each byte that is not UTF-8, and no raw control character. */
void json_print_string(FILE *out, const char *text);
