/*
 * The sandbox's network: loopback and nothing else. Host root makes the namespace, so nothing in
 * the sandbox has any capability over it.
 */
#include "launcher/launcher.h"

#include <linux/if.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <netlink/netlink.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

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
	spawn_send_away(sandbox->net_helper);
}

/* Returns the namespace. */
int network_await(struct sandbox *sandbox)
{
	auto_close int holder = -1;
	siginfo_t end;

	must(waitid(P_PID, (id_t)sandbox->net_helper, &end, WEXITED), "make a network namespace");
	holder = take_fd(&sandbox->netns);
	errno = end.si_status;
	return must(holder < 0 ? -1 : ioctl(holder, SIOCGSKNS), "make a network namespace");
}

void network_enter(int netns, int proc)
{
	must(setns(netns, CLONE_NEWNET), "enter the network namespace");
	raise_loopback();
	must(fs_write_text(proc, "sys/net/ipv4/ip_unprivileged_port_start", "0"),
	     "open the low ports");
}
