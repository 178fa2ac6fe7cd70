/* Reading the audit trail: in batches, and off the main thread, since a search may be long. */
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/audit_index.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/tokens.h"
#include "supervisor/filters.h"

#include <sys/param.h>

#define MAX_BATCH 1000
#define FOLLOW_MS 100

/* Every statement has the same parameters, so each ends with the last of them. */
#define SELECT "SELECT record, time, id, operation, outcome FROM audit "
#define FILTERS \
	" (?1 = '' OR tenant = ?1) AND (?3 = '' OR agent = ?3) AND time >= ?4 AND time <= ?5"

/* In the order of times. ?4 and ?6 are how far the reading has come. */
#define ANY_SANDBOX SELECT "INDEXED BY audit_by_time WHERE" FILTERS
#define ONE_SANDBOX SELECT "INDEXED BY audit_by_sandbox WHERE sandbox = ?2 AND" FILTERS
#define ONWARD " AND (time > ?4 OR id > ?6) AND id <= ?7 ORDER BY time, id"
#define BACKWARD " AND id <= ?7 ORDER BY time DESC, id DESC"

#define BY_ID                                                            \
	SELECT "NOT INDEXED WHERE (?2 = '' OR sandbox = ?2) AND" FILTERS \
	       " AND id BETWEEN ?6 AND ?7 ORDER BY id"
enum { LOW_ID = 6, HIGH_ID };

struct search {
	struct reader reader, blocks;
	struct audit_filter filter;
	struct audit_span span; /* What is left to read. By time, `low` is the last id read. */
	int64_t time_ns;
	bool backward;
	AuditRecord *records[MAX_BATCH];
	size_t count, size;
	uint64_t left; /* How many more may be sent. */
};

static void forget_batch(struct search *search)
{
	while (search->count > 0)
		frame_message_free(&search->records[--search->count]);
	search->size = 0;
}

static void search_done(struct search *search)
{
	forget_batch(search);
	store_reader_done(&search->reader);
	store_reader_done(&search->blocks);
}

static sqlite3_stmt *prepare(struct search *search, const char *sql)
{
	const struct audit_filter *filter = &search->filter;

	return store_read_apart(&search->reader, sql,
				SQL_VALUES(SQL_TEXT(filter->tenant), SQL_TEXT(filter->sandbox),
					   SQL_TEXT(filter->agent), SQL_NUMBER(search->time_ns),
					   SQL_NUMBER(filter->wanted->until_ns ?: INT64_MAX),
					   SQL_NUMBER(search->span.low),
					   SQL_NUMBER(search->span.high)));
}

static bool next_match(const struct search *search, sqlite3_stmt *rows)
{
	const AuditCall *wanted = search->filter.wanted;

	while (store_next(rows))
		if (filter_lists(wanted->operation, store_text(rows, 3)) &&
		    filter_lists(wanted->outcome, store_text(rows, 4)) &&
		    (!wanted->failed || outcome_is_error(store_text(rows, 4))))
			return true;
	return false;
}

static bool has_room(const struct search *search)
{
	return search->count < MIN(MAX_BATCH, search->left) && search->size < BATCH_SIZE;
}

static void take(struct search *search, sqlite3_stmt *row)
{
	AuditRecord *record = store_message(row, 0, &audit_record__descriptor);

	if (!record)
		return;
	search->size += (size_t)sqlite3_column_bytes(row, 0);
	search->records[search->count++] = record;
}

static void note_place(struct search *search, sqlite3_stmt *row)
{
	search->time_ns = sqlite3_column_int64(row, 1);
	search->span.low = sqlite3_column_int64(row, 2);
}

/* Goes to the record before the `last` ones, if there is one. */
static void go_back(void *context)
{
	struct search *search = context;
	sqlite3_stmt *rows = prepare(search, *search->filter.sandbox ? ONE_SANDBOX BACKWARD
								     : ANY_SANDBOX BACKWARD);

	for (uint64_t passed = 0; next_match(search, rows); passed++) {
		if (passed == search->filter.wanted->last) {
			note_place(search, rows);
			break;
		}
	}
}

static void read_by_time(void *context)
{
	struct search *search = context;
	sqlite3_stmt *rows =
		prepare(search, *search->filter.sandbox ? ONE_SANDBOX ONWARD : ANY_SANDBOX ONWARD);

	while (has_room(search) && next_match(search, rows)) {
		note_place(search, rows);
		take(search, rows);
	}
}

/* A failure stops it with the statement as it is, for store_reader_check(). */
static bool read_part(void *context, struct audit_span part)
{
	struct search *search = context;
	sqlite3_stmt *rows = search->reader.rows;

	(void)sqlite3_bind_int64(rows, LOW_ID, part.low);
	(void)sqlite3_bind_int64(rows, HIGH_ID, part.high);
	while (has_room(search) && next_match(search, rows)) {
		if (search->backward)
			search->span.high = sqlite3_column_int64(rows, 2) - 1;
		else
			search->span.low = sqlite3_column_int64(rows, 2) + 1;
		take(search, rows);
	}
	return has_room(search) && sqlite3_errcode(search->reader.database) == SQLITE_DONE &&
	       sqlite3_reset(rows) == SQLITE_OK;
}

static void read_by_id(void *context)
{
	struct search *search = context;

	if (prepare(search, search->backward ? BY_ID " DESC" : BY_ID))
		audit_index_search(&search->blocks, &search->filter, search->span, search->backward,
				   read_part, search);
}

static int read_apart(struct search *search, void (*read)(void *context), struct error *err)
{
	forget_batch(search);
	fiber_offload(read, search);
	return store_reader_check(&search->reader, err);
}

static int send_batch(struct call *call, struct search *search, struct error *err)
{
	Answer answer = ANSWER__INIT;

	answer.records = search->records;
	answer.n_records = search->count;
	search->left -= search->count;
	return call_send(call, &answer, NULL, err);
}

/* A batch with room to spare was the last. */
static int send_all(struct call *call, struct search *search, void (*read)(void *context),
		    struct error *err)
{
	for (bool more = true; more && search->left > 0 && search->span.high > 0;) {
		if (read_apart(search, read, err) < 0)
			return -1;
		more = !has_room(search);
		if (search->count > 0 && send_batch(call, search, err) < 0)
			return -1;
	}
	forget_batch(search);
	return 0;
}

/* Ends with an empty batch, which tells a follower that the past is over. */
static int send_past(struct call *call, struct search *search, struct error *err)
{
	const AuditCall *wanted = search->filter.wanted;
	const bool by_id = wanted->after || wanted->first || wanted->before;

	if (by_id) {
		search->backward = wanted->last > 0;
		search->left = wanted->first ?: wanted->last ?: UINT64_MAX;
		search->span.low = (int64_t)MIN(wanted->after, (uint64_t)search->span.high) + 1;
		if (wanted->before)
			search->span.high =
				(int64_t)MIN(wanted->before - 1, (uint64_t)search->span.high);
	} else if (wanted->last > 0 && read_apart(search, go_back, err) < 0) {
		return -1;
	}
	if (send_all(call, search, by_id ? read_by_id : read_by_time, err) < 0)
		return -1;
	return send_batch(call, search, err);
}

/* Until the client goes, or no longer belongs to the tenant. */
static int follow(struct call *call, struct search *search, struct error *err)
{
	while (call_wait(call, NULL, NO_EVENT, deadline_in(FOLLOW_MS), err) == 0 &&
	       dispatch_choose_tenant(call, err) == 0) {
		trails_take_in(search->filter.tenant);
		search->span = (struct audit_span){ search->span.high + 1, audit_last_id };
		search->time_ns = search->filter.wanted->since_ns;
		if (search->span.low <= search->span.high &&
		    send_all(call, search, read_by_id, err) < 0)
			break;
	}
	return -1;
}

/* One record tells whose it is, however many there are. */
static bool has_records(const char *tenant, const char *sandbox)
{
	return store_number("SELECT ?1 IN ('', tenant) FROM audit WHERE sandbox = ?2 LIMIT 1",
			    SQL_VALUES(SQL_TEXT(tenant), SQL_TEXT(sandbox)));
}

static bool lists_too_many(const char *list)
{
	size_t count = 1;

	for (; *list; list++)
		count += *list == ',';
	return count > AUDIT_MAX_CHOICES;
}

static int check_call(const AuditCall *wanted, struct error *err)
{
	if (wanted->last && (wanted->first || (wanted->after && !wanted->before)))
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"`last` does not go with `first`, nor with `after` unless there is `before`");
	if (wanted->follow && (wanted->first || wanted->before))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "`follow` does not go with `first` or `before`");
	if (lists_too_many(wanted->operation) || lists_too_many(wanted->outcome))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "list at most %d operations, and as many outcomes", AUDIT_MAX_CHOICES);
	return 0;
}

/* A sandbox's records outlive it, so an id that is not in use is only a filter. */
int call_audit(struct call *call, struct error *err)
{
	const AuditCall *wanted = call->request->audit;
	struct instance *named = registry_find(call, call->request->sandbox);
	const char *tenant = call->admin ? "" : call->grants->tenant;
	const char *sandbox = named ? named->view->id : call->request->sandbox;
	__attribute__((cleanup(search_done))) struct search search = {
		.filter = { tenant, sandbox, call->request->agent, wanted },
		.time_ns = wanted->since_ns,
		.left = UINT64_MAX,
	};

	if (check_call(wanted, err) < 0)
		return -1;
	if (!named && *tokens_confinement(call))
		return audit_no_record(sandbox, err);
	if (named)
		instance_enter(named, call, false);
	trails_take_in(tenant);
	if (!named && *sandbox && !has_records(tenant, sandbox))
		return audit_no_record(sandbox, err);
	search.span.high = audit_last_id;
	if (send_past(call, &search, err) < 0)
		return -1;
	return wanted->follow ? follow(call, &search, err) : 0;
}
