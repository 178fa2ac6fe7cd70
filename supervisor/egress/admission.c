/*
 * Applying the rules to connections: at the SYN, again to the name in the client's first bytes, and
 * to both once more when the rules change.
 */
#include "supervisor/egress/flow.h"

#include <stdio.h>

#define MOMENT_MS 200	  /* For more bytes, when too few have come to tell the protocol. */
#define GREETING_MS 60000 /* For the rest of a ClientHello or of a request's headers. */
#define GLANCE (4 * KIB)  /* Enough for an ordinary ClientHello or request. */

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

static bool denies_names(void)
{
	return broker.rules->n_deny > 0 || (broker.narrowing && broker.narrowing->n_deny > 0);
}

/*
 * An address that names led to is judged by them, and one that is allowed will do. The flow's own
 * comes first, if it has one already: its pin may have been pushed out since.
 */
static struct verdict judge_destination(struct flow *flow, struct question *ret_question)
{
	struct question question = question_of(flow, NULL);
	struct verdict verdict = broker_decide(&question);
	size_t cursor = 0;
	const char *name = flow->name[0] ? flow->name : pins_next(question.address, &cursor);

	flow->to_host_port = verdict.reason == ALLOWED_HOST_PORT;
	if (!verdict.allowed)
		flow->scrutiny = PINNED_NAME;
	else
		flow->scrutiny = denies_names() && !flow->to_host_port ? UNDENIED_NAME : ANY_NAME;
	if (is_host_alias(&verdict))
		name = HOST_ALIAS_NAME;
	for (; name; name = pins_next(question.address, &cursor)) {
		struct question named = question_of(flow, name);
		struct verdict by_name = broker_decide(&named);

		if (by_name.allowed || !question.name) {
			question = named;
			verdict = by_name;
		}
		if (verdict.allowed)
			break;
	}
	*ret_question = question;
	return verdict;
}

bool admission_connect(struct flow *flow)
{
	struct question question;
	struct verdict verdict;

	if (!is_from_sandbox(&flow->syn)) {
		admission_note(flow, "denied", "its source address is not the sandbox's");
		return false;
	}
	flow->host_owns = host_owns(&flow->syn.destination);
	verdict = judge_destination(flow, &question);
	journal_verdict("connect", &question, &verdict);
	(void)snprintf(flow->name, sizeof flow->name, "%s", question.name ? question.name : "");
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

static bool admit_name(const struct flow *flow, bool is_new)
{
	const char *name = flow->asked;
	struct question question = question_of(flow, name);
	struct verdict verdict = broker_decide(&question);
	bool other = !streq(name, flow->name);

	if (verdict.allowed && flow->scrutiny == PINNED_NAME && other &&
	    !pins_has(question.address, name)) {
		journal_note(
			"connect", "denied", &question,
			"the client asked for this name at an address that it had not resolved it to");
		return false;
	}
	if (!verdict.allowed || (is_new && *name && other))
		journal_verdict("connect", &question, &verdict);
	return verdict.allowed;
}

static bool admit_greeting(const struct flow *flow, bool is_new)
{
	enum greeting greeting = flow->greeting;

	if (greeting == GREETING_NAMED && (flow->asked[0] || flow->scrutiny == PINNED_NAME))
		return admit_name(flow, is_new);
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

static void remember(struct flow *flow, enum greeting greeting, const struct host *host)
{
	flow->greeting = greeting;
	if (greeting == GREETING_NAMED)
		memcpy(flow->asked, host->name, sizeof flow->asked);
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
	remember(flow, greeting, &host);
	if (greeting != GREETING_UNLIKELY && !admit_greeting(flow, true))
		return false;
	flow_set_deadline(flow, NO_DEADLINE);
	opening->partial = false;
	opening->judged = greeting != GREETING_UNLIKELY;
	opening->released = opening->size;
	return true;
}

void admission_glance(struct flow *flow)
{
	uint8_t bytes[GLANCE];
	ssize_t size = recv(flow->ends[INNER].watch.fd, bytes, sizeof bytes, MSG_PEEK);
	struct host host;

	flow->unheld = true;
	if (size > 0)
		remember(flow, greeting_read(bytes, (size_t)size, &host), &host);
}

/* It may have asked for any name, so it stays only if none that leads there is refused. */
static bool admit_unknown_greeting(const struct flow *flow)
{
	bool allowed = flow->scrutiny != PINNED_NAME;
	size_t cursor = 0;

	for (const char *name; allowed && (name = pins_next(&flow->syn.destination, &cursor));) {
		struct question question = question_of(flow, name);

		allowed = broker_decide(&question).allowed;
	}
	if (!allowed)
		admission_note(
			flow, "denied",
			"the rules set with `cubby network` depend on the name that it asked for, which was not seen; connect again");
	return allowed;
}

bool admission_review(struct flow *flow)
{
	struct question question;
	struct verdict verdict = judge_destination(flow, &question);

	if (!verdict.allowed) {
		journal_verdict("connect", &question, &verdict);
		return false;
	}
	if (flow->scrutiny == ANY_NAME)
		return true;
	if (flow->greeting >= GREETING_OTHER)
		return admit_greeting(flow, false);
	return !flow->unheld || admit_unknown_greeting(flow);
}
