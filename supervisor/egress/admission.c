/* Applying the rules to connections: at the SYN, and again to the name in the client's first bytes.
 */
#include "supervisor/egress/flow.h"

#include "supervisor/egress/greeting.h"

#include <stdio.h>

#define MOMENT_MS 200	  /* For more bytes, when too few have come to tell the protocol. */
#define GREETING_MS 60000 /* For the rest of a ClientHello or of a request's headers. */

static struct question question_of(const struct flow *flow, const char *name)
{
	return (struct question){ name && *name ? name : NULL, &flow->syn.destination,
				  flow->syn.port, flow->host_owns };
}

void admission_note(const struct flow *flow, const char *outcome, const char *reason)
{
	struct question question = question_of(flow, flow->name);

	journal_note("connect", outcome, &question, reason);
}

static bool is_from_sandbox(const struct packet *packet)
{
	const char *text = packet->ipv6 ? SANDBOX_IPV6 : SANDBOX_IPV4;
	struct address own;

	return address_parse(text, strlen(text), &own) && address_equal(&own, &packet->source);
}

static bool is_host_alias(const struct verdict *verdict)
{
	return verdict->reason == ALLOWED_HOST_PORT || verdict->reason == REFUSED_HOST_PORT;
}

/* An address that names led to is judged by them, and one that is allowed will do. */
bool admission_connect(struct flow *flow)
{
	struct question question;
	struct verdict by_address, verdict;
	const char *name;
	size_t cursor = 0;

	if (!is_from_sandbox(&flow->syn)) {
		admission_note(flow, "denied", "its source address is not the sandbox's");
		return false;
	}
	flow->host_owns = host_owns(&flow->syn.destination);
	question = question_of(flow, NULL);
	verdict = by_address = verdict_decide(broker.rules, &question);
	if (is_host_alias(&verdict))
		question.name = HOST_ALIAS_NAME;
	while ((!question.name || !verdict.allowed) &&
	       (name = pins_next(&flow->syn.destination, &cursor))) {
		struct question named = question_of(flow, name);
		struct verdict by_name = verdict_decide(broker.rules, &named);

		if (by_name.allowed || !question.name) {
			question = named;
			verdict = by_name;
		}
	}
	journal_verdict("connect", &question, &verdict);
	(void)snprintf(flow->name, sizeof flow->name, "%s", question.name ? question.name : "");
	flow->to_host_port = verdict.reason == ALLOWED_HOST_PORT;
	if (!by_address.allowed)
		flow->scrutiny = PINNED_NAME;
	else if (broker.rules->n_deny > 0 && !flow->to_host_port)
		flow->scrutiny = UNDENIED_NAME;
	return verdict.allowed;
}

/* The kernel has refused it already. */
void admission_datagram(const struct packet *packet)
{
	struct question question = { pins_next(&packet->destination, &(size_t){ 0 }),
				     &packet->destination, packet->port };

	journal_note(
		"send", "denied", &question,
		"no rule can allow UDP; only TCP, and DNS to the sandbox's own resolver, go out");
}

static bool admit_name(const struct flow *flow, const char *name)
{
	struct question question = question_of(flow, name);
	struct verdict verdict = verdict_decide(broker.rules, &question);

	if (verdict.allowed && flow->scrutiny == PINNED_NAME && !pins_has(question.address, name)) {
		journal_note(
			"connect", "denied", &question,
			"the client asked for this name at an address that it had not resolved it to");
		return false;
	}
	if (!verdict.allowed || (*name && !streq(name, flow->name)))
		journal_verdict("connect", &question, &verdict);
	return verdict.allowed;
}

static bool admit_greeting(const struct flow *flow, enum greeting greeting, const struct host *host)
{
	if (greeting == GREETING_NAMED && (host->name[0] || flow->scrutiny == PINNED_NAME))
		return admit_name(flow, host->name);
	if (greeting == GREETING_MALFORMED)
		admission_note(
			flow, "denied",
			"its ClientHello or HTTP request is malformed, ambiguous or unfinished");
	else if (greeting == GREETING_NAMELESS && flow->scrutiny == PINNED_NAME)
		admission_note(
			flow, "denied",
			"it is allowed by name, and the client sent no SNI or Host; make it send one, or put the address in `allow_cidrs`");
	else
		return true;
	return false;
}

bool admission_opening(struct flow *flow, bool at_eof)
{
	struct opening *opening = flow->opening;
	struct host host;
	enum greeting greeting = greeting_read(opening->bytes, opening->size, &host);

	if (at_eof && greeting < GREETING_OTHER)
		greeting = greeting == GREETING_PARTIAL ? GREETING_MALFORMED : GREETING_OTHER;
	if (greeting == GREETING_POSSIBLE || greeting == GREETING_PARTIAL) {
		if (!opening->partial)
			flow_set_deadline(flow,
					  deadline_in(greeting == GREETING_PARTIAL ? GREETING_MS
										   : MOMENT_MS));
		opening->partial = greeting == GREETING_PARTIAL;
		return true;
	}
	if (greeting != GREETING_UNLIKELY && !admit_greeting(flow, greeting, &host))
		return false;
	flow_set_deadline(flow, NO_DEADLINE);
	opening->partial = false;
	opening->judged = greeting != GREETING_UNLIKELY;
	opening->released = opening->size;
	return true;
}
