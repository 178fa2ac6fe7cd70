/*
 * The order is what makes the parts agree on a live host:
 *
 * 1. Under the records' lock it lists what there is, and pins the policies and images that this
 * needs.
 * 2. The database then has a row for each of those sandboxes that still exists. A restore drops the
 *    rows of any that are not saved.
 * 3. Named workspaces come before sandboxes, since one stays for as long as its sandbox does.
 *
 * What is removed before its turn is left out. No lock is held while the archive is written.
 */
#include "supervisor/backup/backup.h"

#include "policy/compiler/holdings.h"
#include "proto/image.pb-c.h"
#include "proto/record.pb-c.h"
#include "supervisor/sandbox/destination_draft.h"

#define MAX_IMAGE (2 * MIB)

struct pinned {
	const char *name;
	int fd;
	struct stat status;
};

struct pins {
	struct pinned *all;
	size_t count;
};

struct stock {
	struct pins files;
	char **lasting, **others; /* The names of records. */
	const char **stored;
	size_t n_stored;
};

static struct draft draft = DRAFT_INIT;

/* Returns its descriptor, or -1 if there is no such thing. */
static int pin(struct pins *pins, const char *name, const char *path)
{
	struct pinned pinned = { name, step_open(AT_FDCWD, path) };

	if (pinned.fd >= 0) {
		step_must(fstat(pinned.fd, &pinned.status), "examine %s", path);
		arena_push(&step_arena, pins->all, pins->count, pinned);
	}
	return pinned.fd;
}

static void add_pinned(const struct pins *pins)
{
	for (size_t i = 0; i < pins->count; i++) {
		auto_close int fd = pins->all[i].fd;

		if (S_ISDIR(pins->all[i].status.st_mode))
			packer_add_tree(pins->all[i].name, fd);
		else
			packer_add_file(pins->all[i].name, fd, &pins->all[i].status);
	}
}

static char **list(const char *path)
{
	auto_close int folder = step_open(AT_FDCWD, path);

	return step_list(folder);
}

static void pin_all(struct pins *pins, const char *folder)
{
	for (char **name = list(folder); *name; name++) {
		const char *path = step_format("%s/%s", folder, *name);

		(void)pin(pins, IN_TOP(path), path);
	}
}

/* `cubby image` spares a layer that is locked. */
static void pin_layer(struct pins *pins, const Image *image, const Layer *layer)
{
	const char *path = step_format(LAYERS_DIR "/%s", layer->folder);

	for (size_t i = 0; i < pins->count; i++)
		if (streq(pins->all[i].name, IN_TOP(path)))
			return;
	if (flock(pin(pins, IN_TOP(path), path), LOCK_SH) < 0)
		step_fail(ERR_INVALID_STATE,
			  "the image %s has lost a layer; import it again, or remove it",
			  image->name);
}

/* An import adds an id without the records' lock, but a name only with it. */
static void pin_images(struct pins *pins)
{
	const size_t first = pins->count;

	pin_all(pins, IMAGE_IDS_DIR);
	for (size_t i = first, end = pins->count; i < end; i++) {
		auto_message Image *image =
			frame_read_file(pins->all[i].fd, &image__descriptor, MAX_IMAGE);

		step_must(image || errno == EBADMSG ? 0 : -1, "read %s", pins->all[i].name);
		for (size_t j = 0; image && j < image->n_layers; j++)
			pin_layer(pins, image, image->layers[j]);
	}
	pin_all(pins, IMAGE_NAMES_DIR);
}

static void take_stock(struct stock *stock)
{
	__attribute__((unused)) auto_close int lock = step_lock(RECORDS_DIR);
	auto_free char *source = realpath(POLICY_SOURCE_PATH, NULL); /* It may be a link. */

	if (pin(&stock->files, "etc/policy.compiled", POLICY_PATH) < 0)
		step_fail(ERR_UNAVAILABLE, "no policy is in force; run `cubby policy apply FILE`");
	if (source)
		(void)pin(&stock->files, "etc/policy.yaml", source);
	pin_all(&stock->files, REVISIONS_DIR);
	pin_images(&stock->files);
	stock->lasting = list(LASTING_DIR);
	stock->others = list(RECORDS_DIR);
	for (char **tenant = list(STORED_DIR); *tenant; tenant++)
		for (char **name = list(step_format(STORED_DIR "/%s", *tenant)); *name; name++)
			arena_push(&step_arena, stock->stored, stock->n_stored,
				   step_format(STORED_DIR "/%s/%s", *tenant, *name));
}

/* After the database, which says how much of each it has taken in. The lock keeps records whole. */
static void add_trails(void)
{
	auto_close int volumes = step_open(AT_FDCWD, VOLUMES_DIR);
	struct pins trails = { 0 };

	step_must(volumes < 0 ? 0 : flock(volumes, LOCK_EX), "lock the audit trail");
	pin_all(&trails, AUDIT_DIR);
	close_owned(&volumes);
	add_pinned(&trails);
}

/* cubbyd replaces each of these whole. A restore gives it them, so they must be its own already. */
static void add_daemon_files(const char *path)
{
	auto_close int fd = step_open(AT_FDCWD, path);
	struct stat status;

	if (fd < 0)
		return;
	step_must(fstat(fd, &status), "examine %s", path);
	if (!S_ISDIR(status.st_mode) && !database_user_owns(&status))
		step_fail(ERR_INVALID_STATE,
			  "%s is not the user " DAEMON_USER "'s; `chown` it, or move it away",
			  path);
	status.st_mode &= S_IFMT | 0700;
	if (!S_ISDIR(status.st_mode))
		return packer_add_file(IN_TOP(path), fd, &status);
	for (char **name = step_list(fd); *name; name++) {
		const char *inner = step_format("%s/%s", path, *name);

		if (!starts_with(inner, DAEMON_DIR DATABASE))
			add_daemon_files(inner);
	}
}

static void add_copy(const char *name, int owned)
{
	auto_close int fd = owned;
	struct stat status;

	if (fd < 0)
		return;
	step_must(fstat(fd, &status), "examine the database's copy");
	status.st_mode = S_IFREG | 0600;
	packer_add_file(name, fd, &status);
}

/* Names a sandbox whose files cannot be saved. Those that are on their way in or out are nobody's.
 */
static bool is_saved(const Record *record, bool held)
{
	const bool kept = record->state == RECORD__STATE__KEPT;
	const int64_t gone_ns = kept ? record->kept_until_ns
				     : record->ends_ns + (int64_t)record->retention_ms * 1000000;

	if (record->state == RECORD__STATE__ENDING || (record->create && !held) ||
	    ((kept || held) && gone_ns <= clock_ns(CLOCK_REALTIME)))
		return false;
	if ((kept || held) && !record->in_memory)
		return true;
	text_say("not saved: sandbox %s of the tenant %s, which is %s", record->id, record->tenant,
		 kept || held ? "in memory" : "a `cubby run` under way");
	return false;
}

/* With the lock, the volume is the record's, and whole unless that says `blank`. */
static void add_sandbox(const char *folder, const char *id, const char *spool)
{
	const char *path = step_format("%s/%s", folder, id);
	const char *volume = step_format(VOLUMES_DIR "/%s", id);
	const bool held = streq(folder, LASTING_DIR);
	auto_close int lock = step_lock(RECORDS_DIR), fd = step_open(AT_FDCWD, path);
	auto_close int image = step_open(AT_FDCWD, volume);
	auto_message Record *record = fd < 0 ? NULL : holdings_read(fd, &record__descriptor);
	auto_free uint8_t *packed = NULL;

	close_owned(&lock);
	if (fd < 0 || (record ? !is_saved(record, held) : !held))
		return;
	if (!record || (image < 0 && !record->blank && held))
		step_fail(ERR_INVALID_STATE,
			  "sandbox %s has lost its record or its disk; destroy it, and try again",
			  id);
	if (image < 0 && !held)
		return;
	if (!record->blank)
		volumes_add(IN_TOP(volume), image, id, spool);
	if (!(packed = malloc(record__get_packed_size(record))))
		arena_exhausted();
	packer_add_bytes(IN_TOP(path), packed, record__pack(record, packed));
}

static void write_archive(int output, const char *spool)
{
	const char *manifest = step_format("format %d\ncubby " CUBBY_VERSION "\n", BACKUP_FORMAT);
	struct database_copy database;
	struct stock stock = { 0 };

	take_stock(&stock);
	database = database_copy(spool);
	packer_start(output);
	packer_add_bytes(MANIFEST, manifest, strlen(manifest));
	add_copy(IN_TOP(DAEMON_DIR DATABASE), database.file);
	add_copy(USERS, database.users);
	add_daemon_files(DAEMON_DIR);
	add_trails();
	add_pinned(&stock.files);
	for (size_t i = 0; i < stock.n_stored; i++) {
		auto_close int image = step_open(AT_FDCWD, stock.stored[i]);

		if (image >= 0)
			volumes_add(IN_TOP(stock.stored[i]), image, NULL, spool);
	}
	for (char **id = stock.lasting; *id; id++)
		add_sandbox(LASTING_DIR, *id, spool);
	for (char **id = stock.others; *id; id++)
		add_sandbox(RECORDS_DIR, *id, spool);
	packer_finish();
	/* A pipe has nothing to flush. */
	if (fsync(output) < 0 && errno != EINVAL)
		step_must(-1, "write the backup");
}

static void drop_draft(void)
{
	draft_done(&draft);
}

void save_all(const char *file, const char *spool)
{
	auto_close int folder = -1;
	struct stat status;

	if (streq(file, "-"))
		return write_archive(STDOUT_FILENO, spool);
	if (!*basename(file) || (lstat(file, &status) == 0 && !S_ISREG(status.st_mode)))
		step_fail(ERR_INVALID_ARGUMENT,
			  "%s is not a plain file; name one, or give - for standard output", file);
	step_undo = drop_draft;
	step_must(draft_open(&draft, file), "write %s", file);
	/* A folder's default ACL overrides the umask. */
	step_must(fchmod(draft.fd, 0600), "keep %s from other users", file);
	write_archive(draft.fd, spool);
	step_must(draft_publish(&draft, file, true), "write %s", file);
	folder = step_open(draft.dir, ".");
	step_must(fsync(folder), "write %s", file);
	drop_draft();
}
