/* IP addresses. Pure functions. */
#pragma once

#include "common/base.h"
#include "proto/network.pb-c.h"

#define ADDRESS_TEXT 46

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
