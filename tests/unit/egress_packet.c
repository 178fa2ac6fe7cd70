#include "supervisor/egress/packet.h"

#include "tests/unit/egress_support.h"

#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <linux/netlink.h>

/* As Linux logs them, from port 40000 to 443, with unfinished checksums. */
#define ADDRESSES4 "\xc0\0\0\2\xc6\x33\x64\x0a"
#define ADDRESSES6 \
	"\xfd\xcb\xb1\xe5\0\0\0\0\0\0\0\0\0\0\0\2\x20\1\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\x10"
#define TCP(sum_and_urgent)                                                   \
	"\x9c\x40\1\xbb\xf9\xf1\xa5\xfa\0\0\0\0\xa0\2\xff\xd7" sum_and_urgent \
	"\2\4\xff\xd7\4\2\x08\x0a\x78\x49\x9d\x80\0\0\0\0\1\3\3\x0a"
#define IPV4 "\x45\0\0\x3c\xab\x9a\x40\0\x40\6\xa4\xe1" ADDRESSES4
#define IPV6 "\x60\x0b\x8c\x42\0\x28\6\x40" ADDRESSES6
#define SYN4 IPV4 TCP("\xea\x6e\0\0")
#define SYN6 IPV6 TCP("\xdd\xaa\0\0")
#define UDP4 \
	"\x45\0\0\x1f\x6c\xdb\x40\0\x40\x11\xe3\xb2" ADDRESSES4 "\x9c\x40\1\xbb\0\x0b\xea\x5cxyz"

struct seen {
	size_t count;
	struct packet packets[4];
};

static void add_message(struct message *datagram, uint16_t type, const void *packet, size_t size)
{
	const struct nlattr prefix = { NLA_HDRLEN + 1, NFULA_PREFIX };
	const struct nlattr payload = { NLA_HDRLEN + size, NFULA_PAYLOAD };
	const struct nlmsghdr header = { NLMSG_HDRLEN + 4 + 8 + NLA_HDRLEN + size, type };

	add_repeated(datagram, 0, -datagram->size % 4);
	add(datagram, &header, sizeof header);
	add(datagram, BYTES("\2\0\0\1"));
	add(datagram, &prefix, sizeof prefix);
	add_repeated(datagram, 0, 4);
	add(datagram, &payload, sizeof payload);
	add(datagram, packet, size);
}

static void add_packet(struct message *datagram, const void *packet, size_t size)
{
	add_message(datagram, NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_PACKET, packet, size);
}

static void note(const struct packet *packet, void *context)
{
	struct seen *seen = context;

	assert_true(seen->count < ARRAY_LEN(seen->packets));
	seen->packets[seen->count++] = *packet;
}

static struct seen read_datagram(const uint8_t *bytes, size_t size)
{
	auto_free uint8_t *copy = exact_copy(bytes, size);
	struct seen seen = { 0 };

	packet_each(copy, size, note, &seen);
	return seen;
}

static struct seen read_packet(const void *packet, size_t size)
{
	struct message datagram = { 0 };

	add_packet(&datagram, packet, size);
	return read_datagram(datagram.bytes, datagram.size);
}

static struct seen read_changed(const void *packet, size_t size, size_t offset, uint8_t byte)
{
	auto_free uint8_t *copy = exact_copy(packet, size);

	copy[offset] = byte;
	return read_packet(copy, size);
}

static void a_datagram_holds_several_packets(void **state)
{
	struct message datagram = { 0 };

	(void)state;
	add_packet(&datagram, BYTES(UDP4));
	add_message(&datagram, NLMSG_ERROR, BYTES(SYN4));
	add_packet(&datagram, BYTES("junk!"));
	add_packet(&datagram, BYTES(SYN4));
	add_packet(&datagram, BYTES(SYN6 "x"));

	const struct seen seen = read_datagram(datagram.bytes, datagram.size);

	assert_int_equal(seen.count, 3);
	for (size_t i = 0; i < 3; i++) {
		const struct packet *packet = &seen.packets[i];

		assert_int_equal(packet->ipv6, i == 2);
		assert_int_equal(packet->protocol, i ? 6 : 17);
		assert_address(&packet->source, i == 2 ? SANDBOX_IPV6 : SANDBOX_IPV4);
		assert_address(&packet->destination, i == 2 ? "2001:db8::10" : "198.51.100.10");
		assert_int_equal(packet->source_port, 40000);
		assert_int_equal(packet->port, 443);
		assert_int_equal(packet->is_syn, i > 0);
		assert_int_equal(packet->sequence, i ? 0xf9f1a5fa : 0);
	}
	assert_int_equal(read_datagram(datagram.bytes, datagram.size - 1).count, 2);
}

static void bad_framing_ends_the_datagram(void **state)
{
	static const uint32_t lengths[] = { 0, NLMSG_HDRLEN - 1, UINT32_MAX };
	struct message datagram = { 0 };

	(void)state;
	add_packet(&datagram, BYTES(SYN4));
	add_packet(&datagram, BYTES(SYN4));
	memset(datagram.bytes + NLMSG_HDRLEN + 4, 0, 2); /* An attribute spoils only its message. */
	assert_int_equal(read_datagram(datagram.bytes, datagram.size).count, 1);
	for (size_t i = 0; i < ARRAY_LEN(lengths); i++) {
		memcpy(datagram.bytes, &lengths[i], sizeof lengths[i]);
		assert_int_equal(read_datagram(datagram.bytes, datagram.size).count, 0);
	}
}

static void only_whole_plain_headers_count(void **state)
{
	(void)state;
	for (size_t size = 0; size < sizeof SYN4; size++)
		assert_int_equal(read_packet(SYN4, size).count, size == 60);
	for (size_t size = 0; size < sizeof SYN6; size++)
		assert_int_equal(read_packet(SYN6, size).count, size == 80);
	for (size_t size = 0; size < sizeof UDP4; size++)
		assert_int_equal(read_packet(UDP4, size).count, size >= 28);
	assert_int_equal(read_changed(BYTES(SYN4), 0, 0x55).count, 0);	/* Version. */
	assert_int_equal(read_changed(BYTES(SYN4), 0, 0x44).count, 0);	/* Header length. */
	assert_int_equal(read_changed(BYTES(SYN4), 7, 1).count, 0);	/* Fragment offset. */
	assert_int_equal(read_changed(BYTES(SYN4), 32, 0x40).count, 0); /* Data offset. */
	assert_int_equal(read_changed(BYTES(SYN6), 6, 0).count, 0);	/* Hop-by-hop options. */
	assert_int_equal(read_changed(BYTES(SYN6), 6, 44).count, 0);	/* A fragment. */
	for (size_t offset = 8; offset <= 24; offset += 16) {
		uint8_t mapped[] = SYN6;

		memcpy(mapped + offset, address_of("198.51.100.10").bytes, 16);
		assert_int_equal(read_packet(BYTES(mapped)).count, 0);
	}
}

static void only_a_lone_syn_is_one(void **state)
{
	const struct seen icmp = read_changed(BYTES(SYN4), 9, 1);

	(void)state;
	for (int flags = 0; flags < 256; flags++) {
		const struct seen seen = read_changed(BYTES(SYN4), 33, flags);

		assert_int_equal(seen.count, 1);
		assert_int_equal(seen.packets[0].is_syn, (flags & 0x17) == 2);
	}
	assert_int_equal(icmp.count, 1);
	assert_int_equal(icmp.packets[0].port, 0);
	assert_false(icmp.packets[0].is_syn);
}

static void assert_answer(struct seen seen, enum syn_answer answer, const char *bytes, size_t size)
{
	assert_int_equal(seen.count, 1);
	packet_answer(&seen.packets[0], answer);
	assert_int_equal(seen.packets[0].headers_size, size);
	assert_memory_equal(seen.packets[0].headers, bytes, size);
}

static void fast_open_is_added_while_there_is_room(void **state)
{
	struct packet first = read_packet(BYTES(SYN4)).packets[0], *syn = &first;
	const struct packet before = *syn;

	(void)state;
	packet_ask_fast_open(syn);
	assert_int_equal(syn->headers_size, before.headers_size + 4);
	assert_memory_equal(syn->headers + 40, "\x22\2\1\1", 4);
	assert_memory_equal(syn->headers + 44, before.headers + 40, before.headers_size - 40);
	for (int i = 0; i < 20; i++)
		packet_ask_fast_open(syn);
	assert_int_equal(syn->headers_size, 20 + 60);
	assert_int_equal(syn->headers[20 + 12] >> 4, 15);
}

static void an_answer_has_checksums_and_no_data(void **state)
{
	(void)state;
	assert_answer(read_packet(BYTES(SYN4)), SYN_ACCEPT, BYTES(IPV4 TCP("\x10\x0e\0\1")));
	assert_answer(read_packet(BYTES(SYN6)), SYN_RESET, BYTES(IPV6 TCP("\x1c\xd1\0\2")));
	assert_answer(read_changed(BYTES(SYN4 "early"), 3, 65), SYN_ACCEPT,
		      BYTES(IPV4 TCP("\x10\x0e\0\1")));
	assert_answer(read_changed(BYTES(SYN6 "early"), 5, 45), SYN_RESET,
		      BYTES(IPV6 TCP("\x1c\xd1\0\2")));
	/* A first fragment, and IP options. */
	assert_answer(read_changed(BYTES(SYN4), 6, 0x20), SYN_ACCEPT,
		      BYTES(IPV4 TCP("\x10\x0e\0\1")));
	assert_answer(read_packet(BYTES("\x46\0\0\x40\xab\x9a\x40\0\x40\6\0\0" ADDRESSES4
					"\1\1\1\0" TCP("\0\0\0\0"))),
		      SYN_ACCEPT,
		      BYTES("\x46\0\0\x40\xab\x9a\x40\0\x40\6\xa1\xdc" ADDRESSES4
			    "\1\1\1\0" TCP("\x10\x0e\0\1")));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_datagram_holds_several_packets),
		cmocka_unit_test(bad_framing_ends_the_datagram),
		cmocka_unit_test(only_whole_plain_headers_count),
		cmocka_unit_test(only_a_lone_syn_is_one),
		cmocka_unit_test(fast_open_is_added_while_there_is_room),
		cmocka_unit_test(an_answer_has_checksums_and_no_data),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
