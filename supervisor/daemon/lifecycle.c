/* The calls that show a sandbox or change its state. */
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/store.h"

#include <sys/param.h>

int call_inspect(struct call *call, struct error *err)
{
	(void)call, (void)err;
	return 0;
}

int call_stop(struct call *call, struct error *err)
{
	return states_stop(call->instance, err) < 0 ? -1 : store_flush(err);
}

int call_pause(struct call *call, struct error *err)
{
	if (states_freeze(call->instance, true, 0, err) < 0)
		return -1;
	states_note(call->instance, PAUSED);
	return 0;
}

/* What its commands wrote goes with its files. */
int call_reset(struct call *call, struct error *err)
{
	if (states_reset(call->instance, err) < 0)
		return -1;
	store_begin();
	store_change("DELETE FROM outputs WHERE sandbox = ?",
		     SQL_VALUES(SQL_TEXT(call->instance->view->id)));
	return store_commit(err);
}

/* From now, and never for longer than it would have been. */
static void keep_only(Sandbox *view, uint64_t keep_ms)
{
	const int64_t retention_ns = (int64_t)view->spec->retention_ms * NS_PER_MS;

	if (keep_ms > 0 && keep_ms < view->spec->retention_ms)
		view->kept_until_ns = MIN(view->kept_until_ns ? view->kept_until_ns
							      : view->expires_ns + retention_ns,
					  clock_ns(CLOCK_REALTIME) + (int64_t)keep_ms * NS_PER_MS);
}

/* If this fails, its tender goes on trying. */
int call_expire(struct call *call, struct error *err)
{
	struct instance *instance = call->instance;
	Sandbox *view = instance->view;

	if (view->state == LOST)
		return instance_require_live(instance, err);
	view->expires_ns = MIN(view->expires_ns, clock_ns(CLOCK_REALTIME));
	keep_only(view, call->request->expire->keep_ms);
	view->transient = false;
	instance->creator = NULL;
	(void)instance_save(instance, err); /* Files must not be lost to a full disk. */
	return states_expire(instance, NULL, err);
}

int call_destroy(struct call *call, struct error *err)
{
	const ExportCall *export = call->request->destroy->export;
	struct instance *instance = call->instance;
	const Sandbox *view = instance->view;
	struct error later;

	if (view->n_attached > 0)
		return fail(err, ERR_IN_USE,
			    "%zu %s attached, such as %s; run `cubby detach` for each first",
			    view->n_attached, view->n_attached == 1 ? "agent is" : "agents are",
			    view->attached[0]);
	if (export && export_before_destroy(call, export, err) < 0)
		return -1;
	if (states_destroy(instance, err) == 0)
		return 0;
	(void)!states_freeze(instance, view->state == PAUSED, 0, &later);
	return -1;
}
