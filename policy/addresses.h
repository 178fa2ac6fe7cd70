/* IP addresses. Pure functions. */
#pragma once

#include "common/base.h"
#include "proto/network.pb-c.h"

#define ADDRESS_TEXT 46
#define IPV4_PREFIX 96 /* The bits that come before an IPv4 address. */

/* IPv4 is ::ffff:a.b.c.d, so that each address has one form. */
struct address {
	uint8_t bytes[16];
};

/* Dotted decimal with four parts and no leading zero, or IPv6 with no zone or brackets. */
bool address_parse(const char *text, size_t length, struct address *ret) must_check;
const char *address_format(const struct address *address, char text[ADDRESS_TEXT]);

struct address address_from_ipv4(const void *four_bytes);
bool address_is_ipv4(const struct address *address);
bool address_equal(const struct address *a, const struct address *b);

/* The IPv4 address inside a NAT64 one, under a well-known or configured prefix; else the same. */
struct address address_unwrap(const Rules *rules, const struct address *address);

/* Addresses that share their first `prefix` bits, of 128. The other bits of `first` are zero. */
struct block {
	struct address first;
	unsigned prefix;
};

#define BLOCK_TEXT (ADDRESS_TEXT + 4)
const char *block_format(const struct block *block, char text[BLOCK_TEXT]);

struct block block_from_range(const Range *range);
struct block block_around(const struct address *address, unsigned prefix);

/* An IPv6 block holds no IPv4 address, not even ::/0. */
bool block_contains(const struct block *block, const struct address *address);

/* The address after the block's last. False if there is none. */
bool block_end(const struct block *block, struct address *ret) must_check;

/*
 * Adds to ret[*count] the fewest blocks that hold just what `from` does and no hole does. It
 * reorders the holes. False if that would pass `max`.
 */
bool block_subtract(const struct block *from, struct block *holes, size_t n_holes,
		    struct block *ret, size_t *count, size_t max) must_check;

enum scope {
	SCOPE_PUBLIC,
	SCOPE_PRIVATE,
	SCOPE_LOOPBACK,
	SCOPE_UNUSABLE,
};

/* Of the address as it is given: unwrap it first to learn where it leads. */
enum scope address_scope(const struct address *address);

/* The blocks at whose edges alone the scope, or the well-known NAT64 prefix, starts or ends. */
const struct block *address_special_block(size_t index); /* NULL past the last. */
