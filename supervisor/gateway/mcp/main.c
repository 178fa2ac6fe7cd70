/* cubby-mcp, behind `cubby mcp`: a message a line, on the standard streams. */
#include "common/fs.h"
#include "supervisor/gateway/mcp/request.h"
#include "supervisor/gateway/mcp/usage.h"
#include "supervisor/thread.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

#define MAX_RUNNING 64
#define MAX_HELD (4 * MCP_MAX_MESSAGE) /* Of the messages of those. */
#define STACK_SIZE (512 * KIB)
#define LAST_CALLS_S 5 /* After the input ends, for a script that sent its calls and left. */

/* Threads take turns at the input. One that has read a call does it, so nothing is handed over. */
static pthread_mutex_t reading = PTHREAD_MUTEX_INITIALIZER;
static size_t threads = 1;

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

static _Noreturn void *serve_lines(void *blank);

static bool add_thread(void *blank)
{
	const bool started = thread_start(serve_lines, blank, STACK_SIZE);

	threads += started;
	return started;
}

/* Some thread is always left to read, since the next line may be a cancellation. */
static bool enter(void *blank, size_t size)
{
	bool fits;

	(void)pthread_mutex_lock(&lock);
	fits = running < MAX_RUNNING && held + size <= MAX_HELD &&
	       (running + 1 < threads || add_thread(blank));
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

static _Noreturn void end_of_input(void)
{
	const struct timespec until = { time(NULL) + LAST_CALLS_S };

	(void)pthread_mutex_lock(&lock);
	while (running > 0 && pthread_cond_timedwait(&ended, &lock, &until) == 0)
		continue;
	flockfile(stdout); /* No line is left half written. */
	_exit(EXIT_SUCCESS);
}

/* Returns its size. Of too long a line only the start is kept. */
static size_t read_request(struct mcp_request *request)
{
	static char line[MCP_MAX_MESSAGE + 2]; /* Only the pages that are used take memory. */
	size_t size;

	do {
		if (feof(stdin) || ferror(stdin))
			end_of_input();
		size = 0;
		for (int letter; (letter = getchar_unlocked()) != EOF && letter != '\n';)
			if (size <= MCP_MAX_MESSAGE)
				line[size++] = (char)letter;
		line[size] = '\0';
	} while (strspn(line, " \t\r") == size);
	if (size > MCP_MAX_MESSAGE)
		(void)mcp_refuse(request, MCP_INVALID_REQUEST,
				 "a message is at most %" PRIu64 " MiB; write long files in parts",
				 MCP_MAX_MESSAGE / MIB);
	else
		mcp_parse(request, line, size);
	return size;
}

static void answer(struct mcp_request *request)
{
	mcp_answer(request);
	if (request->reply)
		send_line(request->reply, request->reply_size);
	mcp_request_done(request);
}

static _Noreturn void *serve_lines(void *blank)
{
	(void)pthread_mutex_lock(&reading);
	for (;;) {
		struct mcp_request request = *(const struct mcp_request *)blank;
		const size_t size = read_request(&request);

		if (!mcp_may_wait(&request) || mcp_allow_cancel(&request) < 0) {
			answer(&request);
		} else if (enter(blank, size)) {
			(void)pthread_mutex_unlock(&reading);
			answer(&request);
			leave(size);
			(void)pthread_mutex_lock(&reading);
		} else {
			(void)mcp_refuse(&request, MCP_INTERNAL_ERROR,
					 "limit_reached: too many calls are under way; repeat this "
					 "one when some have returned");
			answer(&request);
		}
	}
}

int main(int argc, char **argv)
{
	static char buffers[2][64 * KIB];
	static struct mcp_pin pin = { .remembers = true, .lock = PTHREAD_MUTEX_INITIALIZER };
	__attribute__((cleanup(arguments_done))) struct arguments arguments = { 0 };
	struct mcp_request blank = { &transport, { .cancel.fd = -1 }, &pin, .scope = "" };
	const char *token = getenv(TOKEN_VARIABLE);
	struct error err;
	int status;

	if (fs_fill_standard_streams() < 0)
		return EXIT_FAILURE;
	status = arguments_parse(&mcp_command, argc, argv, &arguments, &err);
	pin.sandbox = arguments_value(&arguments, OPTION_SANDBOX, "");
	pin.template = arguments_value(&arguments, OPTION_TEMPLATE, "");
	blank.backend.token = token ? token : "";
	blank.backend.tenant = arguments_value(&arguments, OPTION_TENANT, "");
	blank.backend.agent = arguments_value(&arguments, OPTION_AGENT, "");
	if (status == 0 && arguments_has(&arguments, OPTION_HELP)) {
		arguments_help(&mcp_command);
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
	(void)setvbuf(stdin, buffers[0], _IOFBF, sizeof buffers[0]);
	(void)setvbuf(stdout, buffers[1], _IOFBF, sizeof buffers[1]);
	(void)serve_lines(&blank);
}
