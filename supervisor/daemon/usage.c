#include "supervisor/daemon/usage.h"

#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/samples.h"
#include "supervisor/daemon/store.h"
#include "supervisor/daemon/tokens.h"

#include <sys/param.h>

#define BATCH 500

/* A keeper that has not mounted the volume does not know how full it is. */
void usage_store(const char *tenant, const char *sandbox, const Usage *usage)
{
	store_change("INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)"
		     " ON CONFLICT DO UPDATE SET run = max(run, ?4), cpu = max(cpu, ?5),"
		     " peak = max(peak, ?6), disk = iif(?7 AND ?4 >= run, ?7, disk),"
		     " sent = max(sent, ?8), received = max(received, ?9)",
		     SQL_VALUES(SQL_TEXT(tenant), SQL_TEXT(sandbox), SQL_NUMBER(usage->since_ns),
				SQL_NUMBER(usage->run_us), SQL_NUMBER(usage->cpu_us),
				SQL_NUMBER(usage->peak_memory), SQL_NUMBER(usage->disk),
				SQL_NUMBER(usage->sent & (UINT64_MAX >> 12)),
				SQL_NUMBER(usage->received & (UINT64_MAX >> 12))));
}

int usage_update(struct instance *instance, struct error *err)
{
	auto_message Reply *reply = NULL;
	Request request = REQUEST__INIT;

	instance->measured_at = deadline_in(0);
	if (instance->sandbox.keeper < 0)
		return 0;
	request.operation_case = REQUEST__OPERATION_MEASURE;
	if (keeping_ask(instance, &request, &reply, NULL, err) < 0)
		return -1;
	instance->memory = reply->usage->memory;
	samples_add(instance, reply->usage);
	store_begin();
	usage_store(instance->view->tenant, instance->view->id, reply->usage);
	return store_commit(err);
}

uint64_t usage_last_disk(const struct instance *instance)
{
	return (uint64_t)store_number(
		"SELECT disk FROM usage WHERE tenant = ? AND sandbox = ? AND disk"
		" ORDER BY since DESC",
		SQL_VALUES(SQL_TEXT(instance->view->tenant), SQL_TEXT(instance->view->id)));
}

#define FOLDED                                                                \
	" FROM usage WHERE tenant = ?1 AND sandbox > ?2 AND sandbox <= ?3"    \
	" AND NOT EXISTS (SELECT 1 FROM audit WHERE sandbox = usage.sandbox)" \
	" AND sandbox NOT IN (SELECT id FROM sandboxes)"

/* By ranges of ids, which are random hexadecimal, so that no step is long. */
void usage_fold(const char *tenant)
{
	char from[3] = "", to[3];
	struct error ignored;

	trails_take_in(tenant); /* Last figures that came after the folding would count twice. */
	for (unsigned step = 1; step <= 256; step++, fiber_sleep(0)) {
		const struct value *range =
			SQL_VALUES(SQL_TEXT(tenant), SQL_TEXT(from), SQL_TEXT(to));

		(void)snprintf(to, sizeof to, step < 256 ? "%02x" : "z", step & 0xff);
		store_begin();
		store_change(
			"INSERT INTO usage SELECT ?1, '', 0, sum(run), sum(cpu), max(peak), 0,"
			" sum(sent), sum(received)" FOLDED " GROUP BY tenant"
			" ON CONFLICT DO UPDATE SET run = run + excluded.run, cpu = cpu + excluded.cpu,"
			" peak = max(peak, excluded.peak), sent = sent + excluded.sent,"
			" received = received + excluded.received",
			range);
		store_change("DELETE" FOLDED, range);
		(void)store_commit(&ignored);
		memcpy(from, to, sizeof from);
	}
}

struct row {
	char tenant[NAME_MAX_LENGTH + 1], sandbox[NAME_MAX_LENGTH + 1];
	Usage usage;
	uint64_t stored;
};

struct listing {
	struct reader reader;
	const char *tenant, *sandbox; /* Empty for all. */
	struct sandbox launchers[2];  /* Their replies list what is stored, by kind. */
	struct row from, total, rows[BATCH];
	size_t count; /* BATCH if there may be more, which then follow `from`. */
};

static void listing_done(struct listing **listing)
{
	if (!*listing)
		return;
	store_reader_done(&(*listing)->reader);
	for (size_t kind = 0; kind < ARRAY_LEN((*listing)->launchers); kind++)
		sandbox_done(&(*listing)->launchers[kind]);
	free(*listing);
}

static void read_batch(void *context)
{
	struct listing *listing = context;
	const bool first = listing->count == 0, one = *listing->sandbox;
	const struct row *last = &listing->from;
	/* Every name sorts before "~". */
	sqlite3_stmt *rows = store_read_apart(
		&listing->reader,
		"SELECT tenant, sandbox, sum(run), sum(cpu), max(peak),"
		" (SELECT disk FROM usage AS later WHERE later.tenant = usage.tenant AND"
		" later.sandbox = usage.sandbox AND disk ORDER BY since DESC),"
		" total(sent), total(received), min(since) FROM usage"
		" WHERE (tenant, sandbox) BETWEEN (?1, ?2) AND (?3, ?4) AND ?5 IN ('', sandbox)"
		" AND (?6 OR tenant != ?1 OR sandbox != ?2)"
		" GROUP BY tenant, sandbox ORDER BY tenant, sandbox",
		SQL_VALUES(SQL_TEXT(first ? listing->tenant : last->tenant),
			   SQL_TEXT(first ? listing->sandbox : last->sandbox),
			   SQL_TEXT(*listing->tenant ? listing->tenant : "~"),
			   SQL_TEXT(one ? listing->sandbox : "~"), SQL_TEXT(listing->sandbox),
			   SQL_NUMBER(first)));

	for (listing->count = 0; listing->count < BATCH && store_next(rows); listing->count++) {
		struct row *row = &listing->rows[listing->count];
		uint64_t *const counts[] = { &row->usage.run_us,      &row->usage.cpu_us,
					     &row->usage.peak_memory, &row->usage.disk,
					     &row->usage.sent,	      &row->usage.received };

		*row = (struct row){ .usage = USAGE__INIT };
		(void)strncat(row->tenant, store_text(rows, 0), NAME_MAX_LENGTH);
		(void)strncat(row->sandbox, store_text(rows, 1), NAME_MAX_LENGTH);
		for (int i = 0; i < (int)ARRAY_LEN(counts); i++)
			*counts[i] = (uint64_t)sqlite3_column_int64(rows, 2 + i);
		row->usage.since_ns = sqlite3_column_int64(rows, 8);
	}
}

static int send_row(struct call *call, struct row *row, struct error *err)
{
	UsageLine line = USAGE_LINE__INIT, *list = &line;
	Answer answer = ANSWER__INIT;

	line.tenant = row->tenant;
	line.sandbox = row->sandbox;
	line.usage = &row->usage;
	line.stored = row->stored;
	answer.usage = &list;
	answer.n_usage = 1;
	return call_send(call, &answer, NULL, err);
}

/* The rest is worth showing even if a launcher cannot say. */
static void find_stored(struct call *call, struct listing *listing)
{
	struct error ignored;

	for (size_t kind = 0; kind < ARRAY_LEN(listing->launchers); kind++)
		if (stored_list(&listing->launchers[kind], listing->tenant, (StoredKind)kind, "",
				&ignored) < 0)
			call->answer.notice = "snapshots and named workspaces could not be counted";
}

static uint64_t count_stored(const struct listing *listing, const char *tenant)
{
	uint64_t size = 0;

	for (size_t kind = 0; kind < ARRAY_LEN(listing->launchers); kind++) {
		const Reply *reply = listing->launchers[kind].reply;

		for (size_t i = 0; reply && i < reply->n_stored; i++)
			size += streq(reply->stored[i]->tenant, tenant) ? reply->stored[i]->size
									: 0;
	}
	return size;
}

static int send_total(struct call *call, struct listing *listing, struct error *err)
{
	return *listing->total.tenant && !*listing->sandbox ? send_row(call, &listing->total, err)
							    : 0;
}

/* A tenant's memory and disk are those of the sandboxes that it has now. */
static int add_row(struct call *call, struct listing *listing, struct row *row, struct error *err)
{
	const struct instance *instance;
	Usage *total = &listing->total.usage;

	if (!streq(row->tenant, listing->total.tenant)) {
		if (send_total(call, listing, err) < 0)
			return -1;
		listing->total = (struct row){ .usage = USAGE__INIT,
					       .stored = count_stored(listing, row->tenant) };
		(void)stpcpy(listing->total.tenant, row->tenant);
	}
	instance = registry_by_id(row->sandbox);
	row->usage.memory = instance && instance->sandbox.keeper >= 0 ? instance->memory : 0;
	total->run_us += row->usage.run_us;
	total->cpu_us += row->usage.cpu_us;
	total->memory += row->usage.memory;
	total->peak_memory = MAX(total->peak_memory, row->usage.peak_memory);
	total->disk += instance && instance->view->state != LOST ? row->usage.disk : 0;
	total->sent += row->usage.sent;
	total->received += row->usage.received;
	return *row->sandbox ? send_row(call, row, err) : 0;
}

/* One that is in the middle of something shows what was last measured. */
static int refresh(struct call *call, struct instance *instance, struct error *err)
{
	auto_locked struct instance *locked =
		instance->lock.held ? NULL : instance_lock(instance, call, err);

	if (locked)
		(void)usage_update(locked, err);
	return 0;
}

static int send_rows(struct call *call, struct listing *listing, struct error *err)
{
	do {
		fiber_offload(read_batch, listing);
		if (store_reader_check(&listing->reader, err) < 0)
			return -1;
		for (size_t i = 0; i < listing->count; i++)
			if (add_row(call, listing, &listing->rows[i], err) < 0)
				return -1;
		listing->from = listing->rows[BATCH - 1];
	} while (listing->count == BATCH);
	return send_total(call, listing, err);
}

static int answer_totals(struct call *call, struct error *err)
{
	__attribute__((cleanup(listing_done))) struct listing *listing = calloc(1, sizeof *listing);
	struct instance *named = registry_find(call, call->request->sandbox);

	if (!listing)
		return no_memory(err);
	listing->launchers[0] = listing->launchers[1] = (struct sandbox)SANDBOX_NONE;
	if (!named && *tokens_confinement(call))
		return audit_no_record(call->request->sandbox, err);
	listing->tenant = call->admin ? "" : call->grants->tenant;
	listing->sandbox = call->request->sandbox;
	if (named) {
		instance_enter(named, call, false);
		listing->tenant = named->view->tenant;
		listing->sandbox = named->view->id;
		(void)refresh(call, named, err);
	} else if (!*listing->sandbox && registry_each(call, refresh, err) < 0) {
		return -1;
	}
	if (!*listing->sandbox)
		find_stored(call, listing);
	trails_take_in(listing->tenant);
	if (send_rows(call, listing, err) < 0)
		return -1;
	return named || !*listing->sandbox || listing->count > 0
		       ? 0
		       : audit_no_record(listing->sandbox, err);
}

int call_usage(struct call *call, struct error *err)
{
	const char *sandbox = call->request->sandbox;
	struct instance *instance;

	if (!call->request->usage->history)
		return answer_totals(call, err);
	if (!*sandbox)
		return fail(err, ERR_INVALID_ARGUMENT, "a history is one sandbox's; name it");
	if (!(instance = registry_find(call, sandbox)))
		return dispatch_no_sandbox(call->request, err);
	instance_enter(instance, call, false);
	return samples_answer(call, err);
}
