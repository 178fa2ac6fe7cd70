/*
 * Every route in the namespace is local, so every packet passes output and then prerouting.
 * The batch is loaded on each start, and costs by the rule and the set element: keep both few.
 * There is no connection tracking. Only a SYN opens a connection, so only SYNs are judged.
 */
#include "policy/compiler/nftables.h"

#include "policy/compiler/closed.h"
#include "policy/wiring.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/param.h>

#include <libmnl/libmnl.h>
#include <libnftnl/chain.h>
#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <libnftnl/set.h>
#include <libnftnl/table.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>

#define TABLE "cubby"
#define PRIORITY (-150)
#define LOGGED_BYTES 128
#define TCP_FLAGS_OFFSET 13

/* An attribute's length has 16 bits, and an element takes at most 36 bytes. */
#define MESSAGE_SIZE (64 * KIB)
#define ELEMENTS_PER_MESSAGE 1024

static const struct family {
	uint8_t protocol;
	uint32_t offset, size; /* Of the destination in a packet's header. */
	const char *set;
	uint32_t type; /* Only for nft(8), which shows the set by it. */
} ipv4 = { NFPROTO_IPV4, 16, 4, "closed4", 7 }, ipv6 = { NFPROTO_IPV6, 24, 16, "closed6", 8 };

struct batch {
	struct arena *arena;
	FILE *out;
	char *message; /* Room for one. */
	uint32_t sequence;
	const char *chain;	 /* The one being filled. */
	struct nftnl_rule *rule; /* Likewise, or NULL. */
};

static void *made(void *object)
{
	if (!object)
		arena_exhausted();
	return object;
}

/* Setting a text or bytes allocates. */
static void check(int result)
{
	if (result < 0)
		arena_exhausted();
}

static const uint8_t *bytes_in(const struct family *family, const struct address *address)
{
	return address->bytes + sizeof address->bytes - family->size;
}

/* Messages */

static struct nlmsghdr *start_message(struct batch *batch, uint16_t type, uint16_t flags)
{
	return nftnl_nlmsg_build_hdr(batch->message, type, NFPROTO_INET, NLM_F_CREATE | flags,
				     batch->sequence++);
}

/* Cleared afterwards, because libmnl leaves some padding as it finds it. */
static void write_message(struct batch *batch)
{
	size_t size = ((struct nlmsghdr *)batch->message)->nlmsg_len;

	if (fwrite(batch->message, 1, size, batch->out) != size)
		arena_exhausted();
	memset(batch->message, 0, size);
}

static void add_table(struct batch *batch)
{
	struct nftnl_table *table = made(nftnl_table_alloc());

	check(nftnl_table_set_str(table, NFTNL_TABLE_NAME, TABLE));
	nftnl_table_nlmsg_build_payload(start_message(batch, NFT_MSG_NEWTABLE, 0), table);
	write_message(batch);
	nftnl_table_free(table);
}

/* The hook is -1 for a chain that others jump to. */
static void add_chain(struct batch *batch, const char *name, int hook, uint32_t policy)
{
	struct nftnl_chain *chain = made(nftnl_chain_alloc());

	check(nftnl_chain_set_str(chain, NFTNL_CHAIN_TABLE, TABLE));
	check(nftnl_chain_set_str(chain, NFTNL_CHAIN_NAME, name));
	if (hook >= 0) {
		check(nftnl_chain_set_str(chain, NFTNL_CHAIN_TYPE, "filter"));
		nftnl_chain_set_u32(chain, NFTNL_CHAIN_HOOKNUM, (uint32_t)hook);
		nftnl_chain_set_s32(chain, NFTNL_CHAIN_PRIO, PRIORITY);
		nftnl_chain_set_u32(chain, NFTNL_CHAIN_POLICY, policy);
	}
	nftnl_chain_nlmsg_build_payload(start_message(batch, NFT_MSG_NEWCHAIN, 0), chain);
	write_message(batch);
	nftnl_chain_free(chain);
	batch->chain = name;
}

static struct nftnl_set *name_set(const struct family *family)
{
	struct nftnl_set *set = made(nftnl_set_alloc());

	check(nftnl_set_set_str(set, NFTNL_SET_TABLE, TABLE));
	check(nftnl_set_set_str(set, NFTNL_SET_NAME, family->set));
	nftnl_set_set_u32(set, NFTNL_SET_ID, family->protocol);
	return set;
}

static void add_elements(struct batch *batch, const struct family *family,
			 const struct edges *edges, size_t first)
{
	struct nftnl_set *set = name_set(family);

	for (size_t i = first; i < MIN(edges->count, first + ELEMENTS_PER_MESSAGE); i++) {
		struct nftnl_set_elem *element = made(nftnl_set_elem_alloc());

		check(nftnl_set_elem_set(element, NFTNL_SET_ELEM_KEY,
					 bytes_in(family, &edges->list[i]), family->size));
		if (i % 2)
			nftnl_set_elem_set_u32(element, NFTNL_SET_ELEM_FLAGS,
					       NFT_SET_ELEM_INTERVAL_END);
		nftnl_set_elem_add(set, element);
	}
	nftnl_set_elems_nlmsg_build_payload(start_message(batch, NFT_MSG_NEWSETELEM, 0), set);
	write_message(batch);
	nftnl_set_free(set);
}

static void add_set(struct batch *batch, const struct family *family, const Rules *rules)
{
	struct edges edges = closed_edges(batch->arena, rules, family == &ipv4);
	struct nftnl_set *set = name_set(family);

	nftnl_set_set_u32(set, NFTNL_SET_FLAGS, NFT_SET_INTERVAL);
	nftnl_set_set_u32(set, NFTNL_SET_KEY_TYPE, family->type);
	nftnl_set_set_u32(set, NFTNL_SET_KEY_LEN, family->size);
	nftnl_set_nlmsg_build_payload(start_message(batch, NFT_MSG_NEWSET, 0), set);
	write_message(batch);
	nftnl_set_free(set);
	for (size_t first = 0; first < edges.count; first += ELEMENTS_PER_MESSAGE)
		add_elements(batch, family, &edges, first);
}

/* A rule is any number of if_ calls, and then a then_ call, which writes it. */

static struct nftnl_expr *add_expression(struct batch *batch, const char *name)
{
	struct nftnl_expr *expression = made(nftnl_expr_alloc(name));

	if (!batch->rule)
		batch->rule = made(nftnl_rule_alloc());
	nftnl_rule_add_expr(batch->rule, expression);
	return expression;
}

static void end_rule(struct batch *batch)
{
	check(nftnl_rule_set_str(batch->rule, NFTNL_RULE_TABLE, TABLE));
	check(nftnl_rule_set_str(batch->rule, NFTNL_RULE_CHAIN, batch->chain));
	nftnl_rule_nlmsg_build_payload(start_message(batch, NFT_MSG_NEWRULE, NLM_F_APPEND),
				       batch->rule);
	write_message(batch);
	nftnl_rule_free(batch->rule);
	batch->rule = NULL;
}

static void load_payload(struct batch *batch, uint32_t header, uint32_t offset, uint32_t size)
{
	struct nftnl_expr *payload = add_expression(batch, "payload");

	nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_DREG, NFT_REG_1);
	nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_BASE, header);
	nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_OFFSET, offset);
	nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_LEN, size);
}

static void compare(struct batch *batch, enum nft_cmp_ops op, const void *value, uint32_t size)
{
	struct nftnl_expr *cmp = add_expression(batch, "cmp");

	nftnl_expr_set_u32(cmp, NFTNL_EXPR_CMP_SREG, NFT_REG_1);
	nftnl_expr_set_u32(cmp, NFTNL_EXPR_CMP_OP, op);
	check(nftnl_expr_set(cmp, NFTNL_EXPR_CMP_DATA, value, size));
}

static void if_meta(struct batch *batch, uint32_t key, enum nft_cmp_ops op, const void *value,
		    uint32_t size)
{
	struct nftnl_expr *meta = add_expression(batch, "meta");

	nftnl_expr_set_u32(meta, NFTNL_EXPR_META_DREG, NFT_REG_1);
	nftnl_expr_set_u32(meta, NFTNL_EXPR_META_KEY, key);
	compare(batch, op, value, size);
}

static void if_protocol(struct batch *batch, enum nft_cmp_ops op, uint8_t protocol)
{
	if_meta(batch, NFT_META_L4PROTO, op, &protocol, sizeof protocol);
}

static void if_broker_mark(struct batch *batch, enum nft_cmp_ops op)
{
	if_meta(batch, NFT_META_MARK, op, &(uint32_t){ BROKER_MARK }, sizeof(uint32_t));
}

static void if_answer(struct batch *batch, enum nft_cmp_ops op, enum syn_answer answer)
{
	uint16_t pointer = htons(answer);

	if_broker_mark(batch, NFT_CMP_EQ);
	load_payload(batch, NFT_PAYLOAD_TRANSPORT_HEADER, offsetof(struct tcphdr, urg_ptr),
		     sizeof pointer);
	compare(batch, op, &pointer, sizeof pointer);
}

static void if_not_syn(struct batch *batch)
{
	struct nftnl_expr *mask;

	load_payload(batch, NFT_PAYLOAD_TRANSPORT_HEADER, TCP_FLAGS_OFFSET, 1);
	mask = add_expression(batch, "bitwise");
	nftnl_expr_set_u32(mask, NFTNL_EXPR_BITWISE_SREG, NFT_REG_1);
	nftnl_expr_set_u32(mask, NFTNL_EXPR_BITWISE_DREG, NFT_REG_1);
	nftnl_expr_set_u32(mask, NFTNL_EXPR_BITWISE_LEN, 1);
	nftnl_expr_set_u8(mask, NFTNL_EXPR_BITWISE_MASK, TH_SYN | TH_ACK);
	nftnl_expr_set_u8(mask, NFTNL_EXPR_BITWISE_XOR, 0);
	compare(batch, NFT_CMP_NEQ, &(uint8_t){ TH_SYN }, 1);
}

static void load_destination(struct batch *batch, const struct family *family, uint32_t size)
{
	if_meta(batch, NFT_META_NFPROTO, NFT_CMP_EQ, &family->protocol, 1);
	load_payload(batch, NFT_PAYLOAD_NETWORK_HEADER, family->offset, size);
}

/* If the destination's first `size` bytes are those of this address. */
static void if_destination(struct batch *batch, const struct family *family, const char *text,
			   uint32_t size)
{
	struct address address;

	if (!address_parse(text, strlen(text), &address))
		abort();
	load_destination(batch, family, size);
	compare(batch, NFT_CMP_EQ, bytes_in(family, &address), size);
}

static void if_closed(struct batch *batch, const struct family *family)
{
	struct nftnl_expr *lookup;

	load_destination(batch, family, family->size);
	lookup = add_expression(batch, "lookup");
	nftnl_expr_set_u32(lookup, NFTNL_EXPR_LOOKUP_SREG, NFT_REG_1);
	check(nftnl_expr_set_str(lookup, NFTNL_EXPR_LOOKUP_SET, family->set));
	nftnl_expr_set_u32(lookup, NFTNL_EXPR_LOOKUP_SET_ID, family->protocol);
}

/* With no listener the rule ends here. */
static void if_listener_takes_it(struct batch *batch)
{
	struct nftnl_expr *port = add_expression(batch, "immediate"), *tproxy;

	nftnl_expr_set_u32(port, NFTNL_EXPR_IMM_DREG, NFT_REG_1);
	nftnl_expr_set_u16(port, NFTNL_EXPR_IMM_DATA, htons(LISTENER_PORT));
	tproxy = add_expression(batch, "tproxy");
	nftnl_expr_set_u32(tproxy, NFTNL_EXPR_TPROXY_FAMILY, NFPROTO_UNSPEC);
	nftnl_expr_set_u32(tproxy, NFTNL_EXPR_TPROXY_REG_PORT, NFT_REG_1);
}

static void tell_broker(struct batch *batch)
{
	struct nftnl_expr *log = add_expression(batch, "log");

	nftnl_expr_set_u16(log, NFTNL_EXPR_LOG_GROUP, LOG_GROUP);
	nftnl_expr_set_u16(log, NFTNL_EXPR_LOG_QTHRESHOLD, 1);
	nftnl_expr_set_u32(log, NFTNL_EXPR_LOG_SNAPLEN, LOGGED_BYTES);
}

static void then_verdict(struct batch *batch, int verdict, const char *chain)
{
	struct nftnl_expr *immediate = add_expression(batch, "immediate");

	nftnl_expr_set_u32(immediate, NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT);
	nftnl_expr_set_u32(immediate, NFTNL_EXPR_IMM_VERDICT, (uint32_t)verdict);
	if (chain)
		check(nftnl_expr_set_str(immediate, NFTNL_EXPR_IMM_CHAIN, chain));
	end_rule(batch);
}

static void then_accept(struct batch *batch)
{
	then_verdict(batch, NF_ACCEPT, NULL);
}

static void then_reject(struct batch *batch, enum nft_reject_types type, uint8_t code)
{
	struct nftnl_expr *reject = add_expression(batch, "reject");

	nftnl_expr_set_u32(reject, NFTNL_EXPR_REJECT_TYPE, type);
	nftnl_expr_set_u8(reject, NFTNL_EXPR_REJECT_CODE, code);
	end_rule(batch);
}

/* Not ICMP: an error that arrives while connect() still holds the socket is only a soft one. */
static void then_reset(struct batch *batch)
{
	then_reject(batch, NFT_REJECT_TCP_RST, 0);
}

/* The chains */

#define OWN "own"

/* What a sandbox says to itself is its own business. */
static void add_own(struct batch *batch)
{
	add_chain(batch, OWN, -1, 0);
	if_destination(batch, &ipv4, "127.0.0.0", 1);
	then_accept(batch);
	if_destination(batch, &ipv4, SANDBOX_IPV4, ipv4.size);
	then_accept(batch);
	if_destination(batch, &ipv6, "::1", ipv6.size);
	then_accept(batch);
	if_destination(batch, &ipv6, SANDBOX_IPV6, ipv6.size);
	then_accept(batch);
}

/* What reaches the end is dropped: a SYN that waits for the broker, or one with no listener. */
static void add_prerouting(struct batch *batch)
{
	add_chain(batch, "prerouting", NF_INET_PRE_ROUTING, NF_DROP);
	if_protocol(batch, NFT_CMP_EQ, IPPROTO_TCP);
	if_not_syn(batch);
	then_accept(batch);
	if_protocol(batch, NFT_CMP_NEQ, IPPROTO_TCP);
	then_accept(batch);
	then_verdict(batch, NFT_JUMP, OWN);

	if_broker_mark(batch, NFT_CMP_NEQ);
	tell_broker(batch);
	end_rule(batch);
	if_answer(batch, NFT_CMP_EQ, SYN_UNREACHABLE);
	then_reject(batch, NFT_REJECT_ICMPX_UNREACH, NFT_REJECT_ICMPX_NO_ROUTE);
	if_closed(batch, &ipv4);
	then_reset(batch);
	if_closed(batch, &ipv6);
	then_reset(batch);
	if_answer(batch, NFT_CMP_NEQ, SYN_ACCEPT);
	then_reset(batch);
	if_broker_mark(batch, NFT_CMP_EQ);
	if_listener_takes_it(batch);
	then_accept(batch);
}

/* Only a refusal here, and not one in prerouting, makes sendto() itself fail. */
static void add_output(struct batch *batch)
{
	add_chain(batch, "output", NF_INET_LOCAL_OUT, NF_ACCEPT);
	if_protocol(batch, NFT_CMP_EQ, IPPROTO_TCP);
	then_accept(batch);
	then_verdict(batch, NFT_JUMP, OWN);
	if_protocol(batch, NFT_CMP_NEQ, IPPROTO_ICMP);
	if_protocol(batch, NFT_CMP_NEQ, IPPROTO_ICMPV6);
	tell_broker(batch);
	then_reject(batch, NFT_REJECT_ICMPX_UNREACH, NFT_REJECT_ICMPX_PORT_UNREACH);
}

ProtobufCBinaryData nftables_compile(struct arena *arena, const Rules *rules)
{
	auto_free char *bytes = NULL;
	auto_arena struct arena scratch = { 0 };
	size_t size = 0;
	struct batch batch = { &scratch, made(open_memstream(&bytes, &size)),
			       arena_alloc(&scratch, MESSAGE_SIZE) };

	(void)nftnl_batch_begin(batch.message, batch.sequence++);
	write_message(&batch);
	add_table(&batch);
	add_set(&batch, &ipv4, rules);
	add_set(&batch, &ipv6, rules);
	add_own(&batch);
	add_prerouting(&batch);
	add_output(&batch);
	(void)nftnl_batch_end(batch.message, batch.sequence++);
	write_message(&batch);
	check(fclose(batch.out));
	return (ProtobufCBinaryData){ size, memcpy(arena_alloc(arena, size), bytes, size) };
}
