#include "supervisor/files/job.h"

#include "policy/units.h"
#include "proto/frame.h"
#include "supervisor/files/exclude.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

#define REPORT_MS 100

bool job_excludes(const struct job *job, const char *path, bool is_folder)
{
	for (size_t i = 0; i < job->n_excludes; i++)
		if (exclude_matches(job->excludes[i], path, is_folder))
			return true;
	return false;
}

int job_too_large(const struct job *job, const char *path, struct error *err)
{
	char limit[UNITS_TEXT];

	return fail(err, job->too_large,
		    QUOTED " takes the files past %s, which is %s; leave some out with --exclude",
		    path, job->too_large == ERR_IMPORT_TOO_LARGE ? "max_import" : "max_export",
		    units_format_size(job->max_size, limit));
}

int job_count(struct job *job, const struct files_entry *entry, struct error *err)
{
	if (entry->size > job->max_size - job->size)
		return job_too_large(job, entry->path, err);
	job->size += entry->size;
	job->names += strlen(entry->path) + (entry->target ? strlen(entry->target) : 0);
	if (++job->entries > JOB_MAX_ENTRIES || job->names > JOB_MAX_NAMES)
		return fail(err, job->too_large,
			    QUOTED " is past the limit of %d entries, or of %" PRIu64
				   " MiB of names; leave some out with --exclude",
			    entry->path, JOB_MAX_ENTRIES, JOB_MAX_NAMES / MIB);
	return job_tick(job, err);
}

static int send_reply(const struct job *job, const FilesReply *reply)
{
	return job->channel < 0 ? 0 : frame_send(job->channel, &reply->base, NULL, NO_DEADLINE);
}

static int abandoned(struct error *err)
{
	return fail(err, ERR_UNAVAILABLE, "the transfer was abandoned");
}

int job_tick(struct job *job, struct error *err)
{
	FilesProgress progress = FILES_PROGRESS__INIT;
	FilesReply reply = FILES_REPLY__INIT;
	int64_t now = deadline_in(0);

	if (job->next_report == 0)
		job->next_report = now + REPORT_MS;
	if (now < job->next_report)
		return 0;
	job->next_report = now + REPORT_MS;
	progress.done = job->done;
	progress.total = job->total;
	reply.kind_case = FILES_REPLY__KIND_PROGRESS;
	reply.progress = &progress;
	return send_reply(job, &reply) < 0 ? abandoned(err) : 0;
}

int job_await(const struct job *job, int fd, struct error *err)
{
	struct pollfd waiting[] = { { .fd = fd, .events = POLLIN }, { .fd = job->channel } };

	while (poll(waiting, ARRAY_LEN(waiting), -1) < 0)
		if (errno != EINTR)
			return fail(err, ERR_INTERNAL, "cannot wait for the archive: %m");
	return waiting[1].revents ? abandoned(err) : 0;
}

/* If nobody hears it, the next tick fails. */
static void send_notice(const struct job *job, char *text)
{
	FilesReply reply = FILES_REPLY__INIT;

	reply.kind_case = FILES_REPLY__KIND_NOTICE;
	reply.notice = text;
	(void)send_reply(job, &reply);
}

void job_leave_out(struct job *job, const char *path, const char *why)
{
	char text[PATH_MAX + 256];

	if (++job->left_out > JOB_MAX_NOTICES)
		return;
	(void)snprintf(text, sizeof text, "skipped '%s': %s", path, why);
	send_notice(job, text);
}

int job_finish(const struct job *job, struct error *failure)
{
	FilesReply reply = FILES_REPLY__INIT;
	FilesDone done = FILES_DONE__INIT;
	char text[128];

	if (failure) {
		Failure message = failure_from_error(failure);

		reply.kind_case = FILES_REPLY__KIND_FAILURE;
		reply.failure = &message;
		return send_reply(job, &reply);
	}
	if (job->left_out > JOB_MAX_NOTICES) {
		(void)snprintf(text, sizeof text, "skipped %" PRIu64 " more, %" PRIu64 " in all",
			       job->left_out - JOB_MAX_NOTICES, job->left_out);
		send_notice(job, text);
	}
	done.size = job->size;
	done.left_out = job->left_out;
	reply.kind_case = FILES_REPLY__KIND_DONE;
	reply.done = &done;
	return send_reply(job, &reply);
}
