/* Fresh queries to the policy's resolvers, or to the host's as they are at that moment, on c-ares.
 */
#include "supervisor/egress/broker.h"

#include "supervisor/egress/dns.h"

#include <ares.h>
#include <arpa/nameser.h>

#define MAX_SERVERS 8
#define MAX_SOCKETS (4 * MAX_SERVERS)
#define FIRST_TRY_MS 1500 /* With the second, twice as long, this ends before a client's 5 s. */

static ares_channel channel;
static struct watch sockets[MAX_SOCKETS];

static void socket_ready(struct watch *watch, uint32_t events)
{
	ares_process_fd(channel, events & ~EPOLLOUT ? watch->fd : ARES_SOCKET_BAD,
			events & EPOLLOUT ? watch->fd : ARES_SOCKET_BAD);
}

static struct watch *find_socket(int fd)
{
	for (size_t i = 0; i < MAX_SOCKETS; i++)
		if (sockets[i].fd == fd)
			return &sockets[i];
	return NULL;
}

/* A socket that cannot be watched only makes its queries time out. */
static void socket_changed(void *context, ares_socket_t fd, int readable, int writable)
{
	struct watch *watch = find_socket(fd) ? find_socket(fd) : find_socket(-1);

	(void)context;
	if (!watch)
		return;
	*watch = (struct watch){ fd, socket_ready };
	if ((!readable && !writable) ||
	    loop_watch(watch, (readable ? EPOLLIN : 0) | (writable ? EPOLLOUT : 0)) < 0)
		loop_unwatch(watch);
}

/* Queries to the old servers fail, and their clients ask again. */
static int use_servers(const struct address *addresses, size_t count)
{
	struct ares_addr_port_node nodes[MAX_SERVERS] = { 0 };

	for (size_t i = 0; i < count; i++) {
		size_t skip = address_is_ipv4(&addresses[i]) ? 12 : 0;

		nodes[i].next = i + 1 < count ? &nodes[i + 1] : NULL;
		nodes[i].family = skip ? AF_INET : AF_INET6;
		memcpy(&nodes[i].addr, addresses[i].bytes + skip, sizeof addresses[i].bytes - skip);
		nodes[i].udp_port = nodes[i].tcp_port =
			broker.uplink->n_resolvers ? (int)broker.uplink->resolvers[i]->port : 0;
	}
	ares_cancel(channel);
	return ares_set_servers_ports(channel, nodes);
}

/* This root is empty, so the keeper opens the file. */
void resolver_refresh(void)
{
	static struct address current[MAX_SERVERS];
	static char text[16 * KIB];
	struct address found[MAX_SERVERS] = { address_from_ipv4((uint8_t[]){ 127, 0, 0, 1 }) };
	auto_fds struct frame_fds file = { 0 };
	ssize_t size;
	size_t count;

	if (broker.uplink->n_resolvers > 0 || !keeper_ask_resolvers(&file))
		return;
	size = file.count > 0 ? pread(file.fd[0], text, sizeof text, 0) : 0;
	count = dns_parse_resolvers(text, size > 0 ? (size_t)size : 0, found, MAX_SERVERS);
	if (memcmp(found, current, sizeof found) != 0 &&
	    use_servers(found, count ? count : 1) == ARES_SUCCESS)
		memcpy(current, found, sizeof found);
}

int resolver_open(struct error *err)
{
	struct ares_options options = {
		.flags = ARES_FLAG_EDNS | ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
		.timeout = FIRST_TRY_MS,
		.tries = 2,
		.ednspsz = 1232,
		.lookups = "b",
		.resolvconf_path = "/dev/null",
		.sock_state_cb = socket_changed,
	};
	int status = ares_init_options(&channel, &options,
				       ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES |
					       ARES_OPT_EDNSPSZ | ARES_OPT_LOOKUPS |
					       ARES_OPT_RESOLVCONF | ARES_OPT_SOCK_STATE_CB |
					       ARES_OPT_NOROTATE);
	struct address servers[MAX_SERVERS];
	size_t count = 0;

	for (size_t i = 0; i < MAX_SOCKETS; i++)
		sockets[i].fd = -1;
	for (; count < broker.uplink->n_resolvers && count < MAX_SERVERS; count++)
		memcpy(servers[count].bytes, broker.uplink->resolvers[count]->address.data,
		       sizeof servers[count].bytes);
	if (status == ARES_SUCCESS && count > 0)
		status = use_servers(servers, count);
	return status == ARES_SUCCESS
		       ? 0
		       : fail(err, ERR_INTERNAL, "cannot set up DNS: %s", ares_strerror(status));
}

void resolver_ask(const char *name, int type, resolver_answer *answer, void *context)
{
	ares_query(channel, name, ns_c_in, type, answer, context);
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

int64_t resolver_tick(void)
{
	struct timeval left;

	if (ares_timeout(channel, NULL, &left) && left.tv_sec == 0 && left.tv_usec == 0)
		ares_process_fd(channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
	return ares_timeout(channel, NULL, &left)
		       ? deadline_in(left.tv_sec * 1000 + left.tv_usec / 1000 + 1)
		       : NO_DEADLINE;
}
