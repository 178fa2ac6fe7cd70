/*
 * Visits a tree that nothing else changes, at any depth, with two descriptors and no recursion. It
 * comes back up by "..", and keeps in memory only the names of the folders that are still to come.
 */
#pragma once

#include "common/error.h"

struct descent {
	/* For all but folders. It may remove the entry. */
	int (*visit)(void *context, int dir, const char *name, struct error *err);
	/* Before all that is in a folder. May be NULL. */
	int (*enter)(void *context, const char *name, struct error *err);
	/* After it. `dir` holds `folder` under that name. */
	int (*leave)(void *context, int dir, const char *name, int folder, struct error *err);
	void *context;
};

/* The top itself is neither entered nor left. */
int descent_run(const struct descent *descent, int top, struct error *err) must_check;

/* Replaces *dir with one of its folders, or with "..". Returns -1 and sets errno on failure. */
int descent_move(int *dir, const char *name) must_check;

/* Removes all that is in the folder. */
int descent_empty(int top, struct error *err);
