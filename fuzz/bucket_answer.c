/* An endpoint's answer to a check: none of its own punctuation or control bytes is shown. */
#include "supervisor/bucket/check.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_free char *body = strndup((const char *)data, size);
	struct error err;

	assert(bucket_judge(400, body, NULL, &err) < 0);
	for (const char *at = err.message; *at; at++)
		assert(*at >= ' ' && *at <= '~' && !strchr(".:/<", *at));
	return 0;
}
