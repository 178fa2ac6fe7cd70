#include "supervisor/files/answer.h"
#include "supervisor/files/attributes.h"
#include "supervisor/files/calls.h"
#include "supervisor/files/digest.h"
#include "supervisor/files/stage.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>

struct put {
	struct job *job;
	const FilePut *request;
	struct place first; /* Where the path led at the start. */
	struct place last;  /* And when all had come. */
	struct stage stage;
	struct file_digest digest;
	int appended; /* The file, if the bytes went to the end of one. */
};

static void put_done(struct put *put)
{
	file_digest_done(&put->digest);
	stage_done(&put->stage);
	close_owned(&put->appended);
	place_done(&put->first);
	place_done(&put->last);
}

/* Whether this many bytes may go there. */
static int permit(const struct put *put, const struct place *place, uint64_t size,
		  struct error *err)
{
	bool append = put->request->append;
	uint64_t kept = append && S_ISREG(place->status.st_mode) ? place->status.st_size : 0;
	/* A hash tells of the content, so the caller must be one who could get all of it. */
	unsigned reads = *put->request->replaces_sha256 ? MAY_READ : 0;

	if (size > put->job->max_size)
		return job_too_large(put->job, place->asked, err);
	return place_permit(put->job, place, (append ? MAY_APPEND : MAY_WRITE) | reads, kept + size,
			    err);
}

static int find(const struct put *put, struct place *place, uint64_t size, struct error *err)
{
	const enum place_purpose purpose = put->request->follow ? PLACE_FOR_TARGET : PLACE_FOR_CALL;

	if (place_find(put->job, put->request->path, purpose, place, err) < 0 ||
	    permit(put, place, size, err) < 0)
		return -1;
	if (place->fd >= 0)
		return place_expect(place, S_IFREG, err);
	errno = place->absence;
	return errno == ENOENT ? 0 : place_fail(err, "write", place->asked);
}

static mode_t mode_for(const struct put *put, const struct place *place)
{
	mode_t wanted = put->request->mode ? put->request->mode : 0644;

	return (place->fd >= 0 ? place->status.st_mode : wanted) & ACCESSPERMS;
}

/* Otherwise the staged file is only copied from, and need never reach the disk. */
static bool will_stay(const struct put *put)
{
	return !put->request->append || put->first.fd < 0;
}

static int store(struct put *put, const void *data, size_t size, struct error *err)
{
	if (stage_write(&put->stage, data, size) < 0 ||
	    (will_stay(put) && stage_flush(&put->stage) < 0))
		return place_fail(err, "write", put->first.asked);
	return 0;
}

static int store_rest(struct put *put, int pipe, struct error *err)
{
	if (file_digest_open_relay(&put->digest, err) < 0)
		return -1;
	(void)fcntl(pipe, F_SETPIPE_SZ, CALL_PIPE_SIZE);
	while (job_await(put->job, pipe, POLLIN, err) == 0) {
		struct block *block = relay_block(put->digest.relay);
		ssize_t n = read(pipe, block->data, sizeof block->data);

		if (n == 0)
			return 0;
		if (n < 0 && errno != EAGAIN && errno != EINTR)
			return fail(err, ERR_INVALID_ARGUMENT, "cannot read the content: %m");
		block->size = (size_t)MAX(n, 0);
		if (permit(put, &put->first, put->stage.size + block->size, err) < 0 ||
		    store(put, block->data, block->size, err) < 0 ||
		    relay_pass(put->digest.relay, err) < 0)
			return -1;
	}
	return -1;
}

/* The end of a pipe may as well mean that its writer died. */
static int await_commit(const struct job *job, struct error *err)
{
	auto_message FilesRequest *next = NULL;

	if (job_await(job, job->channel, POLLIN, err) < 0)
		return -1;
	next = frame_receive(job->channel, &files_request__descriptor, CALL_MAX_REQUEST, NULL,
			     NO_DEADLINE);
	if (!next || next->operation_case != FILES_REQUEST__OPERATION_COMMIT || !next->commit)
		return fail(err, ERR_UNAVAILABLE,
			    "the put was abandoned before its end; try again");
	return 0;
}

static int append(struct put *put, struct error *err)
{
	put->appended = place_open_file(&put->last, O_WRONLY | O_APPEND, err);
	if (put->appended < 0)
		return -1;
	if (stage_append_to(&put->stage, put->appended) < 0)
		return place_fail(err, "append to", put->last.asked);
	return 0;
}

static int changed(const struct place *place, struct error *err)
{
	return fail(err, ERR_IN_USE, QUOTED " has changed since it was read; read it again",
		    place->asked);
}

static int require_unchanged(struct put *put, struct place *place, struct error *err)
{
	auto_file_digest struct file_digest digest = { 0 };
	char block[16 * KIB], found[DIGEST_TEXT];
	auto_close int fd = -1;
	uint64_t size = 0;
	ssize_t n;

	if (place->fd < 0)
		return changed(place, err);
	if ((fd = place_open_file(place, O_RDONLY, err)) < 0 ||
	    file_digest_start(&digest, NULL, 0, err) < 0)
		return -1;
	while ((n = read(fd, block, sizeof block)) > 0) {
		if ((size += (uint64_t)n) > put->job->max_size)
			return changed(place, err);
		if (job_tick(put->job, err) < 0)
			return -1;
		gcry_md_write(digest.state, block, (size_t)n);
	}
	if (n < 0)
		return place_fail(err, "read", place->asked);
	if (file_digest_finish(&digest, found, err) < 0)
		return -1;
	return streq(found, put->request->replaces_sha256) ? 0 : changed(place, err);
}

/* The content may have taken a while, so the path is followed and judged again. */
static int publish(struct put *put, struct error *err)
{
	struct place *place = &put->last;
	unsigned flags = put->request->append ? RENAME_NOREPLACE : 0;

	if (find(put, place, put->stage.size, err) < 0 ||
	    (*put->request->replaces_sha256 && require_unchanged(put, place, err) < 0))
		return -1;
	if (put->request->append && place->fd >= 0)
		return append(put, err);
	if (place->root == put->stage.root) {
		if (place_make_folders(place, err) < 0)
			return -1;
		if (stage_publish(&put->stage, place, mode_for(put, place), flags) == 0) {
			place_keep_folders(place);
			return 0;
		}
		if (errno != EEXIST && errno != ENOENT)
			return place_fail(err, "write", place->asked);
	}
	return fail(err, ERR_UNAVAILABLE, QUOTED " changed while it was written; try again",
		    place->asked);
}

static int publish_alone(struct put *put, struct error *err)
{
	int result;

	if (will_stay(put) && stage_settle(&put->stage) < 0)
		return place_fail(err, "write", put->first.asked);
	if (file_changes_lock(put->job, err) < 0)
		return -1;
	result = publish(put, err);
	file_changes_unlock();
	return result;
}

static int conclude(struct put *put, struct error *err)
{
	int fd = put->appended >= 0 ? put->appended : put->stage.fd;
	bool sync = put->request->sync;

	if ((sync && fsync(fd) < 0) || fstat(fd, &put->last.status) < 0)
		return place_fail(err, "write", put->last.asked);
	if ((sync && place_sync_folders(&put->last, err) < 0) ||
	    answer_with_place(put->job, &put->last, err) < 0)
		return -1;
	put->job->size = put->stage.size;
	put->job->replaced = take_fd(&put->last.fd);
	return file_digest_finish(&put->digest, put->job->entry->sha256, err);
}

int file_put(struct job *job, const FilePut *request, int pipe, struct error *err)
{
	__attribute__((cleanup(put_done))) struct put put = {
		job, request, NO_PLACE, NO_PLACE, NO_STAGE, .appended = -1,
	};
	const ProtobufCBinaryData *start = &request->data;

	if (request->more && pipe < 0)
		return fail(err, ERR_INVALID_ARGUMENT, "a put with more to come needs a pipe");
	if (attributes_check(request, err) < 0 ||
	    find(&put, &put.first, MAX(start->len, request->size), err) < 0)
		return -1;
	if (job->only_judge)
		return 0;
	if (stage_open(&put.stage, &put.first, mode_for(&put, &put.first)) < 0)
		return place_fail(err, "write", put.first.asked);
	if (attributes_set(put.stage.fd, request, put.first.asked, err) < 0 ||
	    file_digest_start(&put.digest, start->data, start->len, err) < 0 ||
	    store(&put, start->data, start->len, err) < 0 ||
	    (request->more && (store_rest(&put, pipe, err) < 0 || await_commit(job, err) < 0)))
		return -1;
	return publish_alone(&put, err) < 0 ? -1 : conclude(&put, err);
}
