#include "supervisor/gateway/site.h"

#include "supervisor/gateway/ports/name.h"

#include <netinet/in.h>
#include <stdio.h>

#define LOCAL_DOMAIN "localhost" /* Browsers and curl take every name under it for loopback. */
#define DATA_PORT 49983		 /* Where E2B's clients look for commands and files. */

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

static const char *after_label(const char *host)
{
	const char *dot = strchr(host, '.');

	return dot ? dot + 1 : "";
}

static bool is_under_ports_domain(const char *host)
{
	return setup->ports_domain && streq(after_label(host), setup->ports_domain->host);
}

/* A proxy in front may have taken the TLS off. */
static bool is_secure(const char *host)
{
	const GatewayName *name = find_name(host);

	if (!name && (is_under_ports_domain(host) || is_under_ports_domain(after_label(host))))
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

/* The domain for this client, or NULL. Also gives the port that it used. */
static const char *choose_domain(const struct exchange *exchange, struct authority *ret_host)
{
	if (read_host(exchange, ret_host) && authority_is_loopback(ret_host))
		return LOCAL_DOMAIN;
	return setup->ports_domain ? setup->ports_domain->host : NULL;
}

int site_port_origin(const struct exchange *exchange, const char *sandbox, unsigned port,
		     char text[ORIGIN_TEXT], struct error *err)
{
	struct authority host;
	const char *domain = choose_domain(exchange, &host);

	if (!domain)
		return fail(err, ERR_DENIED,
			    "this gateway has no domain for sandboxes' ports; the admin gives "
			    "cubbyd one with --ports-domain");
	(void)snprintf(host.host, sizeof host.host, "%u-%s.%s", port, sandbox, domain);
	(void)format_origin(&host, text);
	return 0;
}

void site_port_origins(const struct exchange *exchange, char text[ORIGIN_TEXT])
{
	struct authority host;
	const char *domain = choose_domain(exchange, &host);

	if (!domain)
		return;
	(void)snprintf(host.host, sizeof host.host, "*.%s", domain);
	(void)format_origin(&host, text);
}

enum site_domain site_ports_domain(const struct exchange *exchange, const char *label,
				   char text[ORIGIN_TEXT])
{
	struct authority host;
	const char *domain = choose_domain(exchange, &host);
	char origin[ORIGIN_TEXT];
	bool secure;

	if (!domain)
		return SITE_NO_DOMAIN;
	(void)snprintf(host.host, sizeof host.host, "%s.%s", label, domain);
	secure = starts_with(format_origin(&host, origin), "https:");
	(void)stpcpy(text, secure ? after_label(origin) : origin + strlen("http://"));
	return secure ? SITE_BARE_DOMAIN : SITE_LABELLED_DOMAIN;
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

static int admit_own(struct exchange *exchange, const struct authority *host, const char *caching,
		     struct error *err)
{
	exchange_add_header(exchange, "Cache-Control", caching);
	exchange_add_header(exchange, "X-Content-Type-Options", "nosniff");
	if (!origin_ok(exchange, host))
		return fail(err, ERR_DENIED, "pages of another origin may not call this gateway");
	return 0;
}

/* No browser sends these headers as it opens a page, so none can be shown on this origin. */
static int serve_named_port(struct exchange *exchange, const char *port, struct error *err)
{
	char origin[ORIGIN_TEXT];
	struct site_port to = { site_origin(exchange, origin),
				exchange_header(exchange, "E2b-Sandbox-Id"), .on_api = true };
	const char *rest = port_name_parse_port(port, &to.port);

	if (!rest || *rest || !to.sandbox)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "E2b-Sandbox-Port is from 1 to 65535, and needs E2b-Sandbox-Id");
	exchange_add_header(exchange, "Content-Security-Policy", "sandbox");
	return ports_serve(exchange, &to, err);
}

static int serve_own(struct exchange *exchange, const struct authority *host, struct error *err)
{
	const char *port = exchange_header(exchange, "E2b-Sandbox-Port");
	const bool to_console = !port && console_has_path(exchange->path);

	if (admit_own(exchange, host, to_console ? "no-cache" : "no-store", err) < 0)
		return -1;
	if (to_console)
		return console_serve(exchange, err);
	if (port && strtoul(port, NULL, 10) != DATA_PORT)
		return serve_named_port(exchange, port, err);
	if (streq(exchange->path, "/mcp") || streq(exchange->path, "/mcp/"))
		return mcp_serve(exchange, err);
	if (e2b_has_path(exchange->path))
		return e2b_serve(exchange, NULL, err);
	return api_serve(exchange, err);
}

static int serve_port(struct exchange *exchange, const struct authority *host,
		      const struct port_name *name, struct error *err)
{
	char origin[ORIGIN_TEXT];
	const struct site_port to = { format_origin(host, origin), name->sandbox, name->port,
				      *name->label ? name->label : NULL };

	if (to.port != DATA_PORT || !e2b_has_path(exchange->path))
		return ports_serve(exchange, &to, err);
	if (admit_own(exchange, host, "no-store", err) < 0)
		return -1;
	return e2b_serve(exchange, to.sandbox, err);
}

int site_serve(struct exchange *exchange, struct error *err)
{
	struct port_name name;
	struct authority host;

	if (!read_host(exchange, &host))
		return fail(err, ERR_INVALID_ARGUMENT, "the request needs a proper Host header");
	if (is_own(exchange, &host))
		return serve_own(exchange, &host, err);
	if ((setup->ports_domain && port_name_parse(host.host, setup->ports_domain->host, &name)) ||
	    port_name_parse(host.host, LOCAL_DOMAIN, &name))
		return serve_port(exchange, &host, &name, err);
	return fail(err, ERR_DENIED,
		    "this gateway does not answer to the name %s; the admin gives cubbyd its names "
		    "with --origin",
		    host.host);
}
