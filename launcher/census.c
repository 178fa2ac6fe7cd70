/* Counting what every sandbox holds, and on the way clearing up after launchers that died. */
#include "launcher/launcher.h"

#include <sys/file.h>

struct holding census_holding(const Record *record)
{
	struct holding holding = {
		.disk = record->disk,
		.placed_until_ns = record->state == RECORD__STATE__KEPT ? 0
				   : record->ends_ns			? record->ends_ns
									: INT64_MAX,
		.gone_ns = record_gone_ns(record),
		.used = true,
	};

	(void)snprintf(holding.tenant, sizeof holding.tenant, "%s", record->tenant);
	for (size_t i = 0; record->state == RECORD__STATE__LIVE && i < record->n_cpus &&
			   i < ARRAY_LEN(holding.cpus);
	     i++)
		holding.cpus[holding.n_cpus++] = (uint16_t)record->cpus[i];
	return holding;
}

static void count(struct census *census, uint32_t slot, const struct holding *holding)
{
	if (slot < MAX_SANDBOXES)
		census->slots[slot] = true;
	for (size_t i = 0; i < holding->n_cpus; i++)
		census->cpu_users[holding->cpus[i] % CPU_SETSIZE]++;
	if (streq(holding->tenant, census->tenant)) {
		census->sandboxes += census->now_ns < holding->placed_until_ns;
		census->disk += holding->disk;
	}
}

/* Whether the files outlive their keeper. Nothing is assumed of a newer release's record. */
static bool rests(const struct census *census, const Record *record)
{
	return record->version > RECORD_VERSION ||
	       (!record->in_memory && census->now_ns < record_gone_ns(record));
}

/* Returns false if the index is out of date, or shows that something is due to be removed. */
static bool count_indexed(const struct sandbox *sandbox, struct census *census)
{
	auto_close int index = index_open(sandbox);
	struct holding rows[32];
	ssize_t size = -1;

	for (uint32_t slot = 0; index >= 0 && (size = read(index, rows, sizeof rows)) > 0;) {
		for (size_t i = 0; i < (size_t)size / sizeof *rows; i++, slot++) {
			if (rows[i].used && rows[i].gone_ns <= census->now_ns)
				return false;
			if (rows[i].used)
				count(census, slot, &rows[i]);
		}
	}
	return size == 0;
}

/* What is over goes back to RECORDS_DIR, to be swept. A damaged record stays, with its volume. */
static void count_held(const struct sandbox *sandbox, struct census *census)
{
	auto_close int index = index_begin();
	auto_closedir DIR *dir = fs_list(sandbox->lasting);
	struct dirent *entry;

	while (dir && (entry = fs_next(dir))) {
		const char *name = entry->d_name;
		auto_close int fd = must(fs_open_beneath(sandbox->lasting, name, O_RDONLY, 0),
					 "open a sandbox's record");
		auto_message Record *record = record_read(fd);
		struct holding holding;

		if (!record || !record->create || !streq(record->id, name) ||
		    (!rests(census, record) && record_try_lock(fd) &&
		     renameat(sandbox->lasting, name, sandbox->records, name) == 0))
			continue;
		holding = census_holding(record);
		count(census, record->slot, &holding);
		index_set(&index, record->slot, &holding);
	}
	must(errno ? -1 : 0, "list the records");
	index_seal(sandbox, index);
}

/* Clears up after a record that nobody locks. Returns whether it is gone. */
static bool sweep(const struct sandbox *sandbox, const struct census *census, char *name,
		  const Record *record)
{
	Record torn = RECORD__INIT;

	torn.id = name;
	/* A backup can catch a record on both sides of its move. The volume is the held one's. */
	if (faccessat(sandbox->lasting, name, F_OK, 0) == 0)
		return unlinkat(sandbox->records, name, 0) == 0;
	if (record && rests(census, record) &&
	    (record->version > RECORD_VERSION ||
	     (record->state == RECORD__STATE__KEPT && !record->create)))
		return false;
	record_remove(sandbox, record && streq(record->id, name) ? record : &torn);
	return faccessat(sandbox->records, name, F_OK, 0) < 0;
}

static void count_the_rest(const struct sandbox *sandbox, struct census *census)
{
	auto_closedir DIR *dir = fs_list(sandbox->records);
	struct dirent *entry;

	while (dir && (entry = fs_next(dir))) {
		auto_close int fd = fs_open_beneath(sandbox->records, entry->d_name, O_RDONLY, 0);
		auto_message Record *record = NULL;
		struct holding holding;

		if (fd < 0 && errno == ENOENT)
			continue; /* Its keeper has just finished. */
		record = record_read(must(fd, "open a sandbox's record"));
		if (record_try_lock(fd)) {
			if (sweep(sandbox, census, entry->d_name, record))
				continue;
		} else if (record && record->state == RECORD__STATE__ENDING && census->ending < 0) {
			census->ending = take_fd(&fd);
		}
		if (!record)
			continue;
		holding = census_holding(record);
		count(census, record->slot, &holding);
		census->readers +=
			record_is_reader(record) && streq(record->tenant, census->tenant);
	}
	must(errno ? -1 : 0, "list the records");
}

/* Takes the records' lock, and leaves it held. */
void census_take(struct sandbox *sandbox, struct census *census)
{
	const char *tenant = sandbox->plan.grants.tenant;

	record_lock_all(sandbox);
	*census = (struct census){ tenant, clock_ns(CLOCK_REALTIME), .ending = -1 };
	if (sandbox->lasting >= 0 && !count_indexed(sandbox, census)) {
		*census = (struct census){ tenant, census->now_ns, .ending = -1 };
		count_held(sandbox, census);
	}
	count_the_rest(sandbox, census);
	if (sandbox->plan.grants.listed)
		store_count(census);
}

/* Drops the records' lock. Returns false if no keeper is clearing up, or else once one has. */
bool census_wait_for_ending(const struct sandbox *sandbox, struct census *census)
{
	auto_close int ending = take_fd(&census->ending);

	record_unlock_all(sandbox);
	return ending >= 0 && must(flock(ending, LOCK_EX), "wait for a sandbox to end") == 0;
}

bool census_wait_for_room(struct sandbox *sandbox)
{
	struct census census;

	census_take(sandbox, &census);
	return census_wait_for_ending(sandbox, &census);
}

/* Why the sandbox does not fit, or NULL. A warm one has its slot already. */
static const char *shortage(const struct sandbox *sandbox, const struct census *census)
{
	const Tenant *quota = sandbox->plan.grants.listed;

	if (quota && census->sandboxes >= quota->max_sandboxes)
		return "this tenant has as many sandboxes as its max_sandboxes allows";
	if (quota && census->disk + sandbox->plan.spec->disk > quota->max_disk)
		return "this sandbox's disk would take the tenant over its max_disk";
	return sandbox->record_fd >= 0 || memchr(census->slots, false, MAX_SANDBOXES)
		       ? NULL
		       : "this host is full";
}

/* Returns only if there is room for the plan, and then with the records' lock. */
void census_admit(struct sandbox *sandbox, struct census *census)
{
	const char *problem;

	do {
		census_take(sandbox, census);
		problem = shortage(sandbox, census);
	} while (problem && census_wait_for_ending(sandbox, census));
	if (problem)
		die(ERR_LIMIT_REACHED, "%s; wait for a sandbox to end, or destroy one%s", problem,
		    strstr(problem, "disk") ? ", or remove a snapshot or a named workspace" : "");
	close_owned(&census->ending);
}

/*
 * Programs size their worker pools by the processors that they may run on, so a sandbox gets as
 * many as its quota could keep busy: the least used, and among equals not the keeper's own.
 */
void census_choose_cpus(const struct census *census, Record *record, uint32_t cpu_millis)
{
	int here = must(sched_getcpu(), "find the current processor");
	cpu_set_t unused;

	must(sched_getaffinity(0, sizeof unused, &unused), "list the processors");
	record->cpus = must_allocate(calloc((size_t)CPU_COUNT(&unused), sizeof *record->cpus));
	for (record->n_cpus = 0; record->n_cpus * 1000 < cpu_millis && CPU_COUNT(&unused) > 0;) {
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
