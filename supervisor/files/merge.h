/* From a workspace's stream into a folder on the host, which somebody may be working in. */
#pragma once

#include "supervisor/files/job.h"

/*
 * Deletes nothing, and overwrites nothing that changed after since_ns. What it does not write is
 * named through the job and saved as a tar.gz to skipped_fd, unless that is -1.
 */
int merge_stream(struct job *job, int root, int fd, int skipped_fd, int64_t since_ns,
		 struct error *err) must_check;

/* Removes the file that is half written, if there is one. For a signal handler. */
void merge_remove_partial(void);
