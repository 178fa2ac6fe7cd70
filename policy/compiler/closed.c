/* The verdict can change only at the edge of a block that it looks at, so it is asked at each. */
#include "policy/compiler/closed.h"

#include "policy/verdict.h"
#include "policy/wiring.h"

static void add_block(struct arena *arena, struct edges *edges, struct block block)
{
	struct address end;

	arena_push(arena, edges->list, edges->count, block.first);
	if (block_end(&block, &end))
		arena_push(arena, edges->list, edges->count, end);
}

static void add_ranges(struct arena *arena, struct edges *edges, Range *const *ranges, size_t count)
{
	for (size_t i = 0; i < count; i++)
		add_block(arena, edges, block_from_range(ranges[i]));
}

static int compare_addresses(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct address));
}

static bool is_closed(const Rules *rules, const struct address *address)
{
	struct address inner = address_unwrap(rules, address);

	return address_equal(address, &inner) && verdict_is_closed(rules, address);
}

struct edges closed_edges(struct arena *arena, const Rules *rules, bool ipv4)
{
	struct edges all = { 0 }, kept = { 0 };
	struct block alias = { .prefix = 128 };

	add_block(arena, &all, (struct block){ .prefix = 0 });
	if (address_parse(HOST_ALIAS_IPV4, strlen(HOST_ALIAS_IPV4), &alias.first))
		add_block(arena, &all, alias);
	for (size_t i = 0; address_special_block(i); i++)
		add_block(arena, &all, *address_special_block(i));
	add_ranges(arena, &all, rules->allow_cidrs, rules->n_allow_cidrs);
	add_ranges(arena, &all, rules->deny_cidrs, rules->n_deny_cidrs);
	add_ranges(arena, &all, rules->nat64, rules->n_nat64);
	qsort(all.list, all.count, sizeof *all.list, compare_addresses);
	for (size_t i = 0; i < all.count; i++)
		if (address_is_ipv4(&all.list[i]) == ipv4 &&
		    is_closed(rules, &all.list[i]) != kept.count % 2)
			arena_push(arena, kept.list, kept.count, all.list[i]);
	return kept;
}
