#include "supervisor/gateway/site.h"

#include "supervisor/authority.h"

#include <netinet/in.h>
#include <stdio.h>

#define LOCAL_DOMAIN "localhost" /* Browsers and curl take every name under it for loopback. */

static const GatewaySetup *setup;

void site_configure(const GatewaySetup *given)
{
	setup = given;
}

static const GatewayName *find_name(const char *host)
{
	for (size_t i = 0; i < setup->n_names; i++)
		if (streq(setup->names[i]->host, host))
			return setup->names[i];
	return NULL;
}

/* The length of the one label that host has before domain, or 0. */
static size_t label_under(const char *host, const char *domain)
{
	const char *dot = strchr(host, '.');

	return dot && streq(dot + 1, domain) ? (size_t)(dot - host) : 0;
}

static bool is_under_ports_domain(const char *host)
{
	return setup->ports_domain && label_under(host, setup->ports_domain->host);
}

/* A proxy in front may have taken the TLS off. */
static bool is_secure(const char *host)
{
	const GatewayName *name = find_name(host);

	if (!name && is_under_ports_domain(host))
		name = setup->ports_domain;
	return name ? name->secure : *setup->certificate != '\0';
}

static bool is_own_address(const struct exchange *exchange, const struct address *address)
{
	union {
		struct sockaddr any;
		struct sockaddr_in four;
		struct sockaddr_in6 six;
	} own = { 0 };
	struct address found = { 0 };

	if (getsockname(exchange->backend.cancel.fd, &own.any, &(socklen_t){ sizeof own }) < 0)
		return false;
	if (own.any.sa_family == AF_INET)
		found = address_from_ipv4(&own.four.sin_addr);
	else
		memcpy(found.bytes, &own.six.sin6_addr, sizeof found.bytes);
	return address_equal(&found, address);
}

/* A page on another site can make any name of its own lead here, but none of these. */
static bool is_own(const struct exchange *exchange, const struct authority *authority)
{
	return authority_is_loopback(authority) || find_name(authority->host) ||
	       (authority->is_address && is_own_address(exchange, &authority->address));
}

static bool read_host(const struct exchange *exchange, struct authority *ret)
{
	const char *host = exchange_header(exchange, "Host");

	return authority_parse(host ? host : "", ret);
}

static const char *format_origin(const struct authority *host, char text[ORIGIN_TEXT])
{
	const bool secure = is_secure(host->host);
	struct authority shown = *host;
	char rest[AUTHORITY_TEXT];

	if (shown.port == (secure ? 443 : 80))
		shown.port = -1;
	(void)snprintf(text, ORIGIN_TEXT, "%s://%s", secure ? "https" : "http",
		       authority_format(&shown, rest));
	return text;
}

const char *site_origin(const struct exchange *exchange, char text[ORIGIN_TEXT])
{
	struct authority host;

	(void)read_host(exchange, &host);
	return format_origin(&host, text);
}

int site_port_origin(const struct exchange *exchange, const char *sandbox, unsigned port,
		     char text[ORIGIN_TEXT], struct error *err)
{
	struct authority host;
	const bool local = read_host(exchange, &host) && authority_is_loopback(&host);

	if (!local && !setup->ports_domain)
		return fail(err, ERR_DENIED,
			    "this gateway has no domain for sandboxes' ports; the admin gives "
			    "cubbyd one with --ports-domain");
	(void)snprintf(host.host, sizeof host.host, "%u-%s.%s", port, sandbox,
		       local ? LOCAL_DOMAIN : setup->ports_domain->host);
	(void)format_origin(&host, text);
	return 0;
}

/* The port counts too: another server on this host is another origin. */
static bool origin_ok(const struct exchange *exchange, const struct authority *host)
{
	const char *text = exchange_header(exchange, "Origin");
	char expected[ORIGIN_TEXT];
	struct authority origin;
	bool secure;

	if (!text)
		return true;
	if (!authority_parse_origin(text, &origin, &secure))
		return false;
	origin.port = host->port;
	return (streq(origin.host, host->host) || find_name(origin.host) ||
		streq(origin.host, LOCAL_DOMAIN) ||
		(origin.is_address && is_own_address(exchange, &origin.address))) &&
	       streq(text, format_origin(&origin, expected));
}

static int serve_own(struct exchange *exchange, const struct authority *host, struct error *err)
{
	exchange_add_header(exchange, "Cache-Control", "no-store");
	exchange_add_header(exchange, "X-Content-Type-Options", "nosniff");
	if (!origin_ok(exchange, host))
		return fail(err, ERR_DENIED, "pages of another origin may not call this gateway");
	if (streq(exchange->path, "/mcp") || streq(exchange->path, "/mcp/"))
		return mcp_serve(exchange, err);
	if (e2b_has_path(exchange->path))
		return e2b_serve(exchange, NULL, err);
	return api_serve(exchange, err);
}

/* The sandbox's part of a name such as 8080-SANDBOX.DOMAIN, or NULL. */
static char *read_port_name(const char *host, unsigned *ret_port)
{
	char *rest;
	unsigned long port = strtoul(host, &rest, 10);

	if (*host < '1' || *host > '9' || port > UINT16_MAX || *rest != '-' ||
	    (!label_under(host, LOCAL_DOMAIN) && !is_under_ports_domain(host)))
		return NULL;
	*ret_port = (unsigned)port;
	return strndup(rest + 1, strcspn(rest + 1, "."));
}

int site_serve(struct exchange *exchange, struct error *err)
{
	auto_free char *sandbox = NULL;
	char origin[ORIGIN_TEXT];
	struct authority host;
	unsigned port;

	if (!read_host(exchange, &host))
		return fail(err, ERR_INVALID_ARGUMENT, "the request needs a proper Host header");
	if (is_own(exchange, &host))
		return serve_own(exchange, &host, err);
	sandbox = read_port_name(host.host, &port);
	if (sandbox)
		return ports_serve(exchange, format_origin(&host, origin), sandbox, port, err);
	return fail(err, ERR_DENIED,
		    "this gateway does not answer to the name %s; the admin gives cubbyd its names "
		    "with --origin",
		    host.host);
}
