/* What a client sends to a running command: bytes, their end, and its terminal's size. */
#include "supervisor/gateway/e2b/process.h"

#include <sys/param.h>

#define PIECE MIB	/* Well within a frame. */
#define PAUSE_MS 120000 /* The SDKs send a keep-alive every 50 s. */

static int ask(struct e2b_request *request, InputCall *input, struct error *err)
{
	E2B_CALL(request, INPUT, input, input);
	return api_start(&request->api, NULL, err) < 0 ? -1 : e2b_next(request, err);
}

/* With no bytes, it finds out whether the command is still there, and still the caller's. */
static int feed(struct e2b_request *request, uint32_t pid, const E2bInput *given, struct error *err)
{
	const ProtobufCBinaryData all = given ? given->stdin : (ProtobufCBinaryData){ 0 };
	size_t done = 0;

	do {
		InputCall input = INPUT_CALL__INIT;

		input.pid = pid;
		if (all.len > 0)
			input.data = (ProtobufCBinaryData){ MIN(all.len - done, PIECE),
							    all.data + done };
		if (ask(request, &input, err) < 0)
			return -1;
		done += input.data.len;
	} while (done < all.len);
	return 0;
}

static int check_input(const E2bInput *input, struct error *err)
{
	return input && input->input_case != E2B_INPUT__INPUT__NOT_SET
		       ? 0
		       : fail(err, ERR_INVALID_ARGUMENT, "give `input`, with `stdin` or `pty`");
}

int e2b_serve_send_input(struct e2b_request *request, struct error *err)
{
	const E2bSendInput *wanted = request->body;
	uint32_t pid;

	if (e2b_read_pid(wanted->process, &pid, err) < 0 || check_input(wanted->input, err) < 0 ||
	    feed(request, pid, wanted->input, err) < 0)
		return -1;
	return e2b_send_nothing(request);
}

static int take_event(struct e2b_request *request, uint32_t *pid, struct error *err)
{
	const E2bStreamInput *event = request->body;

	if (event->event_case == E2B_STREAM_INPUT__EVENT_START)
		return e2b_read_pid(event->start->process, pid, err) < 0
			       ? -1
			       : feed(request, *pid, NULL, err);
	if (!*pid || event->event_case == E2B_STREAM_INPUT__EVENT__NOT_SET)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "send `start` first, and then `data` or `keepalive`");
	if (event->event_case == E2B_STREAM_INPUT__EVENT_DATA)
		return check_input(event->data->input, err) < 0
			       ? -1
			       : feed(request, *pid, event->data->input, err);
	/* A command may end before its stream is closed, having had all that was sent. */
	return feed(request, *pid, NULL, err) < 0 && err->code != ERR_NOT_FOUND ? -1 : 0;
}

int e2b_serve_stream_input(struct e2b_request *request, struct error *err)
{
	uint32_t pid = 0;
	int found;

	while ((found = e2b_receive(request, err)) > 0) {
		if (take_event(request, &pid, err) < 0)
			return -1;
		exchange_allow_pauses(request->api.exchange,
				      PAUSE_MS); /* cubbyd knows the token. */
	}
	if (found == 0 && !pid)
		return fail(err, ERR_INVALID_ARGUMENT, "send `start` first");
	return found < 0 ? -1 : e2b_emit(request, "{}", err);
}

int e2b_serve_close_stdin(struct e2b_request *request, struct error *err)
{
	const E2bProcess *wanted = request->body;
	InputCall input = INPUT_CALL__INIT;

	input.end = true;
	if (e2b_read_pid(wanted->process, &input.pid, err) < 0 || ask(request, &input, err) < 0)
		return -1;
	return e2b_send_nothing(request);
}

int e2b_serve_update(struct e2b_request *request, struct error *err)
{
	const E2bUpdate *wanted = request->body;
	WindowSize window = WINDOW_SIZE__INIT;
	InputCall input = INPUT_CALL__INIT;

	if (e2b_read_pid(wanted->process, &input.pid, err) < 0 ||
	    (wanted->pty && e2b_read_window(wanted->pty, input.window = &window, err) < 0) ||
	    ask(request, &input, err) < 0)
		return -1;
	return e2b_send_nothing(request);
}
