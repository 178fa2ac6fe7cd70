/* The bytes of one file, from a descriptor, from an archive, or first one and then the other. */
#pragma once

#include "supervisor/files/reader.h"

#define CONTENT_BUFFER (128 * KIB) /* The size of job->buffer. */

struct content {
	struct job *job;
	const char *path; /* For messages. */

	/* In this order: the first `size` bytes of fd, a piece put back, and the rest. */
	int fd;
	uint64_t size, offset;
	struct piece put_back;
	struct reader *rest; /* May be NULL. */
};

/* Returns 1 and a piece that is valid until the next call, 0 at the end, or -1. */
int content_next(struct content *content, struct piece *ret, struct error *err) must_check;

/*
 * Returns whether the open file, which is as long, holds the same bytes; or -1. If it does not,
 * the content starts again, and may read from that file what the two had in common.
 */
int content_equals(struct content *content, int fd, struct error *err) must_check;
