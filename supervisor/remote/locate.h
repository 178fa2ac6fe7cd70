/* Finding a host's addresses, with no file to open once set up. For one thread at a time. */
#pragma once

#include "policy/verdict.h"
#include "supervisor/egress/resolvers.h"

struct located {
	size_t count;
	struct address addresses[2 * RESOLVER_MAX_ADDRESSES];
};

int locate_open(const Uplink *uplink, struct error *err) must_check;

/* Gives at least one. Of those from DNS, IPv4 comes first. */
int locate_host(const struct host *host, struct located *ret, struct error *err) must_check;

/* Adds the addresses that one line of /etc/hosts gives a name. It changes the line. */
void locate_in_line(char *line, const char *name, struct located *located);
