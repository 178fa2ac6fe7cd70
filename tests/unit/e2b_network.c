/* E2B's network options, translated and compiled, against a plain reading of what they mean. */
#include "policy/entries.h"
#include "policy/narrowing.h"
#include "supervisor/gateway/e2b/network.h"
#include "tests/unit/verdict_support.h"

#define ALL_TRAFFIC "0.0.0.0/0"

/* Near these, ranges often nest. The last two lie on either side of IPv4's place among IPv6. */
static const char *const centres[] = { "198.51.100.7",	 "198.51.100.130", "10.20.0.10",
				       "2001:db8::10",	 "2001:db8::7:0",  "::fffe:c633:6407",
				       "::1:0:c633:6407" };

static struct address draw_address(void)
{
	struct address address = address_of(pick(centres));

	address.bytes[15 - draw(2)] ^= (uint8_t)(1 << draw(8));
	return address;
}

static char *draw_range(void)
{
	const struct address address = draw_address();
	const unsigned bits = address_is_ipv4(&address) ? 32 : 128;
	const struct block block = block_around(&address, 128 - draw(draw(3) ? 12 : bits + 1));

	if (draw(16) == 0)
		return draw(3) ? ALL_TRAFFIC : "::/0";
	return arena_printf(&arena, "%s", block_format(&block, (char[BLOCK_TEXT]){ 0 }));
}

static bool holds(char **ranges, size_t count, const struct address *address)
{
	struct block block;

	for (size_t i = 0; i < count; i++)
		if (entry_parse_block(ranges[i], &block) && block_contains(&block, address))
			return true;
	return false;
}

static bool has_all(char **ranges, size_t count)
{
	while (count > 0 && !streq(ranges[count - 1], ALL_TRAFFIC))
		count--;
	return count > 0;
}

/* Denying all traffic closes IPv6 too, unless all traffic is also allowed. */
static bool e2b_allows(const E2bNetwork *network, bool internet, const struct address *address)
{
	if (holds(network->allowout, network->n_allowout, address))
		return true;
	if ((!internet || has_all(network->denyout, network->n_denyout)) &&
	    !has_all(network->allowout, network->n_allowout))
		return false;
	return !holds(network->denyout, network->n_denyout, address);
}

/* NULL if they narrow nothing. */
static Rules *compiled(const E2bNetwork *network, bool internet, const Rules *spec)
{
	auto_message NetworkRules *written = NULL;
	ProtobufCBinaryData packed = { 0 };
	auto_free uint8_t *owner = NULL;
	struct error err;

	if (e2b_network_rules(network, internet, &written, &err) < 0 ||
	    (written && narrowing_compile(written, spec, &packed, &err) < 0))
		fail_msg("%s", err.message);
	owner = packed.data;
	return packed.len
		       ? rules__unpack(&(ProtobufCAllocator){ allocate, leave }, packed.len, owner)
		       : NULL;
}

static void compare(const E2bNetwork *network, bool internet, const Rules *spec,
		    const Rules *narrowing, struct address address)
{
	const struct question question = { NULL, &address, 443 };

	if (verdict_decide_narrowed(spec, narrowing, &question).allowed !=
	    (verdict_decide(spec, &question).allowed && e2b_allows(network, internet, &address)))
		fail_msg("they differ on %s", address_format(&address, (char[ADDRESS_TEXT]){ 0 }));
}

static void addresses_are_judged_as_e2b_would(void **state)
{
	const Rules *spec = rules_of("allow: ['*'], allow_cidrs: [0.0.0.0/0, '::/0']", "");

	(void)state;
	for (int round = 0; round < 2000; round++) {
		char *ranges[8];
		const bool internet = draw(8) > 0;
		E2bNetwork network = E2B_NETWORK__INIT;
		const Rules *narrowing;
		struct block block;

		for (size_t i = 0; i < ARRAY_LEN(ranges); i++)
			ranges[i] = draw_range();
		network.allowout = ranges;
		network.n_allowout = draw(5);
		network.denyout = ranges + 4;
		network.n_denyout = draw(5);
		narrowing = compiled(&network, internet, spec);
		for (size_t i = 0; i < ARRAY_LEN(ranges); i++) {
			assert_true(entry_parse_block(ranges[i], &block));
			compare(&network, internet, spec, narrowing, draw_address());
			compare(&network, internet, spec, narrowing, block.first);
			compare(&network, internet, spec, narrowing, beside(block.first, -1));
			if (!block_end(&block, &block.first))
				continue;
			compare(&network, internet, spec, narrowing, block.first);
			compare(&network, internet, spec, narrowing, beside(block.first, -1));
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(addresses_are_judged_as_e2b_would) };

	return cmocka_run_group_tests(tests, NULL, clear);
}
