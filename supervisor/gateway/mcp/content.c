/*
 * jansson takes longer over a file's content than cubbyd takes to write it. So that one string is
 * read here, and jansson gets the rest of the message with a mark in its place.
 */
#include "supervisor/gateway/mcp/content.h"

#include "common/text.h"

#define KEY "\"content\":"
#define MARK "\\u0000"

/* Returns the closing quote. NULL for a fault or a \u, which are left to jansson. */
static const char *unescape(const char *from, const char *end, char *to, size_t *ret_size)
{
	static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
	const char *const start = to;

	while (from < end && *from != '"') {
		const unsigned char byte = (unsigned char)*from;
		const char *letter;
		size_t length;

		if (byte >= ' ' && byte < 0x80 && byte != '\\') {
			*to++ = *from++;
		} else if (byte >= 0x80 &&
			   (length = text_char_length_within(from, (size_t)(end - from)))) {
			to = mempcpy(to, from, length);
			from += length;
		} else if (byte == '\\' && from + 1 < end &&
			   (letter = memchr(letters, from[1], sizeof letters - 1))) {
			*to++ = meanings[letter - letters];
			from += 2;
		} else {
			return NULL;
		}
	}
	*ret_size = (size_t)(to - start);
	return from < end ? from : NULL;
}

/* `buffer` has room for the text around start and stop, and the mark. */
static json_t *parse_around(const char *text, const char *start, const char *stop, const char *end,
			    char *buffer)
{
	const size_t before = (size_t)(start - text), after = (size_t)(end - stop);
	struct error err;

	if (memmem(text, before, MARK, strlen(MARK)) || memmem(stop, after, MARK, strlen(MARK)))
		return NULL;
	memcpy(stpcpy(mempcpy(buffer, text, before), MARK), stop, after);
	return decode_parse(buffer, before + strlen(MARK) + after, &err);
}

json_t *mcp_parse_content(const char *text, size_t size)
{
	const char *end = text + size, *start = memmem(text, size, KEY, strlen(KEY)), *stop;
	auto_json json_t *message = NULL;
	auto_free char *buffer = NULL;
	json_t *content;
	size_t length;

	if (!start)
		return NULL;
	for (start += strlen(KEY); start < end && *start == ' ';)
		start++;
	if (start == end || *start++ != '"' || !(buffer = malloc(size + sizeof MARK)) ||
	    !(stop = unescape(start, end, buffer, &length)))
		return NULL;
	message = parse_around(text, start, stop, end, buffer + length);
	content = json_object_get(json_object_get(json_object_get(message, "params"), "arguments"),
				  "content");
	if (json_string_length(content) != 1 || *json_string_value(content) != '\0' ||
	    json_string_setn_nocheck(content, buffer, length) < 0)
		return NULL;
	return json_incref(message);
}
