#include "supervisor/remote/origin.h"

#include "supervisor/sandbox/url.h"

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

/* libcurl has by now rewritten forms such as 0x7f.1. Any that it left is no name, and so fails. */
static bool parse_host(CURLU *url, struct host *ret)
{
	char host[HOST_TEXT], port[8];

	return !get_part(url, CURLUPART_ZONEID, host, sizeof host) &&
	       get_part(url, CURLUPART_HOST, host, sizeof host) &&
	       get_part(url, CURLUPART_PORT, port, sizeof port) &&
	       host_parse(host, strlen(host), ret) &&
	       host_parse_port(port, strlen(port), &ret->port);
}

int origin_parse(const char *text, struct host *ret, struct error *err)
{
	__attribute__((cleanup(free_url))) CURLU *url = curl_url();
	CURLUcode code;

	if (url_check(text, err) < 0)
		return -1;
	code = url ? curl_url_set(url, CURLUPART_URL, text, 0) : CURLUE_OUT_OF_MEMORY;
	if (code != CURLUE_OK)
		return fail(err, ERR_INVALID_ARGUMENT, "the URL is malformed: %s",
			    curl_url_strerror(code));
	if (!parse_host(url, ret))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a URL needs an ASCII name or an address with no zone, and no port 0");
	return 0;
}

/* As libcurl would, but for the scheme: origin_parse() has better words for a wrong one. */
int origin_follow(const char *from, const char *location, char **ret, struct error *err)
{
	const unsigned flags = CURLU_URLENCODE | CURLU_ALLOW_SPACE | CURLU_NON_SUPPORT_SCHEME;
	__attribute__((cleanup(free_url))) CURLU *url = curl_url();
	char *text;

	if (!url || curl_url_set(url, CURLUPART_URL, from, 0) != CURLUE_OK ||
	    curl_url_set(url, CURLUPART_URL, location, flags) != CURLUE_OK ||
	    curl_url_get(url, CURLUPART_URL, &text, 0) != CURLUE_OK)
		return fail(err, ERR_INVALID_ARGUMENT, "the server redirects to a malformed URL");
	*ret = strdup(text);
	curl_free(text);
	return *ret ? 0 : fail(err, ERR_INTERNAL, "out of memory");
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
