/*
 * Each tenant's snapshots and named workspaces; policy/stored.h has the format. One is built with
 * no name, and gets it when it is whole and on the disk. That, and all else that changes who has
 * what, is done under the records' lock. Whoever uses one or removes it has the file's lock too, so
 * that none stays on the host's disk once it has stopped counting.
 */
#include "launcher/launcher.h"

#include <endian.h>
#include <inttypes.h>

#define MAX_STORED 4000 /* For each tenant. */
#define LOOK_AGAIN_MS 50

const char *store_word(StoredKind kind)
{
	return kind == SNAPSHOT ? "snapshot" : "workspace";
}

char *store_file(StoredKind kind, const char *id)
{
	return must_format("%s.%s", store_word(kind), id);
}

/* Returns -1 only for a missing folder that was not to be created. */
int store_open_folder(const char *tenant, bool create)
{
	auto_free char *path = must_format(STORED_DIR "/%s", tenant);

	if (create) /* Made only on the way, it would show anybody the tenants' names. */
		(void)close(trust_open_folder(STORED_DIR, true));
	return trust_open_folder(path, create);
}

/* A snapshot counts what it holds, and a workspace all that it may come to hold. */
static uint64_t measure(int dir, const char *name, bool is_snapshot)
{
	struct stat status;

	must(fstatat(dir, name, &status, AT_EMPTY_PATH), "measure what is stored");
	if (is_snapshot || (uint64_t)status.st_size < STORED_TRAILER)
		return (uint64_t)status.st_blocks * 512;
	return (uint64_t)status.st_size - STORED_TRAILER;
}

void store_count(struct census *census)
{
	auto_close int folder = store_open_folder(census->tenant, false);
	auto_closedir DIR *list = folder < 0 ? NULL : fs_list(folder);
	const struct dirent *entry;

	for (; list && (entry = fs_next(list)); census->stored++)
		census->disk += measure(folder, entry->d_name,
					starts_with(entry->d_name, store_word(SNAPSHOT)));
	must(folder >= 0 && errno ? -1 : 0, "measure what is stored");
}

static void set_text(char **field, const char *text, int most)
{
	if (*field != protobuf_c_empty_string)
		free(*field);
	*field = must_format("%.*s", most, text);
}

/*
 * Returns NULL if there is no such thing. One that is damaged has version 0, so that it can be
 * listed and removed. `used_by` is the last sandbox to have had it.
 */
Stored *store_open(const char *tenant, StoredKind kind, const char *id, int flags, int *ret_image)
{
	auto_close int folder = store_open_folder(tenant, false);
	auto_free char *file = store_file(kind, id);
	struct stored_footer footer = { 0 };
	Stored *stored;

	if (folder < 0 || !rule_name_ok(id))
		return NULL;
	*ret_image = trust_open_disk(folder, file, flags);
	if (*ret_image < 0 && errno == ENOENT)
		return NULL;
	stored = stored_read(must(*ret_image, "open what is stored"), &footer);
	if (!stored) {
		must(errno == EBADMSG ? 0 : -1, "read what is stored");
		stored__init(stored = must_allocate(malloc(sizeof *stored)));
	}
	stored->kind = kind;
	stored->size = measure(*ret_image, "", kind == SNAPSHOT);
	set_text(&stored->id, id, NAME_MAX_LENGTH);
	set_text(&stored->tenant, tenant, NAME_MAX_LENGTH);
	set_text(&stored->used_by, footer.user, ID_LENGTH);
	return stored;
}

/*
 * Returns with the records' lock and the file's, which is shared only if `flags` is O_RDONLY. NULL
 * if there is none, or if this sandbox has ended and another has had it since.
 */
Stored *store_take(struct sandbox *sandbox, StoredKind kind, const char *id, int flags, int *image)
{
	const int64_t deadline = deadline_in(RELEASE_MS);
	const Record *record = &sandbox->record;

	for (; deadline_left_ms(deadline); close_owned(image)) {
		Stored *stored;
		bool own;

		record_lock_all(sandbox);
		stored = store_open(record->tenant, kind, id, flags, image);
		own = stored && streq(stored->used_by, record->id);
		if (!stored || (!own && record->state == RECORD__STATE__KEPT))
			return NULL;
		if (!own && record_is_live(sandbox, stored->used_by))
			die(ERR_IN_USE,
			    "sandbox %s has the workspace %s; wait for that to end, or destroy it",
			    stored->used_by, id);
		if (disk_lock(*image, 0) == 0)
			return stored;
		frame_message_free(&stored);
		record_unlock_all(sandbox);
		(void)!disk_lock(*image, LOOK_AGAIN_MS);
	}
	die(ERR_IN_USE, "the %s %s is being exported, copied or written out; try again",
	    store_word(kind), id);
}

Stored *store_require(Stored *found, StoredKind kind, const char *id, bool sound)
{
	if (!found)
		die(ERR_NOT_FOUND, "there is no %s \"%.80s\"; `cubby %s ls` lists yours",
		    store_word(kind), id, store_word(kind));
	if (sound && found->version != STORED_VERSION)
		die(ERR_INVALID_STATE, "the %s %s is damaged, or a newer Cubby made it",
		    store_word(kind), id);
	return found;
}

/* For something that is made from this sandbox. */
Stored store_describe(const struct sandbox *sandbox, StoredKind kind, const char *id)
{
	const Record *record = &sandbox->record;
	Stored stored = STORED__INIT;

	stored.version = STORED_VERSION;
	stored.kind = kind;
	stored.id = (char *)id;
	stored.tenant = record->tenant;
	stored.created_ns = clock_ns(CLOCK_REALTIME);
	stored.disk = record->disk < JOURNAL_FROM ? JOURNAL_FROM : record->disk;
	stored.sandbox = record->id;
	stored.template_ = sandbox->plan.template->name;
	stored.spec = record->spec;
	stored.environment = record->environment;
	stored.uid = kind == SNAPSHOT ? record->uid : USER_ID;
	stored.max_export = record->max_export;
	stored.file_rules = record->file_rules;
	stored.n_file_rules = record->n_file_rules;
	return stored;
}

/* Takes the records' lock. */
static void admit(struct sandbox *sandbox, StoredKind kind, uint64_t size)
{
	const Tenant *quota = sandbox->plan.grants.listed;
	struct census census;

	do {
		census_take(sandbox, &census);
		if (!quota)
			store_count(&census);
		if (census.stored >= MAX_STORED)
			die(ERR_LIMIT_REACHED,
			    "a tenant may have %d snapshots and named workspaces; remove one",
			    MAX_STORED);
		if (!quota || census.disk + size <= quota->max_disk) {
			close_owned(&census.ending);
			return;
		}
	} while (census_wait_for_ending(sandbox, &census));
	die(ERR_LIMIT_REACHED,
	    "this %s's %" PRIu64 " MiB would take the tenant over its max_disk; destroy a sandbox, "
	    "or remove a snapshot or a named workspace",
	    store_word(kind), size / MIB);
}

/* Returns its image, reserved and empty, if something of about that size would be admitted. */
int store_begin(struct sandbox *sandbox, const Stored *stored, uint64_t size)
{
	auto_close int folder = store_open_folder(stored->tenant, true);
	int image;

	/* A tenant's own rules can carry any bytes, and none of those may reach the image. */
	if (stored__get_packed_size(stored) > STORED_MAX_MESSAGE)
		die(ERR_INVALID_ARGUMENT, "the template's file_rules are too long to store");
	admit(sandbox, stored->kind, size);
	record_unlock_all(sandbox);
	image = must(openat(folder, ".", O_RDWR | O_TMPFILE | O_CLOEXEC, 0600), "make a disk");
	disk_reserve(sandbox, image, stored->disk);
	return image;
}

/* If another has taken the name meanwhile, that one stays. */
void store_publish(struct sandbox *sandbox, Stored *stored, int image)
{
	auto_close int folder = store_open_folder(stored->tenant, true);
	auto_free char *file = store_file(stored->kind, stored->id);
	const size_t size = stored__get_packed_size(stored);
	struct stored_footer footer = { .size = htole32((uint32_t)size) };
	auto_free uint8_t *trailer = must_allocate(malloc(size + sizeof footer));
	int linked;

	memcpy(trailer + stored__pack(stored, trailer), &footer, sizeof footer);
	if (lseek(image, (off_t)(stored->disk + STORED_TRAILER - size - sizeof footer), SEEK_SET) <
		    0 ||
	    fs_write_all(image, trailer, size + sizeof footer) < 0 || fsync(image) < 0)
		must(-1, "write a disk");
	stored->size = measure(image, "", stored->kind == SNAPSHOT);
	admit(sandbox, stored->kind, stored->size);
	linked = linkat(image, "", folder, file, AT_EMPTY_PATH);
	must(linked < 0 && errno == EEXIST ? 0 : linked, "name a disk");
	record_unlock_all(sandbox);
	/* Where the host has no journal, the count of links is written only with the file. */
	must(fsync(image) < 0 ? -1 : fsync(folder), "name a disk");
}
