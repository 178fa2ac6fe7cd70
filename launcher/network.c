/*
 * The sandbox's network namespace. It holds only loopback. Host root makes it, so nothing in the
 * sandbox has any capability over it. Where the spec has a network, every address is routed to
 * loopback, and the spec's nftables rules show the broker what is sent there.
 */
#include "launcher/launcher.h"
#include "policy/wiring.h"
#include "proto/egress.pb-c.h"

#include <arpa/inet.h>
#include <linux/if.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <netlink/msg.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#define LOOPBACK_INDEX 1
#define SOCKET_BUFFER (16 * MIB) /* For the largest batch, and for a burst of SYNs. */

/*
 * It shares the keeper's memory and descriptors while both run. So it makes only calls that do not
 * fail on a working host, since even errno is shared; if one does, no sandbox is made.
 */
static int make_namespace(void *context)
{
	struct sandbox *sandbox = context;

	if (unshare(CLONE_NEWNET) == 0)
		sandbox->netns = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	return sandbox->netns < 0 ? errno : 0;
}

/*
 * The namespace is the slowest thing to make and depends on nothing, so a helper starts on it
 * before the request is even read. It needs no record: it goes with the socket that holds it.
 */
void network_begin(struct sandbox *sandbox)
{
	static _Alignas(16) char stack[16 * KIB];

	sandbox->net_helper = must(clone(make_namespace, stack + sizeof stack,
					 CLONE_VM | CLONE_FILES | SIGCHLD, sandbox),
				   "make a network namespace");
	child_send_away(sandbox->net_helper);
}

/* Returns the namespace. */
int network_await(struct sandbox *sandbox)
{
	auto_close int holder = -1;
	siginfo_t end;

	must(waitid(P_PID, (id_t)sandbox->net_helper, &end, WEXITED), "make a network namespace");
	sandbox->net_helper = 0;
	holder = take_fd(&sandbox->netns);
	errno = end.si_status;
	return must(holder < 0 ? -1 : ioctl(holder, SIOCGSKNS), "make a network namespace");
}

static void must_netlink(int result, const char *doing)
{
	if (result < 0)
		die(ERR_INTERNAL, "cannot %s: %s; run `cubby doctor`", doing, nl_geterror(result));
}

static struct nl_sock *open_netlink(int protocol)
{
	struct nl_sock *sock = must_allocate(nl_socket_alloc());

	must_netlink(nl_connect(sock, protocol), "use netlink");
	nl_socket_disable_seq_check(sock); /* So that an error in the batch is heard too. */
	return sock;
}

struct attribute {
	int type, size;
	const void *data;
};

#define ATTRIBUTE(type, value)                \
	{                                     \
		type, sizeof(value), &(value) \
	}

/* The attributes end with one of type 0. */
static int request(struct nl_sock *sock, int type, int flags, void *header, size_t size,
		   const struct attribute *attributes)
{
	struct nl_msg *message = must_allocate(nlmsg_alloc_simple(type, flags));

	must_netlink(nlmsg_append(message, header, size, NLMSG_ALIGNTO), "build a netlink message");
	for (; attributes && attributes->type; attributes++)
		must_netlink(nla_put(message, attributes->type, attributes->size, attributes->data),
			     "build a netlink message");
	return nl_send_sync(sock, message);
}

static int route_everything(struct nl_sock *sock, uint8_t family, const char *own)
{
	uint8_t bytes[16] = { 0 }, size = family == AF_INET ? 4 : 16;
	struct ifaddrmsg address = { family, size * 8, IFA_F_NODAD, RT_SCOPE_UNIVERSE,
				     LOOPBACK_INDEX };
	struct rtmsg route = { .rtm_family = family,
			       .rtm_table = RT_TABLE_MAIN,
			       .rtm_protocol = RTPROT_STATIC,
			       .rtm_scope = RT_SCOPE_HOST,
			       .rtm_type = RTN_LOCAL };
	int index = LOOPBACK_INDEX, result;

	(void)inet_pton(family, own, bytes);
	result = request(sock, RTM_NEWADDR, NLM_F_CREATE, &address, sizeof address,
			 (struct attribute[]){ { IFA_LOCAL, size, bytes }, { 0 } });
	if (result < 0)
		return result;
	return request(sock, RTM_NEWROUTE, NLM_F_CREATE, &route, sizeof route,
		       (struct attribute[]){
			       ATTRIBUTE(RTA_OIF, index), { RTA_PREFSRC, size, bytes }, { 0 } });
}

/* Both the keeper and init-to-be do this. Loopback must be up before either goes on. */
void network_enter(int netns, bool add_routes)
{
	struct ifinfomsg up = { .ifi_index = LOOPBACK_INDEX,
				.ifi_flags = IFF_UP,
				.ifi_change = IFF_UP };
	struct nl_sock *sock;
	int result;

	must(setns(netns, CLONE_NEWNET), "enter the network namespace");
	sock = open_netlink(NETLINK_ROUTE);
	must_netlink(request(sock, RTM_SETLINK, 0, &up, sizeof up, NULL), "bring up loopback");
	if (add_routes) {
		must_netlink(route_everything(sock, AF_INET, SANDBOX_IPV4),
			     "add the sandbox's routes");
		result = route_everything(sock, AF_INET6, SANDBOX_IPV6);
		if (result != -NLE_OPNOTSUPP && result != -NLE_NOACCESS) /* IPv6 is switched off. */
			must_netlink(result, "add the sandbox's routes");
	}
	nl_socket_free(sock);
}

/* Loads the rules, and leaves the same socket listening to what they log. */
void network_load_rules(struct frame_fds *fds, const Network *network)
{
	struct nl_sock *sock = open_netlink(NETLINK_NETFILTER);
	struct nfgenmsg group = { .res_id = htons(LOG_GROUP) };
	struct nfulnl_msg_config_cmd bind_group = { NFULNL_CFG_CMD_BIND };
	struct nfulnl_msg_config_mode copy = { .copy_mode = NFULNL_COPY_PACKET };
	int fd = nl_socket_get_fd(sock), size = SOCKET_BUFFER;

	if (setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &size, sizeof size) < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof size) < 0 ||
	    send(fd, network->nftables.data, network->nftables.len, 0) < 0)
		must(-1, "load the sandbox's nftables rules");
	must_netlink(request(sock, NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_CONFIG, 0, &group,
			     sizeof group,
			     (struct attribute[]){ ATTRIBUTE(NFULA_CFG_CMD, bind_group),
						   ATTRIBUTE(NFULA_CFG_MODE, copy),
						   { 0 } }),
		     "load the sandbox's nftables rules");
	fds->fd[EGRESS_DESCRIPTOR__PACKETS] = must(fcntl(fd, F_DUPFD_CLOEXEC, 0), "use netlink");
	nl_socket_free(sock);
}
