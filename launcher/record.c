/*
 * Records: one root-only file for each sandbox, locked by its keeper for as long as that lives.
 * They are the only account of who owns what, of which ids are in use, and of quotas. One in
 * RECORDS_DIR that nobody locks is what a dead launcher left, or a kept workspace. Holding a
 * sandbox moves its record to LASTING_DIR, where it needs no keeper, and it goes back to be
 * removed.
 *
 * The lock on RECORDS_DIR orders all reading, writing and probing of records.
 */
#include "common/hex.h"
#include "launcher/launcher.h"

#include <sys/file.h>

#define MAX_RECORD MIB
#define MAX_READERS 16 /* For each tenant. */
#define STAGED ".new"

void record_lock_all(struct sandbox *sandbox)
{
	must(flock(sandbox->records, LOCK_EX), "lock the records");
	if (sandbox->lasting < 0) /* cubbyd may have made it just now. */
		sandbox->lasting = trust_open_folder(LASTING_DIR, false);
}

void record_unlock_all(const struct sandbox *sandbox)
{
	must(flock(sandbox->records, LOCK_UN), "unlock the records");
}

/* NULL for one that is torn. */
Record *record_read(int fd)
{
	Record *record = frame_read_file(fd, &record__descriptor, SIZE_MAX);

	/* Want of memory must not make somebody's record look torn. */
	must(record || errno == EBADMSG ? 0 : -1, "read a sandbox's record");
	return record;
}

static int write_record(int fd, const Record *record)
{
	size_t size = record__get_packed_size(record);

	errno = EFBIG;
	if (size > MAX_RECORD || frame_write_file(fd, &record->base) < 0)
		return -1;
	return record->kept_until_ns || record->create ? ftruncate(fd, (off_t)size) : 0;
}

bool record_try_lock(int fd)
{
	return flock(fd, LOCK_EX | LOCK_NB) == 0 ||
	       must(errno == EWOULDBLOCK ? 0 : -1, "lock a sandbox's record");
}

/* When the retention of a kept or a held workspace ends. */
int64_t record_gone_ns(const Record *record)
{
	return record->state == RECORD__STATE__KEPT
		       ? record->kept_until_ns
		       : record->ends_ns + (int64_t)record->retention_ms * 1000000;
}

/* The record goes last, so that a crash here leaves it for the next sweep. */
void record_remove(const struct sandbox *sandbox, const Record *record)
{
	auto_free char *socket_path = must_format(KEEPERS_DIR "/%s", record->id);

	if (record->kept_until_ns || record->create)
		(void)unlink(socket_path);
	if (cgroup_remove(&sandbox->cgroups, record) &&
	    (unlinkat(sandbox->volumes, record->id, 0) == 0 || errno == ENOENT))
		(void)unlinkat(sandbox->records, record->id, 0);
}

/* A warm sandbox's life begins again when it gets a tenant. */
static void start_clock(Record *record, const Spec *spec)
{
	record->created_ns = clock_ns(CLOCK_REALTIME);
	if (record->create)
		record->ends_ns = record->created_ns + (int64_t)spec->max_lifetime_ms * 1000000;
}

char *record_draw_id(void)
{
	char *id = must_allocate(malloc(ID_LENGTH + 1));

	must(hex_draw(id, ID_LENGTH), "draw an id");
	return id;
}

static void describe(Record *record, const struct plan *plan)
{
	record->image = plan->image ? plan->image->id : "";
	record->workspace = plan->workspace ? (char *)plan->workspace->name : "";
	record->spec = plan->spec->name;
	record->environment = plan->environment->name;
	record->disk = plan->spec->disk;
	record->in_memory = plan->spec->in_memory;
	record->uid = plan->environment->uid;
	record->workdir = plan->environment->workdir;
	record->max_export = plan->spec->max_export;
	record->retention_ms = plan->spec->retention_ms;
	record->file_rules = plan->template->file_rules;
	record->n_file_rules = plan->template->n_file_rules;
	record->tools = plan->template->tools;
	record->n_tools = plan->template->n_tools;
	start_clock(record, plan->spec);
}

static void identify(Record *record, const struct census *census)
{
	record->version = RECORD_VERSION;
	record->id = record_draw_id();
	while (census->slots[record->slot])
		record->slot++;
}

/* Drops the records' lock. */
static void write_first(struct sandbox *sandbox)
{
	const Record *record = &sandbox->record;

	sandbox->record_fd =
		must(fs_open_beneath(sandbox->records, record->id, O_RDWR | O_CREAT | O_EXCL, 0600),
		     "record the sandbox");
	must(flock(sandbox->record_fd, LOCK_EX), "lock the record");
	must(write_record(sandbox->record_fd, record), "record the sandbox");
	record_unlock_all(sandbox);
}

/* Checks the quotas and writes the record. Nothing is made for a sandbox before this. */
void record_claim(struct sandbox *sandbox)
{
	Record *record = &sandbox->record;
	struct plan *plan = &sandbox->plan;
	struct census census;

	census_admit(sandbox, &census);
	plan->image =
		image_load(plan->environment, sandbox->snapshot ? sandbox->snapshot->image : "");
	identify(record, &census);
	describe(record, plan);
	census_choose_cpus(&census, record, plan->spec->cpu_millis);
	cgroup_choose(sandbox);
	if (record->create)
		record->revision = trust_keep_revision(plan->file.fd);
	write_first(sandbox);
}

bool record_is_reader(const Record *record)
{
	return record->state == RECORD__STATE__KEPT && record->kept_until_ns == 0;
}

/* Reading what is stored takes only ids: the record of a kept workspace whose time is over. */
void record_claim_reader(struct sandbox *sandbox, const Stored *stored)
{
	Record *record = &sandbox->record;
	struct census census;

	census_take(sandbox, &census);
	close_owned(&census.ending);
	if (census.readers >= MAX_READERS || !memchr(census.slots, false, MAX_SANDBOXES))
		die(ERR_LIMIT_REACHED, "too many exports are under way; wait for one to end");
	identify(record, &census);
	record->state = RECORD__STATE__KEPT;
	record->created_ns = clock_ns(CLOCK_REALTIME);
	record->uid = stored->uid;
	record->max_export = stored->max_export;
	record->file_rules = stored->file_rules;
	record->n_file_rules = stored->n_file_rules;
	write_first(sandbox);
}

/* Gives a warm sandbox to the plan's tenant, if the quotas allow. */
void record_assign(struct sandbox *sandbox)
{
	struct census census;

	sandbox->record.tenant = sandbox->plan.grants.tenant;
	if (sandbox->plan.grants.listed)
		census_admit(sandbox, &census);
	else
		record_lock_all(sandbox);
	if (!trust_is_current(sandbox->record.revision) ||
	    (sandbox->plan.image &&
	     !streq(image_load(sandbox->plan.environment, "")->id, sandbox->record.image)))
		die(ERR_INVALID_STATE,
		    "the policy or the image has changed since this sandbox was made");
	start_clock(&sandbox->record, sandbox->plan.spec);
	must(write_record(sandbox->record_fd, &sandbox->record), "record the sandbox");
	record_unlock_all(sandbox);
}

/* Moves the record to LASTING_DIR, or back. */
int record_hold(struct sandbox *sandbox, bool held)
{
	int result = flock(sandbox->records, LOCK_EX);

	if (result == 0)
		result = index_rename(sandbox, &sandbox->record, held ? sandbox->records : -1,
				      sandbox->record.id);
	if (result == 0)
		sandbox->held = held;
	return flock(sandbox->records, LOCK_UN) < 0 ? -1 : result;
}

int record_sync(const struct sandbox *sandbox)
{
	return fsync(sandbox->record_fd) < 0
		       ? -1
		       : fsync(sandbox->held ? sandbox->lasting : sandbox->records);
}

/* A power cut must not tear the record of a sandbox that is held, so that one is replaced whole. */
static int replace(struct sandbox *sandbox)
{
	auto_close int fd = openat(sandbox->lasting, ".", O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
	int result = -1;

	if (fd < 0 || flock(fd, LOCK_EX) < 0 || write_record(fd, &sandbox->record) < 0 ||
	    fsync(fd) < 0 || flock(sandbox->records, LOCK_EX) < 0)
		return -1;
	(void)unlinkat(sandbox->volumes, STAGED, 0);
	if (linkat(fd, "", sandbox->volumes, STAGED, AT_EMPTY_PATH) == 0)
		result = index_rename(sandbox, &sandbox->record, sandbox->volumes, STAGED);
	if (result == 0)
		result = dup3(fd, sandbox->record_fd, O_CLOEXEC);
	return flock(sandbox->records, LOCK_UN) < 0 || result < 0 ? -1 : record_sync(sandbox);
}

/* Any other is written in place, which needs no room on a full disk. */
int record_update(struct sandbox *sandbox, Record__State state)
{
	int result;

	sandbox->record.state = state;
	if (sandbox->held)
		return replace(sandbox);
	result = flock(sandbox->records, LOCK_EX);
	if (result == 0)
		result = write_record(sandbox->record_fd, &sandbox->record);
	if (flock(sandbox->records, LOCK_UN) < 0 || result < 0)
		return -1;
	return state == RECORD__STATE__KEPT ? record_sync(sandbox) : 0;
}

static int open_record(int dir, const char *id)
{
	int fd = strlen(id) == ID_LENGTH && rule_name_ok(id) && dir >= 0
			 ? fs_open_beneath(dir, id, O_RDWR, 0)
			 : (errno = ENOENT, -1);

	return fd < 0 && errno == ENOENT ? -1 : must(fd, "open a sandbox's record");
}

/* Whether that sandbox runs, or can yet. Needs the records' lock. */
bool record_is_live(const struct sandbox *sandbox, const char *id)
{
	auto_close int held = open_record(sandbox->lasting, id);
	auto_close int other = held < 0 ? open_record(sandbox->records, id) : -1;
	const int fd = held < 0 ? other : held;
	auto_message Record *record = fd < 0 ? NULL : record_read(fd);

	if (!record || record->state != RECORD__STATE__LIVE)
		return false;
	return (held >= 0 && !record->in_memory && clock_ns(CLOCK_REALTIME) < record->ends_ns) ||
	       !record_try_lock(fd);
}

/* Refuses a record that the caller may not open, as if there were none if it is another's. */
static const Record *accessible(const struct sandbox *sandbox, const Record *record, const char *id)
{
	const char *tenant = sandbox->plan.grants.tenant;
	bool admin = sandbox->plan.trusted && streq(tenant, "root");
	bool at_rest = record && (record->state == RECORD__STATE__KEPT || record->create);

	if (!record || record->state == RECORD__STATE__ENDING ||
	    (sandbox->held && !record->create) ||
	    (at_rest && clock_ns(CLOCK_REALTIME) >= record_gone_ns(record)) ||
	    !(admin || streq(record->tenant, tenant)))
		die(ERR_NOT_FOUND, "there is no workspace \"%.80s\"; its retention may have ended",
		    id);
	if (record->version != RECORD_VERSION)
		die(ERR_INVALID_STATE, "a newer Cubby kept this workspace; upgrade to open it");
	if (record->create && !sandbox->held)
		die(ERR_UNAVAILABLE,
		    "sandbox %s is long-lived, so it needs cubbyd; as root, start that", id);
	if (!at_rest)
		die(ERR_INVALID_STATE, "sandbox %s belongs to a `cubby run` that has not ended",
		    id);
	return record;
}

/* Loads a kept or a held record. Returns true with it locked, or false if it has a keeper. */
bool record_find(struct sandbox *sandbox, const char *id, bool held, struct census *census)
{
	auto_close int fd = -1;

	census_take(sandbox, census);
	close_owned(&census->ending);
	fd = open_record(sandbox->lasting, id);
	if (fd < 0 && !held)
		fd = open_record(sandbox->records, id);
	sandbox->held = held;
	sandbox->record = *accessible(sandbox, fd < 0 ? NULL : record_read(fd), id);
	if (record_try_lock(fd))
		sandbox->record_fd = take_fd(&fd);
	record_unlock_all(sandbox);
	if (sandbox->record_fd >= 0 && sandbox->record.in_memory)
		die(ERR_NOT_FOUND, "sandbox %s was in memory, and has been lost", id);
	return sandbox->record_fd >= 0;
}

/* Removes a held sandbox that has no keeper, even if its record or its volume is damaged. */
void record_discard(struct sandbox *sandbox, char *id)
{
	auto_close int fd = -1;
	Record unread = RECORD__INIT, *record;
	struct census census;

	census_take(sandbox, &census);
	close_owned(&census.ending);
	fd = open_record(sandbox->lasting, id);
	if (fd < 0)
		return;
	if (!record_try_lock(fd))
		die(ERR_IN_USE, "sandbox %s still has a keeper; try again", id);
	unread.id = id;
	unread.slot = MAX_SANDBOXES;
	record = record_read(fd);
	sandbox->record = record && streq(record->id, id) ? *record : unread;
	must(record_hold(sandbox, false), "remove the sandbox");
	record_remove(sandbox, &sandbox->record);
}
