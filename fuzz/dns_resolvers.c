/* A resolv.conf. Each line counts by itself, and what was read can be written and read again. */
#include "supervisor/egress/dns.h"

#include <assert.h>
#include <stdio.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *text = (const char *)data;
	struct address all[3], one;
	const size_t count = dns_parse_resolvers(text, size, all, ARRAY_LEN(all));
	size_t found = 0;

	for (size_t start = 0, end = 0; end <= size && found < ARRAY_LEN(all); end++) {
		if (end < size && text[end] != '\n')
			continue;
		if (dns_parse_resolvers(text + start, end - start, &one, 1)) {
			assert(found < count && address_equal(&one, &all[found]));
			found++;
		}
		start = end + 1;
	}
	assert(found == count);
	for (size_t i = 0; i < count; i++) {
		char shown[ADDRESS_TEXT], line[ADDRESS_TEXT + 16];

		(void)snprintf(line, sizeof line, "nameserver %s", address_format(&all[i], shown));
		assert(dns_parse_resolvers(line, strlen(line), &one, 1) == 1);
		assert(address_equal(&one, &all[i]));
	}
	return 0;
}
