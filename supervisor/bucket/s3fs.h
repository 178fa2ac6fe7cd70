/* Running s3fs where it reaches only its FUSE connection, its spool folder and one listener. */
#pragma once

#include "common/error.h"

#define S3FS_PATH "/usr/bin/s3fs"
#define S3FS_FUSE_FD 3

struct s3fs_plan {
	int fuse, spool;
	const char *prefix;
	uid_t owner;
};

struct s3fs {
	int pidfd;
	int listener; /* In its network namespace. */
};

/* The caller must have one thread, and its capabilities. s3fs dies when that thread does. */
int s3fs_start(const struct s3fs_plan *plan, struct s3fs *ret, struct error *err) must_check;
