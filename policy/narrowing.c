/*
 * The broker holds a connection to the spec's rules as well, so nothing here guards the spec. The
 * check against it is there to tell a tenant at once that an entry would not do what it says.
 */
#include "policy/narrowing.h"

#include "policy/entries.h"
#include "proto/frame.h"

#define QUOTED "'%.100s'"

/* One entry of any list, and what it points to. */
struct slot {
	NameRule rule;
	Range range;
	char name[NAME_SIZE];
	struct address first;
};

/* What is left of the denied ranges, where there are exceptions. */
struct remainder {
	struct block holes[NARROWING_MAX_RULES], blocks[NARROWING_MAX_PIECES];
	Range ranges[NARROWING_MAX_PIECES], *list[NARROWING_MAX_PIECES];
};

struct draft {
	size_t used;
	NameRule *rules[NARROWING_MAX_RULES];
	Range *ranges[NARROWING_MAX_RULES];
	struct slot slots[];
};

/* What the spec covers */

static bool is_before(const struct address *a, const struct address *b)
{
	return memcmp(a->bytes, b->bytes, sizeof a->bytes) < 0;
}

/* The first address after this one whose scope may differ. A public address always has one. */
static struct address next_edge(const struct address *address)
{
	struct address nearest, edges[2];
	const struct block *special;

	memset(nearest.bytes, 0xff, sizeof nearest.bytes);
	for (size_t i = 0; (special = address_special_block(i)); i++) {
		edges[0] = special->first;
		for (int n = block_end(special, &edges[1]) ? 2 : 1; n-- > 0;)
			if (is_before(address, &edges[n]) && is_before(&edges[n], &nearest))
				nearest = edges[n];
	}
	return nearest;
}

static bool find_block(const Rules *spec, const struct address *address, struct block *ret)
{
	for (size_t i = 0; i < spec->n_allow_cidrs; i++) {
		*ret = block_from_range(spec->allow_cidrs[i]);
		if (block_contains(ret, address))
			return true;
	}
	return false;
}

/* Walks the range, since several of the spec's entries may cover it between them. */
static bool covers_range(const Rules *spec, const Range *range)
{
	struct block wanted = block_from_range(range), found;
	struct address at = wanted.first;
	NameRule any = NAME_RULE__INIT;

	any.kind = NAME_RULE__KIND__ANY;
	while (block_contains(&wanted, &at)) {
		if (find_block(spec, &at, &found)) {
			if (!block_end(&found, &at))
				break;
		} else if (address_scope(&at) == SCOPE_PUBLIC && verdict_covers(spec, &any)) {
			at = next_edge(&at);
		} else {
			return false;
		}
	}
	return true;
}

static bool covers_port(const Rules *spec, uint32_t port)
{
	for (size_t i = 0; i < spec->n_host_ports; i++)
		if (spec->host_ports[i] == port)
			return true;
	return false;
}

#define BEYOND " is more than the sandbox's spec allows; `cubby network SANDBOX` shows what it does"

/* Compiling. Where `spec` is NULL the entries are denials, which need no cover. */

static int add_names(struct draft *draft, char **texts, size_t count, const Rules *spec,
		     struct error *err)
{
	for (size_t i = 0; i < count; i++) {
		struct slot *slot = &draft->slots[draft->used];
		struct error fault;

		name_rule__init(&slot->rule);
		draft->rules[draft->used++] = &slot->rule;
		if (entry_parse_name(spec ? "allow" : "deny", texts[i], &slot->rule, slot->name,
				     &fault) < 0)
			return fail(err, fault.code, QUOTED " %s", texts[i], fault.message);
		if (spec && !verdict_covers(spec, &slot->rule))
			return fail(err, ERR_DENIED, QUOTED BEYOND, texts[i]);
	}
	return 0;
}

static int add_ranges(struct draft *draft, char **texts, size_t count, const Rules *spec,
		      struct error *err)
{
	for (size_t i = 0; i < count; i++) {
		struct slot *slot = &draft->slots[draft->used];
		struct error fault;

		range__init(&slot->range);
		draft->ranges[draft->used++] = &slot->range;
		if (entry_parse_range(spec ? "allow" : "deny", texts[i], &slot->range, &slot->first,
				      &fault) < 0)
			return fail(err, fault.code, QUOTED " %s", texts[i], fault.message);
		if (spec && !covers_range(spec, &slot->range))
			return fail(err, ERR_DENIED, QUOTED BEYOND, texts[i]);
	}
	return 0;
}

/* All of IPv4 stands for whatever of it "*" opens. */
static int add_exceptions(struct draft *draft, const NetworkRules *written, const Rules *spec,
			  struct error *err)
{
	NameRule any = NAME_RULE__INIT;

	any.kind = NAME_RULE__KIND__ANY;
	for (size_t i = 0; i < written->n_except_cidrs; i++) {
		char **text = &written->except_cidrs[i];
		const bool covered = streq(*text, "0.0.0.0/0") && verdict_covers(spec, &any);

		if (add_ranges(draft, text, 1, covered ? NULL : spec, err) < 0)
			return -1;
	}
	return 0;
}

static int check_ports(const NetworkRules *written, const Rules *spec, struct error *err)
{
	for (size_t i = 0; i < written->n_host_ports; i++) {
		uint32_t port = written->host_ports[i];

		if (port < 1 || port > UINT16_MAX)
			return fail(err, ERR_INVALID_ARGUMENT,
				    "a host port must be from 1 to 65535, not %u", port);
		if (!covers_port(spec, port))
			return fail(err, ERR_DENIED, "the host port %u" BEYOND, port);
	}
	return 0;
}

/* For the broker a denial always wins, so it is given only what the exceptions leave. */
static int subtract(Rules *rules, size_t n_holes, struct remainder *left, struct error *err)
{
	size_t count = 0;

	for (size_t i = 0; i < n_holes; i++)
		left->holes[i] = block_from_range(rules->deny_cidrs[rules->n_deny_cidrs + i]);
	for (size_t i = 0; i < rules->n_deny_cidrs; i++) {
		const struct block denied = block_from_range(rules->deny_cidrs[i]);

		if (!block_subtract(&denied, left->holes, n_holes, left->blocks, &count,
				    NARROWING_MAX_PIECES))
			return fail(
				err, ERR_INVALID_ARGUMENT,
				"the exceptions cut the denied ranges into over %d pieces; deny "
				"less, or allow only what you list",
				NARROWING_MAX_PIECES);
	}
	for (size_t i = 0; i < count; i++) {
		struct block *block = &left->blocks[i];

		range__init(left->list[i] = &left->ranges[i]);
		left->ranges[i].address =
			(ProtobufCBinaryData){ sizeof block->first.bytes, block->first.bytes };
		left->ranges[i].prefix = block->prefix;
	}
	rules->deny_cidrs = left->list;
	rules->n_deny_cidrs = count;
	return 0;
}

static bool lists_nothing(const Rules *rules)
{
	return rules->n_allow + rules->n_deny + rules->n_allow_cidrs + rules->n_deny_cidrs +
		       rules->n_host_ports ==
	       0;
}

/* The lists lie one after another in the draft. */
static int pack(struct draft *draft, const NetworkRules *written, ProtobufCBinaryData *ret,
		struct error *err)
{
	const size_t n_holes = written->n_except_cidrs;
	auto_free struct remainder *left = n_holes > 0 ? malloc(sizeof *left) : NULL;
	Rules rules = RULES__INIT;
	uint8_t *packed;

	rules.spec = "(narrowed)"; /* Rules that close the network must not pack to nothing. */
	rules.n_allow = written->n_allow;
	rules.n_deny = written->n_deny;
	rules.n_allow_cidrs = written->n_allow_cidrs;
	rules.n_deny_cidrs = written->n_deny_cidrs;
	rules.n_host_ports = written->n_host_ports;
	rules.allow = draft->rules;
	rules.deny = rules.allow + rules.n_allow;
	rules.allow_cidrs = draft->ranges + rules.n_allow + rules.n_deny;
	rules.deny_cidrs = rules.allow_cidrs + rules.n_allow_cidrs;
	rules.host_ports = written->host_ports;
	entry_sort(&rules);
	if (left && subtract(&rules, n_holes, left, err) < 0)
		return -1;
	if (left && lists_nothing(&rules)) {
		*ret = (ProtobufCBinaryData){ 0 };
		return 0;
	}
	packed = n_holes > 0 && !left ? NULL : malloc(rules__get_packed_size(&rules));
	if (!packed)
		return fail(err, ERR_UNAVAILABLE, "out of memory; try again");
	*ret = (ProtobufCBinaryData){ rules__pack(&rules, packed), packed };
	return 0;
}

int narrowing_compile(const NetworkRules *written, const Rules *spec, ProtobufCBinaryData *ret,
		      struct error *err)
{
	static const Rules no_network = RULES__INIT;
	size_t count = written->n_allow + written->n_deny + written->n_allow_cidrs +
		       written->n_deny_cidrs + written->n_except_cidrs + written->n_host_ports;
	auto_free struct draft *draft = NULL;

	if (count > NARROWING_MAX_RULES)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "these are %zu rules; give at most %d, with wildcards or wider ranges",
			    count, NARROWING_MAX_RULES);
	draft = calloc(1, sizeof *draft + count * sizeof *draft->slots);
	if (!draft)
		return fail(err, ERR_UNAVAILABLE, "out of memory; try again");
	spec = spec ? spec : &no_network;
	if (add_names(draft, written->allow, written->n_allow, spec, err) < 0 ||
	    add_names(draft, written->deny, written->n_deny, NULL, err) < 0 ||
	    add_ranges(draft, written->allow_cidrs, written->n_allow_cidrs, spec, err) < 0 ||
	    add_ranges(draft, written->deny_cidrs, written->n_deny_cidrs, NULL, err) < 0 ||
	    add_exceptions(draft, written, spec, err) < 0 || check_ports(written, spec, err) < 0)
		return -1;
	return pack(draft, written, ret, err);
}

/* Describing */

static char *describe_name(const void *list, size_t index)
{
	char text[RULE_TEXT];

	return strdup(verdict_format_rule(((NameRule *const *)list)[index], text));
}

static char *describe_range(const void *list, size_t index)
{
	struct block block = block_from_range(((Range *const *)list)[index]);
	char text[BLOCK_TEXT];

	return strdup(block_format(&block, text));
}

/* After a failure too, *ret_count is how many there are to free. */
static bool describe_list(char *(*describe)(const void *list, size_t index), const void *list,
			  size_t count, char ***ret, size_t *ret_count)
{
	char **texts = *ret = calloc(count + 1, sizeof *texts);

	while (texts && *ret_count < count && (texts[*ret_count] = describe(list, *ret_count)))
		++*ret_count;
	return texts && *ret_count == count;
}

NetworkRules *narrowing_describe(const Rules *rules)
{
	NetworkRules *shown = malloc(sizeof *shown);

	if (!shown)
		return NULL;
	network_rules__init(shown);
	shown->host_ports = calloc(rules->n_host_ports + 1, sizeof *shown->host_ports);
	for (; shown->host_ports && shown->n_host_ports < rules->n_host_ports;
	     shown->n_host_ports++)
		shown->host_ports[shown->n_host_ports] = rules->host_ports[shown->n_host_ports];
	if (!shown->host_ports ||
	    !describe_list(describe_name, rules->allow, rules->n_allow, &shown->allow,
			   &shown->n_allow) ||
	    !describe_list(describe_name, rules->deny, rules->n_deny, &shown->deny,
			   &shown->n_deny) ||
	    !describe_list(describe_range, rules->allow_cidrs, rules->n_allow_cidrs,
			   &shown->allow_cidrs, &shown->n_allow_cidrs) ||
	    !describe_list(describe_range, rules->deny_cidrs, rules->n_deny_cidrs,
			   &shown->deny_cidrs, &shown->n_deny_cidrs))
		frame_message_free(&shown);
	return shown;
}
