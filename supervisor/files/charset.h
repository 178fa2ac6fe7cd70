/*
 * Names are bytes. The process stays in the C locale, because in a UTF-8 one libarchive composes
 * accents as it reads, and so renames files. UTF-8 is borrowed for the few calls that need it.
 */
#pragma once

#include "common/error.h"

#include <locale.h>

/* Loads all that the C library would otherwise look for later, inside the workspace. */
int charset_load(struct error *err) must_check;

/* For uselocale(). */
locale_t charset_utf8(void);

bool charset_is_utf8(const char *text);

/* Puts U+FFFD for each byte that is not UTF-8. Returns the end of the result, past its NUL. */
char *charset_mend(const char *text, char *result);

/* Converts text from the code page of DOS. The result may be three times as long. */
void charset_from_cp437(const char *text, char *result);
