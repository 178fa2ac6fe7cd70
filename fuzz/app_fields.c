/* Cookies and URLs on their way to and from an app. Nothing of the gateway's is left in them. */
#include "supervisor/gateway/ports/fields.h"

#include <assert.h>
#include <strings.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* As RFC 6265 has a browser read it. */
static void check_set_cookie(const char *cookie)
{
	assert(!memmem(cookie, strcspn(cookie, ";"), LINK_NAME, strlen(LINK_NAME)));
	for (const char *rest = cookie; (rest = strchr(rest, ';'));) {
		rest += 1 + strspn(rest + 1, " \t");
		if (strncasecmp(rest, "domain", strlen("domain")) != 0)
			continue;
		rest += strlen("domain");
		assert(!strchr("=;", rest[strspn(rest, " \t")]));
	}
}

static void check_link(const char *url, char *out)
{
	const struct span link = fields_take_link(url, out);
	const char *query = strchrnul(out, '?');

	assert(!starts_with(query, "?" LINK_NAME "=") && !strstr(query, "&" LINK_NAME "="));
	assert(link.start ? !memchr(link.start, '&', link.size) : streq(url, out));
	assert(strncmp(url, out, strcspn(url, "?")) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_free char *text = strndup((const char *)data, size);
	auto_free char *out = malloc(strlen(text) + 1);
	const char *rest = fields_after_loopback(text, 80);

	assert(!rest || strchr("/?#", *rest));
	fields_filter_cookies(text, out);
	assert(!strstr(out, LINK_NAME));
	if (fields_filter_set_cookie(text, out))
		check_set_cookie(out);
	check_link(text, out);
	if (fields_is_target(text) || fields_is_token(text))
		assert(!strpbrk(text, "\r\n\t "));
	if (strcasecmp(text, "Content-Length") == 0)
		assert(!fields_request_passes(text) && !fields_reply_passes(text));
	return 0;
}
