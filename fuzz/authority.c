/* A Host or an origin that parses has one normal form, which is safe in a URL and a header. */
#include "supervisor/authority.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_free char *text = strndup((const char *)data, size);
	struct authority first, again;
	char shown[AUTHORITY_TEXT];
	bool secure;

	if (!authority_parse(text, &first) && !authority_parse_origin(text, &first, &secure))
		return 0;
	(void)authority_format(&first, shown);
	assert(!shown[strspn(shown, "abcdefghijklmnopqrstuvwxyz0123456789-_.:[]")]);
	assert(authority_parse(shown, &again) && streq(again.host, first.host));
	assert(again.port == first.port && first.port >= -1 && first.port <= UINT16_MAX);
	assert(authority_is_loopback(&again) == authority_is_loopback(&first));
	return 0;
}
