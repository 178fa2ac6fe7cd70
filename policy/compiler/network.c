#include "policy/compiler/network.h"

#include "policy/compiler/values.h"
#include "policy/compiler/view.h"
#include "policy/entries.h"
#include "proto/frame.h"

#define MAX_NAMES 50000
#define MAX_RANGES 4096
#define MAX_HOST_PORTS 1024

/* Quotes the entry, then says what is wrong. Returns true, as a reader does that has blamed. */
static bool blame(struct reading *reading, const struct node *node, const char *fault)
{
	source_blame(reading->source, node->place, QUOTED " %s",
		     source_without_secret(reading->source, node->text), fault);
	return true;
}

/* Entries */

static const char *list_of(const struct key *key)
{
	return starts_with(key->name, "deny") ? "deny" : "allow";
}

static bool read_range(struct reading *reading, const struct key *key, const struct node *node,
		       union value *value)
{
	struct address *first = arena_alloc(reading->source->arena, sizeof *first);
	Range *range = value->message;
	struct error err;

	range->line = node->place.line;
	return entry_parse_range(list_of(key), node->text, range, first, &err) == 0 ||
	       blame(reading, node, err.message);
}

/* No list of names goes with these, so a name gets no advice to move it there. */
static bool read_fetch_range(struct reading *reading, const struct key *key,
			     const struct node *node, union value *value)
{
	struct block block;

	return entry_parse_block(node->text, &block) && read_range(reading, key, node, value);
}

static bool read_nat64(struct reading *reading, const struct key *key, const struct node *node,
		       union value *value)
{
	struct block block;

	if (!entry_parse_block(node->text, &block) || address_is_ipv4(&block.first) ||
	    (block.prefix != 96 && (block.prefix < 32 || block.prefix > 64 || block.prefix % 8)))
		return false;
	if (address_scope(&block.first) == SCOPE_UNUSABLE)
		return blame(
			reading, node,
			"is multicast, a tunnel's or reserved; use the prefix of your NAT64 gateway");
	return read_range(reading, key, node, value);
}

static bool read_name(struct reading *reading, const struct key *key, const struct node *node,
		      union value *value)
{
	NameRule *rule = value->message;
	char name[NAME_SIZE];
	struct error err;

	if (entry_parse_name(list_of(key), node->text, rule, name, &err) < 0)
		return blame(reading, node, err.message);
	rule->name = arena_printf(reading->source->arena, "%s", name);
	rule->line = node->place.line;
	return true;
}

static json_t *write_range(const struct viewing *viewing, union value value)
{
	struct block block = block_from_range(value.message);
	char text[BLOCK_TEXT];

	(void)viewing;
	return json_string(block_format(&block, text));
}

static json_t *write_name(const struct viewing *viewing, union value value)
{
	char text[RULE_TEXT];

	(void)viewing;
	return json_string(verdict_format_rule(value.message, text));
}

/* Bandwidth */

/* Only endings that tell bits from bytes: 100M, 100MB and 100mb/s do not. */
static bool parse_rate(const char *text, uint64_t *ret_bytes)
{
	static const struct {
		const char *ending;
		int (*compare)(const char *a, const char *b);
		unsigned per_byte;
	} units[] = {
		{ "bit", strcasecmp, 8 },    { "bits", strcasecmp, 8 }, { "bit/s", strcasecmp, 8 },
		{ "bits/s", strcasecmp, 8 }, { "bps", strcmp, 8 },	{ "B/s", strcmp, 1 },
	};

	for (size_t i = 0; i < ARRAY_LEN(units); i++) {
		int length = (int)strlen(text) - (int)strlen(units[i].ending);
		char size[UNITS_TEXT];

		if (length < 1 || length >= UNITS_TEXT || strchr("bB", text[length - 1]) ||
		    units[i].compare(text + length, units[i].ending) != 0)
			continue;
		(void)snprintf(size, sizeof size, "%.*s", length, text);
		if (!units_parse_size(size, ret_bytes))
			return false;
		*ret_bytes /= units[i].per_byte;
		return true;
	}
	return false;
}

static const char *format_rate(uint64_t bytes, char text[UNITS_TEXT])
{
	char *last = text + strlen(units_format_exact_size(bytes * 8, text)) - 1;

	(void)snprintf(last, UNITS_TEXT - (size_t)(last - text), "bit"); /* In place of the B. */
	return text;
}

/* The whole */

#define RANGE .write = write_range, .json_type = "string"

static const struct type name = { ENTRY_NAME, .read = read_name, .write = write_name };
static const struct type range = { ENTRY_RANGE, .read = read_range, RANGE };
const struct type network_fetch_range = { ENTRY_RANGE, .read = read_fetch_range, RANGE };
const struct type network_nat64 = {
	"an IPv6 prefix of 32, 40, 48, 56, 64 or 96 bits, such as \"64:ff9b:1::/96\"",
	.read = read_nat64,
	RANGE,
};
static const struct type rate = {
	"a rate that tells bits from bytes, such as 100Mbit, 100Mbps or 10MB/s", parse_rate,
	format_rate, .pattern = "^" SCALED_PATTERN "([Bb] )? *([Bb][Ii][Tt][Ss]?(/[Ss])?|bps|B/s)$",
	.json_type = "string"
};

static const struct key network_keys[] = {
	{ "allow", &name, .max_count = MAX_NAMES,
	  .about =
		  "Names that may be reached at their public addresses. \"*\" is any public host." },
	{ "deny", &name, .max_count = MAX_NAMES,
	  .about = "Names that may not be reached. Wins over 'allow' and 'allow_cidrs'." },
	{ "allow_cidrs", &range, .max_count = MAX_RANGES,
	  .about = "Addresses that may be reached on any port. The only way to a private one." },
	{ "deny_cidrs", &range, .max_count = MAX_RANGES,
	  .about = "Addresses that may not be reached, whatever name leads there." },
	{ "host_ports", &values_count, NULL, 1, UINT16_MAX, .max_count = MAX_HOST_PORTS,
	  .about = "Ports of the host's loopback, reached as host.cubby.internal." },
	{ "bandwidth", &rate, NULL, 8000 / 8, UINT64_C(1000000000000) / 8,
	  .about = "For each sandbox, each way. No limit by default." },
	{ NULL },
};

const struct type network_section = { "a map such as {allow: [example.com]}", .keys = network_keys,
				      .called = "under a spec's 'network'" };

static void add_network(struct reading *reading, const struct node *node, Rules *rules)
{
	struct arena *arena = reading->source->arena;
	size_t size = rules__get_packed_size(rules);
	Network *network = arena_alloc(arena, sizeof *network);

	if (size > RULES_MAX_SIZE)
		source_blame(
			reading->source, node->key->place,
			"this network compiles to %zu KiB, and may take %zu; replace names with wildcards",
			(size_t)((size + KIB - 1) / KIB), (size_t)(RULES_MAX_SIZE / KIB));
	entry_sort(rules);
	network__init(network);
	network->spec = rules->spec;
	network->rules.data = arena_alloc(arena, size);
	network->rules.len = rules__pack(rules, network->rules.data);
	arena_push(arena, reading->policy->networks, reading->policy->n_networks, network);
}

void network_read(struct reading *reading)
{
	const struct node *specs = tree_get(reading->root, "specs");
	const Uplink *uplink = reading->policy->uplink;
	Rules shared = RULES__INIT;

	shared.nat64 = uplink->nat64;
	shared.n_nat64 = uplink->n_nat64;
	for (size_t i = 0; i < reading->policy->n_specs; i++) {
		const struct node *node = tree_get(specs->items[i], "network");
		Rules rules = shared;

		if (!node)
			continue;
		rules.spec = reading->policy->specs[i]->name;
		schema_read(reading, &network_section, node, &rules.base);
		if (rules.n_allow + rules.n_allow_cidrs + rules.n_host_ports > 0)
			add_network(reading, node, &rules);
	}
}

static int compare_spec(const void *spec, const void *network)
{
	return strcmp(((const Spec *)spec)->name, (*(Network *const *)network)->spec);
}

/* Networks are in the order of their specs, which are sorted. */
json_t *network_view(const struct viewing *viewing, const struct key *key, const void *spec)
{
	const Policy *policy = viewing->policy;
	Network **found = policy->n_networks ? bsearch(spec, policy->networks, policy->n_networks,
						       sizeof *policy->networks, compare_spec)
					     : NULL;
	auto_message Rules *rules =
		found ? rules__unpack(NULL, (*found)->rules.len, (*found)->rules.data) : NULL;

	return rules ? view_map(viewing, key->type, rules) : NULL;
}
