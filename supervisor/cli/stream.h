/*
 * Whole reads, writes and copies on descriptors that another program may have made non-blocking.
 * All return -1 and set errno on failure.
 */
#pragma once

#include "common/error.h"

/* Reads until size bytes or the end, and returns how many it read. */
ssize_t stream_read(int fd, void *data, size_t size) must_check;

int stream_write(int fd, const void *data, size_t size) must_check;

/*
 * Copies until the end of `from`. One of the two is a pipe. If the other is a regular file, the
 * bytes do not pass through this process. No pipe's pages are ever handed on to another pipe or a
 * socket, where they could still change.
 */
int stream_copy(int from, int to) must_check;

/* Fails, after one of those could not write to standard output or error. */
#define stream_output_failed(err) \
	fail(err, errno == ENOSPC ? ERR_DISK_FULL : ERR_UNAVAILABLE, "cannot write the output: %m")
