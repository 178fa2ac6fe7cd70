#include "supervisor/files/service.h"

#include "common/fs.h"
#include "supervisor/files/calls.h"
#include "supervisor/files/charset.h"
#include "supervisor/files/landing.h"
#include "supervisor/files/merge.h"
#include "supervisor/files/pack.h"
#include "supervisor/files/place.h"
#include "supervisor/files/unpack.h"
#include "supervisor/thread.h"

#include <pthread.h>
#include <sys/socket.h>

/* Stacks count against the worker's limit on memory. The deepest tree takes a small part of it. */
#define LINE_STACK (2 * MIB)
#define PARTING_SECONDS 2

#define OP(name) FILES_REQUEST__OPERATION_##name
#define ROLE(name) (1U << FILES_##name)

static const struct operation {
	unsigned roles;
	bool changes, needs_fd;
} operations[] = {
	[OP(PACK)] = { ROLE(WORKSPACE) | ROLE(SOURCE), .needs_fd = true },
	[OP(UNPACK)] = { ROLE(WORKSPACE), .changes = true, .needs_fd = true },
	[OP(MERGE)] = { ROLE(DESTINATION), .needs_fd = true },
	[OP(PING)] = { ROLE(WORKSPACE) },
	[OP(PUT)] = { ROLE(WORKSPACE), .changes = true },
	[OP(GET)] = { ROLE(WORKSPACE) },
	[OP(LIST)] = { ROLE(WORKSPACE) },
	[OP(STAT)] = { ROLE(WORKSPACE) },
	[OP(MKDIR)] = { ROLE(WORKSPACE), .changes = true },
	[OP(MOVE)] = { ROLE(WORKSPACE), .changes = true },
	[OP(REMOVE)] = { ROLE(WORKSPACE), .changes = true },
	[OP(WATCH)] = { ROLE(WORKSPACE) },
};

struct line {
	const struct files_service *service; /* NULL while the slot is free. */
	int socket;
};

static struct line lines[FILES_MAX_LINES];
static size_t n_lines;
static pthread_mutex_t lines_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t line_ended = PTHREAD_COND_INITIALIZER;

static int unpack(struct job *job, const FilesUnpack *request, bool named, int fd,
		  struct error *err)
{
	const struct root *workspace = job->roots->list;
	auto_close int top = -1;

	if (workspace->on_host || !workspace->writable)
		return fail(err, ERR_DENIED, "the workspace is a mount, and takes no import");
	if ((named ? landing_import(job, workspace, fd, err)
		   : unpack_archive(job, workspace->fd, fd, err)) < 0)
		return -1;
	if (request->sync &&
	    ((top = fs_open_beneath(workspace->fd, ".", O_RDONLY, 0)) < 0 || syncfs(top) < 0))
		return entry_fail(err, "flush", ".");
	return 0;
}

static int move_archive(const struct files_service *service, struct job *job,
			const FilesRequest *request, const struct frame_fds *fds, struct error *err)
{
	bool importing = request->operation_case == OP(UNPACK) || service->role == FILES_SOURCE;

	job->excludes = request->excludes;
	job->n_excludes = request->n_excludes;
	job->max_size = importing ? service->setup->max_import : service->setup->max_export;
	job->too_large = importing ? ERR_IMPORT_TOO_LARGE : ERR_EXPORT_TOO_LARGE;
	if (request->operation_case == OP(UNPACK))
		return unpack(job, request->unpack, service->setup->named, fds->fd[0], err);
	if (request->operation_case == OP(MERGE))
		return merge_stream(job, job->roots->list->fd, fds->fd[0],
				    fds->count > 1 ? fds->fd[1] : -1, request->merge->since_ns,
				    err);
	/* Nobody will kill a lasting worker to end a write to a pipe that is not read. */
	if (service->setup->lasting && lseek(fds->fd[0], 0, SEEK_CUR) < 0)
		(void)fcntl(fds->fd[0], F_SETFL, O_NONBLOCK);
	return pack_folder(job, request->pack, fds->fd[0], err);
}

static const char *path_to_read(const FilesRequest *request)
{
	switch (request->operation_case) {
	case OP(GET):
		return request->get->path;
	case OP(LIST):
		return request->list->path;
	case OP(WATCH):
		return request->watch->path;
	default:
		return NULL;
	}
}

static int judge_reading(const struct job *job, const FilesRequest *request, struct error *err)
{
	const bool follow = request->operation_case == OP(GET)	  ? request->get->follow
			    : request->operation_case == OP(LIST) ? request->list->follow
								  : request->watch->follow;
	auto_place struct place place = NO_PLACE;

	return place_find_readable(job, path_to_read(request), follow, 0, &place, err);
}

static int call(const struct files_service *service, struct job *job, const FilesRequest *request,
		int fd, struct error *err)
{
	job->max_size = service->setup->max_transfer;
	job->too_large = ERR_TRANSFER_TOO_LARGE;
	job->patience_ms = service->patience_ms;
	if (job->only_judge && path_to_read(request))
		return judge_reading(job, request, err);
	switch (request->operation_case) {
	case OP(PUT):
		return file_put(job, request->put, fd, err);
	case OP(GET):
		return file_get(job, request->get, err);
	case OP(LIST):
		return file_list(job, request->list, err);
	case OP(STAT):
		return file_stat(job, request->stat, err);
	case OP(MKDIR):
		return file_mkdir(job, request->mkdir, err);
	case OP(MOVE):
		return file_move(job, request->move, err);
	case OP(REMOVE):
		return file_remove(job, request->remove, err);
	case OP(WATCH):
		return file_watch(job, request->watch, err);
	default:
		return 0;
	}
}

static int perform(const struct files_service *service, struct job *job,
		   const FilesRequest *request, const struct frame_fds *fds, struct error *err)
{
	size_t number = request->operation_case;
	const struct operation *operation =
		&operations[number < ARRAY_LEN(operations) ? number : 0];

	if (request->only_judge && number == OP(PACK))
		return pack_judge(job, request, err);
	if (!(operation->roles & (1U << service->role)) || (operation->needs_fd && fds->count == 0))
		return fail(err, ERR_INVALID_ARGUMENT, "cubby-files cannot serve this request");
	if (operation->changes && service->setup->max_import == 0)
		return fail(err, ERR_INVALID_STATE, "this sandbox's files can only be read");
	if (operation->needs_fd)
		return move_archive(service, job, request, fds, err);
	return call(service, job, request, fds->count > 0 ? fds->fd[0] : -1, err);
}

/* Returns false once the socket is of no more use. */
static bool answer(const struct files_service *service, int socket, const FilesRequest *request,
		   struct frame_fds *fds)
{
	const FilesSetup *setup = service->setup;
	struct hearing hearing;
	struct job job = {
		.channel = socket,
		.roots = &service->roots,
		.rules = { setup->rules, setup->n_rules, charset_utf8() },
		.only_judge = request->only_judge,
		.detailed = request->detailed,
	};
	struct error err;
	int result;

	if (setup->n_tools > 0) {
		hearing = (struct hearing){ { setup->tools, setup->n_tools, charset_utf8() },
					    request };
		job.hearing = &hearing;
	}
	result = perform(service, &job, request, fds, &err);
	/* A network filesystem may report a failed write only now, and only to us. */
	while (fds->count > 0)
		if (close(fds->fd[--fds->count]) < 0 && result == 0)
			result = fail(&err, ERR_UNAVAILABLE, "cannot write the archive: %m");
	return job_finish(&job, result < 0 ? &err : NULL) == 0;
}

static void open_line(const struct files_service *service, int *socket);

static bool serve_next(const struct files_service *service, int socket)
{
	auto_fds struct frame_fds fds = { 0 };
	auto_message FilesRequest *request = frame_receive(socket, &files_request__descriptor,
							   CALL_MAX_REQUEST, &fds, NO_DEADLINE);

	if (!request)
		return false;
	if (request->operation_case == OP(COMMIT))
		return true; /* Its put has failed already. */
	if (request->operation_case != OP(OPEN_LINE) || service->role != FILES_WORKSPACE)
		return answer(service, socket, request, &fds);
	if (fds.count > 0)
		open_line(service, &fds.fd[0]);
	return true;
}

static void *serve_line(void *argument)
{
	struct line *line = argument;

	while (serve_next(line->service, line->socket))
		continue;
	(void)pthread_mutex_lock(&lines_lock);
	close_owned(&line->socket);
	line->service = NULL;
	n_lines--;
	(void)pthread_cond_signal(&line_ended);
	(void)pthread_mutex_unlock(&lines_lock);
	return NULL;
}

static bool take_line(const struct files_service *service, int socket)
{
	struct line *line = lines;

	if (n_lines == FILES_MAX_LINES)
		return false;
	while (line->service)
		line++;
	*line = (struct line){ service, socket };
	if (!thread_start(serve_line, line, LINE_STACK)) {
		line->service = NULL;
		return false;
	}
	n_lines++;
	return true;
}

static void open_line(const struct files_service *service, int *socket)
{
	struct error err;
	bool taken;

	(void)pthread_mutex_lock(&lines_lock);
	taken = take_line(service, *socket);
	(void)pthread_mutex_unlock(&lines_lock);
	if (taken) {
		(void)take_fd(socket);
		return;
	}
	error_set(&err, ERR_LIMIT_REACHED,
		  "a sandbox serves up to %d file calls and watches at once; try again",
		  FILES_MAX_LINES);
	if (job_finish(&(struct job){ .channel = *socket }, &err) < 0)
		close_owned(socket);
}

/* Each request is cancelled as if its caller had gone, so that it leaves nothing half done. */
static bool end_lines(void)
{
	const struct timespec until = { clock_ns(CLOCK_REALTIME) / 1000000000 + 1 +
					PARTING_SECONDS };
	bool ended;

	(void)pthread_mutex_lock(&lines_lock);
	for (size_t i = 0; i < ARRAY_LEN(lines); i++)
		if (lines[i].service)
			(void)shutdown(lines[i].socket, SHUT_RDWR);
	while (n_lines > 0 && pthread_cond_timedwait(&line_ended, &lines_lock, &until) == 0)
		continue;
	ended = n_lines == 0;
	(void)pthread_mutex_unlock(&lines_lock);
	return ended;
}

bool files_serve(const struct files_service *service, int socket)
{
	while (serve_next(service, socket))
		continue;
	return end_lines();
}
