/* What a tenant may lay over a spec's network, and what the two then say together. */
#include "policy/narrowing.h"
#include "proto/frame.h"
#include "tests/unit/verdict_support.h"

static struct error err;

/* Words such as "+name", "-name", "+/range", "-/range", "!range" and "=port". */
static NetworkRules written_as(const char *words)
{
	char *rest = arena_printf(&arena, "%s", words), *word;
	NetworkRules written = NETWORK_RULES__INIT;

	while ((word = strtok_r(rest, " ", &rest))) {
		if (starts_with(word, "+/"))
			arena_push(&arena, written.allow_cidrs, written.n_allow_cidrs, word + 2);
		else if (starts_with(word, "-/"))
			arena_push(&arena, written.deny_cidrs, written.n_deny_cidrs, word + 2);
		else if (word[0] == '!')
			arena_push(&arena, written.except_cidrs, written.n_except_cidrs, word + 1);
		else if (word[0] == '+')
			arena_push(&arena, written.allow, written.n_allow, word + 1);
		else if (word[0] == '-')
			arena_push(&arena, written.deny, written.n_deny, word + 1);
		else
			arena_push(&arena, written.host_ports, written.n_host_ports,
				   (uint32_t)strtoul(word + 1, NULL, 10));
	}
	return written;
}

/* NULL, with the reason in err, if it is refused. */
static Rules *narrowed(const Rules *spec, const char *words)
{
	NetworkRules written = written_as(words);
	auto_free uint8_t *owner = NULL;
	ProtobufCBinaryData packed;

	if (narrowing_compile(&written, spec, &packed, &err) < 0)
		return NULL;
	owner = packed.data;
	assert_true(packed.len > 0);
	return rules__unpack(&(ProtobufCAllocator){ allocate, leave }, packed.len, owner);
}

static void only_what_the_spec_covers_may_be_allowed(void **state)
{
	static const struct {
		const char *spec, *within, *beyond;
	} rows[] = {
		{ "allow: [a.test, 'b.test:22']", "+a.test +A.Test.:80 +b.test:22",
		  "+c.test +b.test +b.test:23 +*.a.test +x.a.test +* +/198.51.100.1 =80" },
		{ "allow: ['*.a.test', '*.b.test:22']",
		  "+x.a.test +*.a.test +*.x.a.test:1 +*.b.test:22",
		  "+a.test +*.test +xa.test +*.b.test +*:22" },
		{ "allow: ['*']",
		  "+* +*:1 +*.test +a.test +/198.51.100.0/24 +/8.0.0.0/7 +/2400::/6",
		  "+/10.0.0.1 +/8.0.0.0/6 +/0.0.0.0/0 +/2000::/3 +/::/0 +/224.0.0.1 +/192.0.0.1 =80" },
		{ "allow: ['*:443']", "+*:443 +a.test:443", "+* +a.test +/198.51.100.1" },
		{ "allow: ['*'], allow_cidrs: [10.0.0.0/8]", "+/8.0.0.0/5", "+/0.0.0.0/4" },
		{ "allow_cidrs: [10.0.0.0/25, 10.0.0.128/25, 10.0.1.0/25]",
		  "+/10.0.0.0/24 +/10.0.1.7", "+/10.0.0.0/23 +/10.0.1.128 +a.test" },
		{ "allow_cidrs: ['::/0']", "+/::/0 +/ffff::/16", "+/10.0.0.1" },
		{ "allow_cidrs: [0.0.0.0/0], host_ports: [80]", "+/0.0.0.0/0 =80", "+/::/0 =81" },
		{ NULL, "-a.test -* -/::/0", "+a.test +/10.0.0.1 =80" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		const Rules *spec = rows[i].spec ? rules_of(rows[i].spec, "") : NULL;
		char *rest = arena_printf(&arena, "%s", rows[i].beyond), *word;

		if (!narrowed(spec, rows[i].within))
			fail_msg("%s: %s", rows[i].spec, err.message);
		while ((word = strtok_r(rest, " ", &rest)))
			if (narrowed(spec, word) || err.code != ERR_DENIED)
				fail_msg("%s should not cover %s", rows[i].spec, word);
	}
}

static void mistakes_are_explained(void **state)
{
	static const char *const rows[][2] = {
		{ "+https://a.test/", "'https://a.test/' is a URL" },
		{ "-10.0.0.1", "'deny_cidrs'" },
		{ "+", "must be a name" },
		{ "+/a.test", "under 'allow'" },
		{ "-/10.0.0.1/8", "the whole range is 10.0.0.0/8" },
		{ "-host.cubby.internal", "'host_ports'" },
		{ "=0", "from 1 to 65535" },
		{ "=65616", "from 1 to 65535" },
	};
	const Rules *spec = rules_of("allow: ['*'], host_ports: [80]", "");
	const char *most = "";

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		assert_null(narrowed(spec, rows[i][0]));
		assert_int_equal(err.code, ERR_INVALID_ARGUMENT);
		assert_non_null(strstr(err.message, rows[i][1]));
	}
	for (int i = 0; i < NARROWING_MAX_RULES; i++)
		most = arena_printf(&arena, "%s %s", most, i % 2 ? "+a" : "-/::1");
	assert_non_null(narrowed(spec, most));
	assert_null(narrowed(spec, arena_printf(&arena, "%s =80", most)));
	assert_non_null(strstr(err.message, "at most 1000"));
}

static void rules_are_described_as_written(void **state)
{
	const Rules *spec = rules_of("allow: ['*'], host_ports: [80]", "");
	auto_message NetworkRules *shown = narrowing_describe(
		narrowed(spec, "+B.test. +*.a.test:22 -*:25 +/198.51.100.7 -/FD00::/8 =80"));

	(void)state;
	assert_int_equal(shown->n_allow, 2);
	assert_string_equal(shown->allow[0], "*.a.test:22");
	assert_string_equal(shown->allow[1], "b.test");
	assert_string_equal(shown->deny[0], "*:25");
	assert_string_equal(shown->allow_cidrs[0], "198.51.100.7/32");
	assert_string_equal(shown->deny_cidrs[0], "fd00::/8");
	assert_int_equal(shown->host_ports[0], 80);
}

static void both_must_allow(void **state)
{
	static const struct {
		const char *narrowing, *name, *address;
		const char *refusal; /* NULL if it is allowed. */
	} rows[] = {
		{ "", "a.test", NULL, "`--allow a.test:80`" },
		{ "", NULL, "192.0.0.1", "`--host-port 80`" },
		{ "+a.test", "a.test", "198.51.100.1" },
		{ "+a.test", NULL, "198.51.100.1", "`--allow-cidr 198.51.100.1`" },
		{ "+a.test", "a.test", "10.0.0.1", "`--allow-cidr 10.0.0.1`" },
		{ "+*", "bad.test", NULL, "line 2 of the policy" },
		{ "+/10.0.0.0/24", NULL, "2001:db8:64::a00:1" },
		{ "+/10.0.0.0/24", NULL, "2001:db8:64::a00:101", "`--allow-cidr 10.0.1.1`" },
		{ "+*", NULL, "2001:db8:64::a00:1", "`--allow-cidr 10.0.0.1`" },
		{ "-a.test", "a.test", "10.0.0.1", "denied by `--deny a.test`" },
		{ "-a.test", "b.test", NULL },
		{ "-a.test", NULL, "10.0.0.1" },
		{ "-a.test", NULL, "192.0.0.1" },
		{ "-a.test", NULL, "172.16.0.1", "network of spec s" },
		{ "-/10.0.0.0/24", NULL, "2001:db8:64::a00:1", "`--deny-cidr 10.0.0.0/24`" },
		{ "-a.test =80", "b.test", NULL, "`--allow b.test:80`" },
	};
	const Rules *spec = rules_of(
		"allow: ['*'], deny: [bad.test], allow_cidrs: [10.0.0.0/8], host_ports: [80]",
		"nat64_prefixes: ['2001:db8:64::/96']");
	char text[EXPLANATION_TEXT];

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		struct address address = address_of(rows[i].address ? rows[i].address : "::");
		struct question question = { rows[i].name, rows[i].address ? &address : NULL, 80 };
		struct verdict verdict =
			verdict_decide_narrowed(spec, narrowed(spec, rows[i].narrowing), &question);

		(void)verdict_explain(spec, &question, &verdict, text);
		if (rows[i].refusal ? verdict.allowed || !strstr(text, rows[i].refusal)
				    : !verdict.allowed)
			fail_msg("row %zu: %s", i, text);
		assert_int_equal(verdict.narrowed, strstr(text, "cubby network") != NULL);
	}
}

static void exceptions_need_cover_and_are_bounded(void **state)
{
	const Rules *spec = rules_of("allow: ['*']", "");
	const char *many = "-/2000::/3";

	(void)state;
	assert_int_equal(narrowed(spec, "-/198.51.100.0/24 !198.51.100.7")->n_deny_cidrs, 8);
	assert_int_equal(narrowed(spec, "-/::/0 -/8.0.0.0/8 !0.0.0.0/0")->n_deny_cidrs, 1);
	assert_true(!narrowed(spec, "-/10.0.0.0/8 !10.0.0.1") && err.code == ERR_DENIED);
	assert_true(!narrowed(rules_of("allow: [a.test]", ""), "!0.0.0.0/0") &&
		    err.code == ERR_DENIED);
	for (unsigned i = 0; i < 50; i++)
		many = arena_printf(&arena, "%s !2001:db8:%x::1", many, i);
	assert_non_null(narrowed(spec, many));
	assert_null(narrowed(spec, arena_printf(&arena, "%s !2400::1", many)));
	assert_non_null(strstr(err.message, "4096 pieces"));
}

static void a_forged_narrowing_cannot_widen(void **state)
{
	const Rules *spec = rules_of("allow: [a.test]", "");
	const Rules *wide =
		rules_of("allow: ['*'], allow_cidrs: [0.0.0.0/0], host_ports: [80]", "");
	struct address private = address_of("10.0.0.1"), alias = address_of("192.0.0.1");
	const struct question questions[] = { { "b.test" },
					      { "a.test", &private, 80 },
					      { NULL, &alias, 80 } };

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(questions); i++) {
		assert_true(verdict_decide(wide, &questions[i]).allowed);
		assert_false(verdict_decide_narrowed(spec, wide, &questions[i]).allowed);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_what_the_spec_covers_may_be_allowed),
		cmocka_unit_test(mistakes_are_explained),
		cmocka_unit_test(rules_are_described_as_written),
		cmocka_unit_test(both_must_allow),
		cmocka_unit_test(exceptions_need_cover_and_are_bounded),
		cmocka_unit_test(a_forged_narrowing_cannot_widen),
	};

	return cmocka_run_group_tests(tests, NULL, clear);
}
