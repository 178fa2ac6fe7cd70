/* Reading the audit trail: in batches, and off the main thread, since a search may be long. */
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/store.h"
#include "supervisor/daemon/tokens.h"

#include <sys/param.h>

#define MAX_BATCH 1000
#define FOLLOW_MS 100

/*
 * Every statement has the same parameters. ?6 and ?7 are how far the reading has come, and ?9 is
 * where it ends. Each must mention ?10, though only BACKWARD needs it.
 */
#define SELECT "SELECT record, time, id FROM audit "
#define FILTERS                                                          \
	" (?1 = '' OR tenant = ?1) AND (?3 = '' OR agent = ?3) AND"      \
	" (?4 = '' OR operation = ?4) AND (?5 = '' OR outcome = ?5) AND" \
	" time >= ?6 AND time <= ?8 AND id <= ?9"
#define ANY_SANDBOX SELECT "INDEXED BY audit_by_time WHERE" FILTERS
#define ONE_SANDBOX SELECT "INDEXED BY audit_by_sandbox WHERE sandbox = ?2 AND" FILTERS
#define ONWARD " AND (time > ?6 OR id > ?7) AND ?10 ORDER BY time, id"
#define BACKWARD " ORDER BY time DESC, id DESC LIMIT 1 OFFSET ?10"

/* In the order of ids. No index has a sandbox's in that order, so only a few are worth sorting. */
#define BY_ID " id > ?7 AND (?2 = '' OR sandbox = ?2) AND" FILTERS " AND ?10 ORDER BY id"
#define ALL_BY_ID SELECT "NOT INDEXED WHERE" BY_ID
#define TENANT_BY_ID SELECT "INDEXED BY audit_by_tenant WHERE tenant = ?1 AND" BY_ID
#define FEW_BY_ID                                                                          \
	SELECT "NOT INDEXED WHERE id IN (SELECT id FROM audit INDEXED BY audit_by_sandbox" \
	       " WHERE sandbox = ?2 AND id > ?7) AND" BY_ID
#define FEW 10000

/* Where the first page can begin, from an index alone. */
#define START(filter) \
	"SELECT '', 0, coalesce(min(id) - 1, ?9) FROM audit " filter " time >= ?6 AND ?10"
#define ANY_START START("INDEXED BY audit_by_time WHERE")
#define ONE_START START("INDEXED BY audit_by_sandbox WHERE sandbox = ?2 AND")

struct search {
	struct reader reader;
	const AuditCall *wanted;
	const char *tenant, *sandbox, *agent;
	const char *sql;
	int64_t time_ns, id, last_id, offset;
	AuditRecord *records[MAX_BATCH];
	size_t count;
	uint64_t left; /* How many more may be sent. */
};

static void forget_batch(struct search *search)
{
	while (search->count > 0)
		frame_message_free(&search->records[--search->count]);
}

static void search_done(struct search *search)
{
	forget_batch(search);
	store_reader_done(&search->reader);
}

static void read_batch(void *context)
{
	struct search *search = context;
	const AuditCall *wanted = search->wanted;
	sqlite3_stmt *rows = store_read_apart(
		&search->reader, search->sql,
		SQL_VALUES(SQL_TEXT(search->tenant), SQL_TEXT(search->sandbox),
			   SQL_TEXT(search->agent), SQL_TEXT(wanted->operation),
			   SQL_TEXT(wanted->outcome), SQL_NUMBER(search->time_ns),
			   SQL_NUMBER(search->id),
			   SQL_NUMBER(wanted->until_ns ? wanted->until_ns : INT64_MAX),
			   SQL_NUMBER(search->last_id), SQL_NUMBER(search->offset)));

	for (size_t size = 0; search->count < MIN(MAX_BATCH, search->left) && size < BATCH_SIZE &&
			      store_next(rows);) {
		AuditRecord *record = store_message(rows, 0, &audit_record__descriptor);

		size += (size_t)sqlite3_column_bytes(rows, 0);
		search->time_ns = sqlite3_column_int64(rows, 1);
		search->id = sqlite3_column_int64(rows, 2);
		if (record)
			search->records[search->count++] = record;
	}
}

static int next_batch(struct search *search, const char *sql, int64_t offset, struct error *err)
{
	forget_batch(search);
	search->sql = sql;
	search->offset = offset;
	fiber_offload(read_batch, search);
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

/* Ends with an empty batch, which tells a follower that the past is over. */
static int send_past(struct call *call, struct search *search, struct error *err)
{
	const bool one = *search->sandbox;

	if (search->wanted->last > 0 &&
	    next_batch(search, one ? ONE_SANDBOX BACKWARD : ANY_SANDBOX BACKWARD,
		       search->wanted->last, err) < 0)
		return -1;
	do {
		if (next_batch(search, one ? ONE_SANDBOX ONWARD : ANY_SANDBOX ONWARD, 1, err) < 0 ||
		    send_batch(call, search, err) < 0)
			return -1;
	} while (search->count > 0);
	return 0;
}

/* From search->id to search->last_id. */
static int send_by_id(struct call *call, struct search *search, bool few, struct error *err)
{
	const char *sql = few ? FEW_BY_ID : *search->tenant ? TENANT_BY_ID : ALL_BY_ID;

	while (search->id < search->last_id && search->left > 0) {
		search->time_ns = search->wanted->since_ns;
		if (next_batch(search, sql, 1, err) < 0)
			return -1;
		if (search->count == 0)
			break;
		if (send_batch(call, search, err) < 0)
			return -1;
	}
	return 0;
}

/* Like send_past(), it ends with an empty batch. */
static int send_page(struct call *call, struct search *search, struct error *err)
{
	const bool one = *search->sandbox;
	const bool few =
		one && !store_number("SELECT 1 FROM audit WHERE sandbox = ? LIMIT 1 OFFSET ?",
				     SQL_VALUES(SQL_TEXT(search->sandbox), SQL_NUMBER(FEW)));

	search->id = (int64_t)MIN(search->wanted->after, (uint64_t)INT64_MAX);
	if (search->id == 0 && !few && (one || search->wanted->since_ns) &&
	    next_batch(search, one ? ONE_START : ANY_START, 1, err) < 0)
		return -1;
	if (send_by_id(call, search, few, err) < 0)
		return -1;
	forget_batch(search);
	return send_batch(call, search, err);
}

/* Until the client goes, or no longer belongs to the tenant. */
static int follow(struct call *call, struct search *search, struct error *err)
{
	while (call_wait(call, NULL, NO_EVENT, deadline_in(FOLLOW_MS), err) == 0 &&
	       dispatch_choose_tenant(call, err) == 0) {
		trails_take_in(search->tenant);
		search->id = search->last_id;
		search->last_id = audit_last_id;
		if (send_by_id(call, search, false, err) < 0)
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

/* A sandbox's records outlive it, so an id that is not in use is only a filter. */
int call_audit(struct call *call, struct error *err)
{
	const AuditCall *wanted = call->request->audit;
	const bool paged = wanted->after || wanted->first;
	struct instance *named = registry_find(call, call->request->sandbox);
	__attribute__((cleanup(search_done))) struct search search = {
		.wanted = wanted,
		.tenant = call->admin ? "" : call->grants->tenant,
		.sandbox = named ? named->view->id : call->request->sandbox,
		.agent = call->request->agent,
		.time_ns = wanted->since_ns,
		.left = wanted->first ? wanted->first : UINT64_MAX,
	};

	if ((paged && wanted->last) || (wanted->first && wanted->follow))
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"`last` does not go with `after` or `first`, nor `first` with `follow`");
	if (!named && *tokens_confinement(call))
		return audit_no_record(call->request->sandbox, err);
	if (named)
		instance_enter(named, call, false);
	trails_take_in(search.tenant);
	if (!named && *search.sandbox && !has_records(search.tenant, search.sandbox))
		return audit_no_record(search.sandbox, err);
	search.last_id = audit_last_id;
	if ((paged ? send_page(call, &search, err) : send_past(call, &search, err)) < 0)
		return -1;
	return wanted->follow ? follow(call, &search, err) : 0;
}
