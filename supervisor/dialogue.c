#include "supervisor/dialogue.h"

#include "common/paths.h"

#include <sys/socket.h>
#include <sys/un.h>

#define MAX_ANSWER (64 * MIB)
#define CHUNK_MS 1000

void dialogue_forget(struct dialogue *dialogue)
{
	frame_message_free(&dialogue->answer);
	frame_fds_done(&dialogue->fds);
	dialogue->gone = false;
}

void dialogue_done(struct dialogue *dialogue)
{
	if (dialogue->show)
		dialogue->show(NULL);
	dialogue_forget(dialogue);
	close_owned(&dialogue->socket);
}

static int connection_failed(struct dialogue *dialogue, struct error *err)
{
	dialogue->gone = errno == ENOENT || errno == ECONNREFUSED || errno == ECONNRESET;
	close_owned(&dialogue->socket);
	if (errno == ENOENT || errno == ECONNREFUSED)
		return fail(err, ERR_UNAVAILABLE,
			    "cubbyd is not running; start it with `sudo systemctl start cubbyd`, "
			    "or without systemd `sudo cubbyd`");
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
int dialogue_connect(struct dialogue *dialogue, struct error *err)
{
	static const struct sockaddr_un address = { AF_UNIX, SOCKET_PATH };
	int flags = SOCK_CLOEXEC | (dialogue->deadline == NO_DEADLINE ? 0 : SOCK_NONBLOCK);

	dialogue_done(dialogue);
	dialogue->socket = socket(AF_UNIX, SOCK_STREAM | flags, 0);
	if (dialogue->socket < 0 ||
	    connect(dialogue->socket, (const struct sockaddr *)&address, sizeof address) < 0)
		return connection_failed(dialogue, err);
	return 0;
}

int dialogue_send(struct dialogue *dialogue, const Call *call, const struct frame_fds *fds,
		  struct error *err)
{
	dialogue_forget(dialogue);
	/* A daemon that refuses at once may have hung up already, leaving its reason to be read. */
	if (frame_send(dialogue->socket, &call->base, fds, dialogue->deadline) < 0 &&
	    errno != EPIPE && errno != ECONNRESET)
		return connection_failed(dialogue, err);
	return 0;
}

int dialogue_start(struct dialogue *dialogue, const Call *call, const struct frame_fds *fds,
		   struct error *err)
{
	return dialogue_connect(dialogue, err) < 0 ? -1 : dialogue_send(dialogue, call, fds, err);
}

int dialogue_restart(struct dialogue *dialogue, const Call *call, struct error *err)
{
	int64_t give_up = deadline_in(DIALOGUE_RETURN_MS);

	do {
		(void)poll(NULL, 0, DIALOGUE_RETRY_MS);
		if (dialogue_start(dialogue, call, NULL, err) == 0)
			return 0;
	} while (dialogue->gone && deadline_left_ms(give_up) > 0);
	return -1;
}

static bool is_cancelled(const struct dialogue *dialogue)
{
	struct pollfd events[] = { { dialogue->socket, POLLIN }, dialogue->cancel };

	while (dialogue->cancel.fd >= 0 && poll(events, ARRAY_LEN(events), -1) < 0 &&
	       errno == EINTR)
		continue;
	return events[1].revents && !events[0].revents;
}

int dialogue_next(struct dialogue *dialogue, struct error *err)
{
	const Answer *answer;

	dialogue_forget(dialogue);
	if (is_cancelled(dialogue))
		return fail(err, ERR_UNAVAILABLE, "interrupted");
	answer = dialogue->answer = frame_receive(dialogue->socket, &answer__descriptor, MAX_ANSWER,
						  &dialogue->fds, dialogue->deadline);
	if (!answer)
		return connection_failed(dialogue, err);
	if (dialogue->show)
		dialogue->show(answer);
	return answer->failure ? failure_to_error(answer->failure, err) : 0;
}

bool dialogue_ended(const struct dialogue *dialogue)
{
	return dialogue->answer && !dialogue->answer->more;
}

int dialogue_await_descriptor(struct dialogue *dialogue, struct error *err)
{
	while (!dialogue_ended(dialogue) && dialogue->fds.count == 0)
		if (dialogue_next(dialogue, err) < 0)
			return -1;
	return 0;
}

int dialogue_finish(struct dialogue *dialogue, struct error *err)
{
	while (!dialogue_ended(dialogue))
		if (dialogue_next(dialogue, err) < 0)
			return -1;
	return 0;
}

int dialogue_ask(struct dialogue *dialogue, const Call *call, struct error *err)
{
	return dialogue_start(dialogue, call, NULL, err) < 0 ? -1 : dialogue_finish(dialogue, err);
}

bool dialogue_send_chunk(const struct dialogue *dialogue, Chunk *chunk)
{
	Call call = CALL__INIT;

	call.operation_case = CALL__OPERATION_CHUNK;
	call.chunk = chunk;
	return frame_send(dialogue->socket, &call.base, NULL, deadline_in(CHUNK_MS)) == 0;
}

void dialogue_send_end(const struct dialogue *dialogue)
{
	Chunk chunk = CHUNK__INIT;

	chunk.end = true;
	(void)dialogue_send_chunk(dialogue, &chunk);
}
