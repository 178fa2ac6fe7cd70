/* A tenant's requests about its snapshots and named workspaces, which need no sandbox. */
#include "launcher/launcher.h"

/* The lock is taken for each, so that a long list holds up no start. */
static void add(struct sandbox *sandbox, Reply *reply, const char *tenant, StoredKind kind,
		const char *id)
{
	auto_close int image = -1;
	Stored *stored = store_open(tenant, kind, id, O_RDONLY, &image);

	if (!stored)
		return;
	record_lock_all(sandbox);
	if (!record_is_live(sandbox, stored->used_by))
		stored->used_by = "";
	record_unlock_all(sandbox);
	while (stored->n_file_rules > 0)
		frame_message_free(&stored->file_rules[--stored->n_file_rules]);
	reply->stored =
		must_allocate(reallocarray(reply->stored, reply->n_stored + 1, sizeof(void *)));
	reply->stored[reply->n_stored++] = stored;
}

static void add_all(struct sandbox *sandbox, Reply *reply, const char *tenant, StoredKind kind)
{
	auto_close int folder = store_open_folder(tenant, false);
	auto_closedir DIR *list = folder < 0 ? NULL : fs_list(folder);
	auto_free char *prefix = store_file(kind, "");
	const struct dirent *entry;

	while (list && (entry = fs_next(list)))
		if (starts_with(entry->d_name, prefix))
			add(sandbox, reply, tenant, kind, entry->d_name + strlen(prefix));
	must(folder >= 0 && errno ? -1 : 0, "list what is stored");
}

static void add_tenants(struct sandbox *sandbox, Reply *reply, StoredKind kind)
{
	auto_close int folder = trust_open_folder(STORED_DIR, true);
	auto_closedir DIR *tenants = fs_list(folder);
	const struct dirent *entry;

	while (tenants && (entry = fs_next(tenants)))
		add_all(sandbox, reply, entry->d_name, kind);
	must(errno ? -1 : 0, "list what is stored");
}

void catalog_list(struct sandbox *sandbox, const StoredName *name, bool all_tenants)
{
	Reply reply = REPLY__INIT;

	if (*name->id)
		add(sandbox, &reply, sandbox->record.tenant, name->kind, name->id);
	else if (all_tenants)
		add_tenants(sandbox, &reply, name->kind);
	else
		add_all(sandbox, &reply, sandbox->record.tenant, name->kind);
	if (*name->id && reply.n_stored == 0)
		(void)store_require(NULL, name->kind, name->id, false);
	query_answer(&reply, NULL);
}

static const Stored *take(struct sandbox *sandbox, const StoredName *name, bool removing)
{
	/* A named workspace may have a journal to replay. */
	const int flags = removing || name->kind != SNAPSHOT ? O_RDWR : O_RDONLY;
	Stored *found = store_take(sandbox, name->kind, name->id, flags, &sandbox->volume.image);

	return store_require(found, name->kind, name->id, !removing);
}

/* The blocks are freed as the file closes, and so not under the records' lock. */
void catalog_remove(struct sandbox *sandbox, const StoredName *name)
{
	auto_close int folder = store_open_folder(take(sandbox, name, true)->tenant, false);

	must(unlinkat(folder, store_file(name->kind, name->id), 0), "remove what is stored");
	record_unlock_all(sandbox);
	audit_removal(sandbox, name);
	must(fsync(folder), "remove what is stored");
	query_answer(&(Reply)REPLY__INIT, NULL);
}

/* From here it is like a kept workspace. */
void catalog_open(struct sandbox *sandbox, const StoredName *name)
{
	record_claim_reader(sandbox, take(sandbox, name, false));
	sandbox->userns = ids_map_namespace(sandbox, 0);
	disk_mount(&sandbox->volume, "ro");
	disk_map_ids(&sandbox->volume, sandbox->userns);
	keeper_serve(sandbox);
}
