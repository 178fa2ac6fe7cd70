#include "supervisor/egress/routes.h"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

int routes_open(void)
{
	return socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
}

bool routes_lead_to_host(int routes, const Rules *rules, const struct address *address)
{
	struct address plain = address_unwrap(rules, address);
	unsigned size = address_is_ipv4(&plain) ? 4 : sizeof plain.bytes;
	struct {
		struct nlmsghdr header;
		struct rtmsg route;
		struct rtattr attribute;
		uint8_t destination[16];
	} ask = {
		{ NLMSG_LENGTH(sizeof ask.route) + RTA_LENGTH(size), RTM_GETROUTE, NLM_F_REQUEST },
		{ .rtm_family = size == 4 ? AF_INET : AF_INET6, .rtm_dst_len = size * 8 },
		{ RTA_LENGTH(size), RTA_DST },
	};
	struct {
		struct nlmsghdr header;
		union {
			struct rtmsg route;
			int error;
		};
	} answer;

	memcpy(ask.destination, plain.bytes + sizeof plain.bytes - size, size);
	if (send(routes, &ask, ask.header.nlmsg_len, 0) < 0 ||
	    recv(routes, &answer, sizeof answer, 0) != sizeof answer)
		return true;
	if (answer.header.nlmsg_type == RTM_NEWROUTE)
		return answer.route.rtm_type != RTN_UNICAST;
	/* No route, or one of type unreachable, prohibit or blackhole. Dialling will say so. */
	return answer.error != -ENETUNREACH && answer.error != -EHOSTUNREACH &&
	       answer.error != -EACCES && answer.error != -EINVAL && answer.error != -EOPNOTSUPP;
}
