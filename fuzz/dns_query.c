/* A query from the sandbox. Its name is what libc reads there, and its reply echoes it. */
#include "supervisor/egress/dns.h"

#include <assert.h>
#include <resolv.h>
#include <strings.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct address addresses[256];
	struct dns_query query, echoed;
	const int code = dns_parse_query(data, size, &query);
	char name[NS_MAXDNAME];

	if (code == DNS_IGNORE) {
		assert(size < NS_HFIXEDSZ || data[2] & 0x80);
		return 0;
	}
	assert(query.udp_size >= 512 && query.udp_size <= 4096);
	assert(memcmp(query.question, data + NS_HFIXEDSZ, query.question_size) == 0);
	if (code == ns_r_noerror) {
		assert(dn_expand(data, data + size, data + NS_HFIXEDSZ, name, sizeof name) ==
		       (int)query.question_size - NS_QFIXEDSZ);
		assert(!query.name[0] || strcasecmp(name, query.name) == 0);
	}

	const size_t count = code == ns_r_noerror ? data[0] : 0;
	auto_free uint8_t *reply = malloc(query.udp_size);
	size_t length = dns_reply(&query, code, addresses, count, 1, reply, query.udp_size);

	assert(length <= query.udp_size && memcmp(reply, data, 2) == 0);
	assert((reply[2] & 2 ? reply[7] < count : reply[7] == count) &&
	       (reply[3] & 0xf) == (code & 0xf));
	assert(dns_parse_query(reply, length, &echoed) == DNS_IGNORE);
	if (code != ns_r_noerror)
		return 0;

	/* With no records and no response bit, it is the same query. */
	length = dns_reply(&query, code, NULL, 0, 0, reply, query.udp_size);
	reply[2] &= 0x7f;
	assert(dns_parse_query(reply, length, &echoed) == ns_r_noerror);
	assert(streq(echoed.name, query.name) && echoed.type == query.type &&
	       echoed.has_edns == query.has_edns);
	return 0;
}
