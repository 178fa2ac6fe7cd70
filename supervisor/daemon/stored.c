/* Snapshots and named workspaces. The launcher has them, and checks whose each is. */
#include "supervisor/sandbox/stored.h"

#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"

int stored_list(struct sandbox *launcher, const char *tenant, StoredKind kind, const char *id,
		struct error *err)
{
	launcher->patience_ms = KEEPER_PATIENCE_MS;
	return sandbox_ask_stored(launcher, tenant, REQUEST__OPERATION_LIST_STORED, kind, id, err);
}

int stored_name_record(struct call *call, StoredName *name, struct error *err)
{
	if (!name || (unsigned)name->kind > STORED_KIND__WORKSPACE || !rule_name_ok(name->id))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "give a snapshot's id, or a workspace's name: " NAME_RULE);
	if (name->kind == STORED_KIND__SNAPSHOT) {
		call->entry.snapshot = name->id;
	} else {
		call->entry.workspaces = &name->id;
		call->entry.n_workspaces = 1;
	}
	return 0;
}

int call_snapshot(struct call *call, struct error *err)
{
	struct instance *instance = call->instance;
	Reply *reply = NULL;
	int result;

	if (keeping_connect(instance, err) < 0)
		return -1;
	instance->copying = true;
	instance->sandbox.patience_ms = COPY_PATIENCE_MS;
	result = keeping_ask(instance, KEEPER_REQUEST(SNAPSHOT, snapshot, true), &reply, NULL, err);
	instance->sandbox.patience_ms = KEEPER_PATIENCE_MS;
	instance->copying = false;
	if (result < 0)
		return -1;
	(void)call_own(call, reply);
	if (reply->n_stored != 1)
		return fail(err, ERR_INTERNAL,
			    "the launcher's reply is damaged; run `cubby doctor`");
	call->answer.storage = reply->stored;
	call->answer.n_storage = 1;
	call->entry.snapshot = reply->stored[0]->id;
	call->entry.size = reply->stored[0]->size;
	return 0;
}

int call_list_stored(struct call *call, struct error *err)
{
	StoredName *name = call->request->list_stored;
	auto_sandbox struct sandbox launcher = SANDBOX_NONE;
	Answer answer = ANSWER__INIT;

	if (name->kind == STORED_KIND__WORKSPACE)
		call->entry.operation = "list_workspaces";
	if ((*name->id && stored_name_record(call, name, err) < 0) ||
	    stored_list(&launcher, call->admin ? "" : call->grants->tenant, name->kind, name->id,
			err) < 0)
		return -1;
	answer.n_storage = 1;
	for (size_t i = 0; i < launcher.reply->n_stored; i++) {
		answer.storage = &launcher.reply->stored[i];
		if (call_send(call, &answer, NULL, err) < 0)
			return -1;
	}
	return 0;
}

int call_remove_stored(struct call *call, struct error *err)
{
	StoredName *name = call->request->remove_stored;
	auto_sandbox struct sandbox launcher = SANDBOX_NONE;

	if (name->kind == STORED_KIND__WORKSPACE)
		call->entry.operation = "remove_workspace";
	if (stored_name_record(call, name, err) < 0)
		return -1;
	(void)!audit_intend(call, err); /* A full disk must not prevent making room. */
	launcher.patience_ms = KEEPER_PATIENCE_MS;
	return sandbox_ask_stored(&launcher, call->grants->tenant, REQUEST__OPERATION_REMOVE_STORED,
				  name->kind, name->id, err);
}
