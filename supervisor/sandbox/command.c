#include "supervisor/sandbox/command.h"

#include <sys/stat.h>

#define MAX_EVENT (4 * KIB)

static int note_exec(const struct sandbox *sandbox, const Exec *exec, struct error *err)
{
	AuditRecord entry = AUDIT_RECORD__INIT;
	char hash[SHA256_TEXT];

	if (exec_describe(exec, sandbox->info->spec, &entry, hash, err) < 0)
		return -1;
	return sandbox_note(sandbox, &entry, err);
}

static int lost_init(struct error *err)
{
	return fail(err, ERR_UNAVAILABLE,
		    "the sandbox ended under its command: the launcher or init was killed, or the "
		    "sandbox's lifetime ran out");
}

static int next_event(struct init_command *run, struct frame_fds *fds, struct error *err)
{
	AuditRecord entry = AUDIT_RECORD__INIT;
	const InitEvent *event;
	Usage usage;

	frame_message_free(&run->event);
	event = run->event = frame_receive(run->sandbox->init, &init_event__descriptor, MAX_EVENT,
					   fds, NO_DEADLINE);
	if (!event)
		return lost_init(err);
	if (event->event_case == INIT_EVENT__EVENT_FAILURE)
		return failure_to_error(event->failure, err);
	if (event->event_case == INIT_EVENT__EVENT_STARTED && fds)
		return 0;
	if (event->event_case != INIT_EVENT__EVENT_EXIT || !exec_exit_ok(event->exit))
		return fail(err, ERR_INTERNAL, "the sandbox's init sent a malformed event");
	run->command.exit = event->exit;
	exec_describe_end(run->exec->argv, run->exec->n_argv, event->exit, run->command.spec,
			  &entry, &usage);
	return sandbox_note(run->sandbox, &entry, err);
}

static bool take_stream(struct frame_fds *fds, size_t index, mode_t type, int *ret_fd)
{
	struct stat status;

	if (index >= fds->count || fstat(fds->fd[index], &status) < 0 ||
	    (status.st_mode & S_IFMT) != type)
		return false;
	*ret_fd = take_fd(&fds->fd[index]);
	return true;
}

static bool take_streams(struct command *command, const Exec *exec, struct frame_fds *fds)
{
	const Exec__Stream kinds[] = { exec->input, exec->output, exec->error };
	bool has_terminal = false;
	size_t taken = 0;

	for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
		has_terminal |= kinds[i] == EXEC__STREAM__TERMINAL;
		if (kinds[i] == EXEC__STREAM__PIPE &&
		    !take_stream(fds, taken++, S_IFIFO, &command->pipes[i]))
			return false;
	}
	return !has_terminal || take_stream(fds, taken, S_IFCHR, &command->terminal);
}

int command_take_streams(struct command *command, const Exec *exec, struct frame_fds *fds,
			 struct error *err)
{
	return take_streams(command, exec, fds)
		       ? 0
		       : fail(err, ERR_UNAVAILABLE, "cannot take the command's streams");
}

void command_done(struct command *command)
{
	for (size_t i = 0; i < ARRAY_LEN(command->pipes); i++)
		close_owned(&command->pipes[i]);
	close_owned(&command->terminal);
}

/* A failure means that init has gone, which hear_init() reports. */
static void signal_init(struct command *command, int number)
{
	InitRequest request = INIT_REQUEST__INIT;

	request.operation_case = INIT_REQUEST__OPERATION_SIGNAL;
	request.signal = (uint32_t)number;
	(void)!frame_send(command->news, &request.base, NULL, deadline_in(1000));
}

static int hear_init(struct command *command, struct error *err)
{
	return next_event((struct init_command *)command, NULL, err);
}

int init_command_start(struct init_command *run, const struct sandbox *sandbox, Exec *exec,
		       struct error *err)
{
	InitRequest request = INIT_REQUEST__INIT;
	struct command *command = &run->command;
	auto_fds struct frame_fds fds = { 0 };

	run->sandbox = sandbox;
	run->exec = exec;
	command->sandbox_id = sandbox->info->id;
	command->spec = sandbox->info->spec;
	command->news = sandbox->init;
	command->signal = signal_init;
	command->hear = hear_init;
	request.operation_case = INIT_REQUEST__OPERATION_EXEC;
	request.exec = exec;
	if (note_exec(sandbox, exec, err) < 0)
		return -1;
	/* An init that has failed may have left its reason to be read. */
	if (frame_send(sandbox->init, &request.base, NULL, NO_DEADLINE) < 0 && errno != EPIPE)
		return lost_init(err);
	if (next_event(run, &fds, err) < 0)
		return -1;
	return command->exit ? 0 : command_take_streams(command, exec, &fds, err);
}

void init_command_done(struct init_command *run)
{
	command_done(&run->command);
	frame_message_free(&run->event);
}
