#include "policy/compiler/network.h"

#include "policy/compiler/uplink.h"
#include "policy/compiler/values.h"
#include "policy/verdict.h"
#include "policy/wiring.h"

#include <inttypes.h>

#define MAX_NAMES 50000
#define MAX_RANGES 4096
#define MAX_HOST_PORTS 1024
#define MAX_NAT64 16

/* Quotes the entry, then says what is wrong. Returns true, as a reader does that has blamed. */
#define blame(reading, node, fault, ...)                                                      \
	(source_blame((reading)->source, (node)->place, QUOTED " " fault,                     \
		      source_without_secret((reading)->source, (node)->text), ##__VA_ARGS__), \
	 true)

/* Ranges */

/* ADDRESS or ADDRESS/LENGTH. Bits past the prefix are left as written. */
static bool parse_block(const char *text, struct block *ret)
{
	size_t length = strcspn(text, "/");
	unsigned implied = memchr(text, ':', length) ? 0 : IPV4_PREFIX;
	uint64_t bits = 128 - implied;

	if (!address_parse(text, length, &ret->first) ||
	    (text[length] && !values_parse_count(text + length + 1, &bits)) || bits > 128 - implied)
		return false;
	ret->prefix = implied + (unsigned)bits;
	return true;
}

static bool store_block(struct reading *reading, const struct node *node,
			const struct block *written, Range *range)
{
	struct block *block = arena_alloc(reading->source->arena, sizeof *block);
	char shown[BLOCK_TEXT];

	*block = block_around(&written->first, written->prefix);
	if (!address_equal(&block->first, &written->first))
		return blame(reading, node, "has bits set past its prefix; the whole range is %s",
			     block_format(block, shown));
	range->address = (ProtobufCBinaryData){ sizeof block->first.bytes, block->first.bytes };
	range->prefix = block->prefix;
	range->line = node->place.line;
	return true;
}

static bool read_range(struct reading *reading, const struct key *key, const struct node *node,
		       union value *value)
{
	const char *bare = node->text + strspn(node->text, "*.");
	struct block block;
	struct host host;

	if (streq(node->text, "0.0.0.0") || streq(node->text, "::"))
		return blame(reading, node, "is no host's address; add /0 to mean every address");
	if (parse_block(node->text, &block))
		return store_block(reading, node, &block, value->message);
	if (!host_parse(bare, strlen(bare), &host))
		return false;
	if (host.name[0] != '\0')
		return blame(reading, node, "is a name; list it under '%.*s'",
			     (int)strcspn(key->name, "_"), key->name);
	return host.port && blame(reading, node, "has a port, but a range covers every port");
}

static bool read_nat64(struct reading *reading, const struct key *key, const struct node *node,
		       union value *value)
{
	struct block block;

	(void)key;
	if (!parse_block(node->text, &block) || address_is_ipv4(&block.first) ||
	    (block.prefix != 96 && (block.prefix < 32 || block.prefix > 64 || block.prefix % 8)))
		return false;
	if (address_scope(&block.first) == SCOPE_UNUSABLE)
		return blame(
			reading, node,
			"is multicast, a tunnel's or reserved; use the prefix of your NAT64 gateway");
	return store_block(reading, node, &block, value->message);
}

/* Names */

static bool is_ascii(const char *text)
{
	while (*text != '\0' && !(*text & 0x80))
		text++;
	return *text == '\0';
}

static bool blame_name(struct reading *reading, const struct key *key, const struct node *node)
{
	const char *text = node->text, *bare = text + strspn(text, "*.");
	char shown[HOST_TEXT];
	struct block block;
	struct host host;
	bool is_host = host_parse(bare, strlen(bare), &host);

	if (!is_ascii(text))
		return blame(reading, node,
			     "is not plain ASCII; write an international name in its xn-- form");
	if (parse_block(text, &block) || (is_host && host.name[0] == '\0'))
		return blame(reading, node, "is an address; list it under '%s_cidrs', with no port",
			     key->name);
	if (strchr(text, '/'))
		return blame(
			reading, node,
			"is a URL, and rules see no scheme or path; write only the host, as NAME or NAME:PORT");
	if (is_host)
		return blame(
			reading, node,
			"is not a wildcard; write \"*.%s\" for the names below it, and list the name itself too if you mean it",
			host_format(&host, shown));
	if (strpbrk(text, ", ;"))
		return blame(
			reading, node,
			"has a space or a separator; give each name, and each of its ports, an entry of its own");
	if (bare[strcspn(bare, "*:")] == ':')
		return blame(
			reading, node,
			"must be a name and one port from 1 to 65535; leave the port out to mean all");
	return strchr(text, '*') &&
	       blame(reading, node,
		     "has a misplaced '*'; it stands alone, as in \"*\", or first, as in \"*.example.org\"");
}

static bool read_name(struct reading *reading, const struct key *key, const struct node *node,
		      union value *value)
{
	const char *text = node->text;
	NameRule *rule = value->message;
	struct host host = { 0 };

	if (streq(text, "*") || starts_with(text, "*:")) {
		rule->kind = NAME_RULE__KIND__ANY;
		if (text[1] != '\0' && !host_parse_port(text + 2, strlen(text + 2), &host.port))
			return blame_name(reading, key, node);
	} else {
		rule->kind =
			starts_with(text, "*.") ? NAME_RULE__KIND__BELOW : NAME_RULE__KIND__EXACT;
		text += rule->kind == NAME_RULE__KIND__BELOW ? 2 : 0;
		if (!host_parse(text, strlen(text), &host) || host.name[0] == '\0')
			return blame_name(reading, key, node);
	}
	if (streq(host.name, HOST_ALIAS_NAME))
		return blame(
			reading, node,
			"is the host's loopback, which only 'host_ports' opens; list the ports there");
	rule->name = arena_printf(reading->source->arena, "%s", host.name);
	rule->port = host.port;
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

static const struct type name = {
	"a name such as example.com, \"*.example.org\" or \"db.example.net:5432\"",
	.read = read_name,
};
static const struct type range = { "an address, or a range such as 10.20.0.0/16 or \"fd00::/8\"",
				   .read = read_range };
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

static void sort_rules(NameRule **rules, size_t count)
{
	if (count > 0)
		qsort(rules, count, sizeof *rules, verdict_compare_rules);
}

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
	sort_rules(rules->allow, rules->n_allow);
	sort_rules(rules->deny, rules->n_deny);
	network__init(network);
	network->spec = rules->spec;
	network->rules.data = arena_alloc(arena, size);
	network->rules.len = rules__pack(rules, network->rules.data);
	arena_push(arena, reading->policy->networks, reading->policy->n_networks, network);
}

void network_read(struct reading *reading)
{
	const struct node *specs = tree_get(reading->root, "specs");
	Rules shared = RULES__INIT;

	uplink_read(reading);
	schema_read_key(reading, &nat64_key, reading->root, &shared.base);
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
