/* Between the one form of an address and the socket interface's two. */
#pragma once

#include "policy/addresses.h"

#include <netinet/in.h>
#include <sys/socket.h>

union endpoint {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

socklen_t endpoint_make(union endpoint *ret, const struct address *address, uint16_t port);
struct address endpoint_address(const union endpoint *endpoint);
uint16_t endpoint_port(const union endpoint *endpoint);
