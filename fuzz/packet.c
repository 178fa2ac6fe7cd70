/* An NFLOG datagram. Every SYN in it goes back between the same ends, with sound checksums. */
#include "supervisor/egress/packet.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static size_t word(const uint8_t *at)
{
	return at[0] << 8 | at[1];
}

static size_t sum(const uint8_t *bytes, size_t size)
{
	size_t total = 0;

	for (size_t i = 0; i < size; i += 2)
		total += word(bytes + i);
	return total;
}

static void check(const struct packet *packet, void *context)
{
	struct packet syn = *packet;

	(void)context;
	assert(address_is_ipv4(&syn.source) == !syn.ipv6);
	assert(address_is_ipv4(&syn.destination) == !syn.ipv6);
	if (!syn.is_syn)
		return;
	assert(syn.protocol == 6 && syn.headers_size <= PACKET_MAX_SYN);
	packet_ask_fast_open(&syn);
	assert(syn.headers_size <= PACKET_MAX_SYN);
	packet_answer(&syn, SYN_UNREACHABLE);

	const uint8_t *ip = syn.headers, *tcp = ip + (syn.ipv6 ? 40 : (ip[0] & 0xf) * 4);
	const uint8_t *addresses = ip + (syn.ipv6 ? 8 : 12);
	const size_t width = syn.ipv6 ? 16 : 4, tcp_size = (size_t)(tcp[12] >> 4) * 4;

	assert(tcp + tcp_size == ip + syn.headers_size);
	assert(memcmp(addresses, syn.source.bytes + 16 - width, width) == 0);
	assert(memcmp(addresses + width, syn.destination.bytes + 16 - width, width) == 0);
	assert(word(tcp) == syn.source_port && word(tcp + 2) == syn.port);
	assert(word(tcp + 18) == SYN_UNREACHABLE);
	assert((sum(addresses, 2 * width) + 6 + tcp_size + sum(tcp, tcp_size)) % 0xffff == 0);
	if (syn.ipv6)
		assert(word(ip + 4) == tcp_size);
	else
		assert(word(ip + 2) == syn.headers_size && sum(ip, tcp - ip) % 0xffff == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	packet_each(data, size, check, NULL);
	return 0;
}
