/* Bulk data from a client to a files worker: by a pipe between the two, or in chunks. */
#include "supervisor/daemon/lines.h"

#include <fcntl.h>
#include <sys/param.h>

#define PIPE_SIZE (1024 * 1024)

struct upload {
	int pipe; /* While chunks are written to it. */
	struct received received;
	ProtobufCBinaryData rest;
	bool ended;
	int64_t deadline;
};

static void upload_done(struct upload *upload)
{
	close_owned(&upload->pipe);
	client_received_done(&upload->received);
}

static int open_pipe(struct call *call, struct line *line, const FilesRequest *request,
		     struct upload *upload, struct error *err)
{
	auto_close int theirs = -1;
	Answer answer = ANSWER__INIT;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot make a pipe: %m; try again");
	theirs = ends[0];
	upload->pipe = ends[1];
	(void)fcntl(theirs, F_SETPIPE_SZ, PIPE_SIZE); /* A small one is only slower. */
	if (lines_send(line, request, theirs, err) < 0)
		return -1;
	if (!call->request->descriptors) {
		upload->deadline = deadline_in(STALL_MS);
		return fcntl(upload->pipe, F_SETFL, O_NONBLOCK) < 0 ? no_memory(err) : 0;
	}
	close_owned(&theirs);
	theirs = take_fd(&upload->pipe);
	return call_send(call, &answer, &(struct frame_fds){ 1, { theirs } }, err);
}

static int hear_client(struct call *call, struct upload *upload, struct error *err)
{
	const Chunk *chunk;

	client_received_done(&upload->received);
	chunk = call_receive(call, &upload->received, err);
	if (!chunk)
		return -1;
	if (chunk->data.len > 0 && call->request->descriptors)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "with descriptors, data does not go in chunks");
	upload->rest = chunk->data;
	upload->ended = chunk->end;
	if (!call->request->descriptors)
		upload->deadline = deadline_in(STALL_MS);
	return 0;
}

/* A worker that has stopped reading has failed, or has found the end of its archive. */
static void write_more(struct upload *upload)
{
	ssize_t n = write(upload->pipe, upload->rest.data, upload->rest.len);
	size_t done = n >= 0 ? (size_t)n : errno == EAGAIN ? 0 : upload->rest.len;

	upload->rest.data += done;
	upload->rest.len -= done;
}

static int carry(struct call *call, struct line *line, struct upload *upload, struct error *err)
{
	while (!upload->ended || upload->rest.len > 0) {
		const bool writing = upload->rest.len > 0;
		struct pollfd events[] = {
			{ line->idle ? -1 : line->fd, POLLIN },
			writing ? (struct pollfd){ upload->pipe, POLLOUT }
				: (struct pollfd){ call->client->fd, POLLIN },
		};

		if (deadline_left_ms(upload->deadline) == 0)
			return fail(err, ERR_UNAVAILABLE,
				    "the upload stalled, and nothing was kept; try again");
		(void)fiber_wait(NULL, events, ARRAY_LEN(events),
				 line->idle ? upload->deadline
					    : MIN(upload->deadline, line->quiet_until));
		if (events[0].revents ? !lines_hear(call, line, err)
				      : !line->idle && lines_check_alive(line, err) < 0)
			return -1;
		if (events[1].revents && !writing && hear_client(call, upload, err) < 0)
			return -1;
		if (upload->rest.len > 0)
			write_more(upload);
	}
	return 0;
}

const FilesDone *lines_upload(struct call *call, struct line *line, const FilesRequest *request,
			      int source, struct error *err)
{
	__attribute__((cleanup(upload_done))) struct upload upload = { .pipe = -1 };

	upload.deadline = deadline_in(MAX_UPLOAD_MS);
	if ((source >= 0 ? lines_send(line, request, source, err)
			 : open_pipe(call, line, request, &upload, err)) < 0 ||
	    carry(call, line, &upload, err) < 0)
		return NULL;
	close_owned(&upload.pipe);
	if (request->operation_case == FILES_REQUEST__OPERATION_PUT && !line->idle &&
	    lines_send(line, FILES_REQUEST(COMMIT, commit, true), -1, err) < 0)
		return NULL;
	return lines_await(call, line, err);
}
