#include "supervisor/egress/endpoint.h"

socklen_t endpoint_make(union endpoint *ret, const struct address *address, uint16_t port)
{
	if (address_is_ipv4(address)) {
		ret->ipv4 = (struct sockaddr_in){ AF_INET, htons(port) };
		memcpy(&ret->ipv4.sin_addr, address->bytes + 12, 4);
		return sizeof ret->ipv4;
	}
	ret->ipv6 = (struct sockaddr_in6){ AF_INET6, htons(port) };
	memcpy(&ret->ipv6.sin6_addr, address->bytes, sizeof address->bytes);
	return sizeof ret->ipv6;
}

struct address endpoint_address(const union endpoint *endpoint)
{
	struct address address;

	if (endpoint->any.sa_family == AF_INET)
		return address_from_ipv4(&endpoint->ipv4.sin_addr);
	memcpy(address.bytes, &endpoint->ipv6.sin6_addr, sizeof address.bytes);
	return address;
}

uint16_t endpoint_port(const union endpoint *endpoint)
{
	return ntohs(endpoint->ipv4.sin_port); /* It is in the same place in both. */
}
