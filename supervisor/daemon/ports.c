/*
 * The call that connects to a sandbox's port. cubbyd keeps a copy of the socket, so that the
 * connection ends with the call even if its holder keeps it. A holder that may call connect(), as
 * the gateway may not, can still connect it anew: only privilege could prevent that.
 */
#include "supervisor/daemon/ports.h"

#include "policy/wiring.h"
#include "supervisor/daemon/app.h"
#include "supervisor/daemon/calls.h"

#include <inttypes.h>
#include <sys/param.h>
#include <sys/socket.h>

#define MAX_CALLS 256
#define FIRST_PAUSE_MS 4
#define LONGEST_PAUSE_MS 100
#define RECHECK_MS 5000

struct port_call {
	struct instance *instance; /* Once it is among that one's calls. */
	uint16_t port;
	int socket;
	bool ended;
	LIST_ENTRY(port_call) link;
};

/* Both ends see an error, so that neither takes what it has had for the whole. */
static void reset(int socket)
{
	if (socket >= 0 &&
	    connect(socket, &(struct sockaddr){ AF_UNSPEC }, sizeof(struct sockaddr)) < 0)
		(void)shutdown(socket, SHUT_RDWR);
}

static void port_call_done(struct port_call *held)
{
	reset(held->socket);
	close_owned(&held->socket);
	if (!held->instance)
		return;
	LIST_REMOVE(held, link);
	held->instance->ports.n_calls--;
}

void ports_end(struct instance *instance)
{
	struct port_call *held;

	LIST_FOREACH(held, &instance->ports.calls, link) {
		reset(held->socket);
		held->ended = true;
	}
	fiber_wake(&instance->ports.ended);
}

static int choose_port(struct call *call, struct port_call *held, struct error *err)
{
	const struct instance *instance = call->instance;
	const uint32_t port = call->request->connect->port ?: app_port(instance);

	if (!call->request->descriptors)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a connection comes as a descriptor; set `descriptors`");
	if (port == 0)
		return fail(err, ERR_INVALID_ARGUMENT, "sandbox %s has no app; name a port",
			    instance->view->id);
	if (port > UINT16_MAX)
		return fail(err, ERR_INVALID_ARGUMENT, "a port is from 1 to 65535");
	call->entry.port = held->port = (uint16_t)port;
	if (port == LISTENER_PORT && instance->stored->rules.len > 0)
		return fail(err, ERR_DENIED,
			    "in a sandbox with a network, port %d is Cubby's own; use another",
			    LISTENER_PORT);
	return 0;
}

static int enter(struct call *call, struct port_call *held, struct error *err)
{
	auto_locked struct instance *instance = instance_lock(call->instance, call, err);

	if (!instance || instance_require_live(instance, err) < 0)
		return -1;
	if (instance->view->state == STOPPED && !app_port(instance))
		return fail(
			err, ERR_UNAVAILABLE,
			"sandbox %s is stopped, so nothing listens on port %u; start a server in "
			"the background first",
			instance->view->id, held->port);
	if (instance->ports.n_calls >= MAX_CALLS)
		return fail(err, ERR_LIMIT_REACHED,
			    "sandbox %s has %d connections to its ports; close some",
			    instance->view->id, MAX_CALLS);
	if (app_start_sandbox(instance, err) < 0)
		return -1;
	held->instance = instance;
	LIST_INSERT_HEAD(&instance->ports.calls, held, link);
	instance->ports.n_calls++;
	return 0;
}

static int stopped(const struct port_call *held, struct error *err)
{
	return fail(err, ERR_UNAVAILABLE, "sandbox %s has stopped, which ended the connection",
		    held->instance->view->id);
}

static int give_up(const struct port_call *held, int cause, struct error *err)
{
	const struct instance *instance = held->instance;
	const char *id = instance->view->id;

	if (cause == ETIMEDOUT)
		return fail(
			err, ERR_UNAVAILABLE,
			"the server on port %u of sandbox %s takes no more connections; try again",
			held->port, id);
	if (held->port != app_port(instance))
		return fail(err, ERR_UNAVAILABLE,
			    "nothing listens on port %u of sandbox %s; start a server there in the "
			    "background, on localhost or on all addresses",
			    held->port, id);
	return fail(err, ERR_UNAVAILABLE,
		    "the app of sandbox %s has not listened on port %u within %d s; try again, or "
		    "see `cubby logs %s %" PRIu64 "`",
		    id, held->port, APP_PATIENCE_MS / 1000, id, instance->app.command);
}

/* A listener that is full drops the SYN, and the kernel would send the next only after a second. */
static int establish(struct call *call, struct port_call *held, struct error *err)
{
	const int64_t deadline = deadline_in(APP_PATIENCE_MS);
	struct instance *instance = call->instance;
	bool awaited = instance->app.running;

	for (int64_t pause_ms = FIRST_PAUSE_MS;;
	     pause_ms = MIN(pause_ms * 3 / 2, LONGEST_PAUSE_MS)) {
		int cause;

		held->socket = ports_dial(instance, held->port, pause_ms, &cause, err);
		if (held->ended)
			return stopped(held, err);
		if (cause == 0)
			return held->socket < 0 ? -1 : 0;
		if (deadline_left_ms(deadline) == 0 ||
		    (cause == ECONNREFUSED && held->port != app_port(instance)))
			return give_up(held, cause, err);
		if ((cause == ECONNREFUSED && app_await(call, &awaited, err) < 0) ||
		    call_wait(call, &instance->ports.ended, NO_EVENT,
			      deadline_in(cause == ECONNREFUSED ? pause_ms : 0), err) < 0)
			return -1;
	}
}

/* Until the client says that it has finished, or may no longer use the sandbox. */
static int hold(struct call *call, struct port_call *held, struct error *err)
{
	while (!held->ended) {
		auto_received struct received received = { 0 };

		if (fiber_wait(&call->instance->ports.ended,
			       &(struct pollfd){ call->client->fd, POLLIN }, 1,
			       deadline_in(RECHECK_MS))) {
			const Chunk *chunk = call_receive(call, &received, err);

			if (!chunk || chunk->end)
				return chunk ? 0 : -1;
		}
		if (!held->ended && dispatch_check_right(call, err) < 0)
			return -1;
	}
	return stopped(held, err);
}

int call_connect(struct call *call, struct error *err)
{
	__attribute__((cleanup(port_call_done))) struct port_call held = { .socket = -1 };
	Answer answer = ANSWER__INIT;

	if (choose_port(call, &held, err) < 0 || enter(call, &held, err) < 0 ||
	    establish(call, &held, err) < 0) {
		ports_record(call, error_name(err->code));
		return -1;
	}
	ports_record(call, "ok");
	if (call_send(call, &answer, &(struct frame_fds){ 1, { held.socket } }, err) < 0 ||
	    hold(call, &held, err) < 0)
		return -1;
	(void)shutdown(held.socket, SHUT_RDWR); /* What has been written still arrives. */
	close_owned(&held.socket);
	return 0;
}
