/* A tool's calls to cubbyd, and what the client hears while they last. */
#include "supervisor/gateway/mcp/cancel.h"
#include "supervisor/gateway/mcp/tools.h"

#include <sys/param.h>

#define REPORT_MS 5000

int mcp_charge(struct mcp_use *use, size_t size, struct error *err)
{
	struct mcp_request *request = use->request;

	return request->transport->charge ? request->transport->charge(request, size, err) : 0;
}

int mcp_keep(struct mcp_use *use, struct output *output, ProtobufCBinaryData data,
	     struct error *err)
{
	const size_t before = output->capacity;

	return output_add(output, data.data, data.len, err) < 0
		       ? -1
		       : mcp_charge(use, output->capacity - before, err);
}

static int report(struct mcp_use *use, struct error *err)
{
	struct mcp_request *request = use->request;
	json_t *token = json_object_get(json_object_get(request->params, "_meta"), "progressToken");
	auto_json json_t *notification = NULL;
	auto_free char *text = NULL;

	use->next_report = deadline_in(REPORT_MS);
	if (mcp_id_ok(token)) {
		notification = json_pack("{ss ss s{sO si ss+}}", "jsonrpc", "2.0", "method",
					 "notifications/progress", "params", "progressToken", token,
					 "progress", ++use->reports, "message",
					 *use->approval ? "waiting for approval " : "running",
					 use->approval);
		text = json_dumps(notification, 0);
	}
	return request->transport->notify(request, text, err);
}

int mcp_start(struct mcp_use *use, Call *call, struct error *err)
{
	call->tenant = call->agent = "";
	call->sandbox = (char *)use->sandbox;
	if (!use->next_report)
		use->next_report = deadline_in(REPORT_MS);
	if (backend_start(&use->request->backend, &use->dialogue, call, NULL, err) < 0)
		return -1;
	use->dialogue.cancel.fd = -1; /* await() sees to that. */
	return 0;
}

/* An answer that is ready goes last, so that a command that never stops writing hides nothing. */
static int await(struct mcp_use *use, int64_t deadline, struct error *err)
{
	for (;;) {
		struct pollfd events[] = { { use->dialogue.socket, POLLIN },
					   use->request->backend.cancel,
					   mcp_cancel_event(use->request) };

		(void)poll(events, ARRAY_LEN(events),
			   deadline_left_ms(MIN(deadline, use->next_report)));
		if (events[1].revents || events[2].revents)
			return fail(err, ERR_UNAVAILABLE, "the call was cancelled");
		if (deadline_left_ms(use->next_report) == 0 && report(use, err) < 0)
			return -1;
		if (deadline_left_ms(deadline) == 0)
			return 0;
		if (events[0].revents)
			return 1;
	}
}

int mcp_next(struct mcp_use *use, int64_t deadline, struct error *err)
{
	struct mcp_request *request = use->request;
	int result = await(use, deadline, err);
	const Answer *answer;

	if (result <= 0)
		return result;
	result = dialogue_next(&use->dialogue, err);
	answer = use->dialogue.answer;
	request->authenticated = answer && (result == 0 || err->code != ERR_UNAUTHENTICATED);
	if (result < 0 || !answer)
		return -1;
	*use->approval = '\0';
	if (!answer->approval)
		return 1;
	(void)snprintf(use->approval, sizeof use->approval, "%s", answer->approval->id);
	use->was_held = true;
	return report(use, err) < 0 ? -1 : 1;
}

const Answer *mcp_finish(struct mcp_use *use, struct error *err)
{
	while (!dialogue_ended(&use->dialogue))
		if (mcp_next(use, NO_DEADLINE, err) < 0)
			return NULL;
	return use->dialogue.answer;
}

const Answer *mcp_ask(struct mcp_use *use, Call *call, struct error *err)
{
	return mcp_start(use, call, err) < 0 ? NULL : mcp_finish(use, err);
}
