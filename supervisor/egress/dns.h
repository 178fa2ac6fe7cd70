/* DNS messages to and from the sandbox. Pure. */
#pragma once

#include "policy/addresses.h"
#include "policy/names.h"

#define DNS_MAX_MESSAGE 65535

struct dns_query {
	uint16_t id, type;
	uint8_t opcode;
	bool recursion_desired, has_edns;
	uint16_t udp_size;	   /* The most that a reply over UDP may take: 512 to 4096. */
	char name[NAME_SIZE];	   /* In normal form; empty if the question holds no host name. */
	uint8_t question[255 + 4]; /* As it was asked, for clients that check the letter case. */
	size_t question_size;
};

#define DNS_IGNORE (-1)

/*
 * Returns ns_r_noerror for one plain question of class IN; else the code to answer with, for which
 * *ret is still good; or DNS_IGNORE for a response or a scrap. A label with a dot or NUL is no
 * name.
 */
int dns_parse_query(const uint8_t *message, size_t size, struct dns_query *ret) must_check;

/*
 * These write a reply of at most `limit` bytes, which is 512 or more, and return its size. One that
 * would not fit has the truncation bit, and only the addresses that do fit.
 */

/* The addresses, all of the query's type, under the name that was asked. There may be none. */
size_t dns_reply(const struct dns_query *query, int code, const struct address *addresses,
		 size_t count, uint32_t ttl, uint8_t *reply, size_t limit);

/*
 * The code and answer section of the resolver's reply to the same question; or a server failure.
 * The answers end before any HTTPS or SVCB record, so that no ECH key is served.
 */
size_t dns_reply_from(const struct dns_query *query, const uint8_t *upstream, size_t size,
		      uint8_t *reply, size_t limit);

/* The addresses of a resolv.conf's `nameserver` lines, less any with a zone. Returns how many. */
size_t dns_parse_resolvers(const char *text, size_t size, struct address *ret, size_t capacity);
