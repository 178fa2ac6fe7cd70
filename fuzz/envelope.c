/* Connect's envelopes, which read the same in pieces of any size, and are written as they were. */
#include "supervisor/gateway/e2b/envelope.h"
#include "fuzz/pieces.h"

#include <assert.h>

#define MAX_SIZE 4096

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* How many there are, or -1. */
static int count(struct pieces body)
{
	struct envelope_reader reader = { { pieces_read, &body } };
	const char *const end = body.data + body.size;
	char copy[ENVELOPE_HEADER + MAX_SIZE];
	const char *at = body.data;
	int found, total = 0;
	struct error err;
	size_t size;

	for (; (found = envelope_next(&reader, MAX_SIZE, &size, &err)) > 0; total++) {
		if (envelope_read(&reader, copy + ENVELOPE_HEADER, size, &err) < 0)
			return -1;
		envelope_write_header(copy, ENVELOPE_MESSAGE, size);
		assert(memcmp(copy, at, ENVELOPE_HEADER + size) == 0);
		at += ENVELOPE_HEADER + size;
	}
	assert(found < 0 || at == end);
	return found < 0 ? -1 : total;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const int at_once = count((struct pieces){ (const char *)data, size, size });
	const int slowly = count((struct pieces){ (const char *)data, size, 1 });

	assert(at_once == slowly);
	return 0;
}
