/* The call that starts a command, and stays with it if it is in the foreground. */
#include "supervisor/sandbox/exec.h"
#include "supervisor/daemon/app.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/store.h"
#include "supervisor/daemon/tools.h"

#include <signal.h>
#include <sys/param.h>

#define MAX_JOBS 64
#define MAX_VARIABLES 1024
#define MAX_SHOWN_ARGV (4 * KIB)
#define INPUT_PIECE (32 * KIB) /* The kernel takes this much whole or not at all. */

int jobs_check_variables(char *const *given, size_t count, struct error *err)
{
	if (count > MAX_VARIABLES)
		return fail(err, ERR_INVALID_ARGUMENT, "at most %d variables can be given",
			    MAX_VARIABLES);
	for (size_t i = 0; i < count; i++) {
		size_t length = strcspn(given[i], "=");
		auto_free char *name = strndup(given[i], length);

		if (!name || !given[i][length] || !rule_variable_ok(name))
			return fail(
				err, ERR_INVALID_ARGUMENT,
				"write each variable as NAME=value, with a name of letters, digits and '_'");
		if (strlen(given[i]) >= VARIABLE_MAX_SIZE)
			return fail(err, ERR_INVALID_ARGUMENT,
				    "%.80s takes more than 128 KiB; pass it as a file", name);
	}
	return 0;
}

static int build_variables(const struct instance *instance, char *const *given, size_t count,
			   const char *terminal, struct variables *ret, struct error *err)
{
	const StoredSandbox *stored = instance->stored;
	auto_free char **all = calloc(stored->n_variables + count + 1, sizeof *all);
	SandboxInfo info = SANDBOX_INFO__INIT;

	if (!all)
		return no_memory(err);
	for (size_t i = 0; i < stored->n_variables + count; i++)
		all[i] = i < stored->n_variables ? stored->variables[i]
						 : given[i - stored->n_variables];
	info.environment = instance->view->environment;
	info.template_ = stored->template_;
	info.image_variables = stored->image_variables;
	info.n_image_variables = stored->n_image_variables;
	return variables_build(ret, &info, all, stored->n_variables + count, terminal, err);
}

int jobs_variables(const struct instance *instance, char *const *given, size_t count,
		   struct variables *ret, struct error *err)
{
	return build_variables(instance, given, count, NULL, ret, err);
}

/* With a terminal, a TERM that comes first only describes it, and the sandbox's own wins. */
static int choose_variables(const struct call *call, struct variables *ret, struct error *err)
{
	const Exec *exec = call->request->exec;

	if ((exec->input == EXEC__STREAM__TERMINAL || exec->output == EXEC__STREAM__TERMINAL ||
	     exec->error == EXEC__STREAM__TERMINAL) &&
	    exec->n_variables > 0 && strncmp(exec->variables[0], "TERM=", strlen("TERM=")) == 0)
		return build_variables(call->instance, exec->variables + 1, exec->n_variables - 1,
				       exec->variables[0] + strlen("TERM="), ret, err);
	return jobs_variables(call->instance, exec->variables, exec->n_variables, ret, err);
}

struct job *jobs_draft(struct instance *instance, const Exec *exec, const AuditRecord *entry,
		       bool app)
{
	const Spec *spec = instance->view->spec;
	StoredCommand stored = STORED_COMMAND__INIT;
	Command command = COMMAND__INIT;
	size_t size = 0;

	while (command.n_argv < exec->n_argv &&
	       (size += strlen(exec->argv[command.n_argv]) + 1) <= MAX_SHOWN_ARGV)
		command.n_argv++;
	command.argv = exec->argv;
	command.background = exec->background;
	command.agent = entry->agent;
	command.app = app;
	stored.command = &command;
	stored.uid = entry->uid;
	stored.token = entry->token;
	if (exec->timeout_ms <= spec->max_lifetime_ms) /* Otherwise expiry comes first. */
		stored.timeout_ms = exec->timeout_ms;
	if (!stored.timeout_ms && !exec->background)
		stored.timeout_ms = spec->command_timeout_ms;
	return jobs_new(instance, message_copy(&stored.base));
}

static int check(const struct call *call, struct error *err)
{
	const Exec *exec = call->request->exec;

	if (exec->n_argv == 0 || strlen(exec->argv[0]) >= PATH_MAX)
		return fail(err, ERR_INVALID_ARGUMENT, "name a program to run, in argv");
	if ((unsigned)exec->input > EXEC__STREAM__TERMINAL ||
	    (unsigned)exec->output > EXEC__STREAM__TERMINAL ||
	    (unsigned)exec->error > EXEC__STREAM__SAME_AS_OUTPUT)
		return fail(err, ERR_INVALID_ARGUMENT, "a stream is a pipe or a terminal");
	if (exec->background && exec->open_input)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a background command has no input; put it in a file");
	if (exec_check_timeout(exec, call->instance->view->spec, err) < 0 ||
	    jobs_check_variables(exec->variables, exec->n_variables, err) < 0 ||
	    instance_require_free(call->instance, err) < 0)
		return -1;
	if (call->instance->n_jobs >= MAX_JOBS)
		return fail(err, ERR_LIMIT_REACHED,
			    "%d commands are running in this sandbox; wait for one, or kill it",
			    MAX_JOBS);
	return 0;
}

/* A command that cannot be recorded does not start. */
int jobs_enrol(struct job *job, AuditRecord *entry, struct error *err)
{
	struct instance *instance = job->instance;

	if (lanes_take(instance, &job->lane, err) < 0)
		return -1;
	job->start = instance->starts;
	job->stored->lane = job->lane.number;
	job->command->started_ns = clock_ns(CLOCK_REALTIME);
	entry->command = job->command->id = ++instance->last_command;
	store_begin();
	audit_insert(entry);
	jobs_store(job);
	if (job->command->app)
		instance_store(instance);
	return store_commit(err);
}

static int admit(struct call *call, struct job *job, struct error *err)
{
	auto_locked struct instance *instance = instance_lock(call->instance, call, err);

	if (!instance || app_start_sandbox(instance, err) < 0 ||
	    jobs_enrol(job, &call->entry, err) < 0)
		return -1;
	call->entry.operation = NULL;
	return 0;
}

void jobs_send(struct job *job, Exec exec, const struct variables *variables, bool framed)
{
	InitRequest *request = INIT_REQUEST(EXEC, exec, &exec);

	exec.variables = variables->list;
	exec.n_variables = variables->count;
	exec.timeout_ms = job->stored->timeout_ms;
	request->command = job->command->id;
	request->framed = framed;
	job->sending = true;
	(void)!frame_send(job->lane.link, &request->base, NULL, deadline_in(SILENCE_MS));
	job->sending = false;
	jobs_expect(job);
	/* Commands that come in quick succession take turns in two lanes. */
	if (job->start == job->instance->starts && job->instance->last_command > 1)
		lanes_prepare(job->instance);
}

/* The client's input on its way to the command. While some is left, the client is not read. */
struct feed {
	int link;
	struct received received;
	ProtobufCBinaryData rest;
	bool ending;
};

static void feed_done(struct feed *feed)
{
	close_owned(&feed->link);
	client_received_done(&feed->received);
}

static void feed_more(struct feed *feed)
{
	ProtobufCBinaryData piece = { MIN(feed->rest.len, INPUT_PIECE), feed->rest.data };

	if (lanes_tell(feed->link, piece.len ? INIT_REQUEST(INPUT, input, piece)
					     : INIT_REQUEST(END_INPUT, end_input, true)) < 0) {
		if (errno == ETIMEDOUT)
			return;
		piece.len = feed->rest.len; /* The command has ended. */
	}
	feed->ending &= piece.len > 0;
	feed->rest.data += piece.len;
	feed->rest.len -= piece.len;
}

static int hear_client(struct call *call, struct job *job, struct feed *feed, struct error *err)
{
	const Chunk *chunk;

	client_received_done(&feed->received);
	chunk = call_receive(call, &feed->received, err);
	if (!chunk)
		return -1;
	if (chunk->signal)
		jobs_signal(job, chunk->signal);
	if (chunk->window)
		(void)lanes_tell(
			job->lane.link,
			INIT_REQUEST(
				WINDOW, window,
				(&(WindowSize){ PROTOBUF_C_MESSAGE_INIT(&window_size__descriptor),
						chunk->window->rows, chunk->window->columns })));
	if (chunk->data.len == 0 && !chunk->end)
		return 0;
	if (chunk->data.len > 0 && (!call->request->exec->open_input || call->request->descriptors))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "input in chunks needs open_input, and no descriptors");
	if (feed->link < 0)
		feed->link =
			lanes_attach(job->instance, job->stored, ATTACH__ROLE__WRITER, 0, NULL);
	if (feed->link < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot pass on the input: %m; try again");
	feed->rest = chunk->data;
	feed->ending = chunk->end;
	return 0;
}

/* A client gets only pipes and terminals from init, never a way into the sandbox's files. */
static bool are_streams(const struct frame_fds *fds)
{
	struct stat status;

	for (size_t i = 0; i < fds->count; i++)
		if (fstat(fds->fd[i], &status) < 0 ||
		    (!S_ISFIFO(status.st_mode) && !S_ISCHR(status.st_mode)))
			return false;
	return true;
}

static int hear_lane(struct call *call, struct job *job, bool readable, struct error *err)
{
	auto_fds struct frame_fds fds = { 0 };
	auto_message InitEvent *event =
		jobs_hear(job, readable, call->request->descriptors && !job->started ? &fds : NULL);
	Answer answer = ANSWER__INIT;
	int result;

	if (!event || job->command->background)
		return 0;
	if (!are_streams(&fds))
		return fail(err, ERR_INTERNAL, "the sandbox's init sent a malformed event");
	if (tools_withhold_input(call, &fds, err) < 0)
		return -1;
	if (event->event_case == INIT_EVENT__EVENT_OUTPUT) {
		answer.output = event->output;
	} else {
		answer.command = job->command;
		answer.sandbox = instance_view(job->instance);
	}
	result = call_send(call, &answer, &fds, err);
	jobs_expect(job);
	return result;
}

/* Until the command has ended, or if it is in the background has started. */
static int accompany(struct call *call, struct job *job, struct error *err)
{
	__attribute__((cleanup(feed_done))) struct feed feed = { -1 };

	while (!job->command->exit && !(job->command->background && job->started)) {
		const bool feeding = feed.rest.len > 0 || feed.ending;
		struct pollfd events[] = {
			{ job->lane.link, POLLIN },
			feeding ? (struct pollfd){ feed.link, POLLOUT }
				: (struct pollfd){ call->client->fd, POLLIN },
		};

		(void)fiber_wait(&job->follower, events, ARRAY_LEN(events),
				 feeding ? MIN(job->quiet_until, deadline_in(250))
					 : job->quiet_until);
		if (hear_lane(call, job, events[0].revents, err) < 0 ||
		    (feeding && !events[1].revents && call_check_client(call, err) < 0))
			return -1;
		if (feeding && events[1].revents)
			feed_more(&feed);
		else if (events[1].revents && !job->command->exit &&
			 hear_client(call, job, &feed, err) < 0)
			return -1;
	}
	return 0;
}

int call_exec(struct call *call, struct error *err)
{
	const Exec *exec = call->request->exec;
	auto_variables struct variables variables = { 0 };
	struct job *job;
	int result;

	if (exec->n_argv > 0 && strlen(exec->argv[0]) < PATH_MAX &&
	    exec_describe(exec, call->instance->view->spec, &call->entry, call->hash, err) < 0)
		return -1;
	if (check(call, err) < 0 || choose_variables(call, &variables, err) < 0)
		return -1;
	job = jobs_draft(call->instance, exec, &call->entry, false);
	if (!job)
		return no_memory(err);
	if (admit(call, job, err) < 0) {
		jobs_free(job);
		return -1;
	}
	jobs_send(job, *exec, &variables, exec->background || !call->request->descriptors);
	result = accompany(call, job, err);
	if (result < 0) {
		jobs_signal(job, SIGKILL);
	} else if (*job->failure.message) {
		*err = job->failure;
		result = -1;
	} else if (!(call->answer.command = call_own(call, message_copy(&job->command->base)))) {
		result = no_memory(err);
	}
	jobs_finish(job);
	if (result == 0 && !exec->background)
		jobs_add_refusals(call, call->answer.command);
	return result;
}
