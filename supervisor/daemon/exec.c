/* The call that starts a command, and its checks. */
#include "supervisor/sandbox/exec.h"
#include "supervisor/daemon/app.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/store.h"

#include <signal.h>

#define MAX_JOBS 64
#define MAX_VARIABLES 1024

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
	return variables_build(ret, &info, all, stored->n_variables + count, terminal,
			       instance->view->exposure ? instance->view->id : NULL, err);
}

int jobs_variables(const struct instance *instance, char *const *given, size_t count,
		   struct variables *ret, struct error *err)
{
	return build_variables(instance, given, count, NULL, ret, err);
}

bool jobs_has_terminal(const Exec *exec)
{
	return exec->input == EXEC__STREAM__TERMINAL || exec->output == EXEC__STREAM__TERMINAL ||
	       exec->error == EXEC__STREAM__TERMINAL;
}

/* With a terminal, a TERM that comes first only describes it, and the sandbox's own wins. */
static int choose_variables(const struct call *call, struct variables *ret, struct error *err)
{
	const Exec *exec = call->request->exec;

	if (jobs_has_terminal(exec) && exec->n_variables > 0 &&
	    strncmp(exec->variables[0], "TERM=", strlen("TERM=")) == 0)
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

	command.n_argv = exec_count_shown(exec->argv, exec->n_argv);
	command.argv = exec->argv;
	command.background = exec->background;
	command.agent = entry->agent;
	command.app = app;
	if (strlen(exec->directory) < PATH_MAX)
		command.directory = exec->directory;
	command.terminal = jobs_has_terminal(exec);
	command.takes_input =
		exec->background && (exec->open_input || exec->input == EXEC__STREAM__TERMINAL);
	stored.command = &command;
	stored.uid = entry->uid;
	stored.token = entry->token;
	if (exec->timeout_ms <= spec->max_lifetime_ms) /* Otherwise expiry comes first. */
		stored.timeout_ms = exec->timeout_ms;
	if (!stored.timeout_ms && !exec->background)
		stored.timeout_ms = spec->command_timeout_ms;
	return jobs_new(instance, message_copy(&stored.base));
}

int jobs_check_window(const WindowSize *window, struct error *err)
{
	if (window && (window->rows > UINT16_MAX || window->columns > UINT16_MAX))
		return fail(err, ERR_INVALID_ARGUMENT, "a terminal has at most %d rows and columns",
			    UINT16_MAX);
	return 0;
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
	if (exec_check_timeout(exec, call->instance->view->spec, err) < 0 ||
	    jobs_check_window(exec->window, err) < 0 ||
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
	job->followed = exec.background && exec.follow;
	if (job->followed)
		request->operation_case = INIT_REQUEST__OPERATION_FOLLOW;
	job->sending = true;
	(void)!frame_send(job->lane.link, &request->base, NULL, deadline_in(SILENCE_MS));
	job->sending = false;
	jobs_expect(job);
	/* Commands that come in quick succession take turns in two lanes. */
	if (job->start == job->instance->starts && job->instance->last_command > 1)
		lanes_prepare(job->instance);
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
	result = jobs_accompany(call, job, err);
	if (result < 0 && job->followed && job->started) {
		jobs_unfollow(job);
	} else if (result < 0) {
		jobs_signal(job, SIGKILL);
	} else if (*job->failure.message) {
		*err = job->failure;
		result = -1;
	} else if (!(call->answer.command = call_own(call, message_copy(&job->command->base)))) {
		result = no_memory(err);
	}
	jobs_finish(job);
	if (result < 0)
		return -1;
	if (!exec->background)
		jobs_add_refusals(call, call->answer.command);
	else if (exec->follow)
		return jobs_check_end(call, call->answer.command->exit, err);
	return 0;
}
