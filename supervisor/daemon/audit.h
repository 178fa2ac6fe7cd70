/* The audit trail: what cubbyd did, and what it has taken in from the launcher's own. */
#pragma once

#include "supervisor/daemon/instance.h"

/* audit.c */

extern int64_t audit_last_id;
extern uint64_t audit_bytes_added;

/* The first is part of a transaction, and the second is one. Both fill in a missing time. */
void audit_insert(const AuditRecord *entry);
void audit_record(const AuditRecord *entry);

/* What the daemon did to a sandbox, or found, with nobody asking. */
void audit_own(const struct instance *instance, const char *operation, const char *reason);

/* Stores the call's record ahead of its effect, in case the daemon dies before audit_finish(). */
int audit_intend(struct call *call, struct error *err) must_check;

/* Writes the call's record, unless that has been done or it has none. */
void audit_finish(struct call *call, const char *outcome);

/* Turns the last daemon's intents into records. */
int audit_recover(struct error *err) must_check;

static inline int audit_no_record(const char *sandbox, struct error *err)
{
	return fail(err, ERR_NOT_FOUND,
		    "there is no record of a sandbox \"%.80s\"; `cubby usage` lists yours",
		    sandbox);
}

/* trails.c */

int trails_start(void) must_check;

/* Takes in all that the launcher has written so far: for one tenant, or with "" for all. */
void trails_take_in(const char *tenant);

/* retention.c */

int retention_start(void) must_check;
