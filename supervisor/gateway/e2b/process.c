/* Starting, finding and signalling commands. Each runs in the background, to outlive its client. */
#include "supervisor/gateway/e2b/process.h"

#include <signal.h>
#include <sys/param.h>

#define SHELL "/bin/bash"
#define USUAL_LANG "LANG=C.UTF-8"

static int refuse_tag(struct error *err)
{
	return e2b_refuse(err, "a process's `tag`", "name it by its pid");
}

int e2b_read_pid(const E2bSelector *process, uint32_t *ret, struct error *err)
{
	if (!process)
		return fail(err, ERR_INVALID_ARGUMENT, "give `process`, with its `pid`");
	if (*process->tag)
		return refuse_tag(err);
	*ret = process->pid;
	return *ret ? 0 : fail(err, ERR_NOT_FOUND, "no command has the pid 0; list those that run");
}

int e2b_read_window(const E2bTerminal *pty, WindowSize *ret, struct error *err)
{
	if (!pty || !pty->size || MAX(pty->size->cols, pty->size->rows) > UINT16_MAX)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "give `pty.size`, with `cols` and `rows` of at most %d", UINT16_MAX);
	ret->columns = pty->size->cols;
	ret->rows = pty->size->rows;
	return 0;
}

/*
 * In one allocation. What the SDKs add for a terminal is only a default here, which a template's
 * own value must not clash with: see Exec's TERM.
 */
static char **list_variables(const E2bStart *start, size_t *ret_count, struct error *err)
{
	const E2bProgram *program = start->process;
	char **list = api_variables(program->envs, program->n_envs, "envs", err);
	size_t count = 0;

	*ret_count = program->n_envs;
	if (!list || !start->pty)
		return list;
	for (size_t i = 0; i < program->n_envs; i++)
		if (!streq(list[i], USUAL_TERM) && !streq(list[i], USUAL_LANG))
			list[count++] = list[i];
	memmove(list + 1, list, count * sizeof *list);
	list[0] = USUAL_TERM;
	*ret_count = count + 1;
	return list;
}

static char **list_arguments(const E2bProgram *program, size_t *ret_count, struct error *err)
{
	char **list = calloc(program->n_args + 1, sizeof *list);

	if (!list)
		return (void)api_no_memory(err), NULL;
	list[0] = program->cmd;
	for (size_t i = 0; i < program->n_args; i++)
		list[i + 1] = program->args[i];
	*ret_count = program->n_args + 1;
	return list;
}

static void plan(const struct e2b_request *request, const E2bStart *start, Exec *exec)
{
	const char *directory = home_resolve(start->process->cwd);

	exec->background = exec->follow = true;
	exec->directory = (char *)(streq(directory, ".") ? "" : directory);
	exec->open_input = start->input_case == E2B_START__INPUT__NOT_SET || start->stdin;
	exec->or_sh = !start->pty && streq(start->process->cmd, SHELL);
	if (start->pty)
		exec->input = exec->output = exec->error = EXEC__STREAM__TERMINAL;
	if (request->deadline != NO_DEADLINE)
		exec->timeout_ms = (uint64_t)MAX(request->deadline - deadline_in(0), 1);
}

static int serve_start(struct e2b_request *request, struct error *err)
{
	const E2bStart *start = request->body;
	auto_free char **argv = NULL;
	auto_free char **variables = NULL;
	WindowSize window = WINDOW_SIZE__INIT;
	Exec exec = EXEC__INIT;

	if (!start->process || !*start->process->cmd)
		return fail(err, ERR_INVALID_ARGUMENT, "name a program to run, in `process.cmd`");
	if (*start->tag)
		return refuse_tag(err);
	if ((start->pty && e2b_read_window(start->pty, exec.window = &window, err) < 0) ||
	    !(exec.argv = argv = list_arguments(start->process, &exec.n_argv, err)) ||
	    !(exec.variables = variables = list_variables(start, &exec.n_variables, err)))
		return -1;
	plan(request, start, &exec);
	E2B_CALL(request, EXEC, exec, &exec);
	return e2b_relay_command(request, start->pty || start->stdin, err);
}

static int serve_connect(struct e2b_request *request, struct error *err)
{
	const E2bProcess *wanted = request->body;
	LogsCall logs = LOGS_CALL__INIT;

	if (e2b_read_pid(wanted->process, &logs.pid, err) < 0)
		return -1;
	logs.follow = logs.live = true;
	E2B_CALL(request, LOGS, logs, &logs);
	return e2b_relay_command(request, false, err);
}

static int serve_signal(struct e2b_request *request, struct error *err)
{
	const E2bSignal *wanted = request->body;
	KillCall kill = KILL_CALL__INIT;

	if (e2b_read_pid(wanted->process, &kill.pid, err) < 0)
		return -1;
	if (streq(wanted->signal, "SIGNAL_SIGKILL"))
		kill.signal = SIGKILL;
	else if (streq(wanted->signal, "SIGNAL_SIGTERM"))
		kill.signal = SIGTERM;
	else
		return fail(err, ERR_INVALID_ARGUMENT,
			    "`signal` is SIGNAL_SIGKILL or SIGNAL_SIGTERM");
	E2B_CALL(request, KILL, kill, &kill);
	return api_ask(&request->api, err) < 0 ? -1 : e2b_send_nothing(request);
}

/* The values of variables are shown to nobody. */
static void print_process(FILE *out, const Command *command)
{
	(void)fprintf(out, "{\"pid\": %u, \"config\": {\"cmd\": ", command->pid);
	json_print_string(out, command->n_argv ? command->argv[0] : "");
	(void)fputs(", \"args\": [", out);
	for (size_t i = 1; i < command->n_argv; i++) {
		(void)fputs(i > 1 ? ", " : "", out);
		json_print_string(out, command->argv[i]);
	}
	(void)fputs("], \"envs\": {}", out);
	if (*command->directory) {
		(void)fputs(", \"cwd\": ", out);
		json_print_string(out, command->directory);
	}
	(void)fputs("}}", out);
}

static int serve_list(struct e2b_request *request, struct error *err)
{
	struct api_request *api = &request->api;
	Nothing nothing = NOTHING__INIT;
	const char *comma = "";

	E2B_CALL(request, COMMANDS, commands, &nothing);
	api->call.describe = true;
	if (api_start(api, NULL, err) < 0)
		return -1;
	(void)fputs("{\"processes\": [", api->out);
	while (!dialogue_ended(&api->dialogue)) {
		if (api_next(api, err) < 0)
			return -1;
		for (size_t i = 0; i < api->dialogue.answer->n_commands; i++) {
			const Command *command = api->dialogue.answer->commands[i];

			if (command->exit || !command->pid)
				continue;
			(void)fputs(comma, api->out);
			print_process(api->out, command);
			comma = ", ";
		}
	}
	if (api->dialogue.answer->sandbox && e2b_is_gone(api->dialogue.answer->sandbox))
		return fail(err, ERR_NOT_FOUND, "the sandbox has expired");
	(void)fputs("]}", api->out);
	return e2b_send(request, 200, err);
}

#define CALL(name) "POST", "/process.Process/" name

const struct e2b_route e2b_process_routes[] = {
	{ CALL("Start"), E2B_STREAM, &e2b_start__descriptor, serve_start },
	{ CALL("Connect"), E2B_STREAM, &e2b_process__descriptor, serve_connect },
	{ CALL("List"), E2B_UNARY, &nothing__descriptor, serve_list },
	{ CALL("SendSignal"), E2B_UNARY, &e2b_signal__descriptor, serve_signal },
	{ CALL("SendInput"), E2B_UNARY, &e2b_send_input__descriptor, e2b_serve_send_input },
	{ CALL("StreamInput"), E2B_UPSTREAM, &e2b_stream_input__descriptor,
	  e2b_serve_stream_input },
	{ CALL("CloseStdin"), E2B_UNARY, &e2b_process__descriptor, e2b_serve_close_stdin },
	{ CALL("Update"), E2B_UNARY, &e2b_update__descriptor, e2b_serve_update },
	{ 0 },
};
