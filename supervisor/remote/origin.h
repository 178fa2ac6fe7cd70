/* Where a URL leads, and whether a transfer may go there. Pure functions. */
#pragma once

#include "common/error.h"
#include "policy/verdict.h"

/* Its name or address, and its port even if none is written. */
int origin_parse(const char *url, struct host *ret, struct error *err) must_check;

/* The URL that a Location header leads to, not yet checked. The caller frees it. */
int origin_follow(const char *from, const char *location, char **ret, struct error *err) must_check;

/* The policy's NAT64 prefixes and `fetch_cidrs`, as the rules of a network. They point into it. */
Rules origin_rules(const Uplink *uplink);

enum way {
	WAY_REFUSED,
	WAY_DIRECT,
	WAY_PROXY,
};

enum way origin_way(const Uplink *uplink, const struct address *address, bool host_owns);
