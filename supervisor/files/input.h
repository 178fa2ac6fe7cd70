/* The bytes of an archive, as they come from a file or a pipe. */
#pragma once

#include "supervisor/files/job.h"

struct input {
	const struct job *job;
	int fd;
	bool seekable;
	uint64_t size;	   /* Of a file. */
	uint64_t position; /* Of the first byte that has not been read from fd. */

	uint8_t *next; /* The bytes in the buffer that nobody has taken. */
	size_t available;
	uint8_t buffer[128 * KIB];
};

/* Reads enough of the start to tell the format by. The caller keeps fd. */
int input_start(struct input *input, const struct job *job, int fd, struct error *err) must_check;

/* Goes on from this position in a file. */
void input_seek(struct input *input, uint64_t position);

/* Reads more if none is available. If then none is, that is the end. */
int input_fill(struct input *input, struct error *err) must_check;

/* Fills, and takes all that is available. Returns its size, 0 at the end, or -1. */
ssize_t input_take(struct input *input, const void **ret_data, struct error *err) must_check;

bool input_has(const struct input *input, size_t offset, const char *magic);
