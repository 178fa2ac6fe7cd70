/*
 * Globs over paths in normal form: `*`, `?` and `[a-z]` within one part, and `**` across parts.
 * `locale` says what a character in brackets is, and may be NULL for the thread's own.
 */
#pragma once

#include "common/base.h"

#include <locale.h>

#define GLOBS_MAX_PATH 8192 /* A path must be shorter. */

/* Whether the first `length` bytes of the glob name exactly this path. */
bool globs_match(const char *glob, size_t length, const char *path, locale_t locale);

/* Whether the glob, read like a line of a .gitignore, names this path or a folder above it. */
bool globs_exclude(const char *glob, const char *path, bool is_folder, locale_t locale);
