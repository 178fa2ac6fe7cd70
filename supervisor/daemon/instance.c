#include "supervisor/daemon/instance.h"

#include "supervisor/daemon/app.h"
#include "supervisor/daemon/store.h"

struct instance *instance_new(void)
{
	struct instance *instance = calloc(1, sizeof *instance);

	if (!instance)
		return NULL;
	instance->sandbox = (struct sandbox)SANDBOX_NONE;
	instance->sandbox.patience_ms = KEEPER_PATIENCE_MS;
	instance->references = 1;
	instance->used_at = instance->measured_at = deadline_in(0);
	for (size_t i = 0; i < ARRAY_LEN(instance->workers); i++)
		instance->workers[i] = (struct worker){ -1, -1 };
	return instance;
}

struct instance *instance_keep(struct instance *instance)
{
	instance->references++;
	return instance;
}

void instance_drop(struct instance **owner)
{
	struct instance *instance = *owner;
	struct error unerased;

	*owner = NULL;
	if (!instance || --instance->references > 0)
		return;
	keeping_disconnect(instance);
	if (instance->pooled)
		(void)instance_erase(instance->view->id, &unerased);
	frame_message_free(&instance->stored);
	free(instance->samples);
	free(instance);
}

void instance_enter(struct instance *instance, struct call *call, bool uses)
{
	call->instance = instance_keep(instance);
	call->in_use = uses;
	call->entry.tenant = instance->view->tenant;
	call->entry.sandbox = instance->view->id;
	instance->users += uses;
}

void instance_leave(struct call *call)
{
	struct instance *instance = call->instance;

	if (!instance)
		return;
	if (call->in_use) {
		instance->users--;
		instance->used_at = deadline_in(0);
	}
	tender_notify(instance);
	instance_drop(&call->instance);
}

struct instance *instance_lock(struct instance *instance, struct call *call, struct error *err)
{
	while (instance->lock.held)
		if (call_wait(call, &instance->lock.waiters, NO_EVENT, NO_DEADLINE, err) < 0)
			return NULL;
	instance->lock.held = true;
	if (instance->gone)
		error_set(err, ERR_NOT_FOUND, "sandbox %s has been destroyed", instance->view->id);
	if (instance->gone || keeping_check(instance, err) < 0)
		instance_unlock(&instance);
	return instance;
}

void instance_unlock(struct instance **locked)
{
	if (*locked)
		fiber_unlock(&(*locked)->lock);
	*locked = NULL;
}

bool instance_is_live(const struct instance *instance)
{
	return instance->view->state != EXPIRED && instance->view->state != LOST &&
	       clock_ns(CLOCK_REALTIME) < instance->view->expires_ns;
}

int instance_require_live(const struct instance *instance, struct error *err)
{
	if (instance->view->state == LOST)
		return fail(err, ERR_INVALID_STATE,
			    "sandbox %s is lost, and its files with it; create another",
			    instance->view->id);
	if (!instance_is_live(instance))
		return fail(err, ERR_INVALID_STATE,
			    "sandbox %s has expired; read or export its files, and create another",
			    instance->view->id);
	return 0;
}

static bool is_busy(const struct instance *instance)
{
	return instance->n_foreground > 0 && !instance->stored->template_->parallel;
}

int instance_require_free(const struct instance *instance, struct error *err)
{
	if (!is_busy(instance))
		return 0;
	return fail(err, ERR_BUSY,
		    "a command is running in sandbox %s; try again when it has ended, or run long "
		    "commands with --background",
		    instance->view->id);
}

Sandbox *instance_view(struct instance *instance)
{
	instance->view->busy = is_busy(instance);
	instance->view->ending = instance->view->ending ?: ENDING__ENDING_EXPIRE;
	instance->view->commands = instance->n_jobs;
	instance->view->app_port = app_port(instance);
	return instance->view;
}

void instance_store(const struct instance *instance)
{
	if (!instance->gone)
		store_change(
			"INSERT INTO sandboxes VALUES (?1, ?2)"
			" ON CONFLICT DO UPDATE SET stored = ?2",
			SQL_VALUES(SQL_TEXT(instance->view->id), SQL_MESSAGE(instance->stored)));
}

int instance_save(const struct instance *instance, struct error *err)
{
	store_begin();
	instance_store(instance);
	return store_commit(err);
}

int instance_erase(const char *id, struct error *err)
{
	store_begin();
	store_change("DELETE FROM commands WHERE sandbox = ?", SQL_VALUES(SQL_TEXT(id)));
	store_change("DELETE FROM sandboxes WHERE id = ?", SQL_VALUES(SQL_TEXT(id)));
	return store_commit(err);
}
