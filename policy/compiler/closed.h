/* The addresses that the kernel can refuse without asking the broker. */
#pragma once

#include "policy/addresses.h"
#include "policy/compiler/arena.h"

/* In ascending order: a closed interval's first address, then the one after its last, and so on. */
struct edges {
	struct address *list;
	size_t count; /* Odd if the last interval runs to the family's end. */
};

/* Where verdict_is_closed() holds in one family, less NAT64 prefixes, which the broker unwraps. */
struct edges closed_edges(struct arena *arena, const Rules *rules, bool ipv4);
