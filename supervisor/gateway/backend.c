#include "supervisor/gateway/backend.h"

#include "proto/gateway.pb-c.h"
#include "supervisor/deadline.h"

#include <pthread.h>
#include <sys/param.h>
#include <sys/socket.h>

#define MAX_SPARES 256
#define CHANNEL_PATIENCE_MS 30000

static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;
static int spares[MAX_SPARES];
static size_t n_spares;

static pthread_mutex_t channel_lock = PTHREAD_MUTEX_INITIALIZER;
static int channel = -1;

void backend_use_channel(int fd)
{
	channel = fd;
}

static int take_spare(void)
{
	for (;;) {
		int socket;

		(void)pthread_mutex_lock(&spares_lock);
		socket = n_spares > 0 ? spares[--n_spares] : -1;
		(void)pthread_mutex_unlock(&spares_lock);
		/* Between calls, cubbyd says nothing but that it has hung up. */
		if (socket < 0 || poll(&(struct pollfd){ socket, POLLIN }, 1, 0) == 0)
			return socket;
		(void)close(socket);
	}
}

static int send_on_channel(const GatewayEvent *event, const struct frame_fds *fds, int64_t deadline)
{
	const struct timespec limit = deadline_as_monotonic(deadline);
	int result;

	if ((errno = pthread_mutex_clocklock(&channel_lock, CLOCK_MONOTONIC, &limit)))
		return -1;
	result = frame_send(channel, &event->base, fds, deadline);
	(void)pthread_mutex_unlock(&channel_lock);
	return result;
}

static int open_by_channel(struct dialogue *dialogue, struct error *err)
{
	auto_fds struct frame_fds theirs = { 0 };
	GatewayEvent event = GATEWAY_EVENT__INIT;
	int result = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, theirs.fd);

	event.event_case = GATEWAY_EVENT__EVENT_CONNECTION;
	if (result == 0) {
		theirs.count = 1;
		dialogue->socket = theirs.fd[1];
		result = send_on_channel(&event, &theirs,
					 MIN(dialogue->deadline, deadline_in(CHANNEL_PATIENCE_MS)));
	}
	return result < 0 ? fail(err, ERR_UNAVAILABLE, "cannot reach cubbyd (%m); try again") : 0;
}

/* After these failures cubbyd may be about to hang up. */
static bool takes_another_call(const struct dialogue *dialogue)
{
	enum error_code code;

	if (dialogue->socket < 0 || !dialogue_ended(dialogue))
		return false;
	if (!dialogue->answer->failure)
		return true;
	code = error_from_name(dialogue->answer->failure->code);
	return code != ERR_UNAUTHENTICATED && code != ERR_INVALID_ARGUMENT &&
	       code != ERR_LIMIT_REACHED && code != ERR_UNAVAILABLE;
}

void backend_done(struct dialogue *dialogue)
{
	if (takes_another_call(dialogue) && !dialogue->binds) {
		(void)pthread_mutex_lock(&spares_lock);
		if (n_spares < MAX_SPARES)
			spares[n_spares++] = take_fd(&dialogue->socket);
		(void)pthread_mutex_unlock(&spares_lock);
	}
	dialogue->binds = false;
	dialogue_done(dialogue);
}

int backend_start(const struct backend *backend, struct dialogue *dialogue, Call *call,
		  const struct frame_fds *fds, struct error *err)
{
	call->token = (char *)backend->token;
	call->user = (char *)(backend->user ?: "");
	call->signature = backend->signature;
	if (!*call->tenant)
		call->tenant = (char *)backend->tenant;
	if (!*call->agent)
		call->agent = (char *)backend->agent;
	dialogue->cancel = backend->cancel;
	if (dialogue->binds ? !dialogue_ended(dialogue) : !takes_another_call(dialogue)) {
		backend_done(dialogue);
		dialogue->socket = take_spare();
	}
	if (dialogue->socket < 0 &&
	    (channel >= 0 ? open_by_channel(dialogue, err) : dialogue_connect(dialogue, err)) < 0)
		return -1;
	dialogue->binds |=
		call->operation_case == CALL__OPERATION_CREATE && call->create->transient;
	return dialogue_send(dialogue, call, fds, err);
}

int backend_ask(const struct backend *backend, struct dialogue *dialogue, Call *call,
		struct error *err)
{
	return backend_start(backend, dialogue, call, NULL, err) < 0
		       ? -1
		       : dialogue_finish(dialogue, err);
}
