/*
 * Taking in the launcher's audit trails, which hold daemonless runs, the network's decisions and
 * usage. How far each has been read is stored with its records, so each is taken exactly once.
 */
#include "common/fs.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/counters.h"
#include "supervisor/daemon/store.h"
#include "supervisor/daemon/usage.h"
#include "supervisor/trail.h"

#include <search.h>

#define LOOK_MS 1000
#define BATCH_BYTES (32 * KIB) /* About 200 ordinary records. */

/* What a tenant's log was like when it had last been read to its end. */
struct memo {
	char tenant[NAME_MAX_LENGTH + 1];
	struct stat seen;
	struct lock reading; /* Its own, so that no tenant waits for another's records. */
};

static void *memos;

static void close_file(FILE **file)
{
	if (*file)
		(void)fclose(*file);
}
#define auto_file __attribute__((cleanup(close_file)))

static void take_record(const AuditRecord *record, uint64_t amounts[COUNTED_KINDS])
{
	const bool from_launcher = streq(record->source, "launcher");
	/* Of what the daemon asked for, it has its own records, which also say for whom. */
	const bool repeated = from_launcher && record->uid == getuid() && !*record->destination;
	uint64_t amount;
	const int kind = repeated ? -1 : counters_kind_of(record, &amount);

	if (from_launcher && record->usage)
		usage_store(record->tenant, record->sandbox, record->usage);
	else if (!repeated)
		audit_insert(record);
	if (kind >= 0)
		amounts[kind] += amount;
}

/* Returns whether there may be more, or -1. */
static int take_batch(FILE *log, const char *tenant, int64_t began)
{
	const off_t limit = ftello(log) + (off_t)BATCH_BYTES;
	struct tenant_counters *own = counters_of(tenant);
	uint64_t amounts[COUNTED_KINDS] = { 0 };
	struct error ignored;
	bool more = true;

	store_begin();
	while (more && ftello(log) < limit) {
		auto_message AuditRecord *record = trail_next(log);

		more = record != NULL;
		if (more)
			take_record(record, amounts);
	}
	store_change("INSERT INTO trails VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET taken = ?3",
		     SQL_VALUES(SQL_TEXT(tenant), SQL_NUMBER(began), SQL_NUMBER(ftello(log))));
	if (store_commit(&ignored) < 0)
		return -1;
	for (size_t i = 0; own && i < COUNTED_KINDS; i++)
		own->records[i] += amounts[i];
	return more;
}

/* A file is known by the time of its first record, since rotation changes its name. */
static int take_file(FILE *log, const char *tenant, int64_t *ret_began)
{
	auto_message AuditRecord *first = log ? trail_next(log) : NULL;
	struct stat status;
	off_t taken;
	int more;

	if (!first)
		return 0;
	*ret_began = first->time_ns;
	taken = store_number("SELECT taken FROM trails WHERE tenant = ? AND began = ?",
			     SQL_VALUES(SQL_TEXT(tenant), SQL_NUMBER(first->time_ns)));
	if (fstat(fileno(log), &status) < 0 ||
	    fseeko(log, taken > status.st_size ? status.st_size : taken, SEEK_SET) < 0)
		return -1;
	if (taken == status.st_size)
		return 0;
	while ((more = take_batch(log, tenant, first->time_ns)) > 0)
		fiber_sleep(0);
	return more ? -1 : 0;
}

static FILE *open_log(int folder, const char *tenant, const char *suffix)
{
	char name[NAME_MAX_LENGTH + sizeof ".log"];
	auto_close int fd = -1;
	FILE *file;

	(void)stpcpy(stpcpy(name, tenant), suffix);
	fd = fs_open_beneath(folder, name, O_RDONLY, 0);
	file = fd < 0 ? NULL : fdopen(fd, "r");
	if (file)
		(void)take_fd(&fd);
	return file;
}

static int compare_memos(const void *left, const void *right)
{
	return strcmp(left, right);
}

/* A name with no log gets none, since a client may have chosen it. */
static struct memo *memo_of(int folder, const char *tenant)
{
	struct memo **found = tfind(tenant, &memos, compare_memos), *memo;
	auto_file FILE *log = found ? NULL : open_log(folder, tenant, ".log");

	if (found)
		return *found;
	memo = log ? calloc(1, sizeof *memo) : NULL;
	if (!memo)
		return NULL;
	(void)stpcpy(memo->tenant, tenant);
	if (tsearch(memo, &memos, compare_memos))
		return memo;
	free(memo);
	return NULL;
}

/* The newer is opened first, so that a rotation in between shows one file twice and hides none. */
static void take_files(int folder, struct memo *memo)
{
	const char *tenant = memo->tenant;
	auto_file FILE *newer = open_log(folder, tenant, ".log"), *older = NULL;
	int64_t older_began = 0, newer_began = 0;
	struct error ignored;
	struct stat status;

	if (!newer || fstat(fileno(newer), &status) < 0 ||
	    (status.st_ino == memo->seen.st_ino && status.st_size == memo->seen.st_size &&
	     status.st_mtim.tv_nsec == memo->seen.st_mtim.tv_nsec))
		return;
	older = open_log(folder, tenant, ".old");
	if ((!older && errno != ENOENT) || take_file(older, tenant, &older_began) < 0 ||
	    take_file(newer, tenant, &newer_began) < 0)
		return;
	if (status.st_ino != memo->seen.st_ino && newer_began && newer_began != older_began) {
		store_begin();
		store_change("DELETE FROM trails WHERE tenant = ? AND began NOT IN (?, ?)",
			     SQL_VALUES(SQL_TEXT(tenant), SQL_NUMBER(older_began),
					SQL_NUMBER(newer_began)));
		(void)store_commit(&ignored);
	}
	memo->seen = status;
}

static void take_tenant(int folder, const char *tenant)
{
	struct memo *memo = memo_of(folder, tenant);

	if (!memo)
		return;
	fiber_lock(&memo->reading);
	take_files(folder, memo);
	fiber_unlock(&memo->reading);
}

void trails_take_in(const char *tenant)
{
	struct error ignored;
	auto_survey struct survey *survey = survey_take(&ignored);
	auto_closedir DIR *dir = survey && !*tenant ? fs_list(survey->trails) : NULL;

	if (survey && *tenant)
		take_tenant(survey->trails, tenant);
	for (struct dirent *entry; dir && (entry = fs_next(dir));) {
		char *dot = strrchr(entry->d_name, '.');

		if (!dot || !streq(dot, ".log"))
			continue;
		*dot = '\0';
		if (rule_name_ok(entry->d_name))
			take_tenant(survey->trails, entry->d_name);
	}
}

static void keep_taking_in(void *unused)
{
	for ((void)unused;; fiber_sleep(LOOK_MS))
		trails_take_in("");
}

int trails_start(void)
{
	return fiber_start(keep_taking_in, NULL);
}
