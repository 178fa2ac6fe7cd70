/* A host that parses is what its text says, to a resolver too, and parses to itself again. */
#include "policy/verdict.h"

#include <arpa/inet.h>
#include <arpa/nameser.h>
#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_name(const char *name, const char *text, size_t size)
{
	char again[NS_MAXDNAME];
	uint8_t wire[NS_MAXCDNAME];
	size_t length = strlen(name);

	assert(size - length == (text[size - 1] == '.') && strncasecmp(name, text, length) == 0);
	assert(name_parse(name, length, again) && streq(again, name));
	/* The C library neither takes it for an address, nor changes it on its way to a query. */
	assert(!inet_aton(name, &(struct in_addr){ 0 }));
	assert(ns_name_pton(name, wire, sizeof wire) == 0);
	assert(ns_name_ntop(wire, again, sizeof again) > 0 && streq(again, name));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *text = (const char *)data;
	char name[NAME_SIZE], shown[HOST_TEXT];
	bool is_name = name_parse(text, size, name);
	struct host host, again;

	if (is_name)
		check_name(name, text, size);
	if (!host_parse(text, size, &host)) {
		assert(!is_name);
		return 0;
	}
	assert(!memchr(text, '\0', size) && (!is_name || streq(host.name, name)));
	(void)host_format(&host, shown);
	assert(host_parse(shown, strlen(shown), &again) && streq(again.name, host.name));
	assert(address_equal(&again.address, &host.address) && again.port == host.port);
	return 0;
}
