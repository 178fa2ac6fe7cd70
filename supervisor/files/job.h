/* One request being served: its limits, what it has counted, and what it tells its caller. */
#pragma once

#include "policy/file_rules.h"
#include "proto/files.pb-c.h"
#include "supervisor/files/entry.h"
#include "supervisor/files/hearing.h"

#include <poll.h>

#define JOB_MAX_ENTRIES 2000000
/* Paths and link targets together: a tar of hard links with long names can dwarf its workspace. */
#define JOB_MAX_NAMES (256 * MIB)
#define JOB_MAX_NOTICES 20

struct job {
	int channel; /* -1 if nobody listens. */
	char **excludes;
	size_t n_excludes;
	uint64_t max_size;
	enum error_code too_large; /* The code for going over that. */
	int64_t patience_ms;	   /* With a pipe that stalls. 0 for no limit. */
	const struct roots *roots;
	struct file_rules rules;
	struct hearing *hearing; /* NULL if there are no tool rules. */
	bool only_judge, detailed;
	uint8_t *buffer; /* For content_next(), while files are read. */

	uint64_t size, entries, names, left_out;
	uint64_t done, total; /* Progress, in bytes. */
	int64_t next_report;

	/* For the last reply, after which job_finish() frees them. */
	FileEntry *entry;
	ProtobufCBinaryData data;
	int replaced; /* Or 0. A large file takes milliseconds to free, at its last close. */
};

bool job_excludes(const struct job *job, const char *path, bool is_folder);

/* Counts an entry against the limits, before any of its content moves. */
int job_count(struct job *job, const struct files_entry *entry, struct error *err) must_check;

/* Fails for going over max_size at this path. */
int job_too_large(const struct job *job, const char *path, struct error *err);

/* Reports progress if it is time to. Fails once the caller has gone. */
int job_tick(struct job *job, struct error *err) must_check;

/* Fails once the caller has gone. */
int job_check(const struct job *job, struct error *err) must_check;

/* Waits for POLLIN or POLLOUT. Fails once the caller has gone, or patience has run out. */
int job_await(const struct job *job, int fd, short event, struct error *err) must_check;

/* Writes all to a file, or to a pipe that does not block. `what` names it in a message. */
int job_write(const struct job *job, int fd, const void *data, size_t size, const char *what,
	      struct error *err) must_check;

/* Sends a reply other than the last, with a descriptor unless that is -1. */
int job_reply(const struct job *job, const FilesReply *reply, int fd, struct error *err) must_check;

/* Fails unless both kinds of rule give each of these rights over the path, for a file of this size.
 */
int job_permit(const struct job *job, const char *path, unsigned rights, uint64_t size,
	       struct error *err) must_check;

bool job_may_read(const struct job *job, const char *path);

/* Counts a path that is left out, and names the first few. */
void job_leave_out(struct job *job, const char *path, const char *why);

/* Sends the last reply: the failure, or success if that is NULL. */
int job_finish(struct job *job, struct error *failure) must_check;
