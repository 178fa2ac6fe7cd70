/* A resolver's reply. Whatever is passed on, libc can read every name in it, to the last byte. */
#include "supervisor/egress/dns.h"

#include <assert.h>
#include <resolv.h>

#define ASKED "ID\1\0\0\1\0\0\0\0\0\0\1A\4test\0\0\xff\0\1"
#define ASKED_SIZE (sizeof ASKED - 1)
#define LIMIT 512

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const uint8_t *after_name(const uint8_t *message, const uint8_t *end, const uint8_t *at)
{
	char name[NS_MAXDNAME];
	const int size = dn_expand(message, end, at, name, sizeof name);

	assert(size > 0);
	return at + size;
}

static void check_records(const uint8_t *reply, const uint8_t *end)
{
	const uint8_t *at = reply + ASKED_SIZE;

	for (int count = reply[6] << 8 | reply[7]; count; count--) {
		at = after_name(reply, end, at);
		assert(end - at >= NS_RRFIXEDSZ);

		const int type = at[0] << 8 | at[1];
		const uint8_t *data = at + NS_RRFIXEDSZ;

		at = data + (at[8] << 8 | at[9]);
		assert(at <= end && type != ns_t_opt && type != 64 && type != 65);
		if (type == ns_t_cname || type == ns_t_mx)
			assert(after_name(reply, end, data + (type == ns_t_mx ? 2 : 0)) == at);
	}
	assert(at == end);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t reply[LIMIT], again[LIMIT];
	struct dns_query query;

	if (dns_parse_query((const uint8_t *)ASKED, ASKED_SIZE, &query) != ns_r_noerror)
		abort();

	const size_t length = dns_reply_from(&query, data, size, reply, LIMIT);

	assert(length >= ASKED_SIZE && length <= LIMIT && memcmp(reply, ASKED, 2) == 0);
	assert(memcmp(reply + 8, &ASKED[8], ASKED_SIZE - 8) == 0);
	check_records(reply, reply + length);
	if (length > ASKED_SIZE) {
		assert(dns_reply_from(&query, reply, length, again, LIMIT) == length);
		assert(memcmp(reply, again, length) == 0);
	}
	return 0;
}
