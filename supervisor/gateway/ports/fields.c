#include "supervisor/gateway/ports/fields.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#define SPACES " \t"

/* In these lists, a name that ends in a dash stands for all that start with it. */

/* They describe one connection, or how a body is framed on it. */
static const char *const hop_by_hop[] = {
	"connection", "keep-alive",	   "proxy-",	     "te", "trailer",
	"upgrade",    "transfer-encoding", "content-length", NULL,
};

/* The gateway says these itself, or has dealt with them. */
static const char *const not_to_app[] = {
	"host", "expect", "forwarded", "x-forwarded-", "x-real-ip", "http2-settings", NULL,
};

static const char *const not_to_client[] = {
	/* They reach other origins, or outlast this one. */
	"clear-site-data",
	"strict-transport-security",
	"alt-svc",
	"public-key-pins",
	"public-key-pins-",
	"expect-ct",
	"nel",
	"set-cookie2",
	"set-login",
	"sec-session-",
	"secure-session-",
	/* They let other origins in. */
	"access-control-",
	"timing-allow-origin",
	"cross-origin-resource-policy",
	"origin-agent-cluster",
	/* A proxy in front would take them as orders. */
	"x-accel-",
	"x-sendfile",
	"x-sendfile2",
	"x-lighttpd-",
	NULL,
};

bool fields_is_token(const char *text)
{
	for (const char *rest = text; *rest; rest++)
		if (!isascii(*rest) || (!isalnum(*rest) && !strchr("!#$%&'*+-.^_`|~", *rest)))
			return false;
	return *text != '\0';
}

bool fields_is_value(const char *text)
{
	for (; *text; text++)
		if (isascii(*text) && iscntrl(*text) && *text != '\t')
			return false;
	return true;
}

bool fields_is_target(const char *text)
{
	return *text == '/' && fields_is_value(text) && !strpbrk(text, SPACES);
}

static struct span trimmed(const char *start, size_t size)
{
	while (size > 0 && isblank((unsigned char)start[size - 1]))
		size--;
	for (; size > 0 && isblank((unsigned char)*start); size--)
		start++;
	return (struct span){ start, size };
}

static bool span_is(struct span span, const char *text)
{
	return span.size == strlen(text) && strncasecmp(span.start, text, span.size) == 0;
}

bool fields_next(const char **rest, char separator, struct span *ret)
{
	while (**rest) {
		const char *end = strchrnul(*rest, separator);

		*ret = trimmed(*rest, (size_t)(end - *rest));
		*rest = *end ? end + 1 : end;
		if (ret->size > 0)
			return true;
	}
	return false;
}

bool fields_lists(const char *list, const char *item)
{
	for (struct span next; fields_next(&list, ',', &next);)
		if (span_is(next, item))
			return true;
	return false;
}

/* Servers that pass headers on as variables cannot tell an underscore from a dash. */
static bool is_among(const char *name, const char *const *list)
{
	for (; *list; list++) {
		const char *wanted = *list, *rest = name;

		while (*wanted && *wanted == (*rest == '_' ? '-' : tolower((unsigned char)*rest)))
			wanted++, rest++;
		if (!*wanted && (!*rest || wanted[-1] == '-'))
			return true;
	}
	return false;
}

bool fields_request_passes(const char *name)
{
	return !is_among(name, hop_by_hop) && !is_among(name, not_to_app);
}

bool fields_reply_passes(const char *name)
{
	return !is_among(name, hop_by_hop) && !is_among(name, not_to_client);
}

bool fields_guides_caches(const char *name)
{
	static const char *const others[] = { "expires", "surrogate-", "edge-control", NULL };

	return strcasestr(name, "cache-control") || is_among(name, others);
}

/* Anywhere in the pair: a browser sends a cookie with no name as its value alone. */
static bool is_gateways(struct span pair)
{
	return memmem(pair.start, pair.size, LINK_NAME, strlen(LINK_NAME));
}

static char *append(const char *out, char *end, struct span item)
{
	if (end > out)
		*end++ = ';';
	/* The space that follows a semicolon is kept where there was one. */
	if (end > out && item.start[-1] == ' ')
		*end++ = ' ';
	return mempcpy(end, item.start, item.size);
}

void fields_filter_cookies(const char *cookies, char *out)
{
	char *end = out;

	for (struct span pair; fields_next(&cookies, ';', &pair);)
		if (!is_gateways(pair))
			end = append(out, end, pair);
	*end = '\0';
}

static bool is_domain(struct span attribute)
{
	const char *equals = memchr(attribute.start, '=', attribute.size);

	return span_is(equals ? trimmed(attribute.start, (size_t)(equals - attribute.start))
			      : attribute,
		       "domain");
}

bool fields_filter_set_cookie(const char *cookie, char *out)
{
	struct span item;
	char *end;

	if (cookie[strspn(cookie, SPACES)] == ';' || !fields_next(&cookie, ';', &item) ||
	    is_gateways(item))
		return false;
	for (end = append(out, out, item); fields_next(&cookie, ';', &item);)
		if (!is_domain(item))
			end = append(out, end, item);
	*end = '\0';
	return true;
}

struct span fields_take_link(const char *url, char *out)
{
	const char *rest = strchrnul(url, '?');
	struct span link = { 0 };
	char separator = '?';

	out = mempcpy(out, url, (size_t)(rest - url));
	while (*rest++) {
		const char *end = strchrnul(rest, '&');

		if (starts_with(rest, LINK_NAME "=")) {
			link.start = rest + strlen(LINK_NAME "=");
			link.size = (size_t)(end - link.start);
		} else {
			*out++ = separator;
			out = mempcpy(out, rest, (size_t)(end - rest));
			separator = '&';
		}
		rest = end;
	}
	*out = '\0';
	return link;
}

const char *fields_after_origin(const char *url, const char *origin)
{
	const size_t length = strlen(origin);

	return strncasecmp(url, origin, length) == 0 && strchr("/?#", url[length]) ? url + length
										   : NULL;
}

/* An app that heeds X-Forwarded-Proto and not X-Forwarded-Host says https://localhost. */
const char *fields_after_loopback(const char *url, unsigned port)
{
	static const char *const schemes[] = { "http://", "https://", "//" };
	static const char *const hosts[] = { "localhost", "127.0.0.1", "[::1]", "0.0.0.0" };
	const char *rest = NULL;

	for (size_t i = 0; !rest && i < ARRAY_LEN(schemes) * ARRAY_LEN(hosts); i++) {
		char origin[sizeof "https://localhost:4294967295"];

		(void)snprintf(origin, sizeof origin, "%s%s:%u", schemes[i / ARRAY_LEN(hosts)],
			       hosts[i % ARRAY_LEN(hosts)], port);
		rest = fields_after_origin(url, origin);
		*strrchr(origin, ':') = '\0';
		if (!rest && port == 80)
			rest = fields_after_origin(url, origin);
	}
	return rest;
}
