#include "supervisor/egress/packet.h"

#include "supervisor/egress/cursor.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <stddef.h>

#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <linux/netlink.h>

static bool read_ipv4(struct cursor *from, struct packet *packet)
{
	struct ip ip;

	cursor_copy(from, &ip, sizeof ip);
	if (ip.ip_v != 4 || ip.ip_hl * 4U < sizeof ip || ntohs(ip.ip_off) & IP_OFFMASK)
		return false;
	packet->protocol = ip.ip_p;
	packet->source = address_from_ipv4(&ip.ip_src);
	packet->destination = address_from_ipv4(&ip.ip_dst);
	return !cursor_take(from, ip.ip_hl * 4U - sizeof ip).failed;
}

static bool is_extension_header(uint8_t protocol)
{
	return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
	       protocol == IPPROTO_FRAGMENT || protocol == IPPROTO_AH ||
	       protocol == IPPROTO_DSTOPTS || protocol == IPPROTO_MH;
}

static bool read_ipv6(struct cursor *from, struct packet *packet)
{
	struct ip6_hdr ip;

	cursor_copy(from, &ip, sizeof ip);
	packet->protocol = ip.ip6_nxt;
	memcpy(packet->source.bytes, &ip.ip6_src, sizeof ip.ip6_src);
	memcpy(packet->destination.bytes, &ip.ip6_dst, sizeof ip.ip6_dst);
	return !from->failed && !is_extension_header(ip.ip6_nxt) &&
	       !address_is_ipv4(&packet->source) && !address_is_ipv4(&packet->destination);
}

static bool read_udp(struct cursor *from, struct packet *packet)
{
	struct udphdr udp;

	cursor_copy(from, &udp, sizeof udp);
	packet->source_port = ntohs(udp.uh_sport);
	packet->port = ntohs(udp.uh_dport);
	return !from->failed;
}

static bool read_tcp(struct cursor *from, struct cursor whole, struct packet *packet)
{
	struct tcphdr tcp;

	cursor_copy(from, &tcp, sizeof tcp);
	if (tcp.th_off * 4U < sizeof tcp || cursor_take(from, tcp.th_off * 4U - sizeof tcp).failed)
		return false;
	packet->source_port = ntohs(tcp.th_sport);
	packet->port = ntohs(tcp.th_dport);
	packet->is_syn = (tcp.th_flags & (TH_SYN | TH_ACK | TH_RST | TH_FIN)) == TH_SYN;
	if (packet->is_syn) {
		packet->sequence = ntohl(tcp.th_seq);
		packet->headers_size = whole.left - from->left;
		cursor_copy(&whole, packet->headers, packet->headers_size);
	}
	return true;
}

static bool read_packet(struct cursor whole, struct packet *ret)
{
	struct cursor first = whole, from = whole;

	*ret = (struct packet){ .ipv6 = cursor_number(&first, 1) >> 4 == 6 };
	if (!(ret->ipv6 ? read_ipv6 : read_ipv4)(&from, ret))
		return false;
	if (ret->protocol == IPPROTO_TCP)
		return read_tcp(&from, whole, ret);
	return ret->protocol != IPPROTO_UDP || read_udp(&from, ret);
}

/* What follows the header of a message or an attribute. The last one may lack its padding. */
static struct cursor take_contents(struct cursor *from, size_t length, size_t header_size)
{
	const struct cursor contents =
		cursor_take(from, length < header_size ? SIZE_MAX : length - header_size);
	const size_t padding = -length % NLMSG_ALIGNTO;

	cursor_take(from, padding < from->left ? padding : from->left);
	return contents;
}

static bool read_message(struct cursor message, struct packet *ret)
{
	cursor_take(&message, sizeof(struct nfgenmsg));
	while (message.left) {
		struct nlattr header;

		cursor_copy(&message, &header, sizeof header);
		const struct cursor value = take_contents(&message, header.nla_len, sizeof header);

		if ((header.nla_type & NLA_TYPE_MASK) == NFULA_PAYLOAD)
			return read_packet(value, ret);
	}
	return false;
}

void packet_each(const uint8_t *datagram, size_t size,
		 void (*each)(const struct packet *packet, void *context), void *context)
{
	struct cursor from = { datagram, size };

	while (from.left) {
		struct nlmsghdr header;
		struct packet packet;

		cursor_copy(&from, &header, sizeof header);
		const struct cursor message = take_contents(&from, header.nlmsg_len, sizeof header);

		if (header.nlmsg_type == (NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_PACKET) &&
		    read_message(message, &packet))
			each(&packet, context);
	}
}

static uint32_t sum_words(const uint8_t *bytes, size_t size)
{
	struct cursor words = { bytes, size };
	uint32_t sum = 0;

	while (words.left)
		sum += cursor_number(&words, 2);
	return sum;
}

/* Fills in the checksum at `offset` in a header. `sum` covers whatever else it protects. */
static void put_checksum(uint8_t *header, size_t size, size_t offset, uint32_t sum)
{
	cursor_put16(header + offset, 0);
	sum += sum_words(header, size);
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	cursor_put16(header + offset, ~sum & 0xffff);
}

static size_t ip_header_size(const struct packet *syn)
{
	return syn->ipv6 ? sizeof(struct ip6_hdr) : (size_t)(syn->headers[0] & 0xf) * 4;
}

/* First among the options, since those that are there may end with an end-of-list. */
void packet_ask_fast_open(struct packet *syn)
{
	static const uint8_t option[] = { 34, 2, TCPOPT_NOP, TCPOPT_NOP };
	uint8_t *tcp = syn->headers + ip_header_size(syn), *options = tcp + sizeof(struct tcphdr);
	const size_t size = syn->headers + syn->headers_size - options;

	if (size + sizeof option > 40)
		return;
	memmove(options + sizeof option, options, size);
	memcpy(options, option, sizeof option);
	tcp[12] += 1 << 4; /* The header's length, in words. */
	syn->headers_size += sizeof option;
}

void packet_answer(struct packet *syn, enum syn_answer answer)
{
	uint8_t *ip = syn->headers;
	const size_t ip_size = ip_header_size(syn);
	const size_t tcp_size = syn->headers_size - ip_size;
	uint32_t addresses;

	if (syn->ipv6) {
		cursor_put16(ip + offsetof(struct ip6_hdr, ip6_plen), tcp_size);
		addresses = sum_words(ip + offsetof(struct ip6_hdr, ip6_src), 2 * 16);
	} else {
		cursor_put16(ip + offsetof(struct ip, ip_len), syn->headers_size);
		cursor_put16(ip + offsetof(struct ip, ip_off), IP_DF); /* No fragment follows. */
		put_checksum(ip, ip_size, offsetof(struct ip, ip_sum), 0);
		addresses = sum_words(ip + offsetof(struct ip, ip_src), 2 * 4);
	}
	cursor_put16(ip + ip_size + offsetof(struct tcphdr, th_urp), answer);
	/* From scratch: on the loopback interface, the sender never finished it. */
	put_checksum(ip + ip_size, tcp_size, offsetof(struct tcphdr, th_sum),
		     addresses + IPPROTO_TCP + tcp_size);
}
