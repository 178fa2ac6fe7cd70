/*
 * A page may make hundreds of connections. The first is recorded at once, and those like it that
 * follow are counted, for one more record.
 */
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/ports.h"

#define TALLY_MS 10000
#define MAX_TALLIES 16 /* Past this, each connection has its own record. */

struct port_tally {
	struct instance *instance;
	AuditRecord *entry;
	LIST_ENTRY(port_tally) link;
};

static bool is_like(const AuditRecord *one, const AuditRecord *other)
{
	return one->port == other->port && one->uid == other->uid &&
	       streq(one->token, other->token) && streq(one->agent, other->agent) &&
	       streq(one->outcome, other->outcome) && streq(one->approval, other->approval);
}

static void tally_free(struct port_tally *tally)
{
	frame_message_free(&tally->entry);
	instance_drop(&tally->instance);
	free(tally);
}

static void close_later(void *context)
{
	struct port_tally *tally = context;

	if (!tally->instance->gone)
		(void)fiber_wait(&tally->instance->ports.ended, NULL, 0, deadline_in(TALLY_MS));
	LIST_REMOVE(tally, link);
	if (tally->entry->count > 0)
		audit_record(tally->entry);
	tally_free(tally);
}

static void open_tally(struct instance *instance, const AuditRecord *entry)
{
	struct port_tally *tally = calloc(1, sizeof *tally);

	if (!tally)
		return;
	*tally = (struct port_tally){ instance_keep(instance), message_copy(&entry->base) };
	if (tally->entry && fiber_start(close_later, tally) == 0)
		LIST_INSERT_HEAD(&instance->ports.tallies, tally, link);
	else
		tally_free(tally);
}

void ports_record(struct call *call, const char *outcome)
{
	struct port_tally *tally;
	unsigned n_tallies = 0;

	call->entry.outcome = (char *)outcome;
	LIST_FOREACH(tally, &call->instance->ports.tallies, link) {
		if (is_like(tally->entry, &call->entry)) {
			tally->entry->count++;
			call->entry.operation = NULL;
			return;
		}
		n_tallies++;
	}
	if (n_tallies < MAX_TALLIES)
		open_tally(call->instance, &call->entry);
	audit_finish(call, outcome);
}
