/* cubby-mcp, behind `cubby mcp`: a message a line, on the standard streams. */
#include "common/fs.h"
#include "supervisor/cli/cli.h"
#include "supervisor/gateway/mcp/request.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

#define MAX_RUNNING 64
#define MAX_HELD (4 * MCP_MAX_MESSAGE) /* Of the messages of those. */
#define STACK_SIZE (512 * KIB)
#define LAST_CALLS_S 5 /* After the input ends, for a script that sent its calls and left. */

static const struct cli_command command = {
	.name = "mcp",
	.operands = "",
	.options = TAKES(TEMPLATE) | TAKES(SANDBOX) | TAKES(AGENT) | TAKES(TENANT),
	.summary = "Serve sandboxes to a model, by MCP on the standard streams",
	.details = "With --sandbox the model has only that one. With --agent it has only that\n"
		   "agent's own, which is made from --template when it is first used.\n"
		   "It acts as you, or as the token in $" TOKEN_VARIABLE ".\n",
};

struct task {
	struct mcp_request request;
	size_t size;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static size_t running, held;

/* If the client has gone, so do the connections to cubbyd, which cancels their calls. */
static void send_line(const char *text, size_t size)
{
	flockfile(stdout);
	(void)fwrite(text, 1, size, stdout);
	if (text[size - 1] != '\n')
		(void)putchar('\n');
	if (fflush(stdout) == EOF || ferror(stdout))
		_exit(errno == EPIPE ? EXIT_SUCCESS : EXIT_FAILURE);
	funlockfile(stdout);
}

static int notify(struct mcp_request *request, const char *text, struct error *err)
{
	(void)request;
	(void)err;
	if (text)
		send_line(text, strlen(text));
	return 0;
}

static const struct mcp_transport transport = { notify };

static void answer(struct task *task)
{
	mcp_answer(&task->request);
	if (task->request.reply)
		send_line(task->request.reply, task->request.reply_size);
	mcp_request_done(&task->request);
	free(task);
}

static bool enter(size_t size)
{
	bool fits;

	(void)pthread_mutex_lock(&lock);
	fits = running < MAX_RUNNING && held + size <= MAX_HELD;
	running += fits;
	held += fits ? size : 0;
	(void)pthread_mutex_unlock(&lock);
	return fits;
}

static void leave(size_t size)
{
	(void)pthread_mutex_lock(&lock);
	running--;
	held -= size;
	(void)pthread_cond_signal(&ended);
	(void)pthread_mutex_unlock(&lock);
}

static void *work(void *context)
{
	struct task *task = context;
	const size_t size = task->size;

	answer(task);
	leave(size);
	return NULL;
}

static bool start_thread(struct task *task)
{
	pthread_attr_t attributes;
	pthread_t thread;
	int failure;

	if (!enter(task->size))
		return false;
	(void)pthread_attr_init(&attributes);
	(void)pthread_attr_setstacksize(&attributes, STACK_SIZE);
	(void)pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	failure = pthread_create(&thread, &attributes, work, task);
	(void)pthread_attr_destroy(&attributes);
	if (failure)
		leave(task->size);
	return !failure;
}

/* Nothing here waits for cubbyd or for room, since the next line may be a cancellation. */
static void serve(const struct mcp_request *blank, const char *line, size_t size)
{
	struct task *task = malloc(sizeof *task);
	struct mcp_request *request;

	if (!task)
		_exit(EXIT_FAILURE);
	*task = (struct task){ *blank, size };
	request = &task->request;
	if (size > MCP_MAX_MESSAGE)
		(void)mcp_refuse(request, MCP_INVALID_REQUEST,
				 "a message is at most %" PRIu64 " MiB; write long files in parts",
				 MCP_MAX_MESSAGE / MIB);
	else
		mcp_parse(request, line, size);
	if (mcp_may_wait(request) && mcp_allow_cancel(request) == 0) {
		if (start_thread(task))
			return;
		(void)mcp_refuse(
			request, MCP_INTERNAL_ERROR,
			"limit_reached: too many calls are under way; repeat this one when "
			"some have returned");
	}
	answer(task);
}

/* Of a longer line only the start is kept. Only the pages that are used take memory. */
static void serve_lines(const struct mcp_request *blank)
{
	static char line[MCP_MAX_MESSAGE + 2];

	for (int letter = 0; letter != EOF;) {
		size_t size = 0;

		while ((letter = getchar_unlocked()) != EOF && letter != '\n')
			if (size <= MCP_MAX_MESSAGE)
				line[size++] = (char)letter;
		line[size] = '\0';
		if (strspn(line, " \t\r") < size)
			serve(blank, line, size);
	}
}

static void await_last_calls(void)
{
	const struct timespec until = { time(NULL) + LAST_CALLS_S };

	(void)pthread_mutex_lock(&lock);
	while (running > 0 && pthread_cond_timedwait(&ended, &lock, &until) == 0)
		continue;
	(void)pthread_mutex_unlock(&lock);
}

int main(int argc, char **argv)
{
	static struct mcp_pin pin = { .remembers = true, .lock = PTHREAD_MUTEX_INITIALIZER };
	__attribute__((cleanup(arguments_done))) struct arguments arguments = { 0 };
	struct mcp_request blank = { &transport, { .cancel.fd = -1 }, &pin, .scope = "" };
	const char *token = getenv(TOKEN_VARIABLE);
	struct error err;
	int status;

	if (fs_fill_standard_streams() < 0)
		return EXIT_FAILURE;
	status = arguments_parse(&command, argc, argv, &arguments, &err);
	pin.sandbox = arguments_value(&arguments, OPTION_SANDBOX, "");
	pin.template = arguments_value(&arguments, OPTION_TEMPLATE, "");
	blank.backend.token = token ? token : "";
	blank.backend.tenant = arguments_value(&arguments, OPTION_TENANT, "");
	blank.backend.agent = arguments_value(&arguments, OPTION_AGENT, "");
	if (status == 0 && arguments_has(&arguments, OPTION_HELP)) {
		arguments_help(&command);
		return EXIT_SUCCESS;
	}
	if (status == 0 && token && !*token)
		status = misuse(&err, "$" TOKEN_VARIABLE " is empty; give it a token, or unset it");
	if (status < 0 || mcp_check_pin(&blank, &err) < 0) {
		error_set(&err, err.code, "%s; see `cubby mcp --help`", err.message);
		cli_complain(&err);
		return EXIT_USAGE;
	}
	(void)signal(SIGPIPE, SIG_IGN);
	json_object_seed(0);
	serve_lines(&blank);
	await_last_calls();
	flockfile(stdout); /* No line is left half written. */
	_exit(EXIT_SUCCESS);
}
