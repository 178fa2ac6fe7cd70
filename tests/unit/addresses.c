/* Addresses in all their encodings, at both edges of every special range. */
#include "tests/unit/verdict_support.h"

#define NAT64                                                                          \
	"nat64_prefixes: ['2001:db8::/32', '2001:db8:100::/40', '2001:db8:122::/48', " \
	"'2001:db8:122:300::/56', '2001:db8:122:344::/64', '64:ff9b:1::/96', 'fd64::/96']"

/* Each stretch runs from its address to the next row's. */
struct stretch {
	const char *first;
	enum reason reason;
};

#define PUBLIC ALLOWED_ANY
#define PRIVATE REFUSED_PRIVATE
#define UNUSABLE REFUSED_UNUSABLE

/* clang-format off */
static const struct stretch ipv4[] = {
	{ "0.0.0.0", UNUSABLE },	{ "1.0.0.0", PUBLIC },
	{ "10.0.0.0", PRIVATE },	{ "11.0.0.0", PUBLIC },
	{ "100.64.0.0", PRIVATE },	{ "100.128.0.0", PUBLIC },
	{ "127.0.0.0", PRIVATE },	{ "128.0.0.0", PUBLIC },
	{ "169.254.0.0", PRIVATE },	{ "169.255.0.0", PUBLIC },
	{ "172.16.0.0", PRIVATE },	{ "172.32.0.0", PUBLIC },
	{ "192.0.0.0", PRIVATE },	{ "192.0.0.9", PUBLIC },
	{ "192.0.0.11", PRIVATE },	{ "192.0.1.0", PUBLIC },
	{ "192.0.2.0", PRIVATE },	{ "192.0.3.0", PUBLIC },
	{ "192.88.99.0", UNUSABLE },	{ "192.88.100.0", PUBLIC },
	{ "192.168.0.0", PRIVATE },	{ "192.169.0.0", PUBLIC },
	{ "198.18.0.0", PRIVATE },	{ "198.20.0.0", PUBLIC },
	{ "198.51.100.0", PUBLIC },	{ "198.51.101.0", PUBLIC },
	{ "203.0.113.0", PUBLIC },	{ "203.0.114.0", PUBLIC },
	{ "224.0.0.0", UNUSABLE },	{ "240.0.0.0", PRIVATE },
	{ "255.255.255.255", UNUSABLE },
};

static const struct stretch ipv6[] = {
	{ "::", UNUSABLE },		{ "::1", PRIVATE },
	{ "::2", UNUSABLE },		{ "::1:0:0:0", UNUSABLE },
	{ "64:ff9b::1:0:0", UNUSABLE },	{ "64:ff9b:1::", PRIVATE },
	{ "64:ff9b:2::", UNUSABLE },	{ "100::", UNUSABLE },
	{ "2000::", PUBLIC },		{ "2001::", UNUSABLE },
	{ "2001:1::", PRIVATE },	{ "2001:1::1", PUBLIC },
	{ "2001:1::4", PRIVATE },	{ "2001:3::", PUBLIC },
	{ "2001:4::", PRIVATE },	{ "2001:4:112::", PUBLIC },
	{ "2001:4:113::", PRIVATE },	{ "2001:20::", PUBLIC },
	{ "2001:40::", PRIVATE },	{ "2001:200::", PUBLIC },
	{ "2001:db8::", PUBLIC },	{ "2001:db9::", PUBLIC },
	{ "2002::", UNUSABLE },		{ "2003::", PUBLIC },
	{ "3fff::", PRIVATE },		{ "3fff:1000::", PUBLIC },
	{ "4000::", UNUSABLE },		{ "5f00::", PRIVATE },
	{ "5f01::", UNUSABLE },		{ "fc00::", PRIVATE },
	{ "fe00::", UNUSABLE },		{ "fe80::", PRIVATE },
	{ "fec0::", PRIVATE },		{ "ff00::", UNUSABLE },
};
/* clang-format on */

static void expect(const Rules *rules, struct address address, enum reason reason)
{
	struct question question = { .address = &address, .port = 80 };
	enum reason found = verdict_decide(rules, &question).reason;
	char text[ADDRESS_TEXT];

	if (found != reason)
		fail_msg("%s gave %d, not %d", address_format(&address, text), found, reason);
	assert_int_equal(verdict_is_public(rules, &address), reason == PUBLIC);
	assert_int_equal(verdict_is_closed(rules, &address), reason != PUBLIC);
}

/* The letters A to D stand for the four bytes in hexadecimal. */
static struct address encode(const char *form, const uint8_t *bytes)
{
	char text[64] = "", *end = text;

	for (; *form; form++)
		end += *form >= 'A' && *form <= 'D' ? sprintf(end, "%02x", bytes[*form - 'A'])
						    : sprintf(end, "%c", *form);
	return address_of(text);
}

static void expect_in_every_encoding(const Rules *rules, struct address address, enum reason reason)
{
	static const char *const wrapped[] = {
		"64:ff9b::AB:CD",
		"2001:db8:AB:CD::",
		"2001:db8:1A:BC:D::",
		"2001:db8:122:AB:C:D00::",
		"2001:db8:122:3A:B:CD::",
		"2001:db8:122:344:A:BC:D00:0",
		"2001:db8:122:344:ffA:BC:Dff:ffff",
		"64:ff9b:1::AB:CD",
		"fd64::AB:CD",
	};
	static const char *const tunnels[] = { "::AB:CD", "::ffff:0:AB:CD", "2002:AB:CD::1",
					       "2001:0:AB:CD::AB:CD" };
	const uint8_t *bytes = address.bytes + 12;

	expect(rules, address, reason);
	expect(rules, encode("::ffff:AB:CD", bytes), reason);
	for (size_t i = 0; i < ARRAY_LEN(tunnels); i++)
		expect(rules, encode(tunnels[i], bytes), UNUSABLE);
	/* Under the /32, 1.0.0.0 would be in the /40, which is longer. */
	for (size_t i = 0; i < ARRAY_LEN(wrapped); i++)
		if (i != 1 || bytes[0] != 1)
			expect(rules, encode(wrapped[i], bytes),
			       bytes[0] == 127 ? UNUSABLE : reason);
}

static void ipv4_edges(void **state)
{
	const Rules *rules = rules_of("allow: ['*']", NAT64);

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(ipv4); i++) {
		expect_in_every_encoding(rules, address_of(ipv4[i].first), ipv4[i].reason);
		if (i > 0)
			expect_in_every_encoding(rules, beside(address_of(ipv4[i].first), -1),
						 ipv4[i - 1].reason);
	}
}

static void ipv6_edges(void **state)
{
	const Rules *rules = rules_of("allow: ['*']", "");

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(ipv6); i++) {
		expect(rules, address_of(ipv6[i].first), ipv6[i].reason);
		expect(rules, beside(address_of(ipv6[i].first), -1),
		       i ? ipv6[i - 1].reason : UNUSABLE);
	}
}

static void metadata_services_are_private(void **state)
{
	const Rules *rules = rules_of("allow: ['*']", NAT64);

	(void)state;
	expect_in_every_encoding(rules, address_of("169.254.169.254"), PRIVATE);
	expect_in_every_encoding(rules, address_of("100.100.100.200"), PRIVATE);
	expect_in_every_encoding(rules, address_of("192.0.0.192"), PRIVATE);
	expect(rules, address_of("fd00:ec2::254"), PRIVATE);
}

static void only_plain_forms_parse(void **state)
{
	static const char *const rows[] = {
		"",
		"1",
		"1.2.3",
		"1.2.3.4.5",
		"1.2.3.256",
		"01.2.3.4",
		"0x1.2.3.4",
		"1.2.3.4 ",
		"1.2.3.4.",
		"[::1]",
		"fe80::1%lo",
		":::",
		"::ffff:01.2.3.4",
		"1::2::3",
		"::1/128",
		"0000:0000:0000:0000:0000:ffff:255.255.255.2550",
	};
	struct address address = address_of("0000:0000:0000:0000:0000:FFFF:255.255.255.255");
	char text[ADDRESS_TEXT];

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		if (address_parse(rows[i], strlen(rows[i]), &address))
			fail_msg("'%s' passed for an address", rows[i]);
	assert_false(address_parse("1.2.3.4\0x", 9, &address));
	assert_string_equal(address_format(&address, text), "255.255.255.255");
	assert_true(address_parse("1.2.3.45", 7, &address));
	assert_string_equal(address_format(&address, text), "1.2.3.4");
}

static void blocks_agree_with_their_bits(void **state)
{
	(void)state;
	for (int round = 0; round < 20000; round++) {
		unsigned prefix = draw(129), bit = draw(128);
		struct address address, end;
		char text[ADDRESS_TEXT];
		struct block block;

		for (size_t i = 0; i < sizeof address.bytes; i++)
			address.bytes[i] = (uint8_t)draw(256);
		end = address_of(address_format(&address, text));
		assert_true(address_equal(&end, &address));
		block = block_around(&address, prefix);
		address.bytes[bit / 8] ^= 0x80 >> bit % 8;
		assert_int_equal(block_contains(&block, &address), bit >= prefix);
		if (block_end(&block, &end))
			assert_false(block_contains(&block, &end));
		end = beside(end, -1);
		assert_true(block_contains(&block, &end));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ipv4_edges),
		cmocka_unit_test(ipv6_edges),
		cmocka_unit_test(metadata_services_are_private),
		cmocka_unit_test(only_plain_forms_parse),
		cmocka_unit_test(blocks_agree_with_their_bits),
	};

	return cmocka_run_group_tests(tests, NULL, clear);
}
