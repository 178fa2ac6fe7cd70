/*
 * Reaching a sandbox's keeper, and believing it: only the keeper knows whether the sandbox runs.
 * One that is stopped on a disk has no keeper until it is needed.
 */
#include "supervisor/daemon/instance.h"

#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/lines.h"

#define RETRY_MS 10000 /* While another keeper is on its way out. */

static void unwatch(struct instance *instance)
{
	if (instance->watch)
		event_free(instance->watch);
	instance->watch = NULL;
}

static void on_death(evutil_socket_t fd, short what, void *context)
{
	struct instance *instance = context;

	(void)fd, (void)what;
	instance->unsure = true;
	tender_notify(instance);
}

/* Neither speaks unasked, and init dies with its keeper. */
static void watch(struct instance *instance)
{
	const struct sandbox *sandbox = &instance->sandbox;

	instance->watch =
		event_new(fiber_loop, sandbox->init >= 0 ? sandbox->init : sandbox->keeper, EV_READ,
			  on_death, instance);
	if (instance->watch)
		(void)event_add(instance->watch, NULL);
}

void keeping_disconnect(struct instance *instance)
{
	unwatch(instance);
	lanes_close(instance);
	lines_close(instance);
	sandbox_done(&instance->sandbox);
	instance->frozen = false;
}

/* The processes have ended, though nobody asked. */
static void note_stopped(struct instance *instance, Sandbox__State state)
{
	const Sandbox__State before = instance->view->state;

	jobs_adopt(instance);
	if (state == before || before == LOST || (before == EXPIRED && state == STOPPED))
		return;
	/* The keeper of a workspace in memory leaves by itself when its retention ends. */
	if (before == EXPIRED && clock_ns(CLOCK_REALTIME) >= instance->view->kept_until_ns)
		return;
	states_note(instance, state);
	audit_own(instance,
		  state == LOST	     ? "lose"
		  : state == EXPIRED ? "expire"
				     : "stop",
		  state == EXPIRED ? "lifetime"
				   : "its keeper or init ended, or the host restarted");
}

/*
 * The keeper sees only init's channel close. One that stays readable, because init has written to
 * it, would be taken for a death again at each connection.
 */
static int silence_init(struct sandbox *sandbox, struct error *err)
{
	auto_message Reply *reply = NULL;

	if (poll(&(struct pollfd){ sandbox->init, POLLIN }, 1, 0) <= 0)
		return 0;
	close_owned(&sandbox->init);
	sandbox->reply->sandbox->paused = false;
	reply = sandbox_ask(sandbox, KEEPER_REQUEST(STOP, stop, true), NULL, err);
	return reply ? 0 : -1;
}

static int believe(struct instance *instance, struct error *err)
{
	const SandboxInfo *info = instance->sandbox.info;

	watch(instance);
	instance->unsure = false;
	instance->frozen = info->paused;
	if (instance->sandbox.init >= 0) {
		states_note(instance, info->paused ? PAUSED : RUNNING);
		jobs_adopt(instance);
		/* The last daemon may have died between storing new ones and sending them. */
		instance->keys_stale = instance->stored->template_->n_buckets > 0;
		tender_notify(instance);
	} else if (info->kept || instance->view->state != PAUSED || instance->stored->started) {
		note_stopped(instance, info->kept ? EXPIRED : STOPPED);
	}
	frame_message_free(&instance->sandbox.reply);
	instance->sandbox.info = NULL;
	return instance->stored->narrowing_unsent ? states_narrow(instance, err) : 0;
}

bool keeping_try_again(struct keeping_tries *tries, const struct error *err)
{
	if (tries->pause_ms == 0)
		*tries = (struct keeping_tries){ deadline_in(RETRY_MS), 1 };
	if (deadline_left_ms(tries->deadline) == 0 ||
	    (err->code != ERR_IN_USE && (err->code != ERR_UNAVAILABLE || tries->pause_ms > 16)))
		return false;
	fiber_sleep(tries->pause_ms *= 2);
	return true;
}

/* ERR_NOT_FOUND if it has no keeper; or with `recall`, if the launcher no longer has it at all. */
static int reach(struct instance *instance, bool recall, struct error *err)
{
	struct keeping_tries tries = { 0 };
	Request *request = KEEPER_REQUEST(RECALL, recall, instance->view->id);
	struct sandbox *sandbox = &instance->sandbox;

	do {
		if ((sandbox_adopt(sandbox, instance->view->id, err) == 0 ||
		     (recall && err->code == ERR_NOT_FOUND &&
		      sandbox_launch(sandbox, "", request, NULL, NULL, err) == 0)) &&
		    silence_init(sandbox, err) == 0)
			return believe(instance, err);
		sandbox_done(sandbox);
	} while (keeping_try_again(&tries, err));
	return -1;
}

int keeping_connect(struct instance *instance, struct error *err)
{
	if (instance->sandbox.keeper >= 0)
		return 0;
	if (instance->view->state != LOST && reach(instance, true, err) == 0)
		return 0;
	if (instance->view->state != LOST && err->code != ERR_NOT_FOUND)
		return -1;
	note_stopped(instance, LOST);
	return instance_require_live(instance, err);
}

int keeping_check(struct instance *instance, struct error *err)
{
	struct pollfd ends[] = { { instance->sandbox.keeper, POLLIN },
				 { instance->sandbox.init, POLLIN } };
	const bool in_memory = instance->view->spec->in_memory;

	if (!instance->unsure && poll(ends, ARRAY_LEN(ends), 0) <= 0)
		return 0;
	instance->unsure = true;
	keeping_disconnect(instance);
	if (reach(instance, false, err) == 0)
		return 0;
	if (err->code != ERR_NOT_FOUND)
		return -1;
	instance->unsure = false;
	/* A keeper that was killed has left cgroups, and on v1 perhaps frozen processes. */
	instance->untidy =
		instance->stored->started || (in_memory && instance->view->state != LOST);
	if (in_memory || instance->stored->started)
		note_stopped(instance, in_memory ? LOST : STOPPED);
	tender_notify(instance);
	return 0;
}

int keeping_ask(struct instance *instance, const Request *request, Reply **ret_reply, int *ret_fd,
		struct error *err)
{
	Reply *reply;

	if (keeping_connect(instance, err) < 0)
		return -1;
	unwatch(instance);
	reply = sandbox_ask(&instance->sandbox, request, ret_fd, err);
	/* A keeper that has stopped init has closed its channel. */
	if (reply && (request->operation_case == REQUEST__OPERATION_STOP ||
		      request->operation_case == REQUEST__OPERATION_RESET))
		close_owned(&instance->sandbox.init);
	watch(instance);
	if (!reply)
		return -1;
	if (ret_reply)
		*ret_reply = reply;
	else
		frame_message_free(&reply);
	return 0;
}
