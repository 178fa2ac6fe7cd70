/* The tools that run a command, follow it and end it. */
#include "policy/units.h"
#include "supervisor/gateway/mcp/tools.h"
#include "supervisor/gateway/output.h"

#include <inttypes.h>
#include <sys/param.h>

#define MIN_OUTPUT 64
#define MAX_REFUSALS 8
#define REPLY_COST 32 /* For each byte kept: escaped, written twice, in a buffer that doubles. */

struct streams {
	struct output stream[2]; /* By Output.is_error. */
	bool exact;
	bool last;	     /* The one that wrote last. */
	uint64_t next, lost; /* The offset after what has come, and how much before that did not. */
	uint64_t memory;     /* The sandbox's limit, if cubbyd has said. */
};

static void streams_done(struct streams *streams)
{
	output_done(&streams->stream[0]);
	output_done(&streams->stream[1]);
}

#define auto_streams __attribute__((cleanup(streams_done)))

static int set_up(struct streams *streams, uint32_t limit, ToolEncoding encoding, struct error *err)
{
	if (limit && (limit < MIN_OUTPUT || limit > MCP_MAX_OUTPUT))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "`max_output` is from %d to %" PRIu64
			    "; for more, write to a file and use read_file",
			    MIN_OUTPUT, MCP_MAX_OUTPUT);
	streams->stream[0].limit = streams->stream[1].limit = limit ? limit : MCP_OUTPUT;
	streams->exact = encoding == TOOL_ENCODING__BASE64;
	return 0;
}

/* Until the last answer, or the deadline. */
static int collect(struct mcp_use *use, struct streams *streams, int64_t deadline,
		   struct error *err)
{
	int result = 1;

	while (!dialogue_ended(&use->dialogue) && (result = mcp_next(use, deadline, err)) > 0) {
		const Answer *answer = use->dialogue.answer;
		const Output *piece = answer->output;

		if (answer->sandbox && answer->sandbox->spec)
			streams->memory = answer->sandbox->spec->memory;
		if (!piece)
			continue;
		streams->lost += piece->offset - MIN(piece->offset, streams->next);
		streams->next = piece->offset + piece->data.len;
		streams->last = piece->is_error;
		if (mcp_keep(use, &streams->stream[streams->last], piece->data, err) < 0)
			return -1;
	}
	if (result > 0 && !use->dialogue.answer->command)
		return dialogue_malformed(err);
	return result < 0 ? -1 : 0;
}

static void note_reason(struct mcp_use *use, const Exit *end)
{
	char time[UNITS_TEXT];

	use->failed = end->reason != EXIT__REASON__EXITED && end->reason != EXIT__REASON__SIGNALED;
	if (end->reason == EXIT__REASON__TIMEOUT && end->lifetime_ended)
		mcp_note(use, "timeout: the command was killed when its sandbox expired.");
	else if (end->reason == EXIT__REASON__TIMEOUT)
		mcp_note(use,
			 "timeout: the command was killed after %s. Raise `timeout_seconds`, or "
			 "run it with `background` and none.",
			 units_format_duration((end->wall_us + 500000) / 1000000 * 1000, time));
	else if (end->reason == EXIT__REASON__LOST)
		mcp_note(use, "lost: the sandbox stopped under the command. Run it again.");
	else if (end->reason == EXIT__REASON__SIGNALED)
		mcp_note(use, "Killed by signal %" PRIu32 ".", end->signal);
	else if (end->reason == EXIT__REASON__EXITED && end->exit_code)
		mcp_note(use, "Exit code %" PRIu32 ".", end->exit_code);
}

static void note_end(struct mcp_use *use, const struct streams *streams, const Answer *answer)
{
	const Exit *end = answer->command->exit;
	char size[UNITS_TEXT];

	note_reason(use, end);
	if (end->oom_kills > 0 || end->reason == EXIT__REASON__OUT_OF_MEMORY)
		mcp_note(use,
			 "out_of_memory: a process was killed at the sandbox's memory limit of %s. "
			 "Use less at once.",
			 units_format_size(streams->memory, size));
	if (end->missed_network)
		mcp_note(use, "The command tried to use the network, and this sandbox has none.");
	for (size_t i = 0; i < answer->n_records && i < MAX_REFUSALS; i++)
		mcp_note(use, "The network's rules blocked %s: %.*s.",
			 answer->records[i]->destination,
			 mcp_useful_length(answer->records[i]->reason), answer->records[i]->reason);
	if (answer->n_records > MAX_REFUSALS)
		mcp_note(use, "More was blocked.");
}

static void print_stream(FILE *out, const struct streams *streams, bool is_error)
{
	const struct output *stream = &streams->stream[is_error];

	if (streams->exact)
		json_print_bytes(out, stream->data, stream->size);
	else
		output_print(out, stream);
}

/* Standard output has a block to itself, so that it is exactly what the command wrote. */
static void add_streams(struct mcp_use *use, const struct streams *streams)
{
	for (size_t i = 0; i < ARRAY_LEN(streams->stream); i++) {
		if (streams->stream[i].size == 0)
			continue;
		if (i > 0)
			mcp_add_text(use, "Standard error:", strlen("Standard error:"));
		(void)fputs("\"text\": ", mcp_begin_block(use, "text"));
		print_stream(use->out, streams, i);
		(void)fputc('}', use->out);
	}
}

static void add_structure(struct mcp_use *use, const struct streams *streams,
			  const CommandResult *result)
{
	struct json_object object = mcp_begin_structure(use);

	for (size_t i = 0; i < command_result__descriptor.n_fields; i++) {
		const ProtobufCFieldDescriptor *field = &command_result__descriptor.fields[i];

		if (streq(field->name, "stdout") || streq(field->name, "stderr")) {
			json_add_key(&object, field->name);
			print_stream(use->out, streams, streq(field->name, "stderr"));
		} else if (!(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) ||
			   field->id == result->ended_case || field->id == result->retained_case) {
			json_add_field(&object, &result->base, field);
		}
	}
	json_end(&object);
}

/* `end` is NULL while it runs. */
static int give(struct mcp_use *use, struct streams *streams, CommandResult *result,
		const Exit *end, struct error *err)
{
	struct output *out = &streams->stream[0], *errors = &streams->stream[1];
	char reason[ENUM_TEXT] = "running";

	output_finish(out, !streams->exact);
	output_finish(errors, !streams->exact);
	/* The command has run, so a small result is given whatever else is going on. */
	if (out->size + errors->size > 2 * MCP_OUTPUT &&
	    mcp_charge(use, REPLY_COST * (out->size + errors->size), err) < 0)
		return -1;
	if (end) {
		(void)json_format_enum(&exit__reason__descriptor, end->reason, reason);
		result->ended_case = COMMAND_RESULT__ENDED_EXIT_CODE;
		result->exit_code = end->exit_code;
	}
	result->reason = reason;
	result->stdout_cut = out->cut;
	result->stderr_cut = errors->cut;
	if (out->cut || errors->cut)
		mcp_note(use,
			 "%" PRIu64 " bytes were cut from the middle of the output. To see them, "
			 "raise `max_output`, or send the output to a file and search that.",
			 out->cut + errors->cut);
	add_streams(use, streams);
	if (!use->has_content && !*use->note)
		mcp_note(use, "Exit code 0, and no output.");
	add_structure(use, streams, result);
	result->reason = NULL;
	return 0;
}

/* cubbyd calls it by the command line's name. */
static int rename_timeout(struct error *err)
{
	const struct error original = *err;

	if (starts_with(original.message, "--timeout "))
		return fail(err, original.code,
			    "`timeout_seconds` %.*s; shorten it, or use "
			    "`background`, which has no such limit",
			    (int)strcspn(strchr(original.message, ' ') + 1, ";"),
			    strchr(original.message, ' ') + 1);
	return -1;
}

int mcp_exec(struct mcp_use *use, const void *arguments, struct error *err)
{
	const ToolExec *asked = arguments;
	auto_streams struct streams streams = { 0 };
	CommandResult result = COMMAND_RESULT__INIT;
	Exec exec = EXEC__INIT;
	const Command *command;
	char *argv[3];

	output_shell_command(&exec, argv, asked->command);
	exec.timeout_ms = asked->timeout_seconds * UINT64_C(1000);
	exec.directory = asked->directory;
	exec.background = asked->background;
	if (asked->background)
		exec.error = EXEC__STREAM__SAME_AS_OUTPUT;
	if (set_up(&streams, asked->max_output, asked->encoding, err) < 0 ||
	    mcp_start(use, MCP_CALL(EXEC, exec, &exec), err) < 0 ||
	    collect(use, &streams, NO_DEADLINE, err) < 0)
		return rename_timeout(err);
	command = use->dialogue.answer->command;
	result.command_id = command->id;
	if (asked->background)
		mcp_note(use,
			 "Started with `command_id` %" PRIu64 ", for command_output and "
			 "kill_command.",
			 command->id);
	if (command->exit)
		note_end(use, &streams, use->dialogue.answer);
	return give(use, &streams, &result, command->exit, err);
}

static int read_logs(struct mcp_use *use, struct streams *streams, uint64_t command,
		     int64_t deadline, struct error *err)
{
	LogsCall logs = LOGS_CALL__INIT;

	logs.command = command;
	logs.offset = streams->next;
	logs.follow = deadline != NO_DEADLINE;
	return mcp_start(use, MCP_CALL(LOGS, logs, &logs), err) < 0
		       ? -1
		       : collect(use, streams, deadline, err);
}

/* The rest of that character is yet to be written, so its start is left for the next call. */
static void hold_back(struct streams *streams)
{
	struct output *last = &streams->stream[streams->last];
	const size_t count = streams->exact ? 0 : output_unfinished(last->data, last->size);

	last->size -= count;
	streams->next -= count;
}

/* Only a wait says what the network refused. */
static int learn_end(struct mcp_use *use, struct streams *streams, uint64_t command,
		     struct error *err)
{
	WaitCall wait = WAIT_CALL__INIT;

	wait.command = command;
	if (mcp_start(use, MCP_CALL(WAIT, wait, &wait), err) < 0 ||
	    collect(use, streams, NO_DEADLINE, err) < 0)
		return -1;
	if (!use->dialogue.answer->command->exit)
		return dialogue_malformed(err);
	mcp_note(use, "The command has ended.");
	note_end(use, streams, use->dialogue.answer);
	return 0;
}

int mcp_output(struct mcp_use *use, const void *arguments, struct error *err)
{
	const ToolOutput *asked = arguments;
	auto_streams struct streams streams = { .next = asked->offset };
	CommandResult result = COMMAND_RESULT__INIT;
	const uint64_t id = asked->command_id;

	if (set_up(&streams, asked->max_output, asked->encoding, err) < 0 ||
	    (asked->wait_seconds &&
	     read_logs(use, &streams, id, deadline_in(asked->wait_seconds * INT64_C(1000)), err) <
		     0) ||
	    read_logs(use, &streams, id, NO_DEADLINE, err) < 0)
		return -1;
	if (!use->dialogue.answer->command->exit) {
		hold_back(&streams);
		mcp_note(use,
			 "The command is still running. For what it writes next, give "
			 "`offset` %" PRIu64 ".",
			 streams.next);
	} else if (learn_end(use, &streams, id, err) < 0) {
		return -1;
	}
	if (streams.lost)
		mcp_note(use, "%" PRIu64 " earlier bytes are no longer kept.", streams.lost);
	result.command_id = id;
	result.retained_case = COMMAND_RESULT__RETAINED_NEXT_OFFSET;
	result.next_offset = streams.next;
	return give(use, &streams, &result, use->dialogue.answer->command->exit, err);
}

int mcp_kill(struct mcp_use *use, const void *arguments, struct error *err)
{
	const ToolKill *asked = arguments;
	KillCall kill = KILL_CALL__INIT;

	kill.command = asked->command_id;
	kill.signal = asked->signal;
	if (!mcp_ask(use, MCP_CALL(KILL, kill, &kill), err))
		return -1;
	mcp_note(use, "The signal was sent. command_output shows whether the command has ended.");
	mcp_end_content(use);
	return 0;
}
