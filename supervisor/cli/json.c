#include "supervisor/cli/json.h"

#include "common/text.h"

void json_print_string(FILE *out, const char *text)
{
	(void)fputc('"', out);
	while (*text) {
		const unsigned char *bytes = (const unsigned char *)text;
		size_t length = text_char_length(text);

		if (length == 0)
			(void)fputs("\\ufffd", out);
		else if (text_is_control(text) || *text == '"' || *text == '\\')
			(void)fprintf(out, "\\u%04x", bytes[length - 1]);
		else
			(void)fwrite(text, length, 1, out);
		text += length ? length : 1;
	}
	(void)fputc('"', out);
}
