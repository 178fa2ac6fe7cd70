/*
 * Every decision is recorded, but a flood must not cost the host's disk. The first of its kind goes
 * to the keeper at once; repeats within a second go as one count; and past MAX_KINDS in a second,
 * so do the rest of each outcome. Connections that were made have an allowance of their own, so
 * that noise cannot hide them.
 */
#include "supervisor/egress/broker.h"

#include <stdio.h>

#define WINDOW_MS 1000
#define MAX_KINDS 200
#define OTHERS "(others)"

static struct kind {
	const char *operation, *outcome;
	char destination[HOST_TEXT], address[ADDRESS_TEXT];
	char *reason;
	uint64_t unsent;
} kinds[2 * MAX_KINDS + 16]; /* With room for the others of every operation and outcome. */

static size_t n_kinds, n_by_class[2];
static int64_t window_end = NO_DEADLINE;

static void send_count(struct kind *kind)
{
	AuditRecord entry = AUDIT_RECORD__INIT;
	EgressEvent event = EGRESS_EVENT__INIT;

	entry.operation = (char *)kind->operation;
	entry.outcome = (char *)kind->outcome;
	entry.destination = kind->destination;
	entry.address = kind->address;
	entry.reason = kind->reason;
	entry.count = kind->unsent;
	event.decision = &entry;
	if (kind->unsent > 0)
		keeper_tell(&event);
	kind->unsent = 0;
}

static struct kind *find(const struct kind *wanted)
{
	for (struct kind *kind = kinds; kind < kinds + n_kinds; kind++)
		if (streq(kind->destination, wanted->destination) &&
		    streq(kind->address, wanted->address) &&
		    streq(kind->operation, wanted->operation) &&
		    streq(kind->outcome, wanted->outcome))
			return kind;
	return NULL;
}

static void describe(struct kind *kind, const struct question *question)
{
	struct host host = { .port = question->port };

	if (question->name)
		(void)snprintf(host.name, sizeof host.name, "%s", question->name);
	if (question->address)
		host.address = *question->address;
	(void)host_format(&host, kind->destination);
	if (question->name && question->address)
		(void)address_format(question->address, kind->address);
}

void journal_note(const char *operation, const char *outcome, const struct question *question,
		  const char *reason)
{
	struct kind wanted = { operation, outcome }, *kind;
	size_t *n_alike = &n_by_class[streq(operation, "connect") && streq(outcome, "ok")];

	describe(&wanted, question);
	kind = find(&wanted);
	if (!kind && *n_alike >= MAX_KINDS) {
		wanted = (struct kind){ operation, outcome, OTHERS };
		reason = "";
		kind = find(&wanted);
	}
	if (kind) {
		kind->unsent++;
		return;
	}
	window_end = earlier(window_end, deadline_in(WINDOW_MS));
	kind = &kinds[n_kinds++];
	++*n_alike;
	*kind = wanted;
	kind->reason = strdup(reason);
	kind->unsent = 1;
	send_count(kind);
	/* The command may end as soon as it is refused, and the trail must then say why. */
	if (*reason && !streq(outcome, "ok"))
		keeper_catch_up();
}

void journal_verdict(const char *operation, const struct question *question,
		     const struct verdict *verdict)
{
	char reason[EXPLANATION_TEXT];

	journal_note(operation, verdict->allowed ? "ok" : "denied", question,
		     verdict_explain(broker.rules, question, verdict, reason));
}

void journal_flush(void)
{
	for (size_t i = 0; i < n_kinds; i++) {
		send_count(&kinds[i]);
		free(kinds[i].reason);
	}
	n_kinds = n_by_class[0] = n_by_class[1] = 0;
	window_end = NO_DEADLINE;
}

int64_t journal_tick(void)
{
	if (n_kinds > 0 && deadline_left_ms(window_end) == 0)
		journal_flush();
	return window_end;
}
