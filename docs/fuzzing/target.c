/* A decoder with four faults, for docs/fuzzing.md. A message is "!", a kind, and a body. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Volatile, so that the compiler leaves the faults in. */
static char *volatile kept;
static volatile size_t position;

static void copy_name(const uint8_t *body, size_t size)
{
	kept = malloc(size);
	memcpy(kept, body, size);
	kept[size] = '\0'; /* One byte past the end. */
	free(kept);
}

static void check_version(uint8_t version)
{
	if (version != '1')
		abort(); /* Should be an error for the caller. */
}

static void skip_padding(const uint8_t *body, size_t size)
{
	for (position = 0; position < size;)
		if (body[position] == ' ') /* Anything else is never passed. */
			position++;
}

static void expand(void)
{
	size_t largest = (size_t)1536 << 20; /* Far more than this message needs. */

	kept = malloc(largest);
	memset(kept, ' ', largest);
	free(kept);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size < 3 || data[0] != '!')
		return 0;
	if (data[1] == 'N')
		copy_name(data + 2, size - 2);
	else if (data[1] == 'V')
		check_version(data[2]);
	else if (data[1] == 'P')
		skip_padding(data + 2, size - 2);
	else if (data[1] == 'X')
		expand();
	return 0;
}
