#include "supervisor/cli/calls/background.h"

#include "common/text.h"
#include "supervisor/cli/listing.h"
#include "supervisor/cli/report.h"
#include "supervisor/cli/stream.h"
#include "supervisor/cli/values.h"

#include <inttypes.h>

static const char *state_of(const Command *command)
{
	return command->exit ? "ended" : "running";
}

static void add_members(struct json_object *object, const void *item)
{
	const Command *command = item;

	json_add_fields(object, item);
	json_add_string(object, "state", state_of(command));
	json_add_key(object, "exit_code");
	if (command->exit)
		printf("%" PRIu32, command->exit->exit_code);
	else
		(void)fputs("null", stdout);
}

static void add_row(struct table *table, const void *item)
{
	const Command *command = item;
	const Exit *end = command->exit;

	table_cell(table, "%" PRIu64, command->id);
	table_cell(table, "%s", state_of(command));
	if (!end || !exec_exit_ok(end))
		table_cell(table, "-");
	else if (end->reason == EXIT__REASON__EXITED)
		table_cell(table, "%" PRIu32, end->exit_code);
	else
		table_cell(table, "%" PRIu32 " (%s)", end->exit_code, exec_reason(end));
	table_time(table, command->started_ns);
	table_cell(table, "%s", command->app ? "(app)" : command->agent);
	table_words(table, command->argv, command->n_argv);
}

static const struct view commands = { "commands", add_members,
				      "ID STATE STATUS STARTED AGENT COMMAND", add_row };

int cli_ps(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_COMMANDS);

	return listing_show(&commands, arguments, &call, err);
}

static int parse_id(const struct arguments *arguments, uint64_t *ret, struct error *err)
{
	char *const *operands = arguments->operands.list;

	if (value_parse_number(operands[1], UINT64_MAX, ret))
		return 0;
	return fail(err, ERR_NOT_FOUND, "there is no command \"%s\"; `cubby ps %s` lists them",
		    operands[1], operands[0]);
}

int cli_kill(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_KILL);
	KillCall kill = KILL_CALL__INIT;
	auto_dialogue struct dialogue remote = REMOTE_INIT;

	kill.signal = (uint32_t)arguments->numbers[OPTION_SIGNAL];
	call.kill = &kill;
	return parse_id(arguments, &kill.command, err) < 0 ? -1 : dialogue_ask(&remote, &call, err);
}

/* The next answer, from this cubbyd or, by making the call again, from a later one. */
static int next_from_any_daemon(struct dialogue *remote, const Call *call, struct error *err)
{
	while (dialogue_next(remote, err) < 0)
		if (!remote->gone || dialogue_restart(remote, call, err) < 0)
			return -1;
	return 0;
}

static int write_output(const Output *output, uint64_t *offset, struct error *err)
{
	if (output->offset > *offset)
		text_say("%" PRIu64 " bytes of output are no longer retained",
			 output->offset - *offset);
	*offset = output->offset + output->data.len;
	if (stream_write(output->is_error ? STDERR_FILENO : STDOUT_FILENO, output->data.data,
			 output->data.len) < 0)
		return stream_output_failed(err);
	return 0;
}

int cli_logs(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_LOGS);
	LogsCall logs = LOGS_CALL__INIT;
	auto_dialogue struct dialogue remote = REMOTE_INIT;

	logs.follow = arguments_has(arguments, OPTION_FOLLOW);
	call.logs = &logs;
	if (parse_id(arguments, &logs.command, err) < 0 ||
	    dialogue_start(&remote, &call, NULL, err) < 0)
		return -1;
	while (!dialogue_ended(&remote))
		if ((logs.follow ? next_from_any_daemon(&remote, &call, err)
				 : dialogue_next(&remote, err)) < 0 ||
		    (remote.answer->output &&
		     write_output(remote.answer->output, &logs.offset, err) < 0))
			return -1;
	return 0;
}

int cli_take_exit(struct command *command, const Answer *answer, struct error *err)
{
	if (!answer->command || !answer->command->exit || !exec_exit_ok(answer->command->exit))
		return dialogue_malformed(err);
	command->exit = answer->command->exit;
	if (answer->sandbox) {
		command->sandbox_id = answer->sandbox->id;
		command->spec = answer->sandbox->spec;
	}
	return 0;
}

/* The time-out that it was given is not kept, but is about how long it ran. */
static uint64_t timeout_of(const Exit *end)
{
	uint64_t ms = end->wall_us / 1000;

	return ms < 10 ? ms + 1 : ms - ms % (ms < 1000 ? 10 : 100);
}

int cli_wait(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_WAIT);
	WaitCall wait = WAIT_CALL__INIT;
	auto_dialogue struct dialogue remote = REMOTE_INIT;
	struct command command = { .sandbox_id = call.sandbox, .lasting = true };
	auto_close int report = -1;
	int status;

	call.wait = &wait;
	if (report_open(arguments, &report, err) < 0 ||
	    parse_id(arguments, &wait.command, err) < 0 ||
	    dialogue_start(&remote, &call, NULL, err) < 0)
		return -1;
	do {
		if (next_from_any_daemon(&remote, &call, err) < 0)
			return -1;
	} while (remote.answer->more);
	if (cli_take_exit(&command, remote.answer, err) < 0)
		return -1;
	status = report_end(&command, timeout_of(command.exit), report, err);
	report_refusals(remote.answer->records, remote.answer->n_records);
	return status;
}
