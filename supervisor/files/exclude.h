/* The globs of --exclude, which are written like the lines of a .gitignore. */
#pragma once

#include "common/base.h"

/* Whether the glob names this path, which is in normal form, or a folder above it. */
bool exclude_matches(const char *glob, const char *path, bool is_folder);
