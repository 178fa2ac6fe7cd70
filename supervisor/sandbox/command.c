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

static int next_event(struct command *command, struct frame_fds *fds, struct error *err)
{
	AuditRecord entry = AUDIT_RECORD__INIT;
	const InitEvent *event;

	frame_message_free(&command->event);
	event = command->event = frame_receive(command->sandbox->init, &init_event__descriptor,
					       MAX_EVENT, fds, NO_DEADLINE);
	if (!event)
		return lost_init(err);
	if (event->event_case == INIT_EVENT__EVENT_FAILURE)
		return failure_to_error(event->failure, err);
	if (event->event_case == INIT_EVENT__EVENT_STARTED && fds)
		return 0;
	if (event->event_case != INIT_EVENT__EVENT_EXIT || !exec_exit_ok(event->exit))
		return fail(err, ERR_INTERNAL, "the sandbox's init sent a malformed event");
	command->exit = event->exit;
	entry.operation = "exit";
	entry.outcome = (char *)exec_reason(command->exit);
	entry.exit_code = command->exit->exit_code;
	return sandbox_note(command->sandbox, &entry, err);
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

int command_exec(struct command *command, const struct sandbox *sandbox, Exec *exec,
		 struct error *err)
{
	InitRequest request = INIT_REQUEST__INIT;
	auto_fds struct frame_fds fds = { 0 };

	command->sandbox = sandbox;
	request.operation_case = INIT_REQUEST__OPERATION_EXEC;
	request.exec = exec;
	if (note_exec(sandbox, exec, err) < 0)
		return -1;
	/* An init that has failed may have left its reason to be read. */
	if (frame_send(sandbox->init, &request.base, NULL, NO_DEADLINE) < 0 && errno != EPIPE)
		return lost_init(err);
	if (next_event(command, &fds, err) < 0)
		return -1;
	if (!command->exit && !take_streams(command, exec, &fds))
		return fail(err, ERR_UNAVAILABLE, "cannot take the command's streams");
	return 0;
}

/* A failure means that init has gone, which command_wait() reports. */
void command_signal(const struct command *command, int number)
{
	InitRequest request = INIT_REQUEST__INIT;

	request.operation_case = INIT_REQUEST__OPERATION_SIGNAL;
	request.signal = (uint32_t)number;
	(void)!frame_send(command->sandbox->init, &request.base, NULL, deadline_in(1000));
}

int command_wait(struct command *command, struct error *err)
{
	return command->exit ? 0 : next_event(command, NULL, err);
}

void command_done(struct command *command)
{
	for (size_t i = 0; i < ARRAY_LEN(command->pipes); i++)
		close_owned(&command->pipes[i]);
	close_owned(&command->terminal);
	frame_message_free(&command->event);
}
