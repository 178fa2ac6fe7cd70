/* What a template's file_rules let the file channel do with a path. */
#pragma once

#include "common/base.h"
#include "proto/policy.pb-c.h"

#include <locale.h>

enum { MAY_READ = 1, MAY_WRITE = 2, MAY_APPEND = 4, MAY_REMOVE = 8, MAY_ALL = 15 };

struct file_rules {
	FileRule *const *list;
	size_t count;
	locale_t locale; /* For the globs. */
};

struct file_rights {
	unsigned allowed;
	uint64_t max_size;
};

/* A glob for all that is in a folder covers that folder too. */
bool file_rules_cover(const char *glob, const char *path, locale_t locale);

/*
 * The path is in normal form: relative in the workspace, and absolute elsewhere. No rule covers the
 * workspace's top, which is "".
 */
struct file_rights file_rules_judge(const struct file_rules *rules, const char *path);
