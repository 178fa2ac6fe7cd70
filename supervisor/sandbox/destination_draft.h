/* A file that gets its name only once it is whole. All return -1 and set errno on failure. */
#pragma once

#include "common/base.h"

struct draft {
	int dir, fd;
	char temporary[32]; /* Its name meanwhile, if it has one. */
};

#define DRAFT_INIT                  \
	{                           \
		.dir = -1, .fd = -1 \
	}

/* Starts a file in the folder that holds `path`. It has no name if the filesystem allows that. */
int draft_open(struct draft *draft, const char *path) must_check;

/* Gives it the last part of `path` as its name. Without `replace`, one in use is EEXIST. */
int draft_publish(struct draft *draft, const char *path, bool replace) must_check;

/* Removes what was not published. */
void draft_done(struct draft *draft);
#define auto_draft __attribute__((cleanup(draft_done)))
