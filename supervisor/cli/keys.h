/* KEY:SECRET, as people and their tools write it. */
#pragma once

#include "common/base.h"

/*
 * Cuts `size` bytes of text, which have room for a NUL after them, at the first colon. A byte order
 * mark before them, and blanks and line ends around them, are passed over.
 */
bool keys_parse(char *text, size_t size, char **ret_key, char **ret_secret) must_check;
