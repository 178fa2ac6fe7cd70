#include "supervisor/egress/greeting.h"

#include "tests/unit/egress_support.h"

#define MAX_RECORD (16 * KIB)
#define NAME_EXTENSION "\0\0\0\x0b\0\x09\0\0\6a.test"

struct row {
	const char *bytes;
	size_t size;
	enum greeting greeting;
	const char *host;
};

static enum greeting read_prefix(const void *bytes, size_t size, char ret_host[HOST_TEXT])
{
	auto_free uint8_t *copy = exact_copy(bytes, size);
	struct host host;
	const enum greeting greeting = greeting_read(copy, size, &host);

	ret_host[0] = '\0';
	if (greeting == GREETING_NAMED)
		host_format(&host, ret_host);
	return greeting;
}

/* However much has arrived, there is no verdict yet, or there is the final one. */
static void check(const void *bytes, size_t size, enum greeting expected, const char *expected_host)
{
	bool decided = false;

	for (size_t part = 0; part <= size; part++) {
		char host[HOST_TEXT];

		if (part > 2 * KIB && part % 997 && size - part > 16)
			continue;

		const enum greeting greeting = read_prefix(bytes, part, host);

		decided |= greeting >= GREETING_OTHER;
		if ((decided || part == size) &&
		    (greeting != expected || !streq(host, expected_host ? expected_host : "")))
			fail_msg("%zu of %zu bytes, '%.*s', gave %d '%s'", part, size,
				 part < 80 ? (int)part : 80, (const char *)bytes, greeting, host);
	}
}

static void check_rows(const struct row *rows, size_t count)
{
	for (const struct row *row = rows; row < rows + count; row++)
		check(row->bytes, row->size, row->greeting, row->host);
}

static void check_nothing_passes_early(const void *bytes, size_t size)
{
	char host[HOST_TEXT];

	for (size_t part = 0; part < size; part++)
		assert_in_range(read_prefix(bytes, part, host), GREETING_POSSIBLE,
				GREETING_PARTIAL);
}

/* A ClientHello with a key share of `key_size` bytes, and then these extensions. */
static struct message handshake(size_t key_size, const void *extensions, size_t size)
{
	struct message hello = { 0 };

	add_number(&hello, 1, 1);
	add_number(&hello, 2 + 32 + 33 + 4 + 2 + 2 + 4 + key_size + size, 3);
	add_number(&hello, 0x303, 2);
	add_repeated(&hello, 'r', 32);
	add_repeated(&hello, 32, 1 + 32);
	add(&hello, BYTES("\0\2\x13\1\1\0"));
	add_number(&hello, 4 + key_size + size, 2);
	add_number(&hello, 51, 2);
	add_number(&hello, key_size, 2);
	add_repeated(&hello, 'k', key_size);
	add(&hello, extensions, size);
	return hello;
}

static void add_records(struct message *to, const uint8_t *bytes, size_t size, size_t record_size)
{
	for (size_t part; (part = size < record_size ? size : record_size); size -= part) {
		add(to, BYTES("\x16\3\1"));
		add_number(to, part, 2);
		add(to, bytes, part);
		bytes += part;
	}
}

static struct message in_records(struct message hello, size_t record_size)
{
	struct message wire = { 0 };

	add_records(&wire, hello.bytes, hello.size, record_size);
	return wire;
}

static void check_message(struct message wire, enum greeting expected, const char *host)
{
	check(wire.bytes, wire.size, expected, host);
}

static void other_protocols_pass(void **state)
{
	static const struct row rows[] = {
		{ BYTES("SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n"), GREETING_OTHER },
		{ BYTES("EHLO a.test\r\n"), GREETING_OTHER },
		{ BYTES("GET key\r\n"), GREETING_OTHER },
		{ BYTES("GET /key\r\n"), GREETING_OTHER },
		{ BYTES("get http://a.test/\r\n"), GREETING_OTHER },
		{ BYTES("SET kind http/json\r\n"), GREETING_OTHER },
		{ BYTES("*2\r\n$3\r\nGET\r\n$1\r\nk\r\n"), GREETING_OTHER },
		{ BYTES("CONNECT {\"verbose\":false}\r\n"), GREETING_OTHER },
		{ BYTES("CONNECT\naccept-version:1.2\n"), GREETING_OTHER },
		{ BYTES("OPTIONS * RTSP/1.0\r\n"), GREETING_OTHER },
		{ BYTES("info served GET / HTTP/1.1\n"), GREETING_OTHER },
		{ BYTES("{\"id\":1}"), GREETING_OTHER },
		{ BYTES("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), GREETING_OTHER },
		{ BYTES("\0\0\0\x08\x04\xd2\x16\x2f"), GREETING_OTHER }, /* PostgreSQL */
		{ BYTES("\x16\0\0\1\x85\xa6\xff\1"), GREETING_OTHER },	 /* MySQL */
		{ BYTES("\x16\1\0\0\7\0\0\0\0\0\0\0"), GREETING_OTHER }, /* MongoDB */
		{ BYTES("\x16\1\0\0\7\1\0\0\0\0\0\0"), GREETING_OTHER }, /* Request 263. */
		{ BYTES("\x16\3\0\0\7\1\0\0\0\0\0\0"), GREETING_OTHER },
		{ BYTES("\x15\1\0\0\2\1\0\0\0\0\0\0"), GREETING_OTHER },
		{ BYTES("\x16\x10"), GREETING_OTHER },
		{ BYTES("\x10\x0c\0\4MQTT"), GREETING_OTHER },
		{ BYTES("\xff\xfd\1\xff\xfd\3"), GREETING_OTHER }, /* Telnet */
		{ BYTES("\0"), GREETING_OTHER },
	};

	(void)state;
	check_rows(rows, ARRAY_LEN(rows));
}

static void only_likely_beginnings_are_held(void **state)
{
	static const struct row rows[] = {
		{ BYTES("ping"), GREETING_UNLIKELY },
		{ BYTES("hello there"), GREETING_UNLIKELY },
		{ BYTES("GET key"), GREETING_UNLIKELY },
		{ BYTES("GETS"), GREETING_UNLIKELY },
		{ BYTES("GE /"), GREETING_UNLIKELY },
		{ BYTES("PROPFIND /"), GREETING_UNLIKELY },
		{ BYTES("\xff\xfd\1"), GREETING_UNLIKELY },
		{ BYTES(""), GREETING_POSSIBLE },
		{ BYTES("\r\n"), GREETING_POSSIBLE },
		{ BYTES("P"), GREETING_POSSIBLE },
		{ BYTES("GET "), GREETING_POSSIBLE },
		{ BYTES("GET http:"), GREETING_POSSIBLE },
		{ BYTES("CONNECT a.te"), GREETING_POSSIBLE },
		{ BYTES("\x16"), GREETING_POSSIBLE },
		{ BYTES("\x16\3"), GREETING_POSSIBLE },
		{ BYTES("\x16\0\0\1\0"), GREETING_POSSIBLE },
		{ BYTES("\x16\3\1"), GREETING_PARTIAL },
		{ BYTES("GET /"), GREETING_PARTIAL },
		{ BYTES("OPTIONS *"), GREETING_PARTIAL },
		{ BYTES("GET http://"), GREETING_PARTIAL },
		{ BYTES("PROPFIND / HTTP/1.1\n"), GREETING_PARTIAL },
		{ BYTES("GET / HTTP/1.1\r\nHost: a.test\r\n\r"), GREETING_PARTIAL },
	};

	(void)state;
	check_rows(rows, ARRAY_LEN(rows));
}

static void requests_are_read_leniently(void **state)
{
	static const struct {
		const char *text, *host;
	} rows[] = {
		{ "GET / HTTP/1.1\r\nAccept: */*\r\nHost: a.test\r\n\r\nHost: b.test", "a.test" },
		{ "get / http/1.0\nhOsT:A.Test.:8080\n\n", "a.test:8080" },
		{ "\r\n\n M-SEARCH \t *\v\fHTTP/1.1 \r\nHost: \ta.test \r\n\r\n", "a.test" },
		{ "GET /\xff\1 HTTP/1.1\r\nHost: 198.51.100.10\r\n\r\n", "198.51.100.10" },
		{ "GET / HTTP/1.1\r\nHost: [2001:db8::10]:81\r\n\r\n", "[2001:db8::10]:81" },
		{ "GET / HTTP/1.1\r\nX: 1\r\n 2\r\nHost: a.test\r\nHosts: b\r\n\r\n", "a.test" },
		{ "GET /?u=http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", "a.test" },
		{ "GET HTTP://A.test:80?x HTTP/1.1\r\nHost: a.test\r\n\r\n", "a.test" },
		{ "GET http://a.test/ HTTP/1.0\r\n\r\n", "a.test" },
		{ "CONNECT a.test:443 HTTP/1.1\r\nHost: a.test:443\r\n\r\n", "a.test:443" },
		{ "CONNECT a.test:443 HTTP/1.0\r\n\r\n", "a.test:443" },
		{ "PRI * HTTP/2.0\r\nHost: a.test\r\n\r\n", "a.test" },
		{ "GET / HTTP/1.0\r\n\r\n", NULL },
		{ "GET / HTTP/1.1\r\nX-Host: a.test\r\n\r\nHost: a.test\r\n\r\n", NULL },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		check(rows[i].text, strlen(rows[i].text),
		      rows[i].host ? GREETING_NAMED : GREETING_NAMELESS, rows[i].host);
	check_nothing_passes_early(BYTES("\r\nPOST / HTTP/1.1\r\nHost: a.test\r\n\r\n"));
	check_nothing_passes_early(BYTES("GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n"));
	check_nothing_passes_early(BYTES("CONNECT a.test:1 HTTP/1.1\r\nHost: a.test\r\n\r\n"));
}

static void ambiguous_requests_are_malformed(void **state)
{
	static const char *const texts[] = {
		"GET / HTTP/1.1\r\nHost: a.test\r\nHost: a.test\r\n\r\n",
		"GET / HTTP/1.1\r\nHost : a.test\r\n\r\n",
		"GET / HTTP/1.1\r\nHost\r\n\r\n",
		"GET / HTTP/1.1\r\nHost:\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: a.test\r\n\t.b.test\r\n\r\n",
		"GET / HTTP/1.1\r\n Host: b.test\r\n\r\n",
		"GET / HTTP/1.1\r\nX: 1\rHost: b.test\r\nHost: a.test\r\n\r\n",
		"GET / HTTP/1.1\rHost: b.test\r\nHost: a.test\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: a.test b.test\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: a.test,b.test\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: a.test@b.test\r\n\r\n",
		"GET /a b HTTP/1.1\r\nHost: a.test\r\n\r\n",
		"GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
		"GET http://a.test:1@b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
		"GET http://a.test\\.b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
		"GET http:b.test HTTP/1.1\r\nHost: a.test\r\n\r\n",
		"GET http://198.51.100.11/ HTTP/1.1\r\nHost: 198.51.100.10\r\n\r\n",
		"connect b.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\n",
		"GET http://b.test/\r\n",
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(texts); i++)
		check(texts[i], strlen(texts[i]), GREETING_MALFORMED, NULL);
	check(BYTES("GET / HTTP/1.1\r\nHost: a.test\0.b.test\r\n\r\n"), GREETING_MALFORMED, NULL);
	check(BYTES("GET / HTTP/1.1\r\n\0\r\nHost: a.test\r\n\r\n"), GREETING_MALFORMED, NULL);
}

static void the_limit_always_decides(void **state)
{
	static const char end[] = " HTTP/1.1\r\nHost: a.test\r\n\r\n";
	static const struct {
		const char *start;
		uint8_t filler;
		size_t excess;
		enum greeting greeting;
	} rows[] = {
		{ "GET /", 'a', 0, GREETING_NAMED },
		{ "GET /", 'a', 1, GREETING_MALFORMED },
		{ "PROPFIND /", 'a', 100, GREETING_MALFORMED },
		{ "GET / HTTP/1.1\r\nCookie: ", 'a', 100, GREETING_MALFORMED },
		{ "GET", ' ', 100, GREETING_MALFORMED },
		{ "", '\n', 100, GREETING_MALFORMED },
		{ "", 'a', 100, GREETING_OTHER },
		{ "SET key ", 'a', 100, GREETING_OTHER },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		struct message wire = { 0 };

		add_text(&wire, rows[i].start);
		add_repeated(&wire, rows[i].filler,
			     GREETING_MAX + rows[i].excess - wire.size - strlen(end));
		add_text(&wire, end);
		check_message(wire, rows[i].greeting, rows[i].excess ? NULL : "a.test");
	}
	check_message(in_records(handshake(12 * KIB, BYTES(NAME_EXTENSION)), 1), GREETING_MALFORMED,
		      NULL);
	check(BYTES("\x16\3\1\0\4\1\1\0\1"), GREETING_MALFORMED, NULL);
}

static void extensions_give_one_name(void **state)
{
	static const struct row rows[] = {
		{ BYTES(NAME_EXTENSION), GREETING_NAMED, "a.test" },
		{ BYTES("\0\0\0\x0c\0\x0a\0\0\7A.Test."), GREETING_NAMED, "a.test" },
		{ BYTES("\xfe\x0d\0\6b.test" NAME_EXTENSION), GREETING_NAMED, "a.test" }, /* ECH */
		{ BYTES("\0\0\0\x11\0\x0f\0\0\014198.51.100.9"), GREETING_NAMED, "198.51.100.9" },
		{ BYTES("\0\0\0\x10\0\x0e\0\0\0132001:db8::9"), GREETING_NAMED, "[2001:db8::9]" },
		{ BYTES(""), GREETING_NAMELESS },
		{ BYTES(NAME_EXTENSION NAME_EXTENSION), GREETING_MALFORMED },
		{ BYTES("\0\0\0\x14\0\x12\0\0\6a.test\0\0\6b.test"), GREETING_MALFORMED },
		{ BYTES("\0\0\0\x14\0\x09\0\0\6a.test\0\0\6b.test"), GREETING_MALFORMED },
		{ BYTES("\0\0\0\x0b\0\x09\1\0\6a.test"), GREETING_MALFORMED },
		{ BYTES("\0\0\0\x0b\0\x09\0\0\6a\0test"), GREETING_MALFORMED },
		{ BYTES("\0\0\0\x0b\0\x09\0\0\6a.t:80"), GREETING_MALFORMED },
		{ BYTES("\0\0\0\x0b\0\x09\0\0\7a.test"), GREETING_MALFORMED },
		{ BYTES("\0\0\0\5\0\3\0\0\0"), GREETING_MALFORMED },
		{ BYTES("\0\0\0\0"), GREETING_MALFORMED },
		{ BYTES(NAME_EXTENSION "\1"), GREETING_MALFORMED },
		{ BYTES(NAME_EXTENSION "\0\x10\0\2x"), GREETING_MALFORMED },
	};
	static const size_t record_sizes[] = { 1, 2, 3, 5, 64, MAX_RECORD };

	(void)state;
	for (const struct row *row = rows; row < rows + ARRAY_LEN(rows); row++)
		for (size_t i = 0; i < ARRAY_LEN(record_sizes); i++)
			check_message(
				in_records(handshake(32, row->bytes, row->size), record_sizes[i]),
				row->greeting, row->host);
}

static void large_hellos_are_held_and_joined(void **state)
{
	struct message wire = in_records(handshake(1216, BYTES(NAME_EXTENSION)), 512);

	(void)state;
	check_nothing_passes_early(wire.bytes, wire.size);
	add(&wire, BYTES("\x14\3\3\0\1\1\x17\3\3\0\2hi")); /* Early data. */
	check_message(wire, GREETING_NAMED, "a.test");
	check_message(in_records(handshake(60 * KIB, BYTES(NAME_EXTENSION)), MAX_RECORD),
		      GREETING_NAMED, "a.test");
	check_message(in_records(handshake(60 * KIB, BYTES(NAME_EXTENSION)), MAX_RECORD + 1),
		      GREETING_MALFORMED, NULL);
}

static void an_odd_record_version_hides_no_hello(void **state)
{
	static const uint16_t versions[] = { 0, 0x200, 0x300, 0x304, 0x305, 0xfff };

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(versions); i++)
		for (size_t record_size = 1; record_size < 300; record_size *= 2) {
			struct message wire =
				in_records(handshake(32, BYTES(NAME_EXTENSION)), record_size);

			wire.bytes[1] = versions[i] >> 8;
			wire.bytes[2] = versions[i] & 0xff;
			check_message(wire, GREETING_NAMED, "a.test");
		}
}

static void other_records_are_malformed(void **state)
{
	static const struct row records[] = {
		{ BYTES("\x16\3\1\0\0") },	 { BYTES("\x16\3\0\0\0") },
		{ BYTES("\x16\3\7\0\0") },	 { BYTES("\x14\3\3\0\1\1") },
		{ BYTES("\x14\3\0\0\1\1") },	 { BYTES("\x15\3\3\0\2\1\x5a") },
		{ BYTES("\x15\0\0\0\2\1\x5a") }, { BYTES("\x17\3\4\0\1x") },
	};
	struct message hello = handshake(32, BYTES(NAME_EXTENSION));

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(records); i++)
		for (size_t before = 0; before <= 20; before += 20) {
			struct message wire = { 0 };

			add_records(&wire, hello.bytes, before, MAX_RECORD);
			add(&wire, records[i].bytes, records[i].size);
			add_records(&wire, hello.bytes + before, hello.size - before, MAX_RECORD);
			check_message(wire, GREETING_MALFORMED, NULL);
		}
	hello.bytes[0] = 2; /* A ServerHello. */
	check_message(in_records(hello, MAX_RECORD), GREETING_MALFORMED, NULL);
	hello.bytes[0] = 1;
	add_number(&hello, 0, 1); /* After the message, and then after its extensions. */
	check_message(in_records(hello, MAX_RECORD), GREETING_MALFORMED, NULL);
	hello.bytes[3]++;
	check_message(in_records(hello, MAX_RECORD), GREETING_MALFORMED, NULL);
}

static void old_hellos_are_nameless(void **state)
{
	struct message hello = { 0 };

	(void)state;
	add(&hello, BYTES("\1\0\0\x29\3\0"));
	add_repeated(&hello, 'r', 32);
	add(&hello, BYTES("\0\0\2\0\x2f\1\0"));
	check_message(in_records(hello, MAX_RECORD), GREETING_NAMELESS, NULL);
	check(BYTES("\x80\x2e\1\3\1\0\x15"), GREETING_NAMELESS, NULL);
}

static void damaged_greetings_keep_their_verdicts(void **state)
{
	static const char odd_bytes[] = "\0\1\3\x16\r\n :/";
	struct message sound[2] = { in_records(handshake(2, BYTES(NAME_EXTENSION)), 40) };
	unsigned short seed[3] = { 1, 2, 3 };

	(void)state;
	add_text(&sound[1], "GET http://a.test/ HTTP/1.1\r\nX: 1\r\nHost: a.test\r\n\r\nbody");
	for (int i = 0; i < 4000; i++) {
		const size_t size = sound[i % 2].size;
		auto_free uint8_t *bytes = exact_copy(sound[i % 2].bytes, size);
		char host[HOST_TEXT];

		for (int changes = 1 + i % 3; size && changes; changes--)
			bytes[nrand48(seed) % size] =
				nrand48(seed) % 2 ? odd_bytes[nrand48(seed) % sizeof odd_bytes]
						  : nrand48(seed);
		check(bytes, size, read_prefix(bytes, size, host), host);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(other_protocols_pass),
		cmocka_unit_test(only_likely_beginnings_are_held),
		cmocka_unit_test(requests_are_read_leniently),
		cmocka_unit_test(ambiguous_requests_are_malformed),
		cmocka_unit_test(the_limit_always_decides),
		cmocka_unit_test(extensions_give_one_name),
		cmocka_unit_test(large_hellos_are_held_and_joined),
		cmocka_unit_test(an_odd_record_version_hides_no_hello),
		cmocka_unit_test(other_records_are_malformed),
		cmocka_unit_test(old_hellos_are_nameless),
		cmocka_unit_test(damaged_greetings_keep_their_verdicts),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
