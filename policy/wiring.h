/*
 * The fixed addresses and numbers in a networked sandbox, on which the compiler's nftables batch,
 * the launcher and the broker agree. docs/network.md follows a connection through them.
 */
#pragma once

/* The sandbox's own addresses, on its loopback interface. */
#define SANDBOX_IPV4 "192.0.0.2"
#define SANDBOX_IPV6 "fdcb:b1e5::2"

/* Stands for the host's loopback. */
#define HOST_ALIAS_NAME "host.cubby.internal"
#define HOST_ALIAS_IPV4 "192.0.0.1"

#define RESOLVER_IPV4 "127.0.0.53"
#define LISTENER_PORT 1
#define LOG_GROUP 1

/* Only the broker's raw sockets have this mark, and nothing in the sandbox can set one. */
#define BROKER_MARK 1

/* How long the keeper lets a broker finish sending, once the command has ended. */
#define DRAIN_MS 60000

/* The broker's answer to a SYN, which it sends back with this in the unused urgent pointer. */
enum syn_answer { SYN_ACCEPT = 1, SYN_RESET = 2, SYN_UNREACHABLE = 3 };
