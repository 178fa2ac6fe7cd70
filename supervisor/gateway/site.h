/* The names under which the gateway answers, and what each of them serves. */
#pragma once

#include "proto/gateway.pb-c.h"
#include "supervisor/gateway/exchange.h"

#define ORIGIN_TEXT 320

/* `setup` must last. */
void site_configure(const GatewaySetup *setup);

/* As in "https://example.com:8443": the API's, by the name that this client used. */
const char *site_origin(const struct exchange *exchange, char text[ORIGIN_TEXT]);

/* The origin of a sandbox's port: PORT-SANDBOX.DOMAIN. Fails if the gateway has no such domain. */
int site_port_origin(const struct exchange *exchange, const char *sandbox, unsigned port,
		     char text[ORIGIN_TEXT], struct error *err) must_check;

/* A pattern for all that the last could give this client. With no domain, nothing is written. */
void site_port_origins(const struct exchange *exchange, char text[ORIGIN_TEXT]);

/*
 * What follows "PORT-SANDBOX." in a port's host, with any port number. It starts with `label`,
 * unless a certificate would not cover that. With no domain, nothing is written.
 */
enum site_domain { SITE_NO_DOMAIN, SITE_BARE_DOMAIN, SITE_LABELLED_DOMAIN };
enum site_domain site_ports_domain(const struct exchange *exchange, const char *label,
				   char text[ORIGIN_TEXT]);

/* Checks Host and Origin, and passes the request to one of those below. */
exchange_handler site_serve;

/* In api/: every path on the gateway's own names but these. Any Origin is the gateway's own. */
exchange_handler api_serve;

/* In console.c: /console/ and what leads there, likewise. Its files are read before confinement. */
void console_load(void);
bool console_has_path(const char *path);
exchange_handler console_serve;

/* In mcp/: /mcp, likewise. */
exchange_handler mcp_serve;

/* In e2b/: its paths, likewise. `sandbox` is NULL unless the Host named one. */
bool e2b_has_path(const char *path);
int e2b_serve(struct exchange *exchange, const char *sandbox, struct error *err) must_check;

/* The port that a request is for. */
struct site_port {
	const char *origin, *sandbox;
	unsigned port;
	const char *label; /* From PORT-SANDBOX.LABEL.DOMAIN, or NULL. */
	bool on_api;	   /* Headers named it, and `origin` is the gateway's own. */
};

/* In ports/: every path on a port's origin. The request's Origin has not been checked. */
int ports_serve(struct exchange *exchange, const struct site_port *to, struct error *err)
	must_check;
