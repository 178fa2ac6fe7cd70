/* The calls on single files. Each leaves in the job what its last reply is to carry. */
#pragma once

#include "supervisor/files/job.h"

#define CALL_MAX_REQUEST (5 * MIB) /* Whatever fits in a frame from cubbyd's client. */
#define CALL_MAX_LIST_DEPTH 256
#define CALL_PIPE_SIZE ((int)MIB) /* So that its two ends take turns less often. */

/* With `more`, the rest comes from `pipe`, and then `commit` from the job's channel. */
int file_put(struct job *job, const FilePut *request, int pipe, struct error *err) must_check;
int file_get(struct job *job, const FileGet *request, struct error *err) must_check;

int file_stat(struct job *job, const char *path, struct error *err) must_check;
int file_list(struct job *job, const FileList *request, struct error *err) must_check;

int file_mkdir(struct job *job, const char *path, struct error *err) must_check;
int file_move(struct job *job, const FileMove *request, struct error *err) must_check;
int file_remove(struct job *job, const FileRemove *request, struct error *err) must_check;

/* Returns when the folder or the caller has gone. The thread gets a working folder of its own. */
int file_watch(struct job *job, const FileWatch *request, struct error *err) must_check;

/*
 * Held from judging a change to making it, so that no other call slips a file under a rule between
 * the two, and appends keep apart. It is not taken on failure, which is when the caller has gone.
 */
int file_changes_lock(const struct job *job, struct error *err) must_check;
void file_changes_unlock(void);
