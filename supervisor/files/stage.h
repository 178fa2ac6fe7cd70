/*
 * A file that is written where no command sees it, until it is renamed into place.
 *
 * On a volume it has a name in the staging folder, which the next worker empties. O_TMPFILE would
 * not do there: before Linux 6.10, naming such a file takes /proc or a capability of host root's.
 * In a folder of the host's it is nameless where the kernel allows, and otherwise beside its
 * target.
 */
#pragma once

#include "supervisor/files/place.h"

struct stage {
	int fd, dir;
	const struct root *root;
	mode_t mode;
	bool named;
	uint64_t size, flushed;
	char name[48];
};

#define NO_STAGE                    \
	{                           \
		.fd = -1, .dir = -1 \
	}

/* Call it once, before any thread starts. */
int stage_prepare(struct error *err) must_check;

/* Whether this worker gave that name to a file that is not in place yet. */
bool stage_owns_name(const char *name);

/* These return -1 and set errno on failure. */
int stage_open(struct stage *stage, const struct place *target, mode_t mode) must_check;
int stage_write(struct stage *stage, const void *data, size_t size) must_check;

/* Now and then sends what has been written to the disk, so that little is left for the end. */
int stage_flush(struct stage *stage) must_check;

/* Sees to it that no later rename can reach the disk before the bytes. Publishing does it too. */
int stage_settle(struct stage *stage) must_check;

/* `flags` are those of renameat2(). */
int stage_publish(struct stage *stage, const struct place *target, mode_t mode, unsigned flags)
	must_check;

/* Adds its bytes to the end of a file that is open with O_APPEND: all of them, or none. */
int stage_append_to(const struct stage *stage, int fd) must_check;

void stage_done(struct stage *stage);
