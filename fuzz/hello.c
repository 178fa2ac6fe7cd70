/* A client's first bytes. Neither segments nor TLS records change the verdict by where they end. */
#include "supervisor/egress/greeting.h"

#include <assert.h>

#define MAX_BYTES (4 * KIB)
#define RECORD_HEADER 5

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void assert_same(const uint8_t *data, size_t size, enum greeting expected,
			const struct host *expected_host)
{
	char text[HOST_TEXT], expected_text[HOST_TEXT];
	struct host host;

	assert(greeting_read(data, size, &host) == expected);
	if (expected == GREETING_NAMED)
		assert(streq(host_format(&host, text), host_format(expected_host, expected_text)));
}

/* Moves the first `part` bytes of the first record into a record of their own. */
static void check_split_record(const uint8_t *data, size_t size, size_t part,
			       enum greeting expected, const struct host *host)
{
	const size_t rest = (data[3] << 8 | data[4]) - part;
	const uint8_t first[] = { 0x16, data[1], data[2], part >> 8, part & 0xff };
	const uint8_t second[] = { 0x16, 3, 3, rest >> 8, rest & 0xff };
	uint8_t split[MAX_BYTES + RECORD_HEADER], *to = split;

	to = mempcpy(to, first, RECORD_HEADER);
	to = mempcpy(to, data + RECORD_HEADER, part);
	to = mempcpy(to, second, RECORD_HEADER);
	memcpy(to, data + RECORD_HEADER + part, size - RECORD_HEADER - part);
	assert_same(split, size + RECORD_HEADER, expected, host);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	enum greeting greeting = GREETING_POSSIBLE;
	struct host host;

	if (size > MAX_BYTES)
		return 0;
	for (size_t part = 0; part <= size; part++) {
		if (greeting < GREETING_OTHER)
			greeting = greeting_read(data, part, &host);
		else
			assert_same(data, part, greeting, &host);
	}
	if ((greeting == GREETING_NAMED || greeting == GREETING_NAMELESS) && data[0] == 0x16)
		for (int part = 1; part < (data[3] << 8 | data[4]); part += 1 + part / 4)
			check_split_record(data, size, part, greeting, &host);
	return 0;
}
