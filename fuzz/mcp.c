/*
 * Any message gets at most one line of JSON-RPC, whatever the sandbox's files and output hold. The
 * input's first line is the message. The rest is what cubbyd gives back: after a "!", as a failure.
 */
#include "supervisor/gateway/mcp/request.h"

#include <sys/socket.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static ProtobufCBinaryData given;

static void require(bool condition)
{
	if (!condition)
		abort();
}

/* One answer with something for every call. */
static void send_answer(int socket, char *text)
{
	Environment environment = ENVIRONMENT__INIT;
	FileEntry entry = FILE_ENTRY__INIT, *entries[] = { &entry };
	Sandbox sandbox = SANDBOX__INIT;
	Command command = COMMAND__INIT;
	Failure failure = FAILURE__INIT;
	Output output = OUTPUT__INIT;
	Answer answer = ANSWER__INIT;
	Token token = TOKEN__INIT;
	Exit end = EXIT__INIT;

	failure.code = (char *)error_name((enum error_code)(given.len % (ERR_UNAVAILABLE + 1)));
	failure.message = entry.path = entry.link_target = sandbox.id = text + (*text == '!');
	entry.size = given.len + given.len % 2;
	entry.type = (FileEntry__Type)(given.len % 4);
	end.reason = (Exit__Reason)(given.len % 5);
	command.exit = given.len % 3 ? &end : NULL;
	sandbox.environment = &environment;
	answer.data = output.data = given;
	answer.failure = *text == '!' ? &failure : NULL;
	answer.entry = &entry;
	answer.entries = entries;
	answer.n_entries = ARRAY_LEN(entries);
	answer.sandbox = &sandbox;
	answer.command = &command;
	answer.output = &output;
	answer.token = &token;
	require(frame_send(socket, &answer.base, NULL, NO_DEADLINE) == 0);
}

/* These two take the place of backend.c, so that nothing leaves the process. */
int backend_start(const struct backend *backend, struct dialogue *dialogue, Call *call,
		  const struct frame_fds *fds, struct error *err)
{
	auto_free char *text = strndup((const char *)given.data, given.len);
	auto_free uint8_t *packed = NULL;
	size_t size;
	int ends[2];

	(void)backend, (void)fds, (void)err;
	require((packed = frame_pack(&call->base, &size)));
	dialogue_done(dialogue);
	require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
	send_answer(ends[1], text);
	(void)close(ends[1]);
	dialogue->socket = ends[0];
	return 0;
}

void backend_done(struct dialogue *dialogue)
{
	dialogue_done(dialogue);
}

static int notify(struct mcp_request *request, const char *text, struct error *err)
{
	(void)request, (void)text, (void)err;
	return 0;
}

static void check_reply(const struct mcp_request *request)
{
	auto_json json_t *reply = json_loadb(request->reply, request->reply_size,
					     JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);

	require(strchr(request->reply, '\n') == request->reply + request->reply_size - 1);
	require(json_equal(json_object_get(reply, "id"), request->id ? request->id : json_null()));
	require(json_is_object(json_object_get(reply, request->error ? "error" : "result")));
}

static void serve(const char *text, size_t size, const char *agent,
		  const struct mcp_headers *headers)
{
	static const struct mcp_transport transport = { notify };
	struct mcp_pin pin = { "", "", .lock = PTHREAD_MUTEX_INITIALIZER };
	struct mcp_request request = {
		&transport, { "", "", agent, { -1 } }, &pin, headers, .scope = "",
	};

	mcp_parse(&request, text, size);
	mcp_answer(&request);
	require(!request.reply == !(request.id || request.error));
	if (request.reply)
		check_reply(&request);
	mcp_request_done(&request);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const uint8_t *newline = size <= 16 * KIB ? memchr(data, '\n', size) : NULL;
	auto_free char *name = NULL;

	if (!newline)
		return -1;
	given = (ProtobufCBinaryData){ size - (size_t)(newline + 1 - data),
				       (uint8_t *)newline + 1 };
	name = strndup((const char *)given.data, given.len);
	size = (size_t)(newline - data);
	serve((const char *)data, size, "", NULL);
	serve((const char *)data, size, "pinned", NULL);
	serve((const char *)data, size, "",
	      &(struct mcp_headers){ "2026-07-28", "tools/call", name });
	return 0;
}
