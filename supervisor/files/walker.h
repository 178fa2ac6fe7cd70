/* Visits a tree by descriptor, in order of name, and through no link. It enters reachable roots. */
#pragma once

#include "supervisor/files/place.h"

/* For the names in the folders that are open at one time. */
#define WALKER_MAX_MEMORY (64 * MIB)

struct found {
	int dir;
	const char *name;
	const char *full, *path; /* As in a place. */
	struct stat status;
	unsigned depth; /* 0 for the top. */
	int fd;		/* A folder that is about to be entered, or -1. */
	int refusal;	/* The errno if it should have been entered, and cannot be. */
};

enum { WALKER_ON, WALKER_SKIP };

struct walker {
	struct job *job;
	unsigned max_depth; /* Folders at this depth are not entered. 0 for no limit of its own. */
	/* Returns WALKER_ON, WALKER_SKIP to pass over what is in a folder, or -1. */
	int (*enter)(void *context, const struct found *found, struct error *err);
	/* After all that is in it, if that was not skipped. May be NULL. */
	int (*leave)(void *context, const struct found *found, struct error *err);
	void *context;

	size_t memory, visited;
	char full[PLACE_MAX + 1 + NAME_MAX];
};

/* What goes meanwhile is passed over. Too deep or too long a path fails the walk. */
int walker_run(struct walker *walker, const struct place *top, struct error *err) must_check;
