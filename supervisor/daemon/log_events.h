/* Which records and which failures an admin hears of, and how urgently. */
#pragma once

#include "supervisor/daemon/client.h"
#include "supervisor/daemon/log.h"

/* One of cubbyd's own. */
void log_record(const AuditRecord *record);

void log_failure(const struct call *call, const struct error *err);

/* Something that was due for a sandbox, and could not be done. */
void log_sandbox_trouble(const char *id, const char *tenant, const struct error *err);
