#include "supervisor/cli/calls/forward_peer.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <sys/socket.h>

/* Asks for the socket whose own address is the connection's far one. Sets errno. */
static int look_up(int connection, struct inet_diag_msg *ret)
{
	auto_close int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
	struct sockaddr_in near = { 0 }, far = { 0 };
	struct {
		struct nlmsghdr header;
		struct inet_diag_req_v2 wanted;
	} request = { { sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST },
		      { AF_INET, IPPROTO_TCP } };
	struct {
		struct nlmsghdr header;
		struct inet_diag_msg found;
	} reply = { 0 };

	if (kernel < 0 || getsockname(connection, &near, &(socklen_t){ sizeof near }) < 0 ||
	    getpeername(connection, &far, &(socklen_t){ sizeof far }) < 0)
		return -1;
	request.wanted.id = (struct inet_diag_sockid){
		far.sin_port,
		near.sin_port,
		{ far.sin_addr.s_addr },
		{ near.sin_addr.s_addr },
		.idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE },
	};
	/* Only a privileged process could send anything else to this socket. */
	if (send(kernel, &request, sizeof request, 0) < 0 ||
	    recv(kernel, &reply, sizeof reply, 0) < 0)
		return -1;
	*ret = reply.found;
	errno = ENOENT;
	/* A socket that has been closed shows as root's, and for a missing one a listener may. */
	return reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY && ret->idiag_inode != 0 &&
			       ret->id.idiag_dport == near.sin_port
		       ? 0
		       : -1;
}

int forward_check_peer(int connection, struct error *err)
{
	struct inet_diag_msg peer;

	if (look_up(connection, &peer) == 0)
		return peer.idiag_uid == 0 || peer.idiag_uid == geteuid()
			       ? 0
			       : fail(err, ERR_DENIED,
				      "refused a connection from uid %u; only you and root may use "
				      "this port",
				      peer.idiag_uid);
	if (errno == ENOENT || errno == ENOTCONN)
		return fail(err, ERR_DENIED,
			    "refused a connection whose owner is unknown: it has been closed "
			    "already, or the kernel lacks tcp_diag");
	return fail(err, ERR_UNAVAILABLE, "cannot tell whose a connection is: %m");
}
