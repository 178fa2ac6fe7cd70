/* Packets that the sandbox's rules log to the broker, and the SYNs that it sends back. Pure. */
#pragma once

#include "policy/addresses.h"
#include "policy/wiring.h"

#define PACKET_MAX_SYN (60 + 60) /* The longest IP and TCP headers. */

struct packet {
	bool ipv6; /* The family on the wire. */
	uint8_t protocol;
	struct address source, destination;
	uint16_t source_port, port; /* For TCP and UDP; otherwise 0. */
	bool is_syn;		    /* Without ACK, RST or FIN. The rest is set only if so. */
	uint32_t sequence;
	uint8_t headers[PACKET_MAX_SYN]; /* Without any data: the client will send that again. */
	size_t headers_size;
};

/*
 * Calls `each` for every well-formed IP packet in one datagram from an NFLOG socket. A packet may
 * be cut short after its headers. Passed over are later fragments, IPv6 extension headers, and IPv6
 * packets with an IPv4-mapped address.
 */
void packet_each(const uint8_t *datagram, size_t size,
		 void (*each)(const struct packet *packet, void *context), void *context);

/* Adds the Fast Open option to a SYN, if it has room. */
void packet_ask_fast_open(struct packet *syn);

/* Puts the answer, the length and the checksums into a SYN's headers, ready for a raw socket. */
void packet_answer(struct packet *syn, enum syn_answer answer);
