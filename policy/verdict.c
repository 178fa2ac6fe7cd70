#include "policy/verdict.h"

#include "policy/wiring.h"

#include <stdarg.h>
#include <stdio.h>

/* Hosts */

bool host_parse_port(const char *text, size_t length, uint16_t *ret)
{
	unsigned port = 0;

	for (const char *digit = text; digit < text + length; digit++) {
		port = port * 10 + (unsigned)(*digit - '0');
		if (*digit < '0' || *digit > '9' || port == 0 || port > UINT16_MAX)
			return false;
	}
	*ret = (uint16_t)port;
	return port != 0;
}

bool host_parse(const char *text, size_t length, struct host *ret)
{
	const char *end = text + length, *colon = memrchr(text, ':', length);
	struct host host = { 0 };
	bool valid;

	if (colon && end[-1] != ']') {
		if (!host_parse_port(colon + 1, (size_t)(end - colon - 1), &host.port))
			return false;
		length = (size_t)(colon - text);
	}
	if (memchr(text, ':', length))
		valid = text[0] == '[' && text[length - 1] == ']' &&
			address_parse(text + 1, length - 2, &host.address);
	else
		valid = name_parse(text, length, host.name) ||
			address_parse(text, length, &host.address);
	if (valid)
		*ret = host;
	return valid;
}

const char *host_format(const struct host *host, char text[HOST_TEXT])
{
	bool named = host->name[0] != '\0';
	char address[ADDRESS_TEXT];
	int length =
		snprintf(text, HOST_TEXT, named || address_is_ipv4(&host->address) ? "%s" : "[%s]",
			 named ? host->name : address_format(&host->address, address));

	if (host->port)
		(void)snprintf(text + length, HOST_TEXT - (size_t)length, ":%u", host->port);
	return text;
}

/* Finding the rule */

struct rule_list {
	NameRule *const *rules;
	size_t count;
	bool any_port; /* Then a rule for one port answers a question with none. */
};

static int compare_rule(const NameRule *rule, const char *name, NameRule__Kind kind, uint32_t port)
{
	int order = strcmp(rule->name, name);

	if (order == 0)
		order = (int)rule->kind - (int)kind;
	return order ? order : (int)rule->port - (int)port;
}

int verdict_compare_rules(const void *left, const void *right)
{
	const NameRule *a = *(NameRule *const *)left, *b = *(NameRule *const *)right;
	int order = compare_rule(a, b->name, b->kind, b->port);

	return order ? order : (a->line > b->line) - (a->line < b->line);
}

/* Among the rules of this name and kind, the first whose port is no lower than this one. */
static const NameRule *first_from(const struct rule_list *list, const char *name,
				  NameRule__Kind kind, uint16_t port)
{
	size_t low = 0, high = list->count;
	const NameRule *rule;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (compare_rule(list->rules[middle], name, kind, port) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	rule = low < list->count ? list->rules[low] : NULL;
	return rule && rule->kind == kind && streq(rule->name, name) ? rule : NULL;
}

static const NameRule *find_rule(const struct rule_list *list, const char *name,
				 NameRule__Kind kind, uint16_t port)
{
	const NameRule *rule = first_from(list, name, kind, 0);

	if (!rule || rule->port == 0 || (port == 0 && list->any_port))
		return rule;
	rule = first_from(list, name, kind, port);
	return rule && rule->port == port ? rule : NULL;
}

/* "*" if it may apply, then the name itself, then each of its parents from the nearest. */
static const NameRule *match_name(const struct rule_list *list, const struct question *question,
				  bool public)
{
	const char *name = question->name;
	const NameRule *rule = NULL;

	if (name || public)
		rule = find_rule(list, "", NAME_RULE__KIND__ANY, question->port);
	if (name && !rule)
		rule = find_rule(list, name, NAME_RULE__KIND__EXACT, question->port);
	while (name && !rule && (name = strchr(name, '.')))
		rule = find_rule(list, ++name, NAME_RULE__KIND__BELOW, question->port);
	return rule;
}

static const Range *match_range(Range *const *ranges, size_t count, const struct address *address)
{
	for (size_t i = 0; i < count; i++) {
		struct block block = block_from_range(ranges[i]);

		if (block_contains(&block, address))
			return ranges[i];
	}
	return NULL;
}

/* Deciding */

static bool is_alias(const struct address *address)
{
	struct address alias;

	return address_parse(HOST_ALIAS_IPV4, strlen(HOST_ALIAS_IPV4), &alias) &&
	       address_equal(address, &alias);
}

static struct verdict decide_alias(const Rules *rules, uint16_t port)
{
	for (size_t i = 0; i < rules->n_host_ports; i++)
		if (port == 0 || port == rules->host_ports[i])
			return (struct verdict){ true, ALLOWED_HOST_PORT };
	return (struct verdict){ false, REFUSED_HOST_PORT };
}

/* What the address alone says. REFUSED_UNLISTED leaves a public one to the names. */
static struct verdict decide_address(const Rules *rules, const struct address *address,
				     bool host_owns, bool *ret_public)
{
	struct address inner = address_unwrap(rules, address);
	bool wrapped = !address_equal(address, &inner);
	enum scope scope = address_scope(&inner);
	const Range *range;

	*ret_public = scope == SCOPE_PUBLIC && !host_owns;
	/* A wrapped loopback address would be a way round `host_ports`. */
	if (scope == SCOPE_UNUSABLE ||
	    (wrapped && (scope == SCOPE_LOOPBACK || address_scope(address) == SCOPE_UNUSABLE)))
		return (struct verdict){ false, REFUSED_UNUSABLE };
	range = match_range(rules->deny_cidrs, rules->n_deny_cidrs, address);
	if (!range && wrapped)
		range = match_range(rules->deny_cidrs, rules->n_deny_cidrs, &inner);
	if (range)
		return (struct verdict){ false, REFUSED_DENY_RANGE, .range = range };
	range = match_range(rules->allow_cidrs, rules->n_allow_cidrs, &inner);
	if (range)
		return (struct verdict){ true, ALLOWED_RANGE, .range = range };
	return (struct verdict){ false, *ret_public ? REFUSED_UNLISTED : REFUSED_PRIVATE };
}

struct verdict verdict_decide(const Rules *rules, const struct question *question)
{
	const struct rule_list allow = { rules->allow, rules->n_allow, true };
	const struct rule_list deny = { rules->deny, rules->n_deny, false };
	bool alias_name = question->name && streq(question->name, HOST_ALIAS_NAME), public = false;
	struct verdict verdict = { false, REFUSED_UNLISTED };
	const NameRule *rule;

	if (question->address ? is_alias(question->address) : alias_name)
		return decide_alias(rules, question->port);
	if (alias_name)
		return (struct verdict){ false, REFUSED_HOST_PORT };
	if (question->address)
		verdict = decide_address(rules, question->address, question->host_owns, &public);
	if (verdict.reason == REFUSED_UNUSABLE || verdict.reason == REFUSED_DENY_RANGE)
		return verdict;
	rule = match_name(&deny, question, public);
	if (rule)
		return (struct verdict){ false, REFUSED_DENY, rule };
	rule = verdict.reason == REFUSED_UNLISTED ? match_name(&allow, question, public) : NULL;
	if (!rule)
		return verdict;
	return (struct verdict){ true,
				 rule->kind == NAME_RULE__KIND__ANY ? ALLOWED_ANY : ALLOWED_NAME,
				 rule };
}

static bool only_denies(const Rules *rules)
{
	return rules->n_allow + rules->n_allow_cidrs + rules->n_host_ports == 0 &&
	       rules->n_deny + rules->n_deny_cidrs > 0;
}

struct verdict verdict_decide_narrowed(const Rules *rules, const Rules *narrowing,
				       const struct question *question)
{
	struct verdict wide = verdict_decide(rules, question), narrow;
	Rules own;

	if (!wide.allowed || !narrowing)
		return wide;
	/* Where an address leads is a fact about the host, which only the policy states. */
	own = *narrowing;
	own.nat64 = rules->nat64;
	own.n_nat64 = rules->n_nat64;
	narrow = verdict_decide(&own, question);
	if (narrow.allowed || (only_denies(&own) && !narrow.name_rule && !narrow.range))
		return wide;
	narrow.narrowed = true;
	return narrow;
}

/* No rule is exactly "*.name", so only the wildcards at or above the name match that. */
bool verdict_covers(const Rules *rules, const NameRule *rule)
{
	const struct rule_list allow = { rules->allow, rules->n_allow, false };
	struct question question = { .port = (uint16_t)rule->port };
	NameRule portless = *rule;
	char text[RULE_TEXT];

	portless.port = 0;
	question.name = verdict_format_rule(&portless, text);
	return match_name(&allow, &question, true) != NULL;
}

bool verdict_is_public(const Rules *rules, const struct address *address)
{
	struct address inner = address_unwrap(rules, address);

	return address_scope(&inner) == SCOPE_PUBLIC && address_scope(address) != SCOPE_UNUSABLE;
}

bool verdict_is_closed(const Rules *rules, const struct address *address)
{
	struct verdict verdict = verdict_decide(rules, &(struct question){ .address = address });

	return !verdict.allowed && verdict.reason != REFUSED_DENY &&
	       verdict.reason != REFUSED_UNLISTED;
}

/* Explaining */

static const char *format_rule(const char *name, NameRule__Kind kind, uint32_t port,
			       char text[RULE_TEXT])
{
	const char *star = kind == NAME_RULE__KIND__ANY ? "*" : "*.";
	int length = snprintf(text, RULE_TEXT, "%s%.*s", kind == NAME_RULE__KIND__EXACT ? "" : star,
			      NAME_SIZE - 1, name);

	if (port)
		(void)snprintf(text + length, RULE_TEXT - (size_t)length, ":%u", (uint16_t)port);
	return text;
}

const char *verdict_format_rule(const NameRule *rule, char text[RULE_TEXT])
{
	return format_rule(rule->name, rule->kind, rule->port, text);
}

static printf_like(2, 3) const char *say(char text[EXPLANATION_TEXT], const char *format, ...)
{
	va_list args;

	va_start(args, format);
	(void)vsnprintf(text, EXPLANATION_TEXT, format, args);
	va_end(args);
	return text;
}

static const char *format_decider(const struct verdict *verdict, char text[RULE_TEXT])
{
	struct block block;

	if (verdict->name_rule)
		return verdict_format_rule(verdict->name_rule, text);
	block = block_from_range(verdict->range);
	return block_format(&block, text);
}

static const char *cite(const Rules *rules, const struct verdict *verdict,
			char text[EXPLANATION_TEXT])
{
	const NameRule *rule = verdict->name_rule;
	char entry[RULE_TEXT];

	(void)format_decider(verdict, entry);
	return say(
		text, "%s by `%s%s: [\"%s\"]` in the network of spec %s, on line %u of the policy",
		verdict->allowed ? "allowed" : "denied", verdict->allowed ? "allow" : "deny",
		rule ? "" : "_cidrs", entry, rules->spec, rule ? rule->line : verdict->range->line);
}

#define ADD(line) "add `" line "` to the network of spec %s"

static const char *advise_host_port(const Rules *rules, const char *why, uint16_t port,
				    char text[EXPLANATION_TEXT])
{
	char number[8] = "PORT";

	if (port)
		(void)snprintf(number, sizeof number, "%u", port);
	return say(text, "%s " ADD("host_ports: [%s]"), why, number, rules->spec);
}

static const char *advise_range(const Rules *rules, const struct question *question,
				enum reason reason, char text[EXPLANATION_TEXT])
{
	struct block block = { address_unwrap(rules, question->address), 128 };
	char address[ADDRESS_TEXT], entry[BLOCK_TEXT];

	(void)block_format(&block, entry);
	if (reason == REFUSED_UNLISTED)
		return say(text, "not allowed; " ADD("allow_cidrs: [\"%s\"]"), entry, rules->spec);
	if (address_scope(&block.first) == SCOPE_LOOPBACK)
		return advise_host_port(
			rules,
			"a loopback address; to reach the host's, use " HOST_ALIAS_NAME " and",
			question->port, text);
	return say(text, "%s is %s; " ADD("allow_cidrs: [\"%s\"]"),
		   address_format(&block.first, address),
		   question->host_owns ? "the host's own address" : "a private address", entry,
		   rules->spec);
}

#define NARROWED "the rules set with `cubby network`"
#define LACK(option) "not allowed by " NARROWED "; set them again with `" option "`, or `--reset`"

static const char *explain_narrowed(const Rules *rules, const struct question *question,
				    const struct verdict *verdict, char text[EXPLANATION_TEXT])
{
	char entry[RULE_TEXT];
	struct address address;

	if (verdict->name_rule || verdict->range)
		return say(text, "denied by `--deny%s %s` in " NARROWED "; `--reset` removes them",
			   verdict->range ? "-cidr" : "", format_decider(verdict, entry));
	if (verdict->reason == REFUSED_HOST_PORT)
		return question->port ? say(text, LACK("--host-port %u"), question->port)
				      : say(text, LACK("--host-port PORT"));
	if (verdict->reason == REFUSED_UNLISTED && question->name)
		return say(
			text, LACK("--allow %s"),
			format_rule(question->name, NAME_RULE__KIND__EXACT, question->port, entry));
	if (!question->address)
		return say(text, "not allowed by " NARROWED);
	address = address_unwrap(rules, question->address);
	return say(text, LACK("--allow-cidr %s"), address_format(&address, entry));
}

const char *verdict_explain(const Rules *rules, const struct question *question,
			    const struct verdict *verdict, char text[EXPLANATION_TEXT])
{
	char entry[RULE_TEXT];

	if (verdict->narrowed)
		return explain_narrowed(rules, question, verdict, text);
	if (verdict->name_rule || verdict->range)
		return cite(rules, verdict, text);
	if (verdict->reason == ALLOWED_HOST_PORT)
		return say(text, "allowed by `host_ports` in the network of spec %s", rules->spec);
	if (verdict->reason == REFUSED_HOST_PORT)
		return advise_host_port(rules, "not allowed;", question->port, text);
	if (verdict->reason == REFUSED_UNUSABLE)
		return say(text,
			   "a multicast, tunnel or reserved address, which no rule can allow");
	if (verdict->reason == REFUSED_UNLISTED && question->name)
		return say(
			text, "not allowed; " ADD("allow: [\"%s\"]"),
			format_rule(question->name, NAME_RULE__KIND__EXACT, question->port, entry),
			rules->spec);
	if (question->address)
		return advise_range(rules, question, verdict->reason, text);
	return say(text, "not allowed");
}
