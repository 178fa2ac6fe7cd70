#include "supervisor/authority.h"

#include <stdio.h>
#include <strings.h>

static bool parse_port(const char *text, const char *end, int *ret)
{
	*ret = -1;
	if (text == end)
		return true;
	if (*text++ != ':' || text == end || end - text > 5 ||
	    strspn(text, "0123456789") < (size_t)(end - text))
		return false;
	*ret = (int)strtol(text, NULL, 10);
	return *ret <= UINT16_MAX;
}

static bool parse_until(const char *text, const char *end, struct authority *ret)
{
	const bool bracketed = *text == '[';
	const char *host = text + bracketed;
	const char *after = memchr(host, bracketed ? ']' : ':', (size_t)(end - host));
	size_t length = (size_t)((after ? after : end) - host);

	*ret = (struct authority){ 0 };
	if (bracketed && (!after || !memchr(host, ':', length)))
		return false;
	ret->is_address = address_parse(host, length, &ret->address);
	if (ret->is_address)
		(void)address_format(&ret->address, ret->host);
	else if (bracketed || !name_parse(host, length, ret->host))
		return false;
	return parse_port(host + length + bracketed, end, &ret->port);
}

bool authority_parse(const char *text, struct authority *ret)
{
	return parse_until(text, strchr(text, '\0'), ret);
}

bool authority_parse_origin(const char *text, struct authority *ret, bool *ret_secure)
{
	const char *end;

	*ret_secure = strncasecmp(text, "https://", strlen("https://")) == 0;
	if (!*ret_secure && strncasecmp(text, "http://", strlen("http://")) != 0)
		return false;
	text += strlen("http://") + *ret_secure;
	end = strchrnul(text, '/');
	return strlen(end) <= 1 && parse_until(text, end, ret);
}

const char *authority_format(const struct authority *authority, char text[AUTHORITY_TEXT])
{
	const bool bracketed = strchr(authority->host, ':');
	int used = snprintf(text, AUTHORITY_TEXT, bracketed ? "[%s]" : "%s", authority->host);

	if (authority->port >= 0)
		(void)snprintf(text + used, AUTHORITY_TEXT - (size_t)used, ":%d", authority->port);
	return text;
}

bool authority_is_loopback(const struct authority *authority)
{
	return authority->is_address ? address_scope(&authority->address) == SCOPE_LOOPBACK
				     : streq(authority->host, "localhost");
}
