#include "common/text.h"

#include <stdarg.h>

/* By hand, because mbrlen() needs a locale, which static programs do not load. */
size_t text_char_length_within(const char *text, size_t size)
{
	const unsigned char *s = (const unsigned char *)text;
	size_t length = s[0] < 0x80 ? 1 : s[0] < 0xc2 ? 0 : s[0] < 0xe0 ? 2 : s[0] < 0xf0 ? 3 : 4;

	for (size_t i = 1; i < length; i++)
		if (i == size || (s[i] & 0xc0) != 0x80)
			return 0;
	/* Overlong forms, surrogates, and what lies past U+10FFFF. */
	if ((s[0] == 0xe0 && s[1] < 0xa0) || (s[0] == 0xed && s[1] > 0x9f) ||
	    (s[0] == 0xf0 && s[1] < 0x90) || (s[0] == 0xf4 && s[1] > 0x8f) || s[0] > 0xf4)
		return 0;
	return length;
}

size_t text_char_length(const char *text)
{
	return text_char_length_within(text, 4); /* A NUL ends the search sooner. */
}

bool text_is_control(const char *text)
{
	const unsigned char *s = (const unsigned char *)text;

	return s[0] < 0x20 || s[0] == 0x7f || (s[0] == 0xc2 && s[1] < 0xa0);
}

void text_print(FILE *out, const char *text)
{
	while (*text) {
		size_t length = text_char_length(text);

		if (length == 0 || text_is_control(text))
			(void)fprintf(out, "\\x%02x", (unsigned char)*text++);
		else
			text += fwrite(text, length, 1, out) ? length : 1;
	}
}

void text_say(const char *format, ...)
{
	char line[8192];
	va_list args;

	va_start(args, format);
	(void)vsnprintf(line, sizeof line, format, args);
	va_end(args);
	(void)fputs("cubby: ", stderr);
	text_print(stderr, line);
	(void)fputc('\n', stderr);
}
