/* Snapshots and named workspaces. The launcher has them, and checks whose each is. */
#include "supervisor/sandbox/stored.h"

#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/names.h"

int stored_list(struct sandbox *launcher, const char *tenant, StoredKind kind, const char *id,
		struct error *err)
{
	launcher->patience_ms = KEEPER_PATIENCE_MS;
	return sandbox_ask_stored(launcher, tenant, REQUEST__OPERATION_LIST_STORED, kind, id, err);
}

static int record_snapshot(struct call *call, StoredName *name, struct error *err)
{
	char id[ID_LENGTH + 1], *copy;

	call->entry.snapshot = name->id;
	if (names_resolve(call->grants->tenant, name->id, id, err) < 0)
		return -1;
	if (!(copy = strdup(id)))
		return no_memory(err);
	free(name->id);
	call->entry.snapshot = name->id = copy;
	return 0;
}

/* A snapshot's name gives way to its id. */
int stored_name_record(struct call *call, StoredName *name, struct error *err)
{
	char normal[SNAPSHOT_NAME_SIZE];

	if (name && name->kind == STORED_KIND__SNAPSHOT &&
	    snapshot_name_parse(name->id, call->grants->tenant, normal))
		return record_snapshot(call, name, err);
	if (!name || name->kind != STORED_KIND__WORKSPACE || !rule_name_ok(name->id))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "give a snapshot's id or name, or a workspace's name: " NAME_RULE);
	call->entry.workspaces = &name->id;
	call->entry.n_workspaces = 1;
	return 0;
}

static int take_snapshot(struct call *call, struct error *err)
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

/* If the daemon dies before this, the snapshot is listed by its id, and the name is as it was. */
static int name_snapshot(struct call *call, const char *name, struct error *err)
{
	Stored *snapshot = call->answer.storage[0];

	if (!(snapshot->name = strdup(name)))
		return no_memory(err);
	call->entry.name = snapshot->name;
	if (names_give(snapshot, name, err) == 0)
		return 0;
	return fail(err, err->code, "the snapshot %s was made, but not named: %s", snapshot->id,
		    err->message);
}

int call_snapshot(struct call *call, struct error *err)
{
	const char *wanted = call->request->snapshot->name;
	char name[SNAPSHOT_NAME_SIZE];

	if (*wanted &&
	    (!snapshot_name_parse(wanted, call->instance->view->tenant, name) || rule_is_id(name)))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a snapshot's name is unlike an id, and is " SNAPSHOT_NAME_RULE
			    ". Only \"%s/\" may come before it",
			    call->instance->view->tenant);
	if (take_snapshot(call, err) < 0)
		return -1;
	return *wanted ? name_snapshot(call, name, err) : 0;
}

static int send_stored(struct call *call, Stored stored, struct error *err)
{
	char name[SNAPSHOT_NAME_SIZE];
	Answer answer = ANSWER__INIT;
	Stored *list = &stored;

	if (stored.kind == STORED_KIND__SNAPSHOT)
		stored.name = names_find(&stored, name);
	answer.storage = &list;
	answer.n_storage = 1;
	return call_send(call, &answer, NULL, err);
}

int call_list_stored(struct call *call, struct error *err)
{
	StoredName *name = call->request->list_stored;
	auto_sandbox struct sandbox launcher = SANDBOX_NONE;

	if (name->kind == STORED_KIND__WORKSPACE)
		call->entry.operation = "list_workspaces";
	if (*name->id && stored_name_record(call, name, err) < 0)
		return err->code == ERR_NOT_FOUND ? 0 : -1;
	if (stored_list(&launcher, call->admin ? "" : call->grants->tenant, name->kind, name->id,
			err) < 0)
		return -1;
	for (size_t i = 0; i < launcher.reply->n_stored; i++)
		if (send_stored(call, *launcher.reply->stored[i], err) < 0)
			return -1;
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
	if (sandbox_ask_stored(&launcher, call->grants->tenant, REQUEST__OPERATION_REMOVE_STORED,
			       name->kind, name->id, err) < 0)
		return -1;
	if (name->kind == STORED_KIND__SNAPSHOT)
		names_forget(name->id);
	return 0;
}
