/* What a command does, as a stream of events. */
#include "supervisor/gateway/e2b/process.h"

#include <ctype.h>

#define BATCH (64 * KIB) /* Events that are ready together go in one write, up to about this. */
#define STATUS_TEXT 120

static long begin_event(struct e2b_request *request, const char *name)
{
	const long start = e2b_begin_message(request);

	(void)fprintf(request->api.out, "{\"event\": {\"%s\": {", name);
	return start;
}

static void end_event(struct e2b_request *request, long start)
{
	(void)fputs("}}}", request->api.out);
	e2b_end_message(request, start, ENVELOPE_MESSAGE);
}

static void add_start(struct e2b_request *request, const Command *command)
{
	const long start = begin_event(request, "start");

	(void)fprintf(request->api.out, "\"pid\": %u", command->pid);
	end_event(request, start);
}

static void add_output(struct e2b_request *request, const Output *output, bool terminal)
{
	const long start = begin_event(request, "data");

	(void)fprintf(request->api.out, "\"%s\": ",
		      terminal		 ? "pty"
		      : output->is_error ? "stderr"
					 : "stdout");
	json_print_bytes(request->api.out, output->data.data, output->data.len);
	end_event(request, start);
}

/* In envd's words, which programs compare. */
static void describe(const Exit *exit, char text[STATUS_TEXT])
{
	const char *cause = exit->reason == EXIT__REASON__OUT_OF_MEMORY
				    ? " (the sandbox ran out of memory)"
			    : exit->core_dumped ? " (core dumped)"
						: "";
	const char *name = sigdescr_np((int)exit->signal) ?: "unknown";

	if (exit->signal)
		(void)snprintf(text, STATUS_TEXT, "signal: %c%s%s",
			       islower(name[1]) ? tolower(name[0]) : name[0], name + 1, cause);
	else
		(void)snprintf(text, STATUS_TEXT, "exit status %u%s", exit->exit_code, cause);
}

static void add_end(struct e2b_request *request, const Exit *exit)
{
	const long start = begin_event(request, "end");
	char status[STATUS_TEXT];

	describe(exit, status);
	(void)fprintf(request->api.out, "\"exitCode\": %d, \"exited\": %s, \"status\": \"%s\"",
		      exit->signal ? -1 : (int)exit->exit_code, exit->signal ? "false" : "true",
		      status);
	if (exit->exit_code)
		(void)fprintf(request->api.out, ", \"error\": \"%s\"", status);
	end_event(request, start);
}

/* An end that was not the command's own doing is a failure of the call. */
static int finish(struct e2b_request *request, const Exit *exit, struct error *err)
{
	if (exit->lifetime_ended) /* Init may know it first. The SDKs look for these words. */
		return fail(err, ERR_UNAVAILABLE,
			    "the sandbox was not found, since its time is up");
	if (exit->reason == EXIT__REASON__LOST)
		return fail(err, ERR_UNAVAILABLE,
			    "the sandbox's processes were lost; run it again");
	if (exit->reason == EXIT__REASON__TIMEOUT) {
		request->connect_code = "deadline_exceeded";
		return fail(err, ERR_UNAVAILABLE, "the command's time was up, so it was killed");
	}
	add_end(request, exit);
	return 0;
}

static bool can_wait(const struct api_request *api)
{
	const long size = ftell(api->out);

	return size == 0 || (size < (long)BATCH &&
			     poll(&(struct pollfd){ api->dialogue.socket, POLLIN }, 1, 0) > 0);
}

static int relay(struct e2b_request *request, bool needs_input, struct error *err)
{
	for (bool started = false, terminal = false;;) {
		const Answer *answer;

		if (e2b_next(request, err) < 0)
			return -1;
		answer = request->api.dialogue.answer;
		if (answer->approval && needs_input)
			return fail(err, ERR_DENIED,
				    "this command needs approval, and so can have no input and no "
				    "terminal; run it without `stdin`, and have it read a file");
		if (answer->command && !started) {
			add_start(request, answer->command);
			started = true;
			terminal = answer->command->terminal;
		}
		if (answer->output)
			add_output(request, answer->output, terminal);
		if (!answer->more)
			return answer->command && answer->command->exit
				       ? finish(request, answer->command->exit, err)
				       : dialogue_malformed(err);
		if (!can_wait(&request->api) && e2b_flush(request, err) < 0)
			return -1;
	}
}

int e2b_relay_command(struct e2b_request *request, bool needs_input, struct error *err)
{
	struct error ignored;

	request->keep_alive = "{\"event\": {\"keepalive\": {}}}";
	if (api_start(&request->api, NULL, err) == 0 && relay(request, needs_input, err) == 0)
		return 0;
	if (ftell(request->api.out) > 0)
		(void)e2b_flush(request, &ignored); /* What came before the failure. */
	return -1;
}
