/* The calls on single files. The worker judges paths and rules; this side keeps the record. */
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/lines.h"
#include "supervisor/daemon/store.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/uio.h>

enum access {
	PEEKING, /* Nothing reaches the client before the last answer, and so before the record. */
	READING,
	WRITING,
};

static int check_path(const char *path, struct error *err)
{
	return strlen(path) < PATH_MAX
		       ? 0
		       : fail(err, ERR_INVALID_PATH, "a path is shorter than %d bytes", PATH_MAX);
}

/* Reading goes on when the host's disk is full, so that files can still be saved. */
static int begin(struct call *call, char *path, enum access access, struct line *line,
		 struct error *err)
{
	auto_locked struct instance *instance = NULL;

	if (check_path(path, err) < 0)
		return -1;
	call->entry.path = *path ? path : ".";
	if (instance_require_free(call->instance, err) < 0 ||
	    !(instance = instance_lock(call->instance, call, err)) ||
	    (access == WRITING && instance_require_live(instance, err) < 0))
		return -1;
	if (access == WRITING && instance->view->state == PAUSED)
		return fail(
			err, ERR_INVALID_STATE,
			"sandbox %s is paused, so its files can only be read; run `cubby resume`",
			instance->view->id);
	if (lines_take(instance, access == WRITING, line, err) < 0)
		return -1;
	line->approved = call->approved;
	return access != PEEKING && audit_intend(call, err) < 0 && access == WRITING ? -1 : 0;
}

/* The record has the path where the call landed, which a link may have made another. */
static int conclude(struct call *call, struct line *line, const FilesDone *done, struct error *err)
{
	if (!done)
		return -1;
	if (done->entry && (strlen(done->entry->sha256) >= sizeof call->hash ||
			    strlen(done->entry->path) >= 2 * (size_t)PATH_MAX))
		return fail(err, ERR_INTERNAL, "the files worker gave no proper reply");
	(void)call_own(call, line->reply);
	line->reply = NULL;
	call->answer.entry = done->entry;
	call->answer.data = done->data;
	call->entry.size = done->size;
	if (done->entry)
		call->entry.sha256 = done->entry->sha256;
	if (done->entry && *done->entry->path)
		*(*call->entry.destination ? &call->entry.destination : &call->entry.path) =
			done->entry->path;
	return 0;
}

/* Entries and events come before the last answer, and only the sandbox says where they are. */
static int describe_first(struct call *call, struct error *err)
{
	Answer answer = ANSWER__INIT;

	if (!call->request->describe)
		return 0;
	answer.sandbox = instance_view(call->instance);
	return call_send(call, &answer, NULL, err);
}

static int send_request(struct call *call, struct line *line, const FilesRequest *request,
			struct error *err)
{
	const FilesRequest__OperationCase kind = request->operation_case;
	FilesRequest whole = *request;

	whole.detailed = call->request->describe && kind != FILES_REQUEST__OPERATION_PUT &&
			 kind != FILES_REQUEST__OPERATION_REMOVE;
	if ((kind == FILES_REQUEST__OPERATION_LIST || kind == FILES_REQUEST__OPERATION_WATCH) &&
	    describe_first(call, err) < 0)
		return -1;
	return lines_send(line, &whole, -1, err);
}

static int ask(struct call *call, char *path, enum access access, const FilesRequest *request,
	       struct error *err)
{
	auto_line struct line line = NO_LINE;

	if (begin(call, path, access, &line, err) < 0 ||
	    send_request(call, &line, request, err) < 0)
		return -1;
	return conclude(call, &line, lines_await(call, &line, err), err);
}

int call_list_files(struct call *call, struct error *err)
{
	FileList *list = call->request->list_files;

	return ask(call, list->path, READING, FILES_REQUEST(LIST, list, list), err);
}

int call_stat(struct call *call, struct error *err)
{
	char *path = call->request->stat;

	return ask(call, path, PEEKING, FILES_REQUEST(STAT, stat, path), err);
}

int call_mkdir(struct call *call, struct error *err)
{
	char *path = call->request->mkdir;

	return ask(call, path, WRITING, FILES_REQUEST(MKDIR, mkdir, path), err);
}

int call_move(struct call *call, struct error *err)
{
	FileMove *move = call->request->move;

	if (check_path(move->to, err) < 0)
		return -1;
	call->entry.destination = *move->to ? move->to : ".";
	return ask(call, move->path, WRITING, FILES_REQUEST(MOVE, move, move), err);
}

int call_remove(struct call *call, struct error *err)
{
	FileRemove *remove = call->request->remove;

	return ask(call, remove->path, WRITING, FILES_REQUEST(REMOVE, remove, remove), err);
}

/* What took the worker away may be ending the sandbox. Told too soon, a client would still find it.
 */
static int fail_when_settled(struct call *call)
{
	struct error ignored;
	__attribute__((unused)) auto_locked struct instance *instance =
		instance_lock(call->instance, call, &ignored);

	return -1;
}

/* It lasts until the client goes, so it is recorded as soon as it is in place. */
int call_watch(struct call *call, struct error *err)
{
	FileWatch *watch = call->request->watch;
	auto_line struct line line = NO_LINE;

	if (begin(call, watch->path, READING, &line, err) < 0 ||
	    send_request(call, &line, FILES_REQUEST(WATCH, watch, watch), err) < 0 ||
	    !lines_hear(call, &line, err))
		return -1;
	audit_finish(call, "ok");
	return lines_await(call, &line, err) ? 0 : fail_when_settled(call);
}

/* What was approved has all come already, and is in a spool file. */
static const FilesDone *upload(struct call *call, struct line *line, const FilesRequest *request,
			       struct error *err)
{
	if (!call->approved)
		return lines_upload(call, line, request, -1, err);
	if (lines_send(line, request, call->fds->fd[0], err) < 0 ||
	    lines_send(line, FILES_REQUEST(COMMIT, commit, true), -1, err) < 0)
		return NULL;
	return lines_await(call, line, err);
}

int call_put(struct call *call, struct error *err)
{
	FilePut *put = call->request->put;
	const FilesRequest *request = FILES_REQUEST(PUT, put, put);
	auto_line struct line line = NO_LINE;

	if (put->append)
		call->entry.operation = "append";
	if (put->more ? begin(call, put->path, WRITING, &line, err) < 0 ||
				conclude(call, &line, upload(call, &line, request, err), err) < 0
		      : ask(call, put->path, WRITING, request, err) < 0)
		return -1;
	if (!put->sync)
		return 0;
	audit_finish(call, "ok");
	return store_flush(err); /* The sandbox itself must come back too. */
}

/* By vmsplice(), which does not block even if the worker has made its end of the pipe blocking. */
static int relay(struct call *call, struct line *line, int pipe, struct error *err)
{
	auto_free uint8_t *buffer = malloc(BATCH_SIZE);
	Answer answer = ANSWER__INIT;

	while (buffer) {
		int ready = call_wait(call, NULL, (struct pollfd){ pipe, POLLIN },
				      line->quiet_until, err);
		ssize_t n;

		if (ready < 0 || (!ready && lines_check_alive(line, err) < 0))
			return -1;
		n = vmsplice(pipe, &(struct iovec){ buffer, BATCH_SIZE }, 1, SPLICE_F_NONBLOCK);
		if (n == 0 || (n < 0 && errno != EAGAIN))
			return 0; /* The worker's last reply says whether that was all. */
		answer.data = (ProtobufCBinaryData){ (size_t)MAX(n, 0), buffer };
		if (n > 0 && call_send(call, &answer, NULL, err) < 0)
			return -1;
		if (n > 0)
			line->quiet_until = deadline_in(SILENCE_MS);
	}
	return no_memory(err);
}

static int pass_pipe(struct call *call, struct line *line, struct error *err)
{
	auto_close int pipe = line->fds.count == 1 ? take_fd(&line->fds.fd[0]) : -1;
	Answer answer = ANSWER__INIT;
	struct stat status;

	if (fstat(pipe, &status) < 0 || !S_ISFIFO(status.st_mode) ||
	    (fcntl(pipe, F_GETFL) & O_ACCMODE) != O_RDONLY)
		return fail(err, ERR_INTERNAL, "the files worker gave no proper reply");
	(void)!audit_intend(call, err);
	answer.entry = line->reply->opened;
	if (call->request->describe)
		answer.sandbox = instance_view(call->instance);
	if (call->request->descriptors)
		return call_send(call, &answer, &(struct frame_fds){ 1, { pipe } }, err);
	return call_send(call, &answer, NULL, err) < 0 ? -1 : relay(call, line, pipe, err);
}

int call_get(struct call *call, struct error *err)
{
	FileGet *get = call->request->get;
	auto_line struct line line = NO_LINE;

	if (begin(call, get->path, PEEKING, &line, err) < 0 ||
	    lines_send(&line, FILES_REQUEST(GET, get, get), -1, err) < 0 ||
	    !lines_hear(call, &line, err) ||
	    (line.reply->kind_case == FILES_REPLY__KIND_OPENED && pass_pipe(call, &line, err) < 0))
		return -1;
	return conclude(call, &line, lines_await(call, &line, err), err);
}
