/* From a folder to an archive. */
#pragma once

#include "supervisor/files/job.h"

/*
 * Writes what is in the job's workspace to fd. It follows no link and crosses no mount, however the
 * tree changes meanwhile. It measures first, so nothing is written of a tree that is over the job's
 * limits.
 */
int pack_folder(struct job *job, const FilesPack *request, int fd, struct error *err) must_check;

/* Fails as that would for the rules, and writes nothing. */
int pack_judge(struct job *job, const FilesRequest *request, struct error *err) must_check;
