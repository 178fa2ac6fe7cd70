/* One request being served: its limits, what it has counted, and what it tells its caller. */
#pragma once

#include "proto/files.pb-c.h"
#include "supervisor/files/entry.h"

#define JOB_MAX_ENTRIES 2000000
/* Paths and link targets together: a tar of hard links with long names can dwarf its workspace. */
#define JOB_MAX_NAMES (256 * MIB)
#define JOB_MAX_NOTICES 20

struct job {
	int channel; /* -1 if nobody listens. */
	char **excludes;
	size_t n_excludes;
	uint64_t max_size;
	enum error_code too_large; /* ERR_IMPORT_TOO_LARGE or ERR_EXPORT_TOO_LARGE. */

	uint64_t size, entries, names, left_out;
	uint64_t done, total; /* Progress, in bytes. */
	int64_t next_report;
};

bool job_excludes(const struct job *job, const char *path, bool is_folder);

/* Counts an entry against the limits, before any of its content moves. */
int job_count(struct job *job, const struct files_entry *entry, struct error *err) must_check;

/* Fails for going over max_size at this path. */
int job_too_large(const struct job *job, const char *path, struct error *err);

/* Reports progress if it is time to. Fails once the caller has gone. */
int job_tick(struct job *job, struct error *err) must_check;

/* Waits until fd can be read. Fails once the caller has gone. */
int job_await(const struct job *job, int fd, struct error *err) must_check;

/* Counts a path that is left out, and names the first few. */
void job_leave_out(struct job *job, const char *path, const char *why);

/* Sends the last reply: the failure, or success if that is NULL. */
int job_finish(const struct job *job, struct error *failure) must_check;
