/* A port's host, which says nothing but its parts. */
#include "supervisor/gateway/ports/name.h"

#include <assert.h>
#include <stdio.h>

#define DOMAIN "ports.test"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_free char *text = strndup((const char *)data, size);
	char again[3 * NAME_SIZE];
	struct authority authority;
	struct port_name name;

	if (!authority_parse(text, &authority) || !port_name_parse(authority.host, DOMAIN, &name))
		return 0;
	assert(name.port >= 1 && name.port <= UINT16_MAX);
	assert(!strchr(name.sandbox, '.') && !strchr(name.label, '.'));
	(void)snprintf(again, sizeof again, "%u-%s.%s%s" DOMAIN, name.port, name.sandbox,
		       name.label, *name.label ? "." : "");
	assert(streq(again, authority.host));
	return 0;
}
