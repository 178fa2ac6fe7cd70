#include "supervisor/gateway/ports/name.h"

const char *port_name_parse_port(const char *text, unsigned *ret)
{
	char *rest;
	const unsigned long port = strtoul(text, &rest, 10);

	*ret = (unsigned)port;
	return *text < '1' || *text > '9' || port > UINT16_MAX ? NULL : rest;
}

/* Returns what follows it and its dot. */
static const char *take_label(const char *text, char ret[NAME_SIZE])
{
	const size_t length = strcspn(text, ".");

	*(char *)mempcpy(ret, text, length) = '\0';
	return text + length + (text[length] == '.');
}

bool port_name_parse(const char *host, const char *domain, struct port_name *ret)
{
	const char *rest = port_name_parse_port(host, &ret->port);

	if (!rest || *rest != '-')
		return false;
	*ret->label = '\0';
	rest = take_label(rest + 1, ret->sandbox);
	return streq(rest, domain) || streq(take_label(rest, ret->label), domain);
}
