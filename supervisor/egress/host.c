/* What the host's network is like. The kernel is asked afresh, so changes are followed. */
#include "supervisor/egress/broker.h"

#include "supervisor/egress/routes.h"

#include <linux/rtnetlink.h>

#define ROUTE_CHECK_MS 1 /* No longer than may pass anyway between asking and dialling. */
#define IPV6_CHECK_MS 1000

static int routes = -1;

int host_network_open(void)
{
	return routes = routes_open();
}

bool host_owns(const struct address *address)
{
	static struct address last;
	static int64_t stale;
	static bool owned;

	if (deadline_left_ms(stale) == 0 || !address_equal(address, &last)) {
		owned = routes_lead_to_host(routes, broker.rules, address);
		last = *address;
		stale = deadline_in(ROUTE_CHECK_MS);
	}
	return owned;
}

/* Whether it has an address beyond loopback and its links. The whole answer must be read. */
static bool list_ipv6(void)
{
	static _Alignas(struct nlmsghdr) char part[32 * KIB];
	struct {
		struct nlmsghdr header;
		struct ifaddrmsg address;
	} ask = { { sizeof ask, RTM_GETADDR, NLM_F_REQUEST | NLM_F_DUMP }, { AF_INET6 } };
	bool found = false;

	if (send(routes, &ask, sizeof ask, 0) < 0)
		return true;
	for (ssize_t size; (size = recv(routes, part, sizeof part, 0)) > 0;) {
		for (struct nlmsghdr *entry = (void *)part; NLMSG_OK(entry, size);
		     entry = NLMSG_NEXT(entry, size)) {
			const struct ifaddrmsg *own = NLMSG_DATA(entry);

			found |= entry->nlmsg_type == RTM_NEWADDR && own->ifa_family == AF_INET6 &&
				 own->ifa_scope < RT_SCOPE_LINK;
		}
	}
	return found;
}

/* Listing addresses is slow on a host with many interfaces, so the answer stands for a moment. */
bool host_has_ipv6(void)
{
	static int64_t stale;
	static bool found;

	if (deadline_left_ms(stale) == 0) {
		found = list_ipv6();
		stale = deadline_in(IPV6_CHECK_MS);
	}
	return found;
}
