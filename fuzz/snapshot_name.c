/* A snapshot's name. Its normal form is its own. */
#include "policy/snapshot_name.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_free char *text = strndup((const char *)data, size);
	char name[SNAPSHOT_NAME_SIZE], again[SNAPSHOT_NAME_SIZE];

	if (text && snapshot_name_parse(text, "acme", name))
		assert(snapshot_name_parse(name, "other", again) && streq(name, again));
	return 0;
}
