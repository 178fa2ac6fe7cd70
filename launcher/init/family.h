/* A command's processes: all the descendants of its lane, which adopts those that are orphaned. */
#pragma once

#include "launcher/init/init.h"

#define KILL_PATIENCE_MS 2000 /* A process that is frozen, traced or in the kernel may not die. */

struct family {
	pid_t first; /* The command itself, until it has been reaped. */
	int status;  /* Its wait status after that. */
	bool alive;  /* Some process has not been reaped. */
	uint64_t cpu_us, peak_memory;
	size_t max_size;

	bool killing;
	size_t dead;
	int64_t stalled, next_round;
};

void family_begin(struct family *family, pid_t first, const Spec *spec);

/* Reaps, and goes on with any killing. Call it after SIGCHLD, and at next_round. */
void family_attend(struct family *family);

/* To the command's process group, while the command is there to hold the group's number. */
void family_signal(const struct family *family, int number);

/* Starts to kill them all. */
void family_kill(struct family *family);
