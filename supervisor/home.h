/* Paths as E2B's clients write them. */
#pragma once

#include "common/base.h"

/* The path as the file channel takes it: the workspace stands for the home folder. */
static inline const char *home_resolve(const char *path)
{
	if (streq(path, "~") || starts_with(path, "~/"))
		path += 1 + strspn(path + 1, "/");
	return *path ? path : ".";
}
