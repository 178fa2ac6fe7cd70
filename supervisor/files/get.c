#include "supervisor/files/answer.h"
#include "supervisor/files/calls.h"
#include "supervisor/files/digest.h"

#include <fcntl.h>
#include <sys/param.h>

/* The range is fixed when the file is opened. If that shrinks, fewer bytes come. */
struct get {
	struct job *job;
	const char *path;
	int fd;
	uint64_t offset, left;
};

static ssize_t read_next(struct get *get, uint8_t *buffer, size_t room, struct error *err)
{
	ssize_t n =
		get->left ? pread(get->fd, buffer, MIN(room, get->left), (off_t)get->offset) : 0;

	if (n < 0)
		return place_fail(err, "read", get->path);
	get->offset += (uint64_t)n;
	get->left -= (uint64_t)n;
	get->job->size += (uint64_t)n;
	return n;
}

static int get_at_once(struct get *get, struct file_digest *digest, struct error *err)
{
	ProtobufCBinaryData *data = &get->job->data;
	ssize_t n;

	data->data = malloc(get->left + 1);
	if (!data->data)
		return fail(err, ERR_INTERNAL, "out of memory");
	while ((n = read_next(get, data->data + data->len, get->left, err)) > 0)
		data->len += (size_t)n;
	return n < 0 ? -1 : file_digest_start(digest, data->data, data->len, err);
}

/* Returns the end to write to. */
static int send_pipe(const struct job *job, struct error *err)
{
	FilesReply reply = FILES_REPLY__INIT;
	auto_fds struct frame_fds ends = { 0 };

	if (pipe2(ends.fd, O_CLOEXEC) < 0)
		return place_fail(err, "send", job->entry->path);
	ends.count = 2;
	if (fcntl(ends.fd[1], F_SETFL, O_NONBLOCK) < 0)
		return place_fail(err, "send", job->entry->path);
	(void)fcntl(ends.fd[1], F_SETPIPE_SZ, CALL_PIPE_SIZE);
	reply.kind_case = FILES_REPLY__KIND_OPENED;
	reply.opened = job->entry;
	return job_reply(job, &reply, ends.fd[0], err) < 0 ? -1 : take_fd(&ends.fd[1]);
}

/* Not splice(): a command could change the pages between their hashing and their reading. */
static int get_by_pipe(struct get *get, struct file_digest *digest, struct error *err)
{
	auto_close int pipe = send_pipe(get->job, err);

	if (pipe < 0 || file_digest_start(digest, NULL, 0, err) < 0 ||
	    file_digest_open_relay(digest, err) < 0)
		return -1;
	while (job_check(get->job, err) == 0) {
		struct block *block = relay_block(digest->relay);
		ssize_t n = read_next(get, block->data, sizeof block->data, err);

		if (n <= 0)
			return (int)n;
		block->size = (size_t)n;
		if (job_write(get->job, pipe, block->data, block->size, "the content", err) < 0 ||
		    relay_pass(digest->relay, err) < 0)
			return -1;
	}
	return -1;
}

int file_get(struct job *job, const FileGet *request, struct error *err)
{
	auto_file_digest struct file_digest digest = { 0 };
	auto_place struct place place = NO_PLACE;
	struct get get = { job, place.asked, .offset = request->offset };
	auto_close int fd = -1;
	uint64_t size;

	if (place_find_readable(job, request->path, request->follow, S_IFREG, &place, err) < 0 ||
	    (get.fd = fd = place_open_file(&place, O_RDONLY, err)) < 0)
		return -1;
	size = (uint64_t)place.status.st_size;
	get.left = MIN(size - MIN(size, get.offset), request->length ? request->length : size);
	if (get.left > job->max_size)
		return job_too_large(job, place.asked, err);
	if (answer_with_place(job, &place, err) < 0 ||
	    (get.left <= ANSWER_MAX_BYTES ? get_at_once : get_by_pipe)(&get, &digest, err) < 0)
		return -1;
	return file_digest_finish(&digest, job->entry->sha256, err);
}
