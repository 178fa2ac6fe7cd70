#include "supervisor/gateway/e2b/metadata.h"

#include "supervisor/labels.h"

#include <ctype.h>

/* To `out`, which is not after `text`. Returns the length, or -1 for a bad escape or a NUL. */
static ssize_t unescape(char *out, const char *text, size_t length, char plus)
{
	size_t used = 0;

	for (size_t i = 0; i < length; i++) {
		char byte = text[i] == '+' ? plus : text[i];

		if (byte == '%') {
			if (length - i < 3 || !isxdigit((unsigned char)text[i + 1]) ||
			    !isxdigit((unsigned char)text[i + 2]))
				return -1;
			byte = (char)strtoul((char[]){ text[i + 1], text[i + 2], '\0' }, NULL, 16);
			i += 2;
		}
		if (!byte)
			return -1;
		out[used++] = byte;
	}
	return (ssize_t)used;
}

/* Returns where the next word goes, or NULL. */
static char *add_word(char *out, const char *text, size_t length)
{
	ssize_t size = unescape(out, text, length, ' ');

	if (size < 0 || (size = unescape(out, out, (size_t)size, '+')) < 0)
		return NULL;
	out[size] = '\0';
	return out + size + 1;
}

int metadata_parse(char *text, struct metadata_filter *ret, struct error *err)
{
	const char *const end = text + strlen(text);
	char *out = text;
	size_t count = 0;

	for (const char *pair = text; pair < end; count++) {
		const size_t length = strcspn(pair, "&"), key = strcspn(pair, "=&");

		if (key == length || !(out = add_word(out, pair, key)) ||
		    !(out = add_word(out, pair + key + 1, length - key - 1)))
			return fail(err, ERR_INVALID_ARGUMENT,
				    "`metadata` must be KEY=VALUE&KEY=VALUE, with each key and "
				    "value percent-encoded twice, and no NUL");
		pair += length + (pair + length < end);
	}
	*ret = (struct metadata_filter){ text, count };
	return 0;
}

bool metadata_matches(const struct metadata_filter *filter, const Sandbox *sandbox)
{
	const char *key = filter->words;

	for (size_t i = 0; i < filter->count; i++) {
		const char *value = key + strlen(key) + 1;

		if (!labels_have(sandbox, key, value))
			return false;
		key = value + strlen(value) + 1;
	}
	return true;
}
