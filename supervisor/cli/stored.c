/*
 * `cubby snapshot` and `cubby workspace`. The launcher has them, so cubbyd is needed only to make
 * one, to judge a token, or for snapshots' names.
 */
#include "supervisor/sandbox/stored.h"

#include "policy/snapshot_name.h"
#include "supervisor/cli/collect.h"
#include "supervisor/cli/listing.h"
#include "supervisor/cli/signals.h"
#include "supervisor/cli/workspace.h"

#define SNAPSHOT STORED_KIND__SNAPSHOT
#define WORKSPACE STORED_KIND__WORKSPACE

static void add_snapshot_row(struct table *table, const void *item)
{
	const Stored *stored = item;

	table_cell(table, "%s", stored->id);
	table_cell(table, "%s", stored->tenant);
	table_size(table, stored->size);
	table_time(table, stored->created_ns);
	table_cell(table, "%s", stored->sandbox);
	table_cell(table, "%s", stored->template_);
	table_cell(table, "%s", stored->name);
}

static void add_workspace_row(struct table *table, const void *item)
{
	const Stored *stored = item;

	table_cell(table, "%s", stored->id);
	table_cell(table, "%s", stored->tenant);
	table_size(table, stored->size);
	table_time(table, stored->created_ns);
	table_cell(table, "%s", stored->used_by);
}

static const struct view views[] = {
	[SNAPSHOT] = { "storage", .header = "ID TENANT SIZE CREATED SANDBOX TEMPLATE NAME",
		       .add_row = add_snapshot_row },
	[WORKSPACE] = { "storage", .header = "NAME TENANT SIZE CREATED SANDBOX",
			.add_row = add_workspace_row },
};

static int ask(struct sandbox *launcher, Request__OperationCase operation, StoredKind kind,
	       const struct arguments *arguments, struct error *err)
{
	const char *id = arguments->operands.count > 0 ? arguments->operands.list[0] : "";

	if (sandbox_ask_stored(launcher, arguments_value(arguments, OPTION_TENANT, ""), operation,
			       kind, id, err) == 0)
		return 0;
	if (kind == SNAPSHOT && err->code == ERR_NOT_FOUND && *id && !rule_is_id(id))
		error_set(err, err->code, "%s. Their names are known only while cubbyd runs",
			  err->message);
	return -1;
}

/* `name` is filled in, and is part of the call. */
static Call daemon_call(Call__OperationCase operation, StoredKind kind,
			const struct arguments *arguments, StoredName *name)
{
	Call call = remote_tenant_call(arguments, operation);

	stored_name__init(name);
	name->kind = kind;
	name->id = arguments->operands.count > 0 ? arguments->operands.list[0] : "";
	call.list_stored = name; /* And remove_stored, which shares its place. */
	return call;
}

static bool daemon_is_there(void)
{
	auto_dialogue struct dialogue remote = DIALOGUE_INIT(NULL);
	struct error ignored;

	return dialogue_connect(&remote, &ignored) == 0;
}

static bool needs_daemon(StoredKind kind, const char *id)
{
	return remote_token() || (kind == SNAPSHOT && !rule_is_id(id) && daemon_is_there());
}

static int list(StoredKind kind, const struct arguments *arguments, struct error *err)
{
	auto_listing struct listing listing = listing_begin(&views[kind], arguments, true);
	auto_sandbox struct sandbox launcher = SANDBOX_NONE;
	StoredName name;
	Call call = daemon_call(CALL__OPERATION_LIST_STORED, kind, arguments, &name);

	if (needs_daemon(kind, ""))
		return listing_show(&views[kind], arguments, &call, err);
	if (ask(&launcher, REQUEST__OPERATION_LIST_STORED, kind, arguments, err) < 0)
		return -1;
	for (size_t i = 0; i < launcher.reply->n_stored; i++)
		listing_add(&listing, launcher.reply->stored[i]);
	return listing_end(&listing, err);
}

static int remove_one(StoredKind kind, const struct arguments *arguments, struct error *err)
{
	auto_sandbox struct sandbox launcher = SANDBOX_NONE;
	auto_dialogue struct dialogue remote = REMOTE_INIT;
	StoredName name;
	Call call = daemon_call(CALL__OPERATION_REMOVE_STORED, kind, arguments, &name);

	if (needs_daemon(kind, name.id))
		return dialogue_ask(&remote, &call, err);
	return ask(&launcher, REQUEST__OPERATION_REMOVE_STORED, kind, arguments, err);
}

static int export(StoredKind kind, const struct arguments *arguments, struct error *err)
{
	auto_destination struct destination *destination = NULL;
	auto_sandbox struct sandbox keeper = SANDBOX_NONE;
	struct signals signals;
	struct error later;
	int result;

	if (destination_open(arguments->operands.list[1], &destination, err) < 0 ||
	    signals_watch(&signals, err) < 0)
		return -1;
	if (needs_daemon(kind, arguments->operands.list[0]))
		return collect_stored(arguments, kind, destination, signals.stopping, err);
	if (ask(&keeper, REQUEST__OPERATION_OPEN_STORED, kind, arguments, err) < 0)
		return -1;
	result = workspace_export(&keeper, destination, arguments, signals.stopping, err);
	(void)!sandbox_finish(&keeper, true, &later); /* So that the next command finds it free. */
	return result;
}

int cli_snapshot_create(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_SNAPSHOT);
	auto_dialogue struct dialogue remote = REMOTE_INIT;
	SnapshotCall snapshot = SNAPSHOT_CALL__INIT;

	snapshot.name = arguments_value(arguments, OPTION_NAME, "");
	call.snapshot = &snapshot;
	if (dialogue_ask(&remote, &call, err) < 0)
		return -1;
	if (remote.answer->n_storage != 1)
		return dialogue_malformed(err);
	if (arguments_has(arguments, OPTION_JSON))
		listing_print_json(&views[SNAPSHOT], remote.answer->storage[0]);
	else
		(void)puts(remote.answer->storage[0]->id);
	return 0;
}

int cli_snapshot_list(const struct arguments *arguments, struct error *err)
{
	return list(SNAPSHOT, arguments, err);
}

int cli_snapshot_remove(const struct arguments *arguments, struct error *err)
{
	return remove_one(SNAPSHOT, arguments, err);
}

int cli_snapshot_export(const struct arguments *arguments, struct error *err)
{
	return export(SNAPSHOT, arguments, err);
}

int cli_workspace_list(const struct arguments *arguments, struct error *err)
{
	return list(WORKSPACE, arguments, err);
}

int cli_workspace_remove(const struct arguments *arguments, struct error *err)
{
	return remove_one(WORKSPACE, arguments, err);
}

int cli_workspace_export(const struct arguments *arguments, struct error *err)
{
	return export(WORKSPACE, arguments, err);
}
