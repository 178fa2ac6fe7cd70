#include "supervisor/daemon/audit.h"

#include "supervisor/daemon/counters.h"
#include "supervisor/daemon/log_events.h"
#include "supervisor/daemon/store.h"

#define AUDIT_VERSION 1

int64_t audit_last_id;
uint64_t audit_bytes_added;

static int64_t last_intent;

static AuditRecord stamped(const AuditRecord *entry)
{
	AuditRecord copy = *entry;

	if (!copy.version) {
		copy.version = AUDIT_VERSION;
		copy.time_ns = copy.time_ns ? copy.time_ns : clock_ns(CLOCK_REALTIME);
		copy.source = "daemon";
	}
	return copy;
}

void audit_insert(const AuditRecord *given)
{
	AuditRecord entry = stamped(given);

	entry.id = (uint64_t)++audit_last_id;
	store_change("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
		     SQL_VALUES(SQL_NUMBER(entry.id), SQL_NUMBER(entry.time_ns),
				SQL_TEXT(entry.tenant), SQL_TEXT(entry.sandbox),
				SQL_TEXT(entry.agent), SQL_TEXT(entry.operation),
				SQL_TEXT(entry.outcome), SQL_MESSAGE(&entry)));
	audit_bytes_added += audit_record__get_packed_size(&entry);
	if (given->version)
		return;
	log_record(&entry);
	/* jobs.c tries a command's end until it is stored, and only then counts it. */
	if (!streq(entry.operation, "exit"))
		counters_add_record(&entry);
}

/* What has happened cannot be undone for want of a record, so the admin is told instead. */
static void commit(const AuditRecord *entry)
{
	struct error err;

	if (store_commit(&err) < 0)
		log_event(LOG_ERR, "not_recorded",
			  LOG_FIELDS("sandbox", entry->sandbox, "tenant", entry->tenant,
				     "operation", entry->operation, "outcome", entry->outcome),
			  "not recorded: %s of sandbox %s by uid %u, %s: %s", entry->operation,
			  entry->sandbox, entry->uid, entry->outcome, err.message);
}

void audit_record(const AuditRecord *entry)
{
	store_begin();
	audit_insert(entry);
	commit(entry);
}

void audit_own(const struct instance *instance, const char *operation, const char *reason)
{
	AuditRecord entry = AUDIT_RECORD__INIT;

	if (!*instance->view->tenant ||
	    (!instance->stored->acknowledged && !instance->abandoned && !instance->gone))
		return;
	entry.tenant = instance->view->tenant;
	entry.sandbox = instance->view->id;
	entry.uid = getuid();
	entry.operation = (char *)operation;
	entry.outcome = "ok";
	entry.reason = (char *)reason;
	audit_record(&entry);
}

int audit_intend(struct call *call, struct error *err)
{
	AuditRecord entry = stamped(&call->entry);

	entry.outcome = "unknown";
	entry.reason = "the daemon died during the call";
	call->intent = ++last_intent;
	store_begin();
	store_change("INSERT INTO intents VALUES (?, ?)",
		     SQL_VALUES(SQL_NUMBER(call->intent), SQL_MESSAGE(&entry)));
	return store_commit(err);
}

void audit_finish(struct call *call, const char *outcome)
{
	if (!call->entry.operation)
		return;
	call->entry.outcome = (char *)outcome;
	store_begin();
	audit_insert(&call->entry);
	if (call->intent)
		store_change("DELETE FROM intents WHERE id = ?",
			     SQL_VALUES(SQL_NUMBER(call->intent)));
	commit(&call->entry);
	call->entry.operation = NULL;
}

int audit_recover(struct error *err)
{
	auto_rows sqlite3_stmt *rows = store_query("SELECT record FROM intents ORDER BY id", NULL);

	/* No new record may get an id in a block that has been indexed. */
	audit_last_id = store_number("SELECT max(coalesce((SELECT max(id) FROM audit), 0),"
				     " coalesce((SELECT max(last_id) FROM audit_blocks), 0))",
				     NULL);
	last_intent = store_number("SELECT max(id) FROM intents", NULL);
	store_begin();
	while (store_next(rows)) {
		auto_message AuditRecord *entry = store_message(rows, 0, &audit_record__descriptor);

		if (entry)
			audit_insert(entry);
	}
	store_release(&rows);
	store_change("DELETE FROM intents", NULL);
	(void)store_commit(err); /* If that fails, they stay for the next start. */
	return 0;
}
