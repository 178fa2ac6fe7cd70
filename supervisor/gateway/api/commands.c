/* Commands: their input, and their output as one reply or as events. */
#include "supervisor/gateway/api/api.h"
#include "supervisor/gateway/output.h"

#include <ctype.h>
#include <inttypes.h>
#include <sys/param.h>

#define DEFAULT_OUTPUT MIB
#define MIN_OUTPUT 16
#define MAX_OUTPUT (8 * MIB)
#define MAX_REFUSALS 20
#define INPUT_PIECE (32 * KIB) /* A socket that polls as writable takes this without waiting. */

struct api_result {
	struct output streams[2];
	struct output_carry carries[2];
	uint64_t offset, lost;
	bool last_was_error;
	char sandbox[80];
	Answer *answer; /* The last. */
};

static const char *const stream_names[] = { "stdout", "stderr" };

void api_result_free(struct api_result **result)
{
	if (!*result)
		return;
	output_done(&(*result)->streams[0]);
	output_done(&(*result)->streams[1]);
	frame_message_free(&(*result)->answer);
	free(*result);
}

static int check_bound(const HttpOptions *options, struct error *err)
{
	if (options->max_output &&
	    (options->max_output < MIN_OUTPUT || options->max_output > MAX_OUTPUT))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "`max_output` is from %d to %" PRIu64
			    " bytes; events have no bound, with `Accept: " EVENTS_TYPE "`",
			    MIN_OUTPUT, MAX_OUTPUT);
	return 0;
}

static bool is_text(const struct api_request *request)
{
	return request->options->encoding == HTTP_OPTIONS__ENCODING__TEXT;
}

static int send_piece(struct api_request *request, struct api_result *result, const Output *output,
		      struct error *err)
{
	struct output_carry *carry = &result->carries[!!output->is_error];

	api_begin_event(request, stream_names[!!output->is_error]);
	(void)fputs("{\"data\": ", request->out);
	if (is_text(request))
		output_print_piece(request->out, carry, output->data.data, output->data.len);
	else
		json_print_bytes(request->out, output->data.data, output->data.len);
	(void)fprintf(request->out, ", \"offset\": %" PRIu64 "}", output->offset);
	return api_end_event(request, err);
}

static int take_output(struct api_request *request, struct api_result *result, const Output *output,
		       struct error *err)
{
	struct output *stream = &result->streams[!!output->is_error];
	const size_t before = stream->capacity;

	result->lost += output->offset - MIN(output->offset, result->offset);
	result->offset = output->offset + output->data.len;
	result->last_was_error = output->is_error;
	if (request->events)
		return send_piece(request, result, output, err);
	if (output_add(stream, output->data.data, output->data.len, err) < 0)
		return -1;
	return exchange_charge(request->exchange, stream->capacity - before, err);
}

static int hear(struct api_request *request, struct api_result *result, struct error *err)
{
	CommandStart start = COMMAND_START__INIT;
	const Answer *answer;

	if (api_next(request, err) < 0)
		return -1;
	answer = request->dialogue.answer;
	if (answer->approval && request->options->terminal)
		return fail(err, ERR_DENIED,
			    "this command needs approval, and so can have no terminal; run it "
			    "without one, or ask the template's owner");
	if (answer->sandbox)
		(void)snprintf(result->sandbox, sizeof result->sandbox, "%s", answer->sandbox->id);
	if (answer->output && answer->output->data.len > 0)
		return take_output(request, result, answer->output, err);
	if (!answer->command || !answer->more || !request->events)
		return 0;
	start.id = answer->command->id;
	start.sandbox = result->sandbox;
	return api_event(request, "started", &start.base, err);
}

/* cubbyd reads no more while the command does not, and the command may be waiting to write. */
static int feed(struct api_request *request, struct api_result *result, ProtobufCBinaryData rest,
		struct error *err)
{
	const struct dialogue *dialogue = &request->dialogue;
	bool started = false;

	while (rest.len > 0 && !dialogue_ended(dialogue)) {
		int answered =
			started ? api_await(request, (struct pollfd){ dialogue->socket, POLLOUT },
					    err)
				: 1;
		Chunk chunk = CHUNK__INIT;

		if (answered < 0 || (answered && hear(request, result, err) < 0))
			return -1;
		if (dialogue->answer->approval)
			return fail(
				err, ERR_DENIED,
				"this command needs approval, and so can have no input; leave out "
				"`stdin`, and have it read a file");
		started |= dialogue->answer->command != NULL;
		if (answered)
			continue;
		chunk.data = (ProtobufCBinaryData){ MIN(rest.len, INPUT_PIECE), rest.data };
		rest.data += chunk.data.len;
		rest.len -= chunk.data.len;
		chunk.end = rest.len == 0;
		if (!dialogue_send_chunk(dialogue, &chunk))
			return fail(err, ERR_UNAVAILABLE, "cannot pass on the input; try again");
	}
	return 0;
}

/* Makes the request's call, which is about a command, and reads all of its answers. */
static struct api_result *follow(struct api_request *request, ProtobufCBinaryData input,
				 uint64_t offset, struct error *err)
{
	auto_result struct api_result *result = calloc(1, sizeof *result);
	struct api_result *whole = result;
	const uint32_t limit = request->options->max_output;

	if (!result)
		return (void)api_no_memory(err), NULL;
	result->streams[0].limit = result->streams[1].limit = limit ? limit : DEFAULT_OUTPUT;
	result->offset = offset;
	(void)snprintf(result->sandbox, sizeof result->sandbox, "%s", request->call.sandbox);
	if (api_start(request, NULL, err) < 0 || feed(request, result, input, err) < 0)
		return NULL;
	while (!dialogue_ended(&request->dialogue))
		if (hear(request, result, err) < 0)
			return NULL;
	if (!request->dialogue.answer->command)
		return (void)dialogue_malformed(err), NULL;
	result->answer = api_keep_answer(request, err);
	if (!result->answer)
		return NULL;
	result = NULL;
	return whole;
}

char **api_variables(const void *entries, size_t count, const char *field, struct error *err)
{
	HttpOptions__EnvEntry *const *env = entries;
	size_t size = (count + 1) * sizeof(char *);
	char **list, *end;

	for (size_t i = 0; i < count; i++) {
		if (strchr(env[i]->key, '=')) {
			error_set(err, ERR_INVALID_ARGUMENT, "a name in `%s` cannot hold '='",
				  field);
			return NULL;
		}
		size += strlen(env[i]->key) + strlen(env[i]->value) + sizeof "=";
	}
	list = malloc(size);
	if (!list)
		return (void)api_no_memory(err), NULL;
	end = (char *)(list + count + 1);
	for (size_t i = 0; i < count; i++) {
		list[i] = end;
		end += sprintf(end, "%s=%s", env[i]->key, env[i]->value) + 1;
	}
	return list;
}

int api_check_command(const struct api_request *request, const Exec *given, struct error *err)
{
	if (!*request->options->command == !given->n_argv)
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"give either `argv`, a program and its arguments, or `command`, shell text");
	if (request->options->terminal && !given->background)
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"`terminal` needs `background`; then follow the command's logs, and send "
			"it input");
	return check_bound(request->options, err);
}

/* A TERM that comes first is only a default. `variables` has room for it. */
static void add_terminal(Exec *exec, WindowSize *window)
{
	window->rows = window->rows ?: 24;
	window->columns = window->columns ?: 80;
	exec->window = window;
	exec->input = exec->output = exec->error = EXEC__STREAM__TERMINAL;
	exec->open_input = true;
	memmove(exec->variables + 1, exec->variables, exec->n_variables++ * sizeof(char *));
	exec->variables[0] = USUAL_TERM;
}

struct api_result *api_execute(struct api_request *request, const Exec *given, struct error *err)
{
	const HttpOptions *options = request->options;
	auto_free char **variables = api_variables(options->env, options->n_env, "env", err);
	ProtobufCBinaryData input = { 0 };
	Exec exec = *given;
	char *argv[3];

	if (!variables)
		return NULL;
	if (options->input_case == HTTP_OPTIONS__INPUT_STDIN)
		input = (ProtobufCBinaryData){ strlen(options->stdin), (uint8_t *)options->stdin };
	else if (options->input_case == HTTP_OPTIONS__INPUT_STDIN_BASE64)
		input = options->stdin_base64;
	if (exec.background && input.len > 0) {
		error_set(
			err, ERR_INVALID_ARGUMENT,
			"a background command has no input at its start; give `open_input`, and then "
			"send it some");
		return NULL;
	}
	if (*options->command)
		output_shell_command(&exec, argv, options->command);
	exec.variables = variables;
	exec.n_variables = options->n_env;
	exec.open_input = input.len > 0 || (exec.background && exec.open_input);
	exec.follow = false;
	if (options->terminal)
		add_terminal(&exec, options->terminal);
	request->call = API_CALL(request->call.sandbox, EXEC, exec, &exec);
	return follow(request, input, 0, err);
}

/* Escapes can make text six times as long, so the memory is asked for before it is written. */
static int reserve(struct api_request *request, const struct output *stream, struct error *err)
{
	size_t size = stream->size;

	for (size_t i = 0; i < stream->size; i++)
		if (!isprint((unsigned char)stream->data[i]) || stream->data[i] == '"' ||
		    stream->data[i] == '\\')
			size += strlen("u0000");
	request->reserved += size;
	return exchange_charge(request->exchange, size, err);
}

static int add_streams(struct api_request *request, struct api_result *result,
		       struct json_object *object, struct error *err)
{
	for (size_t i = 0; i < ARRAY_LEN(stream_names); i++) {
		struct output *stream = &result->streams[i];

		output_finish(stream, is_text(request));
		if (is_text(request) && reserve(request, stream, err) < 0)
			return -1;
		json_add_key(object, stream_names[i]);
		if (is_text(request))
			output_print(object->out, stream);
		else
			json_print_bytes(object->out, stream->data, stream->size);
		(void)fprintf(object->out, ", \"%s_cut\": %" PRIu64, stream_names[i], stream->cut);
	}
	return 0;
}

/* A stream may end in the middle of a character. */
static int end_streams(struct api_request *request, struct api_result *result, struct error *err)
{
	for (size_t i = 0; i < ARRAY_LEN(stream_names); i++)
		if (result->carries[i].size > 0 &&
		    send_piece(request, result,
			       &(Output){ .is_error = i, .offset = result->offset }, err) < 0)
			return -1;
	return 0;
}

int api_reply_result(struct api_request *request, struct api_result *result, CommandEnd end,
		     struct error *err)
{
	const Answer *answer = result->answer;
	Refusal refusals[MAX_REFUSALS], *list[MAX_REFUSALS];
	struct json_object object;

	if (!answer->command->exit)
		return dialogue_malformed(err);
	end.id = answer->command->id;
	end.sandbox = result->sandbox;
	end.refused = list;
	end.n_refused = MIN(answer->n_records, MAX_REFUSALS);
	for (size_t i = 0; i < end.n_refused; i++) {
		refusal__init(list[i] = &refusals[i]);
		refusals[i].destination = answer->records[i]->destination;
		refusals[i].reason = answer->records[i]->reason;
	}
	if (end_streams(request, result, err) < 0)
		return -1;
	if (request->events)
		api_begin_event(request, "exit");
	object = json_begin(request->out);
	json_add_fields(&object, &end.base);
	json_add_fields(&object, &answer->command->exit->base);
	if (!request->events && request->route->operation != CALL__OPERATION_WAIT &&
	    add_streams(request, result, &object, err) < 0)
		return -1;
	json_end(&object);
	return (request->events ? api_end_event : api_send)(request, err);
}

int api_serve_exec(struct api_request *request, struct error *err)
{
	auto_result struct api_result *result = NULL;
	const Exec *exec = request->own;

	request->events &= !exec->background;
	if (api_check_command(request, exec, err) < 0 ||
	    !(result = api_execute(request, exec, err)))
		return -1;
	if (!exec->background)
		return api_reply_result(request, result, (CommandEnd)COMMAND_END__INIT, err);
	request->status = 202;
	return api_reply(request, &result->answer->command->base, err);
}

int api_serve_wait(struct api_request *request, struct error *err)
{
	auto_result struct api_result *result = follow(request, (ProtobufCBinaryData){ 0 }, 0, err);

	return result ? api_reply_result(request, result, (CommandEnd)COMMAND_END__INIT, err) : -1;
}

static int reply_logs(struct api_request *request, struct api_result *result, struct error *err)
{
	struct output *last = &result->streams[result->last_was_error];
	LogPosition position = LOG_POSITION__INIT;
	struct json_object object = json_begin(request->out);
	size_t held = 0; /* Half of a character is left for the next call, which has the rest. */

	position.command = result->answer->command;
	if (is_text(request) && !position.command->exit)
		held = output_unfinished(last->data, last->size);
	last->size -= held;
	position.next_offset = result->offset - held;
	position.lost = result->lost;
	json_add_fields(&object, &position.base);
	if (add_streams(request, result, &object, err) < 0)
		return -1;
	json_end(&object);
	return api_send(request, err);
}

int api_serve_logs(struct api_request *request, struct error *err)
{
	auto_result struct api_result *result = NULL;
	const LogsCall *logs = request->own;

	if (check_bound(request->options, err) < 0 ||
	    !(result = follow(request, (ProtobufCBinaryData){ 0 }, logs->offset, err)))
		return -1;
	if (!request->events)
		return reply_logs(request, result, err);
	if (result->answer->command->exit)
		return api_reply_result(request, result, (CommandEnd)COMMAND_END__INIT, err);
	return api_event(request, "running", &result->answer->command->base, err);
}
