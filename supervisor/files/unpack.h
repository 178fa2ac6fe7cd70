/* From an archive to a workspace. */
#pragma once

#include "supervisor/files/job.h"

/*
 * `root` holds at most empty folders, which stay. So whatever else is found there came from the
 * archive itself. After a failure the caller throws all of it away.
 */
int unpack_archive(struct job *job, int root, int fd, struct error *err) must_check;
