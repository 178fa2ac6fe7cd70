#include "policy/compiler/network.h"

#include "policy/compiler/uplink.h"
#include "policy/compiler/values.h"
#include "policy/entries.h"

#include <inttypes.h>

#define MAX_NAMES 50000
#define MAX_RANGES 4096
#define MAX_HOST_PORTS 1024
#define MAX_NAT64 16
#define MAX_FETCH_RANGES 256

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
	const char *prefix = "kMGT";
	uint64_t count = bytes * 8 / 1000;

	for (; count >= 1000 && prefix[1] != '\0'; prefix++)
		count /= 1000;
	(void)snprintf(text, UNITS_TEXT, "%" PRIu64 "%cbit", count, *prefix);
	return text;
}

/* The whole */

static const struct type name = { ENTRY_NAME, .read = read_name };
static const struct type range = { ENTRY_RANGE, .read = read_range };
static const struct type fetch_range = { ENTRY_RANGE, .read = read_fetch_range };
static const struct type nat64 = {
	"an IPv6 prefix of 32, 40, 48, 56, 64 or 96 bits, such as \"64:ff9b:1::/96\"",
	.read = read_nat64,
};
static const struct type rate = {
	"a rate that tells bits from bytes, such as 100Mbit, 100Mbps or 10MB/s", parse_rate,
	format_rate
};

static const struct key network_keys[] = {
	{ "allow", &name, .max_count = MAX_NAMES },
	{ "deny", &name, .max_count = MAX_NAMES },
	{ "allow_cidrs", &range, .max_count = MAX_RANGES },
	{ "deny_cidrs", &range, .max_count = MAX_RANGES },
	{ "host_ports", &values_count, NULL, 1, UINT16_MAX, .max_count = MAX_HOST_PORTS },
	{ "bandwidth", &rate, NULL, 8000 / 8, UINT64_C(1000000000000) / 8 },
	{ NULL },
};

static const struct type section = { "a map such as {allow: [example.com]}", .keys = network_keys };
static const struct key nat64_key = { "nat64_prefixes", &nat64, .field = "nat64",
				      .max_count = MAX_NAT64 };
static const struct key fetch_key = { "fetch_cidrs", &fetch_range, .max_count = MAX_FETCH_RANGES };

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
	Uplink *uplink = reading->policy->uplink = uplink_read(reading);
	Rules shared = RULES__INIT;

	schema_read_key(reading, &fetch_key, reading->root, &uplink->base);
	schema_read_key(reading, &nat64_key, reading->root, &uplink->base);
	shared.nat64 = uplink->nat64;
	shared.n_nat64 = uplink->n_nat64;
	for (size_t i = 0; i < reading->policy->n_specs; i++) {
		const struct node *node = tree_get(specs->items[i], "network");
		Rules rules = shared;

		if (!node)
			continue;
		rules.spec = reading->policy->specs[i]->name;
		schema_read(reading, &section, node, &rules.base);
		if (rules.n_allow + rules.n_allow_cidrs + rules.n_host_ports > 0)
			add_network(reading, node, &rules);
	}
}

/* An older uplink lacks the prefixes, behind which a fetch could then reach private addresses. */
void network_upgrade(struct reading *reading)
{
	Policy *policy = reading->policy;

	if (!policy->uplink || !reading->root)
		return;
	policy->uplink = memcpy(arena_alloc(reading->source->arena, sizeof *policy->uplink),
				policy->uplink, sizeof *policy->uplink);
	schema_read_key(reading, &nat64_key, reading->root, &policy->uplink->base);
}
