#include "supervisor/daemon/usage.h"

#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/samples.h"

/* A keeper that has not mounted the volume does not know how full it is. */
void usage_store(const char *tenant, const char *sandbox, const Usage *usage)
{
	struct instance *instance = registry_by_id(sandbox);

	if (instance)
		instance->disk_known = false;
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

uint64_t usage_last_disk(struct instance *instance)
{
	if (!instance->disk_known)
		instance->disk = (uint64_t)store_number(
			"SELECT disk FROM usage WHERE tenant = ? AND sandbox = ? AND disk"
			" ORDER BY since DESC",
			SQL_VALUES(SQL_TEXT(instance->view->tenant), SQL_TEXT(instance->view->id)));
	instance->disk_known = true;
	return instance->disk;
}

uint64_t usage_last_memory(const struct instance *instance)
{
	return instance->sandbox.keeper >= 0 ? instance->memory : 0;
}

/* By ranges of ids, which are random hexadecimal, so that no step is long. */
void usage_fold(const char *tenant)
{
	char from[3] = "", to[3];
	struct error ignored;

	trails_take_in(tenant); /* Last figures that came after the folding would count twice. */
	for (unsigned step = 1; step <= 256; step++, fiber_sleep(0)) {
		(void)snprintf(to, sizeof to, step < 256 ? "%02x" : "z", step & 0xff);
		store_begin();
		store_change("DELETE FROM usage WHERE tenant = ? AND sandbox > ? AND sandbox <= ?"
			     " AND NOT EXISTS (SELECT 1 FROM audit WHERE sandbox = usage.sandbox)"
			     " AND sandbox NOT IN (SELECT id FROM sandboxes)",
			     SQL_VALUES(SQL_TEXT(tenant), SQL_TEXT(from), SQL_TEXT(to)));
		(void)store_commit(&ignored);
		memcpy(from, to, sizeof from);
	}
}

Usage usage_from_row(sqlite3_stmt *row)
{
	Usage usage = USAGE__INIT;
	uint64_t *const counts[] = { &usage.run_us, &usage.cpu_us, &usage.peak_memory,
				     &usage.disk,   &usage.sent,   &usage.received };

	for (int i = 0; i < (int)ARRAY_LEN(counts); i++)
		*counts[i] = (uint64_t)sqlite3_column_int64(row, 1 + i);
	usage.since_ns = sqlite3_column_int64(row, 7);
	return usage;
}

/* Moves `tenant` on to the next that has used anything. Every name sorts before "~". */
static bool next_total(const char *only, char tenant[NAME_MAX_LENGTH + 1], Usage *ret)
{
	auto_rows sqlite3_stmt *rows = store_query(
		"SELECT tenant, run, cpu, peak, 0, sent, received, 0 FROM usage_totals"
		" WHERE tenant >= max(?1, ?2) AND tenant != ?2 AND tenant <= iif(?1 = '', '~', ?1)"
		" ORDER BY tenant LIMIT 1",
		SQL_VALUES(SQL_TEXT(only), SQL_TEXT(tenant)));

	if (!store_next(rows))
		return false;
	*ret = usage_from_row(rows);
	(void)snprintf(tenant, NAME_MAX_LENGTH + 1, "%s", store_text(rows, 0));
	return true;
}

/* A tenant's memory and disk are those of the sandboxes that it has now. */
static void add_present(const char *tenant, Usage *total)
{
	struct instance *instance;

	TAILQ_FOREACH(instance, &registry, link) {
		if (!streq(instance->view->tenant, tenant))
			continue;
		total->memory += usage_last_memory(instance);
		total->disk += instance->view->state == LOST ? 0 : usage_last_disk(instance);
	}
}

int usage_each_total(const char *only, usage_visitor *visit, void *context, struct error *err)
{
	char tenant[NAME_MAX_LENGTH + 1] = "";

	for (Usage total; next_total(only, tenant, &total); fiber_sleep(0)) {
		UsageLine line = USAGE_LINE__INIT;

		add_present(tenant, &total);
		line.tenant = tenant;
		line.usage = &total;
		if (visit(context, &line, err) < 0)
			return -1;
	}
	return 0;
}
