#include "policy/addresses.h"

#include <arpa/inet.h>
#include <stdio.h>

/* clang-format off */
#define V4(a, b, c, d, bits) { { { [10] = 0xff, 0xff, a, b, c, d } }, IPV4_PREFIX + (bits) }
#define GROUP(group) (group) >> 8, (group) & 0xff
#define V6(a, b, c, last, bits) { { { GROUP(a), GROUP(b), GROUP(c), [15] = (last) } }, bits }
/* clang-format on */

#define ALL_IPV4 V4(0, 0, 0, 0, 0)
#define WELL_KNOWN_NAT64 V6(0x64, 0xff9b, 0, 0, 96)

/*
 * IANA's special-purpose registries. The last row that holds an address decides, and one that no
 * row holds is unusable: multicast, IPv4-compatible, discard-only and unassigned IPv6. The ranges
 * for documentation are public, so that test hosts can have them, but for 192.0.2.0/24 and
 * 3fff::/20.
 */
static const struct {
	struct block block;
	enum scope scope;
} specials[] = {
	{ ALL_IPV4, SCOPE_PUBLIC },
	{ V4(0, 0, 0, 0, 8), SCOPE_UNUSABLE }, /* Linux takes 0.0.0.0 for loopback. */
	{ V4(10, 0, 0, 0, 8), SCOPE_PRIVATE },
	{ V4(100, 64, 0, 0, 10), SCOPE_PRIVATE }, /* Shared. */
	{ V4(127, 0, 0, 0, 8), SCOPE_LOOPBACK },
	{ V4(169, 254, 0, 0, 16), SCOPE_PRIVATE }, /* Link-local. */
	{ V4(172, 16, 0, 0, 12), SCOPE_PRIVATE },
	{ V4(192, 0, 0, 0, 24), SCOPE_PRIVATE }, /* Protocol assignments. */
	{ V4(192, 0, 0, 9, 32), SCOPE_PUBLIC },
	{ V4(192, 0, 0, 10, 32), SCOPE_PUBLIC },
	{ V4(192, 0, 2, 0, 24), SCOPE_PRIVATE },
	{ V4(192, 88, 99, 0, 24), SCOPE_UNUSABLE }, /* 6to4 relays. */
	{ V4(192, 168, 0, 0, 16), SCOPE_PRIVATE },
	{ V4(198, 18, 0, 0, 15), SCOPE_PRIVATE }, /* Benchmarking. */
	{ V4(224, 0, 0, 0, 4), SCOPE_UNUSABLE },  /* Multicast. */
	{ V4(240, 0, 0, 0, 4), SCOPE_PRIVATE },	  /* Reserved, but some clusters use it. */
	{ V4(255, 255, 255, 255, 32), SCOPE_UNUSABLE },

	{ V6(0, 0, 0, 1, 128), SCOPE_LOOPBACK },
	{ WELL_KNOWN_NAT64, SCOPE_PUBLIC },
	{ V6(0x64, 0xff9b, 1, 0, 48), SCOPE_PRIVATE }, /* NAT64 for local use. */
	{ V6(0x2000, 0, 0, 0, 3), SCOPE_PUBLIC },
	{ V6(0x2001, 0, 0, 0, 23), SCOPE_PRIVATE },  /* Protocol assignments. */
	{ V6(0x2001, 0, 0, 0, 32), SCOPE_UNUSABLE }, /* Teredo. */
	{ V6(0x2001, 1, 0, 1, 128), SCOPE_PUBLIC },
	{ V6(0x2001, 1, 0, 2, 127), SCOPE_PUBLIC },
	{ V6(0x2001, 3, 0, 0, 32), SCOPE_PUBLIC },
	{ V6(0x2001, 4, 0x112, 0, 48), SCOPE_PUBLIC },
	{ V6(0x2001, 0x20, 0, 0, 27), SCOPE_PUBLIC },
	{ V6(0x2002, 0, 0, 0, 16), SCOPE_UNUSABLE }, /* 6to4. */
	{ V6(0x3fff, 0, 0, 0, 20), SCOPE_PRIVATE },
	{ V6(0x5f00, 0, 0, 0, 16), SCOPE_PRIVATE }, /* Segment routing. */
	{ V6(0xfc00, 0, 0, 0, 7), SCOPE_PRIVATE },  /* Unique-local. */
	{ V6(0xfe80, 0, 0, 0, 9), SCOPE_PRIVATE },  /* Link-local and site-local. */
};

static const struct block all_ipv4 = ALL_IPV4;

bool address_parse(const char *text, size_t length, struct address *ret)
{
	struct address address = all_ipv4.first;
	char copy[ADDRESS_TEXT] = "";

	if (length >= sizeof copy || memchr(text, '\0', length))
		return false;
	memcpy(copy, text, length);
	if (inet_pton(AF_INET, copy, address.bytes + IPV4_PREFIX / 8) != 1 &&
	    inet_pton(AF_INET6, copy, address.bytes) != 1)
		return false;
	*ret = address;
	return true;
}

const char *address_format(const struct address *address, char text[ADDRESS_TEXT])
{
	if (address_is_ipv4(address))
		return inet_ntop(AF_INET, address->bytes + IPV4_PREFIX / 8, text, ADDRESS_TEXT);
	return inet_ntop(AF_INET6, address->bytes, text, ADDRESS_TEXT);
}

struct address address_from_ipv4(const void *four_bytes)
{
	struct address address = all_ipv4.first;

	memcpy(address.bytes + IPV4_PREFIX / 8, four_bytes, 4);
	return address;
}

bool address_is_ipv4(const struct address *address)
{
	return memcmp(address->bytes, all_ipv4.first.bytes, IPV4_PREFIX / 8) == 0;
}

bool address_equal(const struct address *a, const struct address *b)
{
	return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

/* RFC 6052: the four bytes follow the prefix, and step over byte 8. The longest prefix counts. */
struct address address_unwrap(const Rules *rules, const struct address *address)
{
	static const struct block well_known = WELL_KNOWN_NAT64;
	unsigned prefix = block_contains(&well_known, address) ? well_known.prefix : 0;
	uint8_t inner[4];

	for (size_t i = 0; i < rules->n_nat64; i++) {
		struct block block = block_from_range(rules->nat64[i]);

		if (block.prefix > prefix && block_contains(&block, address))
			prefix = block.prefix;
	}
	if (prefix == 0 || prefix > IPV4_PREFIX)
		return *address;
	for (size_t i = 0, at = prefix / 8; i < sizeof inner; i++, at++) {
		at += at == 8;
		inner[i] = address->bytes[at];
	}
	return address_from_ipv4(inner);
}

enum scope address_scope(const struct address *address)
{
	for (size_t i = ARRAY_LEN(specials); i-- > 0;)
		if (block_contains(&specials[i].block, address))
			return specials[i].scope;
	return SCOPE_UNUSABLE;
}

const struct block *address_special_block(size_t index)
{
	return index < ARRAY_LEN(specials) ? &specials[index].block : NULL;
}

/* Blocks */

static __uint128_t to_number(const struct address *address)
{
	uint64_t halves[2];

	memcpy(halves, address->bytes, sizeof halves);
	return (__uint128_t)be64toh(halves[0]) << 64 | be64toh(halves[1]);
}

static struct address from_number(__uint128_t number)
{
	uint64_t halves[] = { htobe64((uint64_t)(number >> 64)), htobe64((uint64_t)number) };
	struct address address;

	memcpy(address.bytes, halves, sizeof halves);
	return address;
}

static __uint128_t host_bits(unsigned prefix)
{
	return prefix < 128 ? ~(__uint128_t)0 >> prefix : 0;
}

const char *block_format(const struct block *block, char text[BLOCK_TEXT])
{
	size_t length = strlen(address_format(&block->first, text));

	(void)snprintf(text + length, BLOCK_TEXT - length, "/%u",
		       block->prefix - (address_is_ipv4(&block->first) ? IPV4_PREFIX : 0));
	return text;
}

struct block block_from_range(const Range *range)
{
	struct block block = { .prefix = range->prefix };

	if (range->address.len == sizeof block.first.bytes)
		memcpy(block.first.bytes, range->address.data, sizeof block.first.bytes);
	return block;
}

struct block block_around(const struct address *address, unsigned prefix)
{
	return (struct block){ from_number(to_number(address) & ~host_bits(prefix)), prefix };
}

bool block_contains(const struct block *block, const struct address *address)
{
	return (to_number(address) ^ to_number(&block->first)) <= host_bits(block->prefix) &&
	       (block->prefix >= IPV4_PREFIX || !address_is_ipv4(address));
}

bool block_end(const struct block *block, struct address *ret)
{
	__uint128_t end = (to_number(&block->first) | host_bits(block->prefix)) + 1;

	*ret = from_number(end);
	return end != 0;
}

static bool is_within(const struct block *inner, const struct block *outer)
{
	return inner->prefix >= outer->prefix && block_contains(outer, &inner->first);
}

bool block_subtract(const struct block *from, struct block *holes, size_t n_holes,
		    struct block *ret, size_t *count, size_t max)
{
	struct block half = { from->first, from->prefix + 1 };
	size_t inside = 0;

	for (size_t i = 0; i < n_holes; i++) {
		const struct block hole = holes[i];

		if (is_within(from, &hole))
			return true;
		if (is_within(&hole, from)) {
			holes[i] = holes[inside];
			holes[inside++] = hole;
		}
	}
	if (inside == 0) {
		if (*count == max)
			return false;
		ret[(*count)++] = *from;
		return true;
	}
	if (!block_subtract(&half, holes, inside, ret, count, max))
		return false;
	half.first = from_number(to_number(&half.first) | (host_bits(half.prefix) + 1));
	/* Halving a block of IPv6 can arrive at all of IPv4, which was never part of it. */
	return !is_within(&half, from) || block_subtract(&half, holes, inside, ret, count, max);
}
