#include "supervisor/files/job.h"

#include "policy/globs.h"
#include "policy/units.h"
#include "proto/frame.h"
#include "supervisor/files/charset.h"

#include <inttypes.h>
#include <stdio.h>

#define REPORT_MS 100

bool job_excludes(const struct job *job, const char *path, bool is_folder)
{
	for (size_t i = 0; i < job->n_excludes; i++)
		if (globs_exclude(job->excludes[i], path, is_folder, charset_utf8()))
			return true;
	return false;
}

int job_too_large(const struct job *job, const char *path, struct error *err)
{
	char limit[UNITS_TEXT];

	if (job->too_large == ERR_TRANSFER_TOO_LARGE)
		return fail(err, job->too_large,
			    QUOTED " takes more than max_transfer, which is %s; get it in ranges, "
				   "append it in parts, or move it in an archive",
			    path, units_format_size(job->max_size, limit));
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

int job_reply(const struct job *job, const FilesReply *reply, int fd, struct error *err)
{
	const struct frame_fds fds = { fd >= 0, { fd } };

	return frame_send(job->channel, &reply->base, &fds, NO_DEADLINE) < 0 ? abandoned(err) : 0;
}

int job_check(const struct job *job, struct error *err)
{
	return poll(&(struct pollfd){ .fd = job->channel }, 1, 0) > 0 ? abandoned(err) : 0;
}

int job_await(const struct job *job, int fd, short event, struct error *err)
{
	struct pollfd waiting[] = { { .fd = fd, .events = event }, { .fd = job->channel } };
	int timeout_ms = job->patience_ms > 0 ? (int)job->patience_ms : -1, ready;
	char limit[UNITS_TEXT];

	while ((ready = poll(waiting, ARRAY_LEN(waiting), timeout_ms)) < 0)
		if (errno != EINTR)
			return fail(err, ERR_INTERNAL, "cannot wait for the transfer: %m");
	if (ready == 0)
		return fail(err, ERR_UNAVAILABLE, "the transfer stalled for %s; try again",
			    units_format_duration((uint64_t)job->patience_ms, limit));
	return waiting[1].revents ? abandoned(err) : 0;
}

int job_write(const struct job *job, int fd, const void *data, size_t size, const char *what,
	      struct error *err)
{
	for (size_t done = 0; done < size;) {
		ssize_t n = write(fd, (const char *)data + done, size - done);

		if (n < 0 && errno != EAGAIN && errno != EINTR)
			return fail(err,
				    errno == ENOSPC || errno == EDQUOT ? ERR_DISK_FULL
								       : ERR_UNAVAILABLE,
				    "cannot write %s: %m", what);
		if (n < 0 && job_await(job, fd, POLLOUT, err) < 0)
			return -1;
		done += n > 0 ? (size_t)n : 0;
	}
	return 0;
}

int job_permit(const struct job *job, const char *path, unsigned rights, uint64_t size,
	       struct error *err)
{
	struct file_rights held = file_rules_judge(&job->rules, path);
	unsigned lacking = rights & ~held.allowed;
	char limit[UNITS_TEXT];

	if (lacking)
		return fail(err, ERR_DENIED, "the template's file_rules forbid %s " QUOTED,
			    lacking & MAY_READ		? "reading"
			    : lacking & MAY_REMOVE	? "removing"
			    : held.allowed & MAY_APPEND ? "all but appending to"
							: "writing",
			    path);
	if (size > held.max_size)
		return fail(err, ERR_DENIED, "the template's file_rules hold " QUOTED " to %s",
			    path, units_format_size(held.max_size, limit));
	return hearing_permit(job->hearing, path, rights, err);
}

bool job_may_read(const struct job *job, const char *path)
{
	return file_rules_judge(&job->rules, path).allowed & MAY_READ &&
	       hearing_judge(job->hearing, path, MAY_READ).action == RULING_ALLOW;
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

int job_finish(struct job *job, struct error *failure)
{
	__attribute__((unused)) auto_close int replaced = job->replaced > 0 ? job->replaced : -1;
	auto_free FileEntry *entry = job->entry;
	__attribute__((unused)) auto_free FileDetail *detail = entry ? entry->detail : NULL;
	auto_free uint8_t *data = job->data.data;
	FilesReply reply = FILES_REPLY__INIT;
	FilesDone done = FILES_DONE__INIT;
	char text[128];

	if (failure) {
		Failure message = failure_from_error(failure);
		FilesRuling ruling;

		reply.ruling = hearing_report(job->hearing, &ruling);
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
	done.entry = entry;
	done.data = (ProtobufCBinaryData){ job->data.len, data };
	reply.kind_case = FILES_REPLY__KIND_DONE;
	reply.done = &done;
	return send_reply(job, &reply);
}
