/* The first entry of a backup. */
#include "supervisor/restore/restore.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_free char *text = strndup((const char *)data, size);

	if (heading_judge(text) == HEADING_KNOWN)
		assert(starts_with(text, "format") && strstr(text, "cubby"));
	return 0;
}
