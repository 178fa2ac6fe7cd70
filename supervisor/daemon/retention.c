/* Keeps each tenant's audit records within the policy's age and size. None pushes out another's. */
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/store.h"
#include "supervisor/daemon/usage.h"

#include <sys/param.h>

#define LOOK_MS 1000
#define MAX_INTERVAL_MS 3600000
#define SLACK 16 /* It looks again once this fraction of either limit has been added. */
#define BATCH 200

struct cut {
	char tenant[NAME_MAX_LENGTH + 1];
	int64_t from_ns, to_ns;
};

struct cuts {
	const Policy *policy;
	struct cut *list;
	size_t count;
};

static void find_cuts(void *context)
{
	struct cuts *cuts = context;
	struct reader reader = { 0 };
	sqlite3_stmt *rows = store_read_apart(
		&reader,
		"SELECT tenant, min(time), max(time) FROM (SELECT tenant, time, sum(length(record)) OVER"
		" (PARTITION BY tenant ORDER BY time DESC) AS total FROM audit)"
		" WHERE total > ? OR time < ? GROUP BY tenant",
		SQL_VALUES(SQL_NUMBER(cuts->policy->audit_size),
			   SQL_NUMBER(clock_ns(CLOCK_REALTIME) -
				      (int64_t)cuts->policy->audit_retention_ms * NS_PER_MS)));

	while (store_next(rows)) {
		struct cut *list = reallocarray(cuts->list, cuts->count + 1, sizeof *list);

		if (!list)
			break;
		cuts->list = list;
		list += cuts->count++;
		*list = (struct cut){ "", sqlite3_column_int64(rows, 1),
				      sqlite3_column_int64(rows, 2) };
		(void)strncat(list->tenant, store_text(rows, 0), NAME_MAX_LENGTH);
	}
	store_reader_done(&reader);
}

/* In steps along the index of times, so that no step is long, whoever else's records lie there. */
static void cut_back(const struct cut *cut)
{
	struct error ignored;

	for (int64_t from_ns = cut->from_ns; from_ns <= cut->to_ns; fiber_sleep(0)) {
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
	usage_fold(cut->tenant, cut->to_ns);
}

static void keep_trimming(void *unused)
{
	struct survey *last = NULL;
	struct error ignored;
	int64_t due = 0;

	for ((void)unused;; fiber_sleep(LOOK_MS)) {
		auto_survey struct survey *survey = survey_take(&ignored);
		struct cuts cuts = { survey ? survey->policy : NULL };

		if (!survey || (survey == last && deadline_left_ms(due) > 0 &&
				audit_bytes_added < cuts.policy->audit_size / SLACK))
			continue;
		audit_bytes_added = 0;
		fiber_offload(find_cuts, &cuts);
		for (size_t i = 0; i < cuts.count; i++)
			cut_back(&cuts.list[i]);
		free(cuts.list);
		due = deadline_in(
			(int64_t)MIN(cuts.policy->audit_retention_ms / SLACK, MAX_INTERVAL_MS));
		survey_drop(&last);
		last = survey;
		survey = NULL;
	}
}

int retention_start(void)
{
	return fiber_start(keep_trimming, NULL);
}
