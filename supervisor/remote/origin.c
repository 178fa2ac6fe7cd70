#include "supervisor/remote/origin.h"

#include <curl/curl.h>
#include <stdio.h>

static void free_url(CURLU **url)
{
	curl_url_cleanup(*url);
}

static bool get_part(CURLU *url, CURLUPart part, char *text, size_t size)
{
	char *value = NULL;
	bool found = curl_url_get(url, part, &value, CURLU_DEFAULT_PORT) == CURLUE_OK;

	if (!found || (size_t)snprintf(text, size, "%s", value) >= size)
		text[0] = '\0';
	curl_free(value);
	return found;
}

static bool has_part(CURLU *url, CURLUPart part)
{
	char text[1];

	return get_part(url, part, text, sizeof text);
}

/* libcurl has by now rewritten forms such as 0x7f.1. Any that it left is no name, and so fails. */
static bool parse_host(CURLU *url, struct host *ret)
{
	char host[HOST_TEXT], port[8];

	return !has_part(url, CURLUPART_ZONEID) &&
	       get_part(url, CURLUPART_HOST, host, sizeof host) &&
	       get_part(url, CURLUPART_PORT, port, sizeof port) &&
	       host_parse(host, strlen(host), ret) &&
	       host_parse_port(port, strlen(port), &ret->port);
}

int origin_parse(const char *text, struct host *ret, struct error *err)
{
	__attribute__((cleanup(free_url))) CURLU *url = curl_url();
	CURLUcode code;

	if (strncasecmp(text, "http://", 7) != 0 && strncasecmp(text, "https://", 8) != 0)
		return fail(err, ERR_INVALID_ARGUMENT, "a URL must start with http:// or https://");
	code = url ? curl_url_set(url, CURLUPART_URL, text, 0) : CURLUE_OUT_OF_MEMORY;
	if (code != CURLUE_OK)
		return fail(err, ERR_INVALID_ARGUMENT, "the URL is malformed: %s",
			    curl_url_strerror(code));
	if (has_part(url, CURLUPART_USER) || has_part(url, CURLUPART_PASSWORD))
		return fail(err, ERR_INVALID_ARGUMENT, "a URL may hold no user name or password");
	if (!parse_host(url, ret))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a URL needs an ASCII name or an address with no zone, and no port 0");
	return 0;
}

Rules origin_rules(const Uplink *uplink)
{
	Rules rules = RULES__INIT;

	rules.allow_cidrs = uplink->fetch_cidrs;
	rules.n_allow_cidrs = uplink->n_fetch_cidrs;
	rules.nat64 = uplink->nat64;
	rules.n_nat64 = uplink->n_nat64;
	return rules;
}

/* An unlisted address is a public one, which a sandbox's rules would leave to its names. */
enum way origin_way(const Uplink *uplink, const struct address *address, bool host_owns)
{
	const Rules rules = origin_rules(uplink);
	struct verdict verdict = verdict_decide(
		&rules, &(struct question){ .address = address, .host_owns = host_owns });

	if (!verdict.allowed && verdict.reason != REFUSED_UNLISTED)
		return WAY_REFUSED;
	return uplink->proxy && !host_owns && verdict_is_public(&rules, address) ? WAY_PROXY
										 : WAY_DIRECT;
}
