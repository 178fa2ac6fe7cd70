#include "supervisor/egress/dns.h"

#include "tests/unit/egress_support.h"

#include <arpa/nameser.h>

/* Flags, then the numbers of questions, answers, authorities and additional records. */
#define HEADER(flags, qd, an, ns, ar) "ID" flags "\0" qd "\0" an "\0" ns "\0" ar
#define PLAIN HEADER("\1\0", "\1", "\0", "\0", "\0")
#define EXTENDED HEADER("\1\x20", "\1", "\0", "\0", "\1")
#define ANSWERED(count) HEADER("\x81\x80", "\1", count, "\0", "\0")

#define NAME "\1A\4teST\0"
#define ASK_A NAME "\0\1\0\1"
#define ASK_MX NAME "\0\x0f\0\1" /* The answers start at offset 24. */
#define OPT(size, version) "\0\0\x29" size "\0" version "\0\0\0\0"
#define OUR_OPT OPT("\x10\0", "\0")
#define RECORD(owner, type, size) owner "\0" type "\0\1\0\0\0\x3c\0" size
#define MX RECORD("\xc0\x0c", "\x0f", "\7") "\0\1\2mx\xc0\x0e"

struct text {
	const char *bytes;
	size_t size;
};

static uint8_t reply[DNS_MAX_MESSAGE];

static int parse(const void *bytes, size_t size, struct dns_query *ret)
{
	auto_free uint8_t *copy = exact_copy(bytes, size);

	return dns_parse_query(copy, size, ret);
}

static struct dns_query ask(const void *bytes, size_t size)
{
	struct dns_query query;

	assert_int_equal(parse(bytes, size, &query), ns_r_noerror);
	return query;
}

static size_t relay(const struct dns_query *query, const void *bytes, size_t size, size_t limit)
{
	auto_free uint8_t *copy = exact_copy(bytes, size);

	return dns_reply_from(query, copy, size, reply, limit);
}

static void assert_reply(size_t size, const char *expected, size_t expected_size)
{
	assert_int_equal(size, expected_size);
	assert_memory_equal(reply, expected, size);
}

static void queries_as_clients_send_them(void **state)
{
	static const struct {
		struct text query;
		bool has_edns;
		uint16_t udp_size;
	} rows[] = {
		{ { BYTES(PLAIN ASK_A) }, false, 512 },
		{ { BYTES(EXTENDED ASK_A OPT("\4\xb0", "\0")) }, true, 1200 },
		{ { BYTES(EXTENDED ASK_A OPT("\0\1", "\0")) }, true, 512 },
		{ { BYTES(EXTENDED ASK_A OPT("\xff\xff", "\0")) }, true, 4096 },
		{ { BYTES(EXTENDED ASK_A "\0\0\x29\4\xd0\0\0\x80\0\0\x0c\0\x0a\0\10a cookie") },
		  true,
		  1232 },
		{ { BYTES(EXTENDED ASK_A RECORD("\3key\0", "\xfa", "\1") "s") }, false, 512 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		struct dns_query query = ask(rows[i].query.bytes, rows[i].query.size);

		assert_string_equal(query.name, "a.test");
		assert_int_equal(query.type, ns_t_a);
		assert_int_equal(query.has_edns, rows[i].has_edns);
		assert_int_equal(query.udp_size, rows[i].udp_size);
		for (size_t size = 0; size < rows[i].query.size; size++)
			assert_int_equal(parse(rows[i].query.bytes, size, &query),
					 size < NS_HFIXEDSZ ? DNS_IGNORE : ns_r_formerr);
	}
}

static void odd_labels_are_no_name(void **state)
{
	static const struct text queries[] = {
		{ BYTES(PLAIN "\0\0\2\0\1") },		 { BYTES(PLAIN "\6a.test\0\0\1\0\1") },
		{ BYTES(PLAIN "\1a\5test.\0\0\1\0\1") }, { BYTES(PLAIN "\3b\0a\4test\0\0\1\0\1") },
		{ BYTES(PLAIN "\1*\4test\0\0\1\0\1") },	 { BYTES(PLAIN "\003127\0011\0\0\1\0\1") },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(queries); i++) {
		const struct dns_query query = ask(queries[i].bytes, queries[i].size);

		assert_string_equal(query.name, "");
		assert_int_equal(query.question_size, queries[i].size - NS_HFIXEDSZ);
	}
}

static int parse_labels(const size_t *lengths, struct dns_query *ret)
{
	struct message message = { 0 };

	add(&message, BYTES(PLAIN));
	for (; *lengths; lengths++) {
		add_number(&message, *lengths, 1);
		add_repeated(&message, 'a', *lengths);
	}
	add(&message, BYTES("\0\0\1\0\1"));
	return parse(message.bytes, message.size, ret);
}

static void names_have_limits(void **state)
{
	struct dns_query query;

	(void)state;
	assert_int_equal(parse_labels((size_t[]){ 63, 63, 63, 61, 0 }, &query), ns_r_noerror);
	assert_int_equal(strlen(query.name), 253);
	assert_int_equal(parse_labels((size_t[]){ 63, 63, 63, 62, 0 }, &query), ns_r_formerr);
	assert_int_equal(parse_labels((size_t[]){ 64, 0 }, &query), ns_r_formerr);
}

static void bad_queries_get_a_fitting_reply(void **state)
{
	static const struct {
		struct text query, reply;
	} rows[] = {
		{ { BYTES(HEADER("\1\0", "\0", "\0", "\0", "\0")) },
		  { BYTES(HEADER("\x81\x81", "\0", "\0", "\0", "\0")) } },
		{ { BYTES(HEADER("\0\0", "\2", "\0", "\0", "\0") ASK_A ASK_A) },
		  { BYTES(HEADER("\x80\x81", "\0", "\0", "\0", "\0")) } },
		{ { BYTES(PLAIN "\1a\xc0\x0c\0\1\0\1") },
		  { BYTES(HEADER("\x81\x81", "\0", "\0", "\0", "\0")) } },
		{ { BYTES(HEADER("\1\0", "\1", "\1", "\0", "\0") ASK_MX MX) },
		  { BYTES(HEADER("\x81\x81", "\1", "\0", "\0", "\0") ASK_MX) } },
		{ { BYTES(EXTENDED ASK_A "\1a" OUR_OPT) },
		  { BYTES(HEADER("\x81\x81", "\1", "\0", "\0", "\0") ASK_A) } },
		{ { BYTES(HEADER("\1\0", "\1", "\0", "\0", "\2") ASK_A OUR_OPT OUR_OPT) },
		  { BYTES(HEADER("\x81\x81", "\1", "\0", "\0", "\1") ASK_A OUR_OPT) } },
		{ { BYTES(HEADER("\x28\0", "\1", "\0", "\0", "\0") ASK_A) }, /* An update. */
		  { BYTES(HEADER("\xa8\x84", "\1", "\0", "\0", "\0") ASK_A) } },
		{ { BYTES(PLAIN NAME "\0\x10\0\3") }, /* Class CH. */
		  { BYTES(HEADER("\x81\x84", "\1", "\0", "\0", "\0") NAME "\0\x10\0\3") } },
		{ { BYTES(EXTENDED ASK_A OPT("\2\0", "\1")) }, /* BADVERS, which the OPT holds. */
		  { BYTES(HEADER("\x81\x80", "\1", "\0", "\0", "\1") ASK_A
			  "\0\0\x29\x10\0\1\0\0\0\0\0") } },
	};
	struct dns_query query;

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		const int code = parse(rows[i].query.bytes, rows[i].query.size, &query);

		assert_reply(dns_reply(&query, code, NULL, 0, 0, reply, 512), rows[i].reply.bytes,
			     rows[i].reply.size);
	}
	assert_int_equal(parse(BYTES(ANSWERED("\0") ASK_A), &query), DNS_IGNORE);
}

static void addresses_go_under_the_name_as_asked(void **state)
{
	const struct address four[] = { address_of("198.51.100.1"), address_of("198.51.100.2") };
	const struct address six = address_of("2001:db8::1");
	struct dns_query query = ask(BYTES(PLAIN ASK_A));

	(void)state;
	assert_reply(dns_reply(&query, ns_r_noerror, four, 2, 60, reply, 512),
		     BYTES(ANSWERED("\2") ASK_A "\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4\xc6\x33\x64\1"
						"\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4\xc6\x33\x64\2"));
	query = ask(BYTES(EXTENDED NAME "\0\x1c\0\1" OPT("\2\0", "\0")));
	assert_reply(dns_reply(&query, ns_r_noerror, &six, 1, 0x1020304, reply, 512),
		     BYTES(HEADER("\x81\x80", "\1", "\1", "\0", "\1") NAME
			   "\0\x1c\0\1"
			   "\xc0\x0c\0\x1c\0\1\1\2\3\4\0\x10"
			   "\x20\1\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\1" OUR_OPT));
}

static void what_does_not_fit_is_truncated(void **state)
{
	static const struct address many[5000];
	struct dns_query query = ask(BYTES(EXTENDED ASK_A OUR_OPT));
	struct message upstream = { 0 };

	(void)state;
	assert_int_equal(dns_reply(&query, 0, many, 30, 1, reply, 515), 515);
	assert_memory_equal(reply, HEADER("\x81\x80", "\1", "\x1e", "\0", "\1"), 12);
	assert_int_equal(dns_reply(&query, 0, many, 30, 1, reply, 514), 515 - 16);
	assert_memory_equal(reply, HEADER("\x83\x80", "\1", "\x1d", "\0", "\1"), 12);
	assert_in_range(dns_reply(&query, 0, many, ARRAY_LEN(many), 1, reply, SIZE_MAX),
			DNS_MAX_MESSAGE - 15, DNS_MAX_MESSAGE);

	query = ask(BYTES(PLAIN ASK_MX));
	add(&upstream, BYTES(ANSWERED("\x20") ASK_MX));
	for (int i = 0; i < 0x20; i++)
		add(&upstream, BYTES(MX));
	assert_int_equal(relay(&query, upstream.bytes, upstream.size, upstream.size),
			 upstream.size);
	assert_reply(relay(&query, upstream.bytes, upstream.size, upstream.size - 1),
		     BYTES(HEADER("\x83\x80", "\1", "\0", "\0", "\0") ASK_MX));
}

static void only_the_code_and_answers_are_relayed(void **state)
{
	const struct dns_query query = ask(BYTES(EXTENDED ASK_MX OUR_OPT));

	(void)state;
	assert_reply(relay(&query,
			   BYTES("up\x84\x20\0\1\0\1\0\1\0\1\1a\4test\0\0\x0f\0\1" MX MX OPT("\2\0",
											     "\0")),
			   512),
		     BYTES(HEADER("\x81\x80", "\1", "\1", "\0", "\1") ASK_MX MX OUR_OPT));
	assert_reply(
		relay(&query, BYTES(HEADER("\x81\x83", "\1", "\0", "\1", "\0") ASK_MX MX), 512),
		BYTES(HEADER("\x81\x83", "\1", "\0", "\0", "\1") ASK_MX OUR_OPT));
}

static void no_service_binding_is_relayed(void **state)
{
	const struct dns_query query = ask(BYTES(PLAIN ASK_MX));

	(void)state;
	assert_reply(
		relay(&query,
		      BYTES(ANSWERED("\3") ASK_MX MX RECORD("\xc0\x0c", "\x41", "\3") "\0\1\0" MX),
		      512),
		BYTES(ANSWERED("\1") ASK_MX MX));
	assert_reply(relay(&query, BYTES(ANSWERED("\1") ASK_MX RECORD("\0", "\x40", "\3") "\0\1\0"),
			   512),
		     BYTES(ANSWERED("\0") ASK_MX));
}

static void a_bad_upstream_reply_is_a_server_failure(void **state)
{
	static const struct text replies[] = {
		{ BYTES(PLAIN ASK_MX) },
		{ BYTES(HEADER("\x83\x80", "\1", "\0", "\0", "\0") ASK_MX) },
		{ BYTES(HEADER("\xa8\x80", "\1", "\0", "\0", "\0") ASK_MX) },
		{ BYTES(HEADER("\x81\x80", "\2", "\0", "\0", "\0") ASK_MX ASK_MX) },
		{ BYTES(ANSWERED("\0") ASK_A) },
		{ BYTES(ANSWERED("\0") "\1b\4test\0\0\x0f\0\1") },
		{ BYTES(ANSWERED("\1") ASK_MX OUR_OPT) },
		{ BYTES(ANSWERED("\1") ASK_MX RECORD("\0", "\1", "\3") "abc") },
		/* Pointers to the header, to themselves, round a loop, and to what is dropped. */
		{ BYTES(ANSWERED("\1") ASK_MX RECORD("\xc0\4", "\x10", "\0")) },
		{ BYTES(ANSWERED("\1") ASK_MX RECORD("\xc0\x18", "\x10", "\0")) },
		{ BYTES(ANSWERED("\1") ASK_MX RECORD("\1a\xc0\x18", "\x10", "\0")) },
		{ BYTES(ANSWERED("\1") ASK_MX RECORD("\xc0\x0c", "\5", "\2") "\xc0\x26" NAME) },
		{ BYTES(ANSWERED("\1")
				ASK_MX RECORD("\xc0\x0c", "\x0f", "\4") "\0\1\xc0\x28" NAME) },
	};
	static const char sound[] = ANSWERED("\2") ASK_MX MX MX;
	static const char failure[] = HEADER("\x81\x82", "\1", "\0", "\0", "\0") ASK_MX;
	const struct dns_query query = ask(BYTES(PLAIN ASK_MX));

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(replies); i++)
		assert_reply(relay(&query, replies[i].bytes, replies[i].size, 512), BYTES(failure));
	for (size_t size = 0; size < sizeof sound - 1; size++)
		assert_reply(relay(&query, sound, size, 512), BYTES(failure));
	assert_reply(relay(&query, BYTES(sound), 512), BYTES(sound));
}

static void resolvers_are_read_as_libc_reads_them(void **state)
{
	static const char text[] = "# nameserver 198.51.100.1\nsearch a.test\n\n"
				   "nameserver 127.0.0.53\r\n"
				   "nameserver\nnameserver198.51.100.2\nnameserver a.test\n"
				   "nameserver fe80::1%eth0\nnameserver 198.51.100.3\0x\n"
				   "nameserver\t 2001:db8::53# the second\n"
				   "nameserver 198.51.100.53";
	struct address found[4];

	(void)state;
	assert_int_equal(dns_parse_resolvers(BYTES(text), found, ARRAY_LEN(found)), 3);
	assert_address(&found[0], "127.0.0.53");
	assert_address(&found[1], "2001:db8::53");
	assert_address(&found[2], "198.51.100.53");
	assert_int_equal(dns_parse_resolvers(BYTES(text), &found[3], 1), 1);
	assert_int_equal(dns_parse_resolvers(BYTES(""), found, 1), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(queries_as_clients_send_them),
		cmocka_unit_test(odd_labels_are_no_name),
		cmocka_unit_test(names_have_limits),
		cmocka_unit_test(bad_queries_get_a_fitting_reply),
		cmocka_unit_test(addresses_go_under_the_name_as_asked),
		cmocka_unit_test(what_does_not_fit_is_truncated),
		cmocka_unit_test(only_the_code_and_answers_are_relayed),
		cmocka_unit_test(no_service_binding_is_relayed),
		cmocka_unit_test(a_bad_upstream_reply_is_a_server_failure),
		cmocka_unit_test(resolvers_are_read_as_libc_reads_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
