#include "supervisor/daemon/log_events.h"

#include "supervisor/daemon/counters.h"

static const struct kind {
	const char *operation, *outcome, *event;
	int level;
	const char *text;
} kinds[] = {
	{ "create", "ok", "create", LOG_INFO, "created" },
	{ "stop", "ok", "stop", LOG_INFO, "stopped" },
	{ "pause", "ok", "pause", LOG_INFO, "paused" },
	{ "resume", "ok", "resume", LOG_INFO, "resumed" },
	{ "reset", "ok", "reset", LOG_INFO, "reset" },
	{ "expire", "ok", "expire", LOG_INFO, "expired" },
	{ "destroy", "ok", "destroy", LOG_INFO, "destroyed" },
	{ "lose", "ok", "lose", LOG_WARNING, "lost, with its files" },
	{ "exit", "out_of_memory", "out_of_memory", LOG_INFO, "a command ran out of memory" },
	{ "ask", "ok", "ask", LOG_INFO, "a call waits for approval" },
};

void log_record(const AuditRecord *record)
{
	const struct kind *kind = kinds;
	char uid[16];

	while (kind < kinds + ARRAY_LEN(kinds) && !(streq(record->operation, kind->operation) &&
						    streq(record->outcome, kind->outcome)))
		kind++;
	if (kind == kinds + ARRAY_LEN(kinds)) {
		log_event(LOG_DEBUG, "record",
			  LOG_FIELDS("sandbox", record->sandbox, "tenant", record->tenant,
				     "operation", record->operation, "outcome", record->outcome),
			  "%s: %s", record->operation, record->outcome);
		return;
	}
	(void)snprintf(uid, sizeof uid, "%u", record->uid);
	log_event(kind->level, kind->event,
		  LOG_FIELDS("sandbox", record->sandbox, "tenant", record->tenant, "template",
			     record->template_, "agent", record->agent, "uid", uid, "reason",
			     record->reason),
		  "sandbox %s of %s: %s%s%s", record->sandbox, record->tenant, kind->text,
		  *record->reason ? ": " : "", record->reason);
}

/* The other codes are the caller's own business, and their messages may repeat what it sent. */
void log_failure(const struct call *call, const struct error *err)
{
	const bool fault = err->code == ERR_INTERNAL, full = err->code == ERR_LIMIT_REACHED;
	const char *operation = counters_operation_name(call->request->operation_case);

	if (!fault && !full && (err->code != ERR_UNAVAILABLE || call->client->gone))
		return;
	log_event(fault ? LOG_ERR : LOG_WARNING,
		  fault	 ? "fault"
		  : full ? "limit_reached"
			 : "unavailable",
		  LOG_FIELDS("sandbox", call->entry.sandbox, "tenant", call->entry.tenant,
			     "operation", operation),
		  "%s%s%s failed: %s", operation, *call->entry.tenant ? " for " : "",
		  call->entry.tenant, err->message);
}

void log_sandbox_trouble(const char *id, const char *tenant, const struct error *err)
{
	log_event(LOG_WARNING, "sandbox_trouble", LOG_FIELDS("sandbox", id, "tenant", tenant),
		  "sandbox %s: %s", id, err->message);
}
