/* Keeps each tenant's audit records within the policy's age and size. None pushes out another's. */
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/audit_index.h"
#include "supervisor/daemon/usage.h"

#include <search.h>
#include <sys/param.h>

#define LOOK_MS 1000
#define MAX_INTERVAL_MS 3600000
#define SLACK 16 /* It looks again once this fraction of either limit has been added. */
#define BATCH 200
#define PAUSE_MS 4 /* For the disk to keep up. Records still go faster than calls can add them. */

/* A tenant's records, and the times of those that must go: none if to_ns is 0. */
struct cut {
	char tenant[NAME_MAX_LENGTH + 1];
	uint64_t size;
	int64_t from_ns, to_ns;
	SLIST_ENTRY(cut) link;
};

struct cuts {
	const Policy *policy;
	void *by_tenant;
	SLIST_HEAD(, cut) list;
};

static int compare_cuts(const void *left, const void *right)
{
	return strcmp(left, right);
}

static struct cut *cut_of(struct cuts *cuts, const char *tenant)
{
	struct cut **found = tfind(tenant, &cuts->by_tenant, compare_cuts), *cut;

	if (found)
		return *found;
	cut = calloc(1, sizeof *cut);
	if (cut)
		(void)strncat(cut->tenant, tenant, NAME_MAX_LENGTH);
	if (!cut || !tsearch(cut, &cuts->by_tenant, compare_cuts)) {
		free(cut);
		return NULL;
	}
	SLIST_INSERT_HEAD(&cuts->list, cut, link);
	return cut;
}

/* In one pass, newest first. SQL would sort, and that needs room on a disk that may be full. */
static void find_cuts(void *context)
{
	struct cuts *cuts = context;
	const int64_t oldest_ns =
		clock_ns(CLOCK_REALTIME) - (int64_t)cuts->policy->audit_retention_ms * NS_PER_MS;
	struct reader reader = { 0 };
	sqlite3_stmt *rows = store_read_apart(
		&reader, "SELECT tenant, time, length(record) FROM audit ORDER BY time DESC", NULL);
	struct cut *cut;

	while (store_next(rows) && (cut = cut_of(cuts, store_text(rows, 0)))) {
		const int64_t time_ns = sqlite3_column_int64(rows, 1);

		cut->size += (uint64_t)sqlite3_column_int64(rows, 2);
		if (cut->size <= cuts->policy->audit_size && time_ns >= oldest_ns)
			continue;
		cut->from_ns = time_ns;
		cut->to_ns = MAX(cut->to_ns, time_ns);
	}
	store_reader_done(&reader);
}

/* In steps along the index of times, so that no step is long, whoever else's records lie there. */
static void cut_back(const struct cut *cut)
{
	struct error ignored;

	for (int64_t from_ns = cut->from_ns; from_ns <= cut->to_ns; fiber_sleep(PAUSE_MS)) {
		int64_t to_ns = store_number(
			"SELECT time FROM audit WHERE time >= ? ORDER BY time LIMIT 1 OFFSET ?",
			SQL_VALUES(SQL_NUMBER(from_ns), SQL_NUMBER(BATCH)));

		to_ns = to_ns && to_ns < cut->to_ns ? to_ns : cut->to_ns;
		store_begin();
		store_change(
			"DELETE FROM audit WHERE time BETWEEN ? AND ? AND tenant = ?",
			SQL_VALUES(SQL_NUMBER(from_ns), SQL_NUMBER(to_ns), SQL_TEXT(cut->tenant)));
		if (store_commit(&ignored) < 0)
			return;
		from_ns = to_ns + 1;
	}
	audit_index_forget(cut->from_ns, cut->to_ns);
	audit_index_update();
	usage_fold(cut->tenant);
}

static void trim(const Policy *policy)
{
	struct cuts cuts = { policy };
	const struct cut *cut;

	fiber_offload(find_cuts, &cuts);
	SLIST_FOREACH(cut, &cuts.list, link)
		if (cut->to_ns)
			cut_back(cut);
	tdestroy(cuts.by_tenant, free);
}

static void keep_trimming(void *unused)
{
	struct survey *last = NULL;
	struct error ignored;
	int64_t due = 0;

	for ((void)unused;; fiber_sleep(LOOK_MS)) {
		auto_survey struct survey *survey = survey_take(&ignored);

		audit_index_update();
		if (!survey || (survey == last && deadline_left_ms(due) > 0 &&
				audit_bytes_added < survey->policy->audit_size / SLACK))
			continue;
		audit_bytes_added = 0;
		trim(survey->policy);
		due = deadline_in(
			(int64_t)MIN(survey->policy->audit_retention_ms / SLACK, MAX_INTERVAL_MS));
		survey_drop(&last);
		last = survey;
		survey = NULL;
	}
}

int retention_start(void)
{
	return fiber_start(keep_trimming, NULL);
}
