#include "common/hex.h"

#include <sys/random.h>

static const char DIGITS[] = "0123456789abcdef";

void hex_format(char *text, const void *bytes, size_t size)
{
	for (const uint8_t *byte = bytes; size > 0; size--, byte++) {
		*text++ = DIGITS[*byte >> 4];
		*text++ = DIGITS[*byte & 15];
	}
	*text = '\0';
}

int hex_draw(char *text, size_t digits)
{
	/* The kernel never cuts so small a request short. */
	if (getrandom(text, digits, 0) < 0)
		return -1;
	for (size_t i = 0; i < digits; i++)
		text[i] = DIGITS[text[i] & 15];
	text[digits] = '\0';
	return 0;
}
