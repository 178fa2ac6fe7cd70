/* Names, and hosts with their ports. */
#include "tests/unit/verdict_support.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <regex.h>

static void normal_forms(void **state)
{
	static const char *const rows[][2] = {
		{ "example.com", "example.com" },
		{ "ExAmPlE.COM.", "example.com" },
		{ "a", "a" },
		{ "_srv._tcp.a-b", "_srv._tcp.a-b" },
		{ "1.2.3.a", "1.2.3.a" },
		{ "xn--bcher-kva.example", "xn--bcher-kva.example" },
		{ "a.0xg", "a.0xg" },
		{ "a.1e3", "a.1e3" },
	};
	char name[NAME_SIZE];

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		assert_true(name_parse(rows[i][0], strlen(rows[i][0]), name));
		assert_string_equal(name, rows[i][1]);
	}
}

static void what_is_no_name(void **state)
{
	static const char *const rows[] = {
		"",
		".",
		"..",
		"a..",
		".a",
		"a..b",
		"a b",
		" a",
		"a\n",
		"a%2eb",
		"u@a",
		"a:80",
		"a/b",
		"a\\b",
		"*.a",
		"[a]",
		"b\xc3\xbc.example",
		"a\xe3\x80\x82z",
		"1",
		"2130706433",
		"127.1",
		"1.2.3.4",
		"1.2.3.4.",
		"0177.0.0.1",
		"0x7f000001",
		"0X7F.0X1",
		"a.0x",
		"a.09",
		"::1",
	};
	char name[NAME_SIZE] = "untouched";

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		if (name_parse(rows[i], strlen(rows[i]), name))
			fail_msg("'%s' passed for a name", rows[i]);
	assert_false(name_parse("evil.test\0.example.com", 22, name));
	assert_false(name_parse("a\0", 2, name));
	assert_string_equal(name, "untouched");
}

static void lengths(void **state)
{
	char text[300], name[NAME_SIZE];

	(void)state;
	memset(text, 'a', sizeof text);
	assert_true(name_parse(text, 63, name));
	assert_false(name_parse(text, 64, name));
	text[63] = text[127] = text[191] = '.';
	assert_true(name_parse(text, 253, name));
	assert_false(name_parse(text, 254, name));
	text[253] = '.';
	assert_true(name_parse(text, 254, name));
	assert_int_equal(strlen(name), 253);
	assert_false(name_parse(text, 255, name));
}

static void names_agree_with_a_pattern(void **state)
{
	static const char *const pieces[] = { "a", "F", "g", "0", "7", "0x", "X",
					      ".", ".", "-", "_", "%", "@",  "\x80" };
	regex_t labels, number;
	unsigned passed = 0;

	(void)state;
	assert_int_equal(
		regcomp(&labels, "^[a-z0-9_-]+(\\.[a-z0-9_-]+)*\\.?$", REG_EXTENDED | REG_ICASE),
		0);
	assert_int_equal(
		regcomp(&number, "(^|\\.)([0-9]+|0x[0-9a-f]*)\\.?$", REG_EXTENDED | REG_ICASE), 0);
	for (int round = 0; round < 50000; round++) {
		char text[32] = "", name[NAME_SIZE], *end = text;
		bool valid;

		for (unsigned n = draw(8); n > 0; n--)
			end = stpcpy(end, pick(pieces));
		valid = name_parse(text, strlen(text), name);
		if (valid != (regexec(&labels, text, 0, NULL, 0) == 0 &&
			      regexec(&number, text, 0, NULL, 0) != 0))
			fail_msg("'%s' gave %d", text, valid);
		if (!valid)
			continue;
		passed++;
		assert_int_equal(strlen(name), strlen(text) - (end[-1] == '.'));
		for (size_t i = 0; name[i]; i++)
			assert_int_equal(name[i], tolower(text[i]));
		assert_int_equal(inet_aton(name, &(struct in_addr){ 0 }), 0);
	}
	assert_in_range(passed, 5000, 45000);
	regfree(&labels);
	regfree(&number);
}

static void hosts(void **state)
{
	static const char *const rows[][2] = {
		{ "A.b.:443", "a.b:443" },
		{ "a", "a" },
		{ "a:65535", "a:65535" },
		{ "10.0.0.1", "10.0.0.1" },
		{ "10.0.0.1:1", "10.0.0.1:1" },
		{ "[2001:DB8:0::1]", "[2001:db8::1]" },
		{ "[::1]:80", "[::1]:80" },
		{ "[::ffff:10.0.0.1]:80", "10.0.0.1:80" },
		{ "" },
		{ ":" },
		{ ":80" },
		{ "a:" },
		{ "a:0" },
		{ "a:080" },
		{ "a:65536" },
		{ "a:4294967376" },
		{ "a:+80" },
		{ "a:80 " },
		{ "a:80:80" },
		{ "a:http" },
		{ "u@a:80" },
		{ "::1" },
		{ "::1:80" },
		{ "[::1" },
		{ "[::1]80" },
		{ "[::1]:" },
		{ "[]" },
		{ ":]" },
		{ "[a]" },
		{ "[10.0.0.1]" },
		{ "[fe80::1%lo]" },
		{ "10.1:80" },
		{ "010.0.0.1" },
		{ "10.0.0.1." },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		char text[HOST_TEXT];
		struct host host;

		if (host_parse(rows[i][0], strlen(rows[i][0]), &host) != (rows[i][1] != NULL))
			fail_msg("'%s' is judged wrongly", rows[i][0]);
		if (rows[i][1])
			assert_string_equal(host_format(&host, text), rows[i][1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(normal_forms), cmocka_unit_test(what_is_no_name),
		cmocka_unit_test(lengths),	cmocka_unit_test(names_agree_with_a_pattern),
		cmocka_unit_test(hosts),
	};

	return cmocka_run_group_tests(tests, NULL, clear);
}
