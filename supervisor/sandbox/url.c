#include "supervisor/sandbox/url.h"

#include <ctype.h>
#include <stdio.h>

bool url_is_meant(const char *source)
{
	if (!isalpha((unsigned char)*source))
		return false;
	while (isalnum((unsigned char)*source) || (*source && strchr("+-.", *source)))
		source++;
	return starts_with(source, "://");
}

int url_check(const char *url, struct error *err)
{
	const char *host;
	size_t length;

	if (strncasecmp(url, "http://", 7) != 0 && strncasecmp(url, "https://", 8) != 0)
		return fail(err, ERR_INVALID_ARGUMENT, "a URL must start with http:// or https://");
	if (strlen(url) > URL_MAX)
		return fail(err, ERR_INVALID_ARGUMENT, "a URL may have at most %d bytes", URL_MAX);
	for (const char *at = url; *at; at++)
		if ((unsigned char)*at <= ' ' || *at == '\x7f')
			return fail(
				err, ERR_INVALID_ARGUMENT,
				"a URL may hold no space or control character; write a space as %%20");
	host = strchr(url, '/') + 2;
	length = strcspn(host, "/?#");
	if (length == 0)
		return fail(err, ERR_INVALID_ARGUMENT, "a URL needs a host after its two slashes");
	if (memchr(host, '@', length))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a URL may hold no user name or password; use a signed URL");
	return 0;
}

char *url_show(const char *url, char text[URL_TEXT])
{
	const char *end = url + strcspn(url, "?#");
	size_t size = 0;

	for (; url < end && size + sizeof "%XX..." <= URL_TEXT; url++) {
		if (isascii(*url))
			text[size++] = *url;
		else
			size += (size_t)snprintf(text + size, 4, "%%%02X", (unsigned char)*url);
	}
	(void)snprintf(text + size, URL_TEXT - size, "%s", url < end ? "..." : "");
	return text;
}
