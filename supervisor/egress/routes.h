/* Which addresses are the host's own, as the kernel says at this moment. */
#pragma once

#include "policy/addresses.h"

/* The socket to ask on, by one thread at a time. */
int routes_open(void) must_check;

/* By the route, which also finds whole prefixes that the host answers for. In doubt, true. */
bool routes_lead_to_host(int routes, const Rules *rules, const struct address *address);
