/*
 * The sandbox's network: loopback and nothing else. Host root makes the namespace, so nothing in
 * the sandbox has any capability over it.
 */
#include "launcher/launcher.h"

#include <linux/if.h>
#include <linux/rtnetlink.h>
#include <netlink/netlink.h>

#define LOOPBACK_INDEX 1

static void raise_loopback(void)
{
	struct nl_sock *route = must_allocate(nl_socket_alloc());
	struct ifinfomsg up = { .ifi_index = LOOPBACK_INDEX,
				.ifi_flags = IFF_UP,
				.ifi_change = IFF_UP };
	int result = nl_connect(route, NETLINK_ROUTE);

	if (result >= 0)
		result = nl_send_simple(route, RTM_SETLINK, 0, &up, sizeof up);
	if (result >= 0)
		result = nl_wait_for_ack(route);
	if (result < 0)
		die(ERR_INTERNAL, "cannot bring up loopback: %s; run `cubby doctor`",
		    nl_geterror(result));
	nl_socket_free(route);
}

/* Moves this process into the new namespace. */
void network_create(int proc)
{
	must(unshare(CLONE_NEWNET), "make a network namespace");
	raise_loopback();
	must(fs_write_text(proc, "sys/net/ipv4/ip_unprivileged_port_start", "0"),
	     "open the low ports");
}
