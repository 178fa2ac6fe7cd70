#include "supervisor/cli/calls/remote.h"

#include "common/paths.h"
#include "supervisor/cli/progress.h"

#include <sys/socket.h>
#include <sys/un.h>

#define MAX_ANSWER (64 * MIB)
#define CHUNK_MS 1000

Call remote_call(const struct arguments *arguments, Call__OperationCase operation)
{
	static Nothing nothing = NOTHING__INIT;
	Call call = CALL__INIT;

	call.tenant = arguments_value(arguments, OPTION_TENANT, "");
	call.agent = arguments_value(arguments, OPTION_AGENT, "");
	call.sandbox = arguments->operands.count > 0 ? arguments->operands.list[0] : "";
	call.operation_case = operation;
	call.list = &nothing;
	return call;
}

Call remote_tenant_call(const struct arguments *arguments, Call__OperationCase operation)
{
	Call call = remote_call(arguments, operation);

	call.sandbox = "";
	return call;
}

static void forget_answer(struct remote *remote)
{
	frame_message_free(&remote->answer);
	frame_fds_done(&remote->fds);
	remote->gone = false;
}

void remote_done(struct remote *remote)
{
	progress_clear();
	forget_answer(remote);
	close_owned(&remote->socket);
}

static int connection_failed(struct remote *remote, struct error *err)
{
	remote->gone = errno == ENOENT || errno == ECONNREFUSED || errno == ECONNRESET;
	close_owned(&remote->socket);
	if (errno == ENOENT || errno == ECONNREFUSED)
		return fail(err, ERR_UNAVAILABLE,
			    "cubbyd is not running; start it with `sudo cubbyd`");
	if (errno == EACCES)
		return fail(err, ERR_DENIED,
			    "only members of the group cubby may use cubbyd; ask the admin to run "
			    "`usermod -aG cubby USER`, then log in again");
	if (errno == ECONNRESET)
		return fail(
			err, ERR_UNAVAILABLE,
			"cubbyd went away before it had answered; try again once it is running");
	if (errno == ETIMEDOUT || errno == EAGAIN)
		return fail(err, ERR_UNAVAILABLE, "cubbyd does not answer; restart it");
	return fail(err, ERR_UNAVAILABLE, "cannot talk to cubbyd: %m");
}

/* With a deadline, a daemon whose queue is full is not waited for. */
static int connect_daemon(struct remote *remote)
{
	static const struct sockaddr_un address = { AF_UNIX, SOCKET_PATH };
	int flags = SOCK_CLOEXEC | (remote->deadline == NO_DEADLINE ? 0 : SOCK_NONBLOCK);

	remote->socket = socket(AF_UNIX, SOCK_STREAM | flags, 0);
	if (remote->socket < 0)
		return -1;
	return connect(remote->socket, (const struct sockaddr *)&address, sizeof address);
}

int remote_start(struct remote *remote, const Call *call, const struct frame_fds *fds,
		 struct error *err)
{
	remote_done(remote);
	if (connect_daemon(remote) < 0)
		return connection_failed(remote, err);
	/* A daemon that refuses at once may have hung up already, leaving its reason to be read. */
	if (frame_send(remote->socket, &call->base, fds, remote->deadline) < 0 && errno != EPIPE &&
	    errno != ECONNRESET)
		return connection_failed(remote, err);
	return 0;
}

int remote_restart(struct remote *remote, const Call *call, struct error *err)
{
	int64_t give_up = deadline_in(REMOTE_RETURN_MS);

	do {
		(void)poll(NULL, 0, REMOTE_RETRY_MS);
		if (remote_start(remote, call, NULL, err) == 0)
			return 0;
	} while (remote->gone && deadline_left_ms(give_up) > 0);
	return -1;
}

static bool is_cancelled(const struct remote *remote)
{
	struct pollfd events[] = { { remote->socket, POLLIN }, { remote->cancel, POLLIN } };

	while (remote->cancel >= 0 && poll(events, ARRAY_LEN(events), -1) < 0 && errno == EINTR)
		continue;
	return events[1].revents && !events[0].revents;
}

int remote_next(struct remote *remote, struct error *err)
{
	const Answer *answer;

	forget_answer(remote);
	if (is_cancelled(remote))
		return fail(err, ERR_UNAVAILABLE, "interrupted");
	answer = remote->answer = frame_receive(remote->socket, &answer__descriptor, MAX_ANSWER,
						&remote->fds, remote->deadline);
	if (!answer)
		return connection_failed(remote, err);
	if (*answer->notice)
		progress_notice(answer->notice);
	if (!answer->more)
		progress_clear();
	else if (answer->progress)
		progress_update(answer->progress->done, answer->progress->total);
	return answer->failure ? failure_to_error(answer->failure, err) : 0;
}

bool remote_ended(const struct remote *remote)
{
	return remote->answer && !remote->answer->more;
}

int remote_await_descriptor(struct remote *remote, struct error *err)
{
	while (!remote_ended(remote) && remote->fds.count == 0)
		if (remote_next(remote, err) < 0)
			return -1;
	return 0;
}

int remote_finish(struct remote *remote, struct error *err)
{
	while (!remote_ended(remote))
		if (remote_next(remote, err) < 0)
			return -1;
	return 0;
}

int remote_ask(struct remote *remote, const Call *call, struct error *err)
{
	return remote_start(remote, call, NULL, err) < 0 ? -1 : remote_finish(remote, err);
}

bool remote_send_chunk(const struct remote *remote, Chunk *chunk)
{
	Call call = CALL__INIT;

	call.operation_case = CALL__OPERATION_CHUNK;
	call.chunk = chunk;
	return frame_send(remote->socket, &call.base, NULL, deadline_in(CHUNK_MS)) == 0;
}

void remote_send_end(const struct remote *remote)
{
	Chunk chunk = CHUNK__INIT;

	chunk.end = true;
	(void)remote_send_chunk(remote, &chunk);
}
