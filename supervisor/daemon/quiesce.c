/* For `cubby backup`: keeps a sandbox's disks flushed and still while root copies them. */
#include "supervisor/daemon/calls.h"

#define LEASE_MS (60 * 60 * 1000)

/*
 * A keeper flushes all its disks when it is asked to hold a sandbox, even one that is held already.
 * It does so after answering, and before it serves the next request.
 */
static int flush(struct instance *instance, struct error *err)
{
	if (keeping_ask(instance, KEEPER_REQUEST(HOLD, hold, &(Hold)HOLD__INIT), NULL, NULL, err) <
	    0)
		return -1;
	return keeping_ask(instance, KEEPER_REQUEST(MEASURE, measure, true), NULL, NULL, err);
}

/* The freeze is a lease, so it also ends if this daemon does. */
int call_quiesce(struct call *call, struct error *err)
{
	struct instance *instance = call->instance;
	const bool writes = instance_is_live(instance) && instance->stored->acknowledged;
	const bool freezes = writes && instance->view->state != PAUSED;
	Answer answer = ANSWER__INIT;
	struct error ignored; /* A keeper that does not answer thaws when it is hung up on. */
	int result = 0;

	if (call->token || call->client->caller.uid != 0)
		return fail(err, ERR_DENIED, "only root may do this; it is for `cubby backup`");
	if (freezes && states_freeze(instance, false, LEASE_MS, err) < 0)
		return -1;
	if ((writes && flush(instance, err) < 0) || call_send(call, &answer, NULL, err) < 0 ||
	    call_await_end(call, deadline_in(LEASE_MS), err) < 0)
		result = -1;
	if (freezes)
		(void)!states_freeze(instance, false, 0, &ignored);
	return result;
}
