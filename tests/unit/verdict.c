/* The order of the rules, their explanations, and the kernel's share of them. */
#include "tests/unit/verdict_support.h"

#include "policy/compiler/closed.h"
#include "policy/wiring.h"

#include <fnmatch.h>

#define MIXED                                                                      \
	"allow: [example.com, '*.example.org', 'db.example.net:5432'], "           \
	"deny: [ads.example.org, 'example.com:25'], allow_cidrs: [10.20.0.0/16], " \
	"deny_cidrs: [10.20.9.0/24, 203.0.113.0/24], host_ports: [11434]"
#define OPEN "allow: ['*'], allow_cidrs: [0.0.0.0/0, '::/0']"
#define PUBLIC "198.51.100.7"

static const struct row {
	const char *network, *name, *address;
	uint16_t port;
	enum reason reason;
	const char *words;
	bool host_owns;
} rows[] = {
	{ "", "example.com", PUBLIC, 443, REFUSED_UNLISTED },
	{ "", NULL, PUBLIC, 443, REFUSED_UNLISTED },
	{ "", HOST_ALIAS_NAME, NULL, 0, REFUSED_HOST_PORT, "add `host_ports: [PORT]`" },
	{ MIXED, "example.com", PUBLIC, 443, ALLOWED_NAME,
	  "allowed by `allow: [\"example.com\"]` in the network of spec s, on line 2 of the policy" },
	{ MIXED, "www.example.com", NULL, 0, REFUSED_UNLISTED, "`allow: [\"www.example.com\"]`" },
	{ MIXED, "example.org", NULL, 443, REFUSED_UNLISTED,
	  "not allowed; add `allow: [\"example.org:443\"]` to the network of spec s" },
	{ MIXED, "badexample.org", NULL, 0, REFUSED_UNLISTED },
	{ MIXED, "example.com.evil.test", NULL, 0, REFUSED_UNLISTED },
	{ MIXED, "a.b.example.org", NULL, 0, ALLOWED_NAME, "[\"*.example.org\"]" },
	{ MIXED, "ads.example.org", NULL, 0, REFUSED_DENY,
	  "denied by `deny: [\"ads.example.org\"]`" },
	{ MIXED, "ads.example.org", "10.20.0.1", 80, REFUSED_DENY },
	{ MIXED, "example.com", NULL, 0, ALLOWED_NAME },
	{ MIXED, "example.com", PUBLIC, 25, REFUSED_DENY, "[\"example.com:25\"]" },
	{ MIXED, "db.example.net", NULL, 0, ALLOWED_NAME },
	{ MIXED, "db.example.net", PUBLIC, 5433, REFUSED_UNLISTED },
	{ MIXED, NULL, PUBLIC, 443, REFUSED_UNLISTED, "add `allow_cidrs: [\"" PUBLIC "/32\"]`" },
	{ MIXED, "example.com", "10.21.0.1", 443, REFUSED_PRIVATE,
	  "10.21.0.1 is a private address" },
	{ MIXED, "example.com", "fd00::1", 443, REFUSED_PRIVATE, "[\"fd00::1/128\"]" },
	{ MIXED, "example.com", PUBLIC, 443, REFUSED_PRIVATE, "the host's own", true },
	{ MIXED, "example.com", "127.0.0.1", 80, REFUSED_PRIVATE, "`host_ports: [80]`" },
	{ MIXED, NULL, "10.20.0.1", 22, ALLOWED_RANGE, "`allow_cidrs: [\"10.20.0.0/16\"]`", true },
	{ MIXED, "other.test", "64:ff9b::10.20.0.1", 22, ALLOWED_RANGE },
	{ MIXED, NULL, "10.20.9.1", 22, REFUSED_DENY_RANGE, "`deny_cidrs: [\"10.20.9.0/24\"]`" },
	{ MIXED, "example.com", "64:ff9b::203.0.113.1", 443, REFUSED_DENY_RANGE },
	{ MIXED, HOST_ALIAS_NAME, NULL, 0, ALLOWED_HOST_PORT, "allowed by `host_ports`" },
	{ MIXED, HOST_ALIAS_NAME, HOST_ALIAS_IPV4, 11434, ALLOWED_HOST_PORT },
	{ MIXED, HOST_ALIAS_NAME, "10.21.0.1", 11434, REFUSED_HOST_PORT },
	{ MIXED, NULL, HOST_ALIAS_IPV4, 22, REFUSED_HOST_PORT, "add `host_ports: [22]`" },
	{ OPEN, NULL, HOST_ALIAS_IPV4, 22, REFUSED_HOST_PORT },
	{ OPEN, HOST_ALIAS_NAME, NULL, 0, REFUSED_HOST_PORT },
	{ OPEN, NULL, "0.0.0.0", 22, REFUSED_UNUSABLE, "no rule can allow" },
	{ OPEN, NULL, "2002:a00:1::1", 22, REFUSED_UNUSABLE },
	{ OPEN, NULL, "64:ff9b::127.0.0.1", 22, REFUSED_UNUSABLE },
	{ OPEN ", deny: ['*:25']", NULL, PUBLIC, 25, REFUSED_DENY, "[\"*:25\"]" },
	{ OPEN ", deny: ['*']", NULL, "10.0.0.1", 25, ALLOWED_RANGE },
	{ "allow: ['*:443', example.com]", "example.com", PUBLIC, 443, ALLOWED_ANY },
	{ "allow: ['*:443', example.com]", "example.com", PUBLIC, 80, ALLOWED_NAME },
	{ "allow: ['*:443']", NULL, PUBLIC, 80, REFUSED_UNLISTED },
	{ "allow_cidrs: ['::/0']", NULL, "10.0.0.1", 80, REFUSED_PRIVATE },
	{ "allow: ['*'], deny_cidrs: ['::/0']", NULL, PUBLIC, 80, ALLOWED_ANY },
	{ "allow: ['*'], deny_cidrs: ['::/0']", NULL, "64:ff9b::" PUBLIC, 80, REFUSED_DENY_RANGE },
};

static void verdicts(void **state)
{
	(void)state;
	for (const struct row *row = rows; row < rows + ARRAY_LEN(rows); row++) {
		const Rules *rules = rules_of(row->network, "");
		struct address address = address_of(row->address ? row->address : "::");
		struct question question = { row->name, row->address ? &address : NULL, row->port,
					     row->host_owns };
		struct verdict verdict = verdict_decide(rules, &question);
		char text[EXPLANATION_TEXT];

		(void)verdict_explain(rules, &question, &verdict, text);
		if (verdict.reason != row->reason ||
		    verdict.allowed != (row->reason < REFUSED_DENY) ||
		    (row->words && !strstr(text, row->words)))
			fail_msg("row %td gave %d: %s", row - rows, verdict.reason, text);
	}
}

static const char *random_name(void)
{
	static const char *const labels[] = { "a", "b", "ab", "a-b" };
	const char *name = pick(labels);

	for (unsigned n = draw(3); n > 0; n--)
		name = arena_printf(&arena, "%s.%s", pick(labels), name);
	return name;
}

struct patterns {
	const char *glob[12], *yaml;
	unsigned port[12], count;
};

static struct patterns random_patterns(unsigned most)
{
	struct patterns list = { .yaml = "", .count = draw(most + 1) };

	for (unsigned i = 0; i < list.count; i++) {
		list.glob[i] =
			draw(20) ? arena_printf(&arena, "%s%s", draw(2) ? "*." : "", random_name())
				 : "*";
		list.port[i] = draw(3);
		list.yaml = arena_printf(&arena, "%s'%s%s%.0u', ", list.yaml, list.glob[i],
					 list.port[i] ? ":" : "", list.port[i]);
	}
	return list;
}

static bool matches(const struct patterns *list, const char *name, unsigned port, bool any_port)
{
	for (unsigned i = 0; i < list->count; i++)
		if (fnmatch(list->glob[i], name, 0) == 0 &&
		    (any_port || !list->port[i] || list->port[i] == port))
			return true;
	return false;
}

static void names_agree_with_globs(void **state)
{
	unsigned allowed = 0;

	(void)state;
	for (int round = 0; round < 1000; round++) {
		struct patterns allow = random_patterns(12), deny = random_patterns(4);
		const Rules *rules = rules_of(
			arena_printf(&arena, "allow: [%s], deny: [%s]", allow.yaml, deny.yaml), "");

		for (int i = 0; i < 50; i++) {
			struct question question = { random_name(), NULL, (uint16_t)draw(4) };
			bool expected =
				matches(&allow, question.name, question.port, question.port == 0) &&
				!matches(&deny, question.name, question.port, false);

			if (verdict_decide(rules, &question).allowed != expected)
				fail_msg("%s:%u under [%s] less [%s]", question.name, question.port,
					 allow.yaml, deny.yaml);
			allowed += expected;
		}
		arena_done(&arena);
	}
	assert_in_range(allowed, 5000, 45000);
}

/* Every rule off the search's path is replaced by NULL, which a scan would trip on. */
static void a_search_looks_at_few_rules(void **state)
{
	enum { COUNT = 16384 };
	NameRule **list = arena_alloc(&arena, COUNT * sizeof *list);
	Rules rules = RULES__INIT;

	(void)state;
	rules.allow = list;
	rules.n_allow = COUNT;
	for (size_t step = COUNT; step > 0; step /= 2) {
		size_t at[] = { step / 2, COUNT - (step + 1) / 2 };

		for (size_t i = 0; i < ARRAY_LEN(at); i++) {
			list[at[i]] = arena_alloc(&arena, sizeof **list);
			list[at[i]]->name = arena_printf(&arena, "n%05zu", at[i]);
		}
	}
	assert_true(verdict_decide(&rules, &(struct question){ "n16383" }).allowed);
	assert_false(verdict_decide(&rules, &(struct question){ "z.z" }).allowed);
}

/* Ranges */

static struct address random_address(void)
{
	static const char *const around[] = {
		"10.0.0.0",
		"192.0.0.0",
		"198.51.100.0",
		"255.255.255.0",
		"0.0.0.0",
		"fd00::",
		"2001:db8::",
		"64:ff9b::10.0.0.0",
		"fd64::198.51.100.0",
		"ffff:ffff:ffff:ffff:ffff:ffff:ffff:ff00",
	};
	struct address address = address_of(pick(around));

	address.bytes[15] = (uint8_t)(draw(2) ? draw(256) : draw(4));
	return address;
}

static const char *random_ranges(void)
{
	const char *yaml = "";

	for (unsigned n = draw(6); n > 0; n--) {
		struct address address = random_address();
		unsigned widest = draw(8) ? 8 : address_is_ipv4(&address) ? 32 : 128;
		struct block block = block_around(&address, 128 - draw(widest + 1));
		char text[BLOCK_TEXT];

		yaml = arena_printf(&arena, "%s'%s', ", yaml, block_format(&block, text));
	}
	return yaml;
}

static bool listed(Range *const *ranges, size_t count, const struct address *address)
{
	for (size_t i = 0; i < count; i++) {
		const uint8_t *first = ranges[i]->address.data;
		bool same =
			address_is_ipv4((const struct address *)first) == address_is_ipv4(address);

		for (unsigned bit = 0; bit < ranges[i]->prefix; bit++)
			same &= !((first[bit / 8] ^ address->bytes[bit / 8]) & 0x80 >> bit % 8);
		if (same)
			return true;
	}
	return false;
}

static void check_address(const Rules *rules, const struct edges families[2],
			  struct address address)
{
	struct address inner = address_unwrap(rules, &address), alias = address_of(HOST_ALIAS_IPV4);
	const struct edges *edges = &families[address_is_ipv4(&address)];
	bool wrapped = !address_equal(&inner, &address), in_set = false;
	enum scope scope = address_scope(&inner);
	bool open =
		scope != SCOPE_UNUSABLE && !(wrapped && scope == SCOPE_LOOPBACK) &&
		!listed(rules->deny_cidrs, rules->n_deny_cidrs, &address) &&
		!listed(rules->deny_cidrs, rules->n_deny_cidrs, &inner) &&
		(scope == SCOPE_PUBLIC || listed(rules->allow_cidrs, rules->n_allow_cidrs, &inner));

	if (address_equal(&address, &alias))
		open = rules->n_host_ports > 0;
	assert_int_equal(verdict_decide(rules, &(struct question){ "a", &address, 80 }).allowed,
			 open);
	for (size_t i = 0; i < edges->count; i++)
		in_set ^= memcmp(&edges->list[i], &address, sizeof address) <= 0;
	assert_int_equal(in_set, !open && !wrapped);
}

static void ranges_and_the_kernels_sets_agree_with_a_model(void **state)
{
	(void)state;
	for (int round = 0; round < 300; round++) {
		const char *allow = random_ranges(), *deny = random_ranges();
		const Rules *rules = rules_of(
			arena_printf(
				&arena,
				"allow: [a], allow_cidrs: [%s], deny_cidrs: [%s], host_ports: [%s]",
				allow, deny, round % 2 ? "80" : ""),
			"nat64_prefixes: ['fd64::/96']");
		const struct edges families[] = { closed_edges(&arena, rules, false),
						  closed_edges(&arena, rules, true) };

		for (int i = 0; i < 200; i++)
			check_address(rules, families, random_address());
		for (const struct edges *edges = families; edges < families + 2; edges++)
			for (size_t i = 0; i < edges->count; i++) {
				assert_true(i == 0 ||
					    memcmp(&edges->list[i - 1], &edges->list[i], 16) < 0);
				check_address(rules, families, edges->list[i]);
				check_address(rules, families, beside(edges->list[i], -1));
			}
		arena_done(&arena);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(verdicts),
		cmocka_unit_test(names_agree_with_globs),
		cmocka_unit_test(a_search_looks_at_few_rules),
		cmocka_unit_test(ranges_and_the_kernels_sets_agree_with_a_model),
	};

	return cmocka_run_group_tests(tests, NULL, clear);
}
