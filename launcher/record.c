/*
 * Records: one root-only file for each sandbox, locked by its keeper for as long as that lives.
 * They are the only account of who owns what, of which ids are in use, and of quotas. One that
 * nobody locks is what a dead launcher left, or a kept workspace.
 *
 * The lock on the folder orders all reading, writing and probing of records.
 */
#include "launcher/launcher.h"

#include <inttypes.h>
#include <sys/file.h>
#include <sys/random.h>

#define RECORD_VERSION 1
#define MAX_RECORD (32 * KIB)

struct census {
	uint64_t sandboxes, disk; /* The tenant's. */
	bool slots[MAX_SANDBOXES];
	unsigned cpu_users[CPU_SETSIZE];
	int ending; /* A record whose keeper is about to free what it holds. */
};

static Record *read_record(int fd)
{
	static uint8_t packed[MAX_RECORD];
	int size = must(pread(fd, packed, sizeof packed, 0), "read a sandbox's record");
	Record *record;

	errno = 0;
	record = size > 0 ? record__unpack(NULL, (size_t)size, packed) : NULL;
	/* Want of memory must not make somebody's record look torn. */
	return !record && errno == ENOMEM ? must_allocate(NULL) : record;
}

static int write_record(int fd, const Record *record)
{
	size_t size = 0;
	auto_free uint8_t *frame = frame_pack(&record->base, &size);

	if (!frame || lseek(fd, 0, SEEK_SET) < 0 ||
	    fs_write_all(fd, frame + FRAME_HEADER, size - FRAME_HEADER) < 0)
		return -1;
	return record->kept_until_ns ? ftruncate(fd, (off_t)size - FRAME_HEADER) : 0;
}

static bool try_lock(int fd)
{
	return flock(fd, LOCK_EX | LOCK_NB) == 0 ||
	       must(errno == EWOULDBLOCK ? 0 : -1, "lock a sandbox's record");
}

static bool still_kept(const Record *record)
{
	return record->state == RECORD__STATE__KEPT &&
	       clock_ns(CLOCK_REALTIME) < record->kept_until_ns;
}

/* The record goes last, so that a crash here leaves it for the next sweep. */
void record_remove(const struct sandbox *sandbox, const Record *record)
{
	auto_free char *socket_path = must_format(KEEPERS_DIR "/%s", record->id);

	if (record->kept_until_ns)
		(void)unlink(socket_path);
	if (cgroup_remove(&sandbox->cgroups, record) &&
	    (unlinkat(sandbox->volumes, record->id, 0) == 0 || errno == ENOENT))
		(void)unlinkat(sandbox->records, record->id, 0);
}

/* Clears up after a record that nobody locks. Returns whether it is gone. */
static bool sweep(const struct sandbox *sandbox, char *name, const Record *record)
{
	Record torn = RECORD__INIT;

	torn.id = name;
	if (record &&
	    (record->version > RECORD_VERSION || (still_kept(record) && !record->in_memory)))
		return false;
	record_remove(sandbox, record && streq(record->id, name) ? record : &torn);
	return faccessat(sandbox->records, name, F_OK, 0) < 0;
}

static void count(struct census *census, const Record *record, const char *tenant)
{
	if (record->slot < MAX_SANDBOXES)
		census->slots[record->slot] = true;
	for (size_t i = 0; record->state == RECORD__STATE__LIVE && i < record->n_cpus; i++)
		census->cpu_users[record->cpus[i] % CPU_SETSIZE]++;
	if (streq(record->tenant, tenant)) {
		census->sandboxes += record->state != RECORD__STATE__KEPT;
		census->disk += record->disk;
	}
}

/* Takes the folder's lock, and leaves it held. */
static void take_census(struct sandbox *sandbox, struct census *census)
{
	auto_closedir DIR *dir = NULL;
	struct dirent *entry;

	*census = (struct census){ .ending = -1 };
	must(flock(sandbox->records, LOCK_EX), "lock the records");
	dir = fs_list(sandbox->records);
	while (dir && (entry = fs_next(dir))) {
		auto_close int fd = fs_open_beneath(sandbox->records, entry->d_name, O_RDONLY, 0);
		auto_message Record *record = NULL;

		if (fd < 0 && errno == ENOENT)
			continue; /* Its keeper has just finished. */
		record = read_record(must(fd, "open a sandbox's record"));
		if (try_lock(fd)) {
			if (sweep(sandbox, entry->d_name, record))
				continue;
		} else if (record && record->state == RECORD__STATE__ENDING && census->ending < 0) {
			census->ending = take_fd(&fd);
		}
		if (record)
			count(census, record, sandbox->plan.tenant.name);
	}
	must(errno ? -1 : 0, "list the records");
}

/* Drops the folder's lock. Returns false if no keeper is clearing up, or else once one has. */
static bool wait_for_ending(const struct sandbox *sandbox, struct census *census)
{
	auto_close int ending = take_fd(&census->ending);

	must(flock(sandbox->records, LOCK_UN), "unlock the records");
	return ending >= 0 && must(flock(ending, LOCK_EX), "wait for a sandbox to end") == 0;
}

bool record_wait_for_room(struct sandbox *sandbox)
{
	struct census census;

	take_census(sandbox, &census);
	return wait_for_ending(sandbox, &census);
}

/* Why the sandbox does not fit, or NULL. */
static const char *shortage(const struct plan *plan, const struct census *census)
{
	if (census->sandboxes >= plan->tenant.max_sandboxes)
		return "this tenant has as many sandboxes as its max_sandboxes allows";
	if (census->disk + plan->spec->disk > plan->tenant.max_disk)
		return "this sandbox's disk would take the tenant over its max_disk";
	return memchr(census->slots, false, MAX_SANDBOXES) ? NULL : "this host is full";
}

/*
 * Programs size their worker pools by the processors that they may run on, so a sandbox gets as
 * many as its quota could keep busy: the least used, and among equals not the keeper's own.
 */
static void choose_cpus(Record *record, const struct census *census, uint32_t cpu_millis)
{
	int here = must(sched_getcpu(), "find the current processor");
	cpu_set_t unused;

	must(sched_getaffinity(0, sizeof unused, &unused), "list the processors");
	record->cpus = must_allocate(calloc((size_t)CPU_COUNT(&unused), sizeof *record->cpus));
	while (record->n_cpus * 1000 < cpu_millis && CPU_COUNT(&unused) > 0) {
		int best = -1;

		for (int i = 0; i < CPU_SETSIZE; i++) {
			int cpu = (here + 1 + i) % CPU_SETSIZE;

			if (CPU_ISSET(cpu, &unused) &&
			    (best < 0 || census->cpu_users[cpu] < census->cpu_users[best]))
				best = cpu;
		}
		CPU_CLR(best, &unused);
		record->cpus[record->n_cpus++] = (uint32_t)best;
	}
}

static void describe(Record *record, const struct plan *plan)
{
	uint64_t random = 0;

	must(getrandom(&random, sizeof random, 0), "draw an id");
	record->version = RECORD_VERSION;
	record->id = must_format("%0*" PRIx64, ID_LENGTH, random);
	record->spec = plan->spec->name;
	record->environment = plan->environment->name;
	record->disk = plan->spec->disk;
	record->in_memory = plan->spec->in_memory;
	record->uid = plan->environment->uid;
	record->workdir = plan->environment->workdir;
	record->max_export = plan->spec->max_export;
	record->retention_ms = plan->spec->retention_ms;
	record->created_ns = clock_ns(CLOCK_REALTIME);
}

/* Checks the quotas and writes the record. Nothing is made for a sandbox before this. */
void record_claim(struct sandbox *sandbox)
{
	Record *record = &sandbox->record;
	struct census census;
	const char *problem;

	do {
		take_census(sandbox, &census);
		problem = shortage(&sandbox->plan, &census);
	} while (problem && wait_for_ending(sandbox, &census));
	if (problem)
		die(ERR_LIMIT_REACHED, "%s; wait for a sandbox to end, or destroy a kept workspace",
		    problem);
	close_owned(&census.ending);
	describe(record, &sandbox->plan);
	while (census.slots[record->slot])
		record->slot++;
	choose_cpus(record, &census, sandbox->plan.spec->cpu_millis);
	cgroup_choose(sandbox);
	sandbox->record_fd =
		must(fs_open_beneath(sandbox->records, record->id, O_RDWR | O_CREAT | O_EXCL, 0600),
		     "record the sandbox");
	must(flock(sandbox->record_fd, LOCK_EX), "lock the record");
	must(write_record(sandbox->record_fd, record), "record the sandbox");
	must(flock(sandbox->records, LOCK_UN), "unlock the records");
}

/* Loads a kept workspace's record. Returns true with it locked, or false if it has a keeper. */
bool record_find_kept(struct sandbox *sandbox, const char *id)
{
	bool admin = sandbox->caller.uid == 0 && streq(sandbox->plan.tenant.name, "root");
	auto_close int fd = -1;
	struct census census;
	Record *record;

	take_census(sandbox, &census); /* For its sweep: what has expired is not found. */
	close_owned(&census.ending);
	if (strlen(id) == ID_LENGTH && rule_name_ok(id))
		fd = fs_open_beneath(sandbox->records, id, O_RDWR, 0);
	record = fd < 0 ? NULL : read_record(fd);
	if (!record || (record->state != RECORD__STATE__LIVE && !still_kept(record)) ||
	    !(admin || streq(record->tenant, sandbox->plan.tenant.name)))
		die(ERR_NOT_FOUND, "there is no workspace \"%.80s\"; its retention may have ended",
		    id);
	if (record->version != RECORD_VERSION)
		die(ERR_INVALID_STATE, "a newer Cubby kept this workspace; upgrade to open it");
	if (!still_kept(record))
		die(ERR_INVALID_STATE, "sandbox %s belongs to a `cubby run` that has not ended",
		    id);
	sandbox->record = *record;
	if (try_lock(fd))
		sandbox->record_fd = take_fd(&fd);
	must(flock(sandbox->records, LOCK_UN), "unlock the records");
	return sandbox->record_fd >= 0;
}

/* In place, so that it needs no room on a full disk. A kept record must survive a power cut. */
int record_update(struct sandbox *sandbox, Record__State state)
{
	int result = flock(sandbox->records, LOCK_EX);

	sandbox->record.state = state;
	if (result == 0)
		result = write_record(sandbox->record_fd, &sandbox->record);
	if (flock(sandbox->records, LOCK_UN) < 0 || result < 0)
		return -1;
	if (state != RECORD__STATE__KEPT)
		return 0;
	return fsync(sandbox->record_fd) < 0 ? -1 : fsync(sandbox->records);
}
