#include "supervisor/egress/resolvers.h"

#include "supervisor/egress/dns.h"

#include <arpa/nameser.h>

#define FIRST_TRY_MS 1500 /* With the second, twice as long, this ends before a client's 5 s. */

/* Queries to the old servers fail, and their clients ask again. Without `named`, on port 53. */
static int use_servers(ares_channel channel, const struct address *addresses, size_t count,
		       Resolver *const *named)
{
	struct ares_addr_port_node nodes[RESOLVERS_MAX] = { 0 };

	for (size_t i = 0; i < count; i++) {
		size_t skip = address_is_ipv4(&addresses[i]) ? 12 : 0;

		nodes[i].next = i + 1 < count ? &nodes[i + 1] : NULL;
		nodes[i].family = skip ? AF_INET : AF_INET6;
		memcpy(&nodes[i].addr, addresses[i].bytes + skip, sizeof addresses[i].bytes - skip);
		nodes[i].udp_port = nodes[i].tcp_port = named ? (int)named[i]->port : 0;
	}
	ares_cancel(channel);
	return ares_set_servers_ports(channel, nodes);
}

void resolvers_follow(struct resolvers *resolvers, int file)
{
	static char text[16 * KIB];
	struct address found[RESOLVERS_MAX] = { address_from_ipv4((uint8_t[]){ 127, 0, 0, 1 }) };
	ssize_t size = file >= 0 ? pread(file, text, sizeof text, 0) : 0;
	size_t count = dns_parse_resolvers(text, size > 0 ? (size_t)size : 0, found, RESOLVERS_MAX);

	if (memcmp(found, resolvers->followed, sizeof found) != 0 &&
	    use_servers(resolvers->channel, found, count ? count : 1, NULL) == ARES_SUCCESS)
		memcpy(resolvers->followed, found, sizeof found);
}

int resolvers_open(struct resolvers *resolvers, const Uplink *uplink, ares_sock_state_cb changed,
		   struct error *err)
{
	struct ares_options options = {
		.flags = ARES_FLAG_EDNS | ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
		.timeout = FIRST_TRY_MS,
		.tries = 2,
		.ednspsz = 1232,
		.lookups = "b",
		.resolvconf_path = "/dev/null",
		.sock_state_cb = changed,
	};
	int status = ares_init_options(&resolvers->channel, &options,
				       ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES |
					       ARES_OPT_EDNSPSZ | ARES_OPT_LOOKUPS |
					       ARES_OPT_RESOLVCONF | ARES_OPT_SOCK_STATE_CB |
					       ARES_OPT_NOROTATE);
	struct address servers[RESOLVERS_MAX];
	size_t count = 0;

	for (; count < uplink->n_resolvers && count < RESOLVERS_MAX; count++)
		memcpy(servers[count].bytes, uplink->resolvers[count]->address.data,
		       sizeof servers[count].bytes);
	if (status == ARES_SUCCESS && count > 0)
		status = use_servers(resolvers->channel, servers, count, uplink->resolvers);
	return status == ARES_SUCCESS
		       ? 0
		       : fail(err, ERR_INTERNAL, "cannot set up DNS: %s", ares_strerror(status));
}

size_t resolver_addresses(const uint8_t *reply, int size, int type,
			  struct address ret[RESOLVER_MAX_ADDRESSES], uint32_t *ret_ttl)
{
	static struct ares_addrttl ipv4[RESOLVER_MAX_ADDRESSES];
	static struct ares_addr6ttl ipv6[RESOLVER_MAX_ADDRESSES];
	int count = RESOLVER_MAX_ADDRESSES;
	size_t kept = 0;

	if ((type == ns_t_a
		     ? ares_parse_a_reply(reply, size, NULL, ipv4, &count)
		     : ares_parse_aaaa_reply(reply, size, NULL, ipv6, &count)) != ARES_SUCCESS)
		return 0;
	for (int i = 0; i < count; i++) {
		int ttl = type == ns_t_a ? ipv4[i].ttl : ipv6[i].ttl;

		if (type == ns_t_a)
			ret[kept] = address_from_ipv4(&ipv4[i].ipaddr);
		else
			memcpy(ret[kept].bytes, &ipv6[i].ip6addr, sizeof ret[kept].bytes);
		if (i == 0 || ttl < (int)*ret_ttl)
			*ret_ttl = ttl > 0 ? (uint32_t)ttl : 0;
		kept++;
	}
	return kept;
}
