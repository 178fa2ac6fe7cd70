/*
 * What counts as HTTP is as wide as lenient servers make it. What is then accepted is narrow:
 * wherever two servers could find different hosts in a request, it is malformed.
 */
#include "supervisor/egress/request.h"

#include <ctype.h>
#include <strings.h>

struct first_line {
	struct cursor method, target, version;
	struct cursor last; /* The last word after those three, if there is any. */
	bool past_method;
};

/* All that RFC 9112 lets a server take for a space. */
static bool is_blank(uint8_t byte)
{
	return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static bool is_word(uint8_t byte)
{
	return !is_blank(byte);
}

static bool is_token(uint8_t byte)
{
	return isalnum(byte) || (byte && strchr("!#$%&'*+-.^_`|~", byte));
}

static bool is_scheme(uint8_t byte)
{
	return isalnum(byte) || byte == '+' || byte == '-' || byte == '.';
}

static bool is_authority(uint8_t byte)
{
	return byte != '/' && byte != '?' && byte != '#';
}

static struct cursor next_word(struct cursor *line)
{
	cursor_span(line, is_blank);
	return cursor_span(line, is_word);
}

static bool is_exactly(struct cursor word, const char *text)
{
	return cursor_skip(&word, text) && word.left == 0;
}

static bool is_in_any_case(struct cursor word, const char *text)
{
	return word.left == strlen(text) &&
	       strncasecmp((const char *)word.at, text, word.left) == 0;
}

static bool could_become(struct cursor word, const char *text)
{
	return word.left <= strlen(text) && memcmp(word.at, text, word.left) == 0;
}

static bool is_version(struct cursor word)
{
	return is_in_any_case(cursor_take(&word, 5), "HTTP/") && isdigit(cursor_number(&word, 1));
}

static bool is_path(struct cursor target)
{
	return cursor_skip(&target, "/") || is_exactly(target, "*");
}

static bool skip_scheme(struct cursor *target)
{
	return cursor_span(target, is_scheme).left && cursor_skip(target, "://");
}

static bool is_url(struct cursor target)
{
	return skip_scheme(&target);
}

/* Fails if the line does not begin with a token. */
static bool split_first_line(struct cursor line, struct first_line *ret)
{
	*ret = (struct first_line){ .method = cursor_span(&line, is_token) };
	ret->past_method = cursor_span(&line, is_blank).left;
	if (line.left && !ret->past_method)
		return false;
	ret->target = next_word(&line);
	ret->version = next_word(&line);
	for (struct cursor word; (word = next_word(&line)).left;)
		ret->last = word;
	return true;
}

/* Only how long to hold the bytes: no server acts before the line ends, and it is judged then. */
static enum greeting guess(const struct first_line *line, bool at_limit)
{
	static const char *const methods[] = { "GET",	  "HEAD",    "POST",  "PUT",  "DELETE",
					       "CONNECT", "OPTIONS", "TRACE", "PATCH" };
	const bool has_target = is_path(line->target) || is_url(line->target);
	bool standard = false;

	for (size_t i = 0; i < ARRAY_LEN(methods); i++)
		standard |=
			(line->past_method ? is_exactly : could_become)(line->method, methods[i]);
	if (has_target && (standard || at_limit))
		return GREETING_PARTIAL;
	if (standard &&
	    (could_become(line->target, "http://") || could_become(line->target, "https://") ||
	     (is_exactly(line->method, "CONNECT") && !at_limit)))
		return GREETING_POSSIBLE;
	return GREETING_UNLIKELY;
}

/* PARTIAL if a finished first line is a request, whose headers follow. */
static enum greeting classify(const struct first_line *line)
{
	if (is_version(line->version))
		return line->last.left ? GREETING_MALFORMED : GREETING_PARTIAL;
	if (is_version(line->last) && (is_path(line->target) || is_url(line->target)))
		return GREETING_MALFORMED; /* A target with spaces in it. */
	if (is_exactly(line->method, "GET") && is_url(line->target) && !line->version.left)
		return GREETING_MALFORMED; /* HTTP/0.9, from which nginx still takes a host. */
	return GREETING_OTHER;
}

/* Reads up to the empty line. If NAMED, *ret_value is what follows the one "Host:". */
static enum greeting find_host(struct cursor *bytes, struct cursor *ret_value)
{
	enum greeting greeting = GREETING_NAMELESS;
	bool in_host = false;

	for (struct cursor line; cursor_line(bytes, &line);) {
		if (line.left == 0 || is_exactly(line, "\r"))
			return greeting;
		/* Some servers end a line at either of these. */
		if (memchr(line.at, '\r', line.left - 1) || memchr(line.at, '\0', line.left))
			return GREETING_MALFORMED;

		const bool folded = cursor_span(&line, is_blank).left;

		if (folded && in_host)
			return GREETING_MALFORMED;
		in_host = is_in_any_case(cursor_span(&line, is_token), "Host");
		if (!in_host)
			continue;
		if (folded || greeting == GREETING_NAMED || !cursor_skip(&line, ":"))
			return GREETING_MALFORMED;
		greeting = GREETING_NAMED;
		*ret_value = line;
	}
	return GREETING_PARTIAL;
}

static bool parse(struct cursor text, struct host *ret)
{
	const struct cursor word = next_word(&text);

	return !next_word(&text).left && host_parse((const char *)word.at, word.left, ret);
}

static bool parse_target(const struct first_line *line, struct host *ret)
{
	struct cursor target = line->target;

	if (is_in_any_case(line->method, "CONNECT"))
		return parse(target, ret);
	return skip_scheme(&target) && parse(cursor_span(&target, is_authority), ret);
}

static bool same_host(const struct host *a, const struct host *b)
{
	return streq(a->name, b->name) && (a->name[0] || address_equal(&a->address, &b->address));
}

static enum greeting read_headers(const struct first_line *line, struct cursor bytes,
				  struct host *ret)
{
	struct cursor value = { 0 };
	const enum greeting greeting = find_host(&bytes, &value);
	struct host target;

	if (greeting == GREETING_PARTIAL || greeting == GREETING_MALFORMED)
		return greeting;
	if (greeting == GREETING_NAMED && !parse(value, ret))
		return GREETING_MALFORMED;
	if (is_path(line->target))
		return greeting;
	if (!parse_target(line, &target))
		return GREETING_MALFORMED;
	if (greeting == GREETING_NAMELESS)
		*ret = target;
	return same_host(ret, &target) ? GREETING_NAMED : GREETING_MALFORMED;
}

enum greeting request_read(struct cursor bytes, struct host *ret)
{
	const bool at_limit = bytes.left >= GREETING_MAX;
	struct first_line line;
	struct cursor text;

	if (cursor_skip(&bytes, "PRI * HTTP/2.0\r\n\r\n"))
		return GREETING_OTHER;
	cursor_span(&bytes, is_blank);

	const bool finished = cursor_line(&bytes, &text);

	if (!split_first_line(text, &line))
		return GREETING_OTHER;
	if (!finished)
		return guess(&line, at_limit);

	const enum greeting greeting = classify(&line);

	return greeting == GREETING_PARTIAL ? read_headers(&line, bytes, ret) : greeting;
}
