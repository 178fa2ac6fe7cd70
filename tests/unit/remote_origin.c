/* The rules for URLs and for the addresses that they lead to. No socket is opened. */
#include "supervisor/remote/locate.h"
#include "supervisor/remote/origin.h"
#include "supervisor/sandbox/url.h"
#include "tests/unit/verdict_support.h"

static void a_url_leads_to_the_host_that_would_be_dialled(void **state)
{
	static const char *const rows[][2] = {
		{ "http://example.com", "example.com:80" },
		{ "HTTPS://Example.COM./a?b#c", "example.com:443" },
		{ "http://example.com:8080/a@b", "example.com:8080" },
		{ "http://example.com?a@b", "example.com:80" },
		{ "http://example.com#@10.0.0.1", "example.com:80" },
		{ "http://ex%61mple.com/", "example.com:80" },
		{ "http://2130706433/", "127.0.0.1:80" },
		{ "http://0x7f.1/", "127.0.0.1:80" },
		{ "http://0177.0.0.01/", "127.0.0.1:80" },
		{ "http://0xa9fea9fe/", "169.254.169.254:80" },
		{ "http://0/", "0.0.0.0:80" },
		{ "http://[::ffff:7f00:1]/", "127.0.0.1:80" },
		{ "https://[2001:DB8:0::10]:1/", "[2001:db8::10]:1" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		char text[HOST_TEXT];
		struct error err;
		struct host host;

		if (origin_parse(rows[i][0], &host, &err) < 0)
			fail_msg("%s: %s", rows[i][0], err.message);
		assert_string_equal(host_format(&host, text), rows[i][1]);
	}
}

static void a_bad_url_is_refused_and_not_repeated(void **state)
{
	static const char *const rows[][2] = {
		{ "", "must start" },
		{ "secret.test/a", "must start" },
		{ "//secret.test/a", "must start" },
		{ "http:/secret.test/a", "must start" },
		{ "ftp://secret.test/a", "must start" },
		{ "file:///secret", "must start" },
		{ "http://", "needs a host" },
		{ "http:///a:secret@b.test/", "needs a host" },
		{ "http://secret@a.test/", "user name" },
		{ "http://:secret@a.test/", "user name" },
		{ "http://@a.test/", "user name" },
		{ "http://a.test\\@secret.test/", "user name" },
		{ "http://a.test/se cret", "no space" },
		{ "http://a.test/\r\nsecret: 1", "no space" },
		{ "http://a.test:65536/secret", "malformed" },
		{ "http://[::1/secret", "malformed" },
		{ "http://a.test:0/", "port 0" },
		{ "http://[fe80::1%25lo]/", "no zone" },
		{ "http://b\303\274cher.test/", "ASCII" },
		{ "http://127.0.0.1./", "" },
		{ "http://1.2.3.4.5/", "" },
		{ "http://4294967296/", "" },
		{ "http://a..test/", "" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		struct error err = { 0 };
		struct host host;

		if (origin_parse(rows[i][0], &host, &err) == 0 ||
		    err.code != ERR_INVALID_ARGUMENT || !strstr(err.message, rows[i][1]) ||
		    strstr(err.message, "secret"))
			fail_msg("%s: '%s'", rows[i][0], err.message);
	}
}

static void a_url_is_bounded_and_shown_without_its_query(void **state)
{
	char url[URL_MAX + 2] = "http://a.test/", text[URL_TEXT];
	struct error err;

	(void)state;
	assert_string_equal(url_show("http://a.test/b?key=1", text), "http://a.test/b");
	assert_string_equal(url_show("http://a.test/\303\274#key", text), "http://a.test/%C3%BC");
	memset(url + strlen(url), '\xff', URL_MAX - strlen(url));
	assert_int_equal(url_check(url, &err), 0);
	assert_string_equal(strchr(url_show(url, text), '\0') - 6, "%FF...");
	url[URL_MAX] = 'a';
	assert_int_equal(url_check(url, &err), -1);
}

static void a_path_is_not_taken_for_a_url(void **state)
{
	(void)state;
	assert_true(url_is_meant("https://a") && url_is_meant("git+ssh://a"));
	assert_false(url_is_meant("") || url_is_meant("http") || url_is_meant("a:b.tar") ||
		     url_is_meant("./http://a") || url_is_meant("a/b://c"));
}

static void a_location_is_relative_to_its_url(void **state)
{
	static const char *const rows[][2] = {
		{ "d e", "https://a.test/b/d%20e" },
		{ "../d?e=%2F", "https://a.test/d?e=%2F" },
		{ "//b.test/d", "https://b.test/d" },
		{ "http://b.test:81/d%20e?f=%2B&g=h+i", "http://b.test:81/d%20e?f=%2B&g=h+i" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		auto_free char *next = NULL;
		struct error err;

		assert_int_equal(origin_follow("https://a.test/b/c?q", rows[i][0], &next, &err), 0);
		assert_string_equal(next, rows[i][1]);
	}
}

static Range range_of(struct address *first, unsigned prefix)
{
	Range range = RANGE__INIT;

	range.address = (ProtobufCBinaryData){ sizeof first->bytes, first->bytes };
	range.prefix = prefix;
	return range;
}

static void only_public_and_listed_addresses_are_reached(void **state)
{
	static const struct {
		const char *address;
		bool host_owns;
		enum way plain, with_policy;
	} rows[] = {
		{ "198.51.100.10", false, WAY_DIRECT, WAY_PROXY },
		{ "2001:db8::10", false, WAY_DIRECT, WAY_PROXY },
		{ "64:ff9b::198.51.100.10", false, WAY_DIRECT, WAY_PROXY },
		{ "198.51.100.10", true, WAY_REFUSED, WAY_REFUSED },
		{ "203.0.113.1", true, WAY_REFUSED, WAY_DIRECT },
		{ "10.0.5.255", false, WAY_REFUSED, WAY_DIRECT },
		{ "10.0.6.0", false, WAY_REFUSED, WAY_REFUSED },
		{ "127.0.0.1", true, WAY_REFUSED, WAY_DIRECT },
		{ "::1", true, WAY_REFUSED, WAY_REFUSED },
		{ "64:ff9b::127.0.0.1", false, WAY_REFUSED, WAY_REFUSED },
		{ "64:ff9b::10.0.5.1", false, WAY_REFUSED, WAY_DIRECT },
		{ "2001:db8:64::10.0.6.1", false, WAY_DIRECT, WAY_REFUSED },
		{ "169.254.169.254", false, WAY_REFUSED, WAY_REFUSED },
		{ "fd00:ec2::254", false, WAY_REFUSED, WAY_REFUSED },
		{ "100.100.100.200", false, WAY_REFUSED, WAY_REFUSED },
		{ "0.0.0.0", false, WAY_REFUSED, WAY_REFUSED },
		{ "::", false, WAY_REFUSED, WAY_REFUSED },
		{ "224.0.0.1", false, WAY_REFUSED, WAY_REFUSED },
		{ "2002:7f00:1::", false, WAY_REFUSED, WAY_REFUSED },
	};
	struct address firsts[] = { address_of("10.0.5.0"), address_of("127.0.0.0"),
				    address_of("203.0.113.0"), address_of("0.0.0.0"),
				    address_of("2001:db8:64::") };
	Range ranges[ARRAY_LEN(firsts)], *list[ARRAY_LEN(firsts)];
	Uplink plain = UPLINK__INIT, policy = UPLINK__INIT;
	Proxy proxy = PROXY__INIT;

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(firsts); i++) {
		ranges[i] = range_of(&firsts[i], address_is_ipv4(&firsts[i]) ? 120 : 96);
		list[i] = &ranges[i];
	}
	policy.fetch_cidrs = list;
	policy.n_fetch_cidrs = 4;
	policy.nat64 = list + 4;
	policy.n_nat64 = 1;
	policy.proxy = &proxy;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		const struct address address = address_of(rows[i].address);

		if (origin_way(&plain, &address, rows[i].host_owns) != rows[i].plain ||
		    origin_way(&policy, &address, rows[i].host_owns) != rows[i].with_policy)
			fail_msg("row %zu, %s", i, rows[i].address);
	}
}

static void a_line_of_hosts_names_an_address(void **state)
{
	char lines[][40] = { "10.0.0.1 a.test",	  " ::1\tb A.TEST\r",  "10.0.0.2 b # a.test",
			     "10.0.0.3 a.test.b", "# 10.0.0.4 a.test", "a.test a.test" };
	static struct located located;
	char text[ADDRESS_TEXT];

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(lines); i++)
		locate_in_line(lines[i], "a.test", &located);
	assert_int_equal(located.count, 2);
	assert_string_equal(address_format(&located.addresses[0], text), "10.0.0.1");
	assert_string_equal(address_format(&located.addresses[1], text), "::1");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_url_leads_to_the_host_that_would_be_dialled),
		cmocka_unit_test(a_bad_url_is_refused_and_not_repeated),
		cmocka_unit_test(a_url_is_bounded_and_shown_without_its_query),
		cmocka_unit_test(a_path_is_not_taken_for_a_url),
		cmocka_unit_test(a_location_is_relative_to_its_url),
		cmocka_unit_test(only_public_and_listed_addresses_are_reached),
		cmocka_unit_test(a_line_of_hosts_names_an_address),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
