/* c-ares, set up to ask the policy's resolvers or the host's, and to open no file afterwards. */
#pragma once

#include "common/error.h"
#include "policy/addresses.h"

#include <sys/select.h> /* ares.h needs it first. */

#include <ares.h>

#define RESOLVERS_MAX 8
#define RESOLVER_MAX_ADDRESSES 512

struct resolvers {
	ares_channel channel;
	struct address followed[RESOLVERS_MAX];
};

/* `changed` may be NULL. Where the policy names no resolver, call resolvers_follow() to ask. */
int resolvers_open(struct resolvers *resolvers, const Uplink *uplink, ares_sock_state_cb changed,
		   struct error *err) must_check;

/* Uses those of a resolv.conf, or of none for -1. A change cancels the queries in progress. */
void resolvers_follow(struct resolvers *resolvers, int file);

/*
 * Those in an answer to an A or AAAA question, wherever its aliases lead, and their least TTL. For
 * one thread at a time.
 */
size_t resolver_addresses(const uint8_t *reply, int size, int type,
			  struct address ret[RESOLVER_MAX_ADDRESSES], uint32_t *ret_ttl);
