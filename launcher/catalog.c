/* A tenant's requests about its snapshots and named workspaces, which need no sandbox. */
#include "launcher/launcher.h"

#include <sys/file.h>

static void add(const struct sandbox *sandbox, Reply *reply, Stored *stored)
{
	if (!record_is_live(sandbox, stored->used_by))
		stored->used_by = "";
	stored->n_file_rules = 0;
	reply->stored =
		must_allocate(reallocarray(reply->stored, reply->n_stored + 1, sizeof(void *)));
	reply->stored[reply->n_stored++] = stored;
}

/* The lock is taken for each, so that a long list holds up no start. */
static void add_all(const struct sandbox *sandbox, Reply *reply, const char *tenant,
		    StoredKind kind)
{
	auto_close int folder = store_open_folder(tenant, false);
	auto_closedir DIR *list = folder < 0 ? NULL : fs_list(folder);
	auto_free char *prefix = store_file(kind, "");
	const struct dirent *entry;

	while (list && (entry = fs_next(list))) {
		auto_close int image = -1;
		Stored *stored =
			starts_with(entry->d_name, prefix)
				? store_open(tenant, kind, entry->d_name + strlen(prefix), &image)
				: NULL;

		if (!stored)
			continue;
		must(flock(sandbox->records, LOCK_EX), "lock the records");
		add(sandbox, reply, stored);
		must(flock(sandbox->records, LOCK_UN), "unlock the records");
	}
	must(folder >= 0 && errno ? -1 : 0, "list what is stored");
}

void catalog_list(const struct sandbox *sandbox, const StoredName *name, bool all_tenants)
{
	auto_close int folder = trust_open_folder(STORED_DIR, true), image = -1;
	auto_closedir DIR *tenants = all_tenants ? fs_list(folder) : NULL;
	const struct dirent *entry;
	Reply reply = REPLY__INIT;

	if (*name->id) {
		must(flock(sandbox->records, LOCK_EX), "lock the records");
		add(sandbox, &reply,
		    store_require(sandbox->record.tenant, name->kind, name->id, &image));
		must(flock(sandbox->records, LOCK_UN), "unlock the records");
	} else if (!all_tenants) {
		add_all(sandbox, &reply, sandbox->record.tenant, name->kind);
	}
	while (!*name->id && tenants && (entry = fs_next(tenants)))
		add_all(sandbox, &reply, entry->d_name, name->kind);
	query_answer(&reply, NULL);
}

/* Returns with the records' lock. */
static const Stored *take_unused(struct sandbox *sandbox, const StoredName *name)
{
	const Stored *stored;

	must(flock(sandbox->records, LOCK_EX), "lock the records");
	stored =
		store_require(sandbox->record.tenant, name->kind, name->id, &sandbox->volume.image);
	store_require_free(sandbox, stored);
	return stored;
}

/* A fork or an export that has begun still has the file open, and so gets all of it. */
void catalog_remove(struct sandbox *sandbox, const StoredName *name)
{
	auto_close int folder = store_open_folder(take_unused(sandbox, name)->tenant, false);

	must(unlinkat(folder, store_file(name->kind, name->id), 0), "remove what is stored");
	must(flock(sandbox->records, LOCK_UN), "unlock the records");
	audit_removal(sandbox, name);
	must(fsync(folder), "remove what is stored");
	query_answer(&(Reply)REPLY__INIT, NULL);
}

/* From here it is like a kept workspace. */
void catalog_open(struct sandbox *sandbox, const StoredName *name)
{
	const Stored *stored = take_unused(sandbox, name);

	store_require_sound(stored);
	record_claim_reader(sandbox, stored);
	sandbox->userns = ids_map_namespace(sandbox, 0);
	disk_mount(&sandbox->volume, "ro");
	disk_map_ids(&sandbox->volume, sandbox->userns);
	keeper_serve(sandbox);
}
