/*
 * `cubby exec`. A foreground command's streams come straight from its sandbox, so they outlive
 * cubbyd. If that dies, the next one is asked for the status with `wait`, and for signals with
 * `kill`.
 */
#include "supervisor/cli/calls/exec.h"

#include "common/text.h"
#include "supervisor/cli/calls/background.h"
#include "supervisor/cli/relay.h"
#include "supervisor/cli/report.h"
#include "supervisor/cli/request.h"

#include <inttypes.h>
#include <signal.h>

#define KILL_MS 2000

struct job {
	struct command command;
	const struct arguments *arguments;
	struct dialogue remote;
	Answer *first;	    /* It has the command's id and its sandbox. */
	bool orphaned;	    /* The connection that started it is lost. */
	uint64_t unsent;    /* A bit for each signal that waits for the next cubbyd. */
	int64_t give_up_at; /* While there is no cubbyd. */
	char **variables;
};

static void job_done(struct job *job)
{
	if (job->remote.answer)
		report_refusals(job->remote.answer->records, job->remote.answer->n_records);
	command_done(&job->command);
	dialogue_done(&job->remote);
	frame_message_free(&job->first);
	free(job->variables);
}

static Call call_on_sandbox(const struct job *job, Call__OperationCase operation)
{
	Call call = remote_call(job->arguments, operation);

	call.sandbox = (char *)job->command.sandbox_id; /* A name may have passed to another. */
	return call;
}

/* Returns whether cubbyd was there. */
static bool signal_orphan(const struct job *job, int number)
{
	Call call = call_on_sandbox(job, CALL__OPERATION_KILL);
	KillCall kill = KILL_CALL__INIT;
	auto_dialogue struct dialogue remote = REMOTE_INIT;
	struct error err;

	kill.command = job->first->command->id;
	kill.signal = (uint32_t)number;
	call.kill = &kill;
	remote.deadline = deadline_in(KILL_MS);
	return dialogue_ask(&remote, &call, &err) == 0 || !remote.gone;
}

static void send_signal(struct command *command, int number)
{
	struct job *job = (struct job *)command;
	Chunk chunk = CHUNK__INIT;

	chunk.signal = (uint32_t)number;
	if (job->orphaned ? signal_orphan(job, number) : dialogue_send_chunk(&job->remote, &chunk))
		return;
	if (!job->unsent)
		text_say("cubbyd is not running; the signal will be sent if it is back within %d s",
			 DIALOGUE_RETURN_MS / 1000);
	job->unsent |= UINT64_C(1) << (number - 1);
}

static int reconnect(struct job *job, struct error *err)
{
	Call call = call_on_sandbox(job, CALL__OPERATION_WAIT);
	WaitCall wait = WAIT_CALL__INIT;

	wait.command = job->first->command->id;
	call.wait = &wait;
	if (!job->command.output_ended && !job->unsent)
		job->give_up_at = deadline_in(DIALOGUE_RETURN_MS);
	if (dialogue_start(&job->remote, &call, NULL, err) < 0) {
		if (job->remote.gone && deadline_left_ms(job->give_up_at) > 0)
			return 0;
		return fail(err, err->code, "%s. Then `cubby wait %s %" PRIu64 "` gives the status",
			    err->message, call.sandbox, wait.command);
	}
	job->command.news = job->remote.socket;
	for (int number = 1; number < NSIG; number++)
		if ((job->unsent >> (number - 1) & 1) && signal_orphan(job, number))
			job->unsent &= ~(UINT64_C(1) << (number - 1));
	return 0;
}

static int hear_daemon(struct command *command, struct error *err)
{
	struct job *job = (struct job *)command;

	if (command->news < 0)
		return reconnect(job, err);
	if (dialogue_next(&job->remote, err) == 0)
		return dialogue_ended(&job->remote)
			       ? cli_take_exit(command, job->remote.answer, err)
			       : 0;
	if (!job->remote.gone)
		return -1;
	job->orphaned = true;
	job->give_up_at = deadline_in(DIALOGUE_RETURN_MS);
	command->news = -1;
	return 0;
}

static int take_start(struct job *job, const Exec *exec, struct error *err)
{
	struct command *command = &job->command;
	const Answer *first = job->remote.answer;

	command->lasting = true;
	if (!first->more)
		return cli_take_exit(command, first, err);
	if (!first->command || !first->sandbox)
		return dialogue_malformed(err);
	job->first = job->remote.answer;
	job->remote.answer = NULL;
	command->sandbox_id = first->sandbox->id;
	command->spec = first->sandbox->spec;
	command->news = job->remote.socket;
	command->hear = hear_daemon;
	command->signal = send_signal;
	return command_take_streams(command, exec, &job->remote.fds, err);
}

/* A command that needs approval gets no terminal, and the answer that says so has its streams. */
static int await_start(struct job *job, Exec *exec, struct terminal *terminal, struct error *err)
{
	const Approval *approval;

	if (dialogue_next(&job->remote, err) < 0)
		return -1;
	approval = job->remote.answer->approval;
	if (!approval || !approval->exec)
		return 0;
	exec->input = approval->exec->input;
	exec->output = approval->exec->output;
	exec->error = approval->exec->error;
	*terminal = (struct terminal){ .fd = -1 };
	return dialogue_next(&job->remote, err);
}

/* First, so that a TERM given with -e wins. */
static int add_terminal_name(struct job *job, Exec *exec, struct error *err)
{
	char *name = getenv("TERM");

	if (!name)
		return 0;
	job->variables = calloc(exec->n_variables + 1, sizeof *job->variables);
	if (!job->variables)
		return fail(err, ERR_UNAVAILABLE, "out of memory");
	job->variables[0] = name - strlen("TERM="); /* The whole assignment, in the environment. */
	for (size_t i = 0; i < exec->n_variables; i++)
		job->variables[i + 1] = exec->variables[i];
	exec->variables = job->variables;
	exec->n_variables++;
	return 0;
}

int cli_exec_in_foreground(const struct arguments *arguments, const Call *call, int report,
			   bool *ret_ran, struct error *err)
{
	__attribute__((cleanup(job_done))) struct job job = {
		COMMAND_NONE,
		arguments,
		REMOTE_INIT,
	};
	Exec exec = *call->exec;
	Call sent = *call;
	struct terminal terminal;
	struct signals signals;
	int number;

	terminal_plan(&terminal, &exec);
	exec.open_input = true;
	sent.exec = &exec;
	sent.descriptors = true;
	if ((terminal.fd >= 0 && add_terminal_name(&job, &exec, err) < 0) ||
	    dialogue_start(&job.remote, &sent, NULL, err) < 0 || signals_watch(&signals, err) < 0)
		return -1;
	job.remote.cancel.fd = signals.stopping;
	if (await_start(&job, &exec, &terminal, err) < 0)
		return (number = signals_next(signals.stopping)) ? 128 + number : -1;
	job.remote.cancel.fd = -1;
	job.command.sandbox_id = call->sandbox;
	*ret_ran = true;
	if (take_start(&job, &exec, err) < 0)
		return -1;
	return relay_run(&job.command, &exec, &terminal, &signals, report, err);
}

static int run_in_foreground(const struct arguments *arguments, const Call *call, struct error *err)
{
	auto_close int report = -1;
	bool ran;

	if (report_open(arguments, &report, err) < 0)
		return -1;
	return cli_exec_in_foreground(arguments, call, report, &ran, err);
}

static int run_in_background(const struct arguments *arguments, const Call *call, struct error *err)
{
	auto_dialogue struct dialogue remote = REMOTE_INIT;

	if (arguments_has(arguments, OPTION_REPORT))
		return misuse(err, "for a background command, give --report to `cubby wait`");
	if (dialogue_ask(&remote, call, err) < 0)
		return -1;
	if (!remote.answer->command)
		return dialogue_malformed(err);
	printf("%" PRIu64 "\n", remote.answer->command->id);
	return 0;
}

int cli_exec(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_EXEC);
	Exec exec = EXEC__INIT;
	struct words variables;
	int result = request_variables(arguments, &variables, err);

	if (result < 0)
		return result;
	exec.argv = arguments->operands.list + 1;
	exec.n_argv = arguments->operands.count - 1;
	exec.variables = variables.list;
	exec.n_variables = variables.count;
	exec.timeout_ms = arguments->numbers[OPTION_TIMEOUT];
	exec.directory = arguments_value(arguments, OPTION_WORKDIR, "");
	exec.background = arguments_has(arguments, OPTION_BACKGROUND);
	call.exec = &exec;
	return exec.background ? run_in_background(arguments, &call, err)
			       : run_in_foreground(arguments, &call, err);
}
