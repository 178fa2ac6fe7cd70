/* cubby-restore. It shares cubby-backup's steps, and what that knows of the database. */
#pragma once

#include "supervisor/backup/backup.h"

struct restore_options {
	const char *file, *policy;
	uint64_t keep_ms;
	bool replace;
};

/* stage.c */
void restore_all(const struct restore_options *options);

/* heading.c: the text of an archive's first entry. */
enum heading { HEADING_BAD, HEADING_NEWER, HEADING_KNOWN };
enum heading heading_judge(const char *text);

/* unpacker.c: into the working directory. It returns only if all was whole. */
void unpacker_run(int fd);

/* swap.c: puts what is staged in force. Returns the folder that has the earlier state. */
const char *swap_state(void);
