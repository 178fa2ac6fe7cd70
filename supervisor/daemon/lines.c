#include "supervisor/daemon/lines.h"

#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/tools.h"

#define MAX_REPLY (2 * BATCH_SIZE)
#define MAX_NOTICES 64

static void close_worker(struct worker *worker)
{
	close_owned(&worker->channel);
	close_owned(&worker->spare_line);
	worker->generation++;
	worker->users = 0;
}

static bool is_spare(const struct worker *worker)
{
	return worker->channel >= 0 && worker->users == 0;
}

bool lines_have_spare(const struct instance *instance)
{
	return is_spare(&instance->workers[0]) || is_spare(&instance->workers[1]);
}

void lines_close_spare(struct instance *instance)
{
	for (size_t i = 0; i < ARRAY_LEN(instance->workers); i++)
		if (is_spare(&instance->workers[i]))
			close_worker(&instance->workers[i]);
}

void lines_close(struct instance *instance)
{
	for (size_t i = 0; i < ARRAY_LEN(instance->workers); i++)
		close_worker(&instance->workers[i]);
}

static int open_line(const struct worker *worker)
{
	return message_open_socket(worker->channel,
				   &FILES_REQUEST(OPEN_LINE, open_line, true)->base, NULL);
}

static int start_worker(struct instance *instance, struct worker *worker, struct error *err)
{
	OpenFiles open_files = OPEN_FILES__INIT;

	close_worker(worker);
	if (keeping_connect(instance, err) < 0)
		return -1;
	open_files.writing = instance->view->spec->in_memory ? worker != instance->workers
							     : instance->view->state != EXPIRED;
	return keeping_ask(instance, KEEPER_REQUEST(OPEN_FILES, open_files, &open_files), NULL,
			   &worker->channel, err);
}

int lines_take(struct instance *instance, bool writing, struct line *ret, struct error *err)
{
	struct worker *worker = &instance->workers[writing && instance->view->spec->in_memory];

	/* It says nothing on its channel, unless it has died. */
	if ((worker->channel < 0 || poll(&(struct pollfd){ worker->channel, POLLIN }, 1, 0) != 0) &&
	    start_worker(instance, worker, err) < 0)
		return -1;
	ret->fd = worker->spare_line >= 0 ? take_fd(&worker->spare_line) : open_line(worker);
	if (ret->fd < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot reach the files worker: %m; try again");
	*ret = (struct line){ ret->fd, instance, worker, worker->generation, .idle = true };
	worker->users++;
	return 0;
}

void lines_give_back(struct line *line)
{
	struct worker *worker = line->worker;

	if (worker && worker->generation == line->generation) {
		worker->users--;
		if (line->idle && worker->spare_line < 0)
			worker->spare_line = take_fd(&line->fd);
	}
	close_owned(&line->fd);
	frame_message_free(&line->reply);
	frame_fds_done(&line->fds);
}

/* The next call gets a new worker, and the keeper kills this one. */
static int lost_worker(struct line *line, const char *what, struct error *err)
{
	if (line->worker->generation != line->generation)
		return fail(
			err, ERR_UNAVAILABLE,
			"the sandbox was reset, expired or destroyed during the call, or its files "
			"worker was replaced; see `cubby inspect`");
	close_worker(line->worker);
	return fail(err, ERR_UNAVAILABLE, "the files worker %s; try again", what);
}

/* A worker that has gone may have said why first, which reading finds out. */
int lines_send(struct line *line, const FilesRequest *request, int fd, struct error *err)
{
	FilesRequest whole = *request;

	whole.approved = (FilesRuling *)line->approved;
	line->idle = false;
	if (frame_send(line->fd, &whole.base, &(struct frame_fds){ fd >= 0, { fd } },
		       deadline_in(2 * SILENCE_MS)) < 0 &&
	    errno != EPIPE && errno != ECONNRESET)
		return lost_worker(line, "stopped answering", err);
	line->quiet_until = deadline_in(SILENCE_MS);
	return 0;
}

int lines_check_alive(struct line *line, struct error *err)
{
	auto_message FilesReply *reply = NULL;
	auto_close int other = -1;

	if (line->instance->copying)
		line->quiet_until = deadline_in(SILENCE_MS);
	if (deadline_left_ms(line->quiet_until) > 0)
		return 0;
	if (line->worker->generation != line->generation)
		return lost_worker(line, "", err);
	other = open_line(line->worker);
	(void)!frame_send(other, &FILES_REQUEST(PING, ping, true)->base, NULL, deadline_in(0));
	reply = frame_receive(other, &files_reply__descriptor, MAX_REPLY, NULL,
			      deadline_in(SILENCE_MS));
	line->quiet_until = deadline_in(SILENCE_MS);
	/* On cgroup v2, the worker that the sandbox pays for is frozen with it. */
	if (reply || other < 0 || line->instance->copying ||
	    (line->instance->frozen && line->worker != line->instance->workers))
		return 0;
	return lost_worker(line, "stopped answering", err);
}

static int pass_on(struct call *call, struct line *line, struct error *err)
{
	const FilesReply *reply = line->reply;
	Answer answer = ANSWER__INIT;

	if (reply->kind_case == FILES_REPLY__KIND_PROGRESS) {
		answer.progress = reply->progress;
	} else if (reply->kind_case == FILES_REPLY__KIND_NOTICE && ++line->notices <= MAX_NOTICES) {
		answer.notice = reply->notice;
	} else if (reply->kind_case == FILES_REPLY__KIND_BATCH) {
		answer.entries = reply->batch->entries;
		answer.n_entries = reply->batch->n_entries;
		answer.events = reply->batch->events;
		answer.n_events = reply->batch->n_events;
	} else {
		return 0;
	}
	/* A watch may outlast its caller's right to the sandbox. */
	if (answer.n_events > 0 && dispatch_check_right(call, err) < 0)
		return -1;
	/* A client that does not read must not keep a sandbox frozen, and can do without these. */
	if (answer.progress && poll(&(struct pollfd){ call->client->fd, POLLOUT }, 1, 0) <= 0)
		return 0;
	return call_send(call, &answer, NULL, err);
}

const FilesReply *lines_hear(struct call *call, struct line *line, struct error *err)
{
	int ready = 0;

	while (!ready) {
		ready = call_wait(call, NULL, (struct pollfd){ line->fd, POLLIN },
				  line->quiet_until, err);
		if (ready < 0 || (!ready && lines_check_alive(line, err) < 0))
			return NULL;
	}
	frame_message_free(&line->reply);
	frame_fds_done(&line->fds);
	line->reply = frame_receive(line->fd, &files_reply__descriptor, MAX_REPLY, &line->fds,
				    deadline_in(2 * SILENCE_MS));
	if (!line->reply) {
		(void)lost_worker(line,
				  errno == ECONNRESET ? "died, perhaps for want of memory"
						      : "gave no proper reply",
				  err);
		return NULL;
	}
	line->idle = line->reply->kind_case == FILES_REPLY__KIND_DONE;
	if (line->reply->kind_case == FILES_REPLY__KIND_FAILURE) {
		(void)failure_to_error(line->reply->failure, err);
		tools_cite_worker(call, line->reply->ruling);
		line->idle = err->code != ERR_LIMIT_REACHED;
		return NULL;
	}
	if (pass_on(call, line, err) < 0)
		return NULL;
	line->quiet_until = deadline_in(SILENCE_MS);
	return line->reply;
}

const FilesDone *lines_await(struct call *call, struct line *line, struct error *err)
{
	while (!line->idle)
		if (!lines_hear(call, line, err))
			return NULL;
	return line->reply->done;
}
