/* An HTTP request. A verdict is final, its host is in the bytes, and a second Host spoils it. */
#include "supervisor/egress/greeting.h"

#include <assert.h>
#include <ctype.h>

#define MAX_BYTES KIB
#define ANOTHER_HOST "Host: another.test\n"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_name(const uint8_t *data, size_t size, const char *name)
{
	char lower[MAX_BYTES], again[NAME_SIZE];

	for (size_t i = 0; i < size; i++)
		lower[i] = tolower(data[i]);
	assert(memmem(lower, size, name, strlen(name)));
	assert(name_parse(name, strlen(name), again) && streq(name, again));
}

/* `size` ends with the empty line, before which the header goes. */
static void check_another_host(const uint8_t *data, size_t size)
{
	const size_t before = size - (data[size - 2] == '\r' ? 2 : 1);
	uint8_t longer[MAX_BYTES + sizeof ANOTHER_HOST];
	uint8_t *end = mempcpy(longer, data, before);
	struct host host;

	end = mempcpy(end, ANOTHER_HOST "\n", sizeof ANOTHER_HOST);
	assert(greeting_read(longer, end - longer, &host) == GREETING_MALFORMED ||
	       streq(host.name, "another.test"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char text[HOST_TEXT], final_text[HOST_TEXT];
	struct host host, final_host;

	if (size > MAX_BYTES)
		return 0;

	const enum greeting final = greeting_read(data, size, &final_host);

	for (size_t part = 0; part <= size; part++) {
		const enum greeting greeting = greeting_read(data, part, &host);

		if (greeting < GREETING_OTHER)
			continue;
		assert(greeting == final);
		if (greeting != GREETING_NAMED)
			break;
		assert(streq(host_format(&host, text), host_format(&final_host, final_text)));
		if (data[0] != 0x16 && host.name[0])
			check_name(data, part, host.name);
		if (data[0] != 0x16)
			check_another_host(data, part);
		break;
	}
	return 0;
}
