/*
 * Who may reach a port. cubbyd judges the token; this keeps other pages from borrowing a browser's
 * cookie. Sandboxes under one domain are all the same site, so SameSite alone would not.
 */
#include "supervisor/gateway/ports/fields.h"
#include "supervisor/gateway/ports/visit.h"

#include <stdio.h>
#include <strings.h>

/* A sibling's script can add cookies of the same name, unless that starts with __Host-. */
#define MAX_COOKIES_TRIED 4

/*
 * A link that is opened in a frame gets a cookie of its own. Browsers keep that for the framing
 * site alone, and it is the only one that lets another page frame this origin.
 */
static const struct cookie {
	const char *name, *attributes;
} plain_cookie = { LINK_NAME, "SameSite=Lax" },
  secure_cookie = { "__Host-" LINK_NAME, "Secure; SameSite=Lax" },
  framed_cookie = { "__Host-" LINK_NAME "_framed", "Secure; SameSite=None; Partitioned" };

static bool header_is(const struct visit *visit, const char *name, const char *value)
{
	return streq(exchange_header(visit->exchange, name) ?: "", value);
}

static bool only_reads(const struct visit *visit)
{
	return streq(visit->exchange->method, "GET") || streq(visit->exchange->method, "HEAD");
}

static bool is_frame(const struct visit *visit)
{
	return header_is(visit, "Sec-Fetch-Dest", "iframe");
}

static bool is_foreign(const struct visit *visit)
{
	return exchange_header(visit->exchange, "Sec-Fetch-Site") &&
	       !header_is(visit, "Sec-Fetch-Site", "same-origin") &&
	       !header_is(visit, "Sec-Fetch-Site", "none");
}

static bool is_navigation(const struct visit *visit)
{
	return only_reads(visit) && header_is(visit, "Sec-Fetch-Mode", "navigate") &&
	       (is_frame(visit) || header_is(visit, "Sec-Fetch-Dest", "document"));
}

static int check_source(const struct visit *visit, struct error *err)
{
	const char *origin = exchange_header(visit->exchange, "Origin");

	/* The page's own form says this, under `Referrer-Policy: no-referrer`. */
	if (header_is(visit, "Origin", "null") && header_is(visit, "Sec-Fetch-Site", "same-origin"))
		origin = NULL;
	if ((origin && !streq(origin, visit->origin)) ||
	    (is_foreign(visit) && !is_navigation(visit)))
		return fail(err, ERR_DENIED, "pages of another origin may not call this port");
	/* It would be handed each later link's URL, before the gateway was. */
	if (exchange_header(visit->exchange, "Service-Worker"))
		return fail(err, ERR_DENIED,
			    "a sandbox's pages may not have a service worker; use `cubby forward`");
	return 0;
}

/* Makes visit->link the exchange's token, and returns what it is, if a link. */
static const Token *look_up_link(struct visit *visit, struct dialogue *dialogue, struct error *err)
{
	Nothing nothing = NOTHING__INIT;
	Call call = CALL__INIT;
	const Token *token;

	visit->exchange->backend.token = visit->link;
	call.sandbox = (char *)visit->sandbox;
	call.operation_case = CALL__OPERATION_WHOAMI;
	call.whoami = &nothing;
	if (backend_ask(&visit->exchange->backend, dialogue, &call, err) < 0)
		return NULL;
	token = dialogue->answer->token;
	if (token && token->role == TOKEN__ROLE__LINK)
		return token;
	error_set(
		err, ERR_UNAUTHENTICATED,
		"only a link may be in a URL or a cookie; send a token as `Authorization: Bearer`");
	return NULL;
}

/* Makes it the exchange's token, if it is a link to this very port. */
static int take_link(struct visit *visit, struct dialogue *dialogue, struct span secret,
		     struct error *err)
{
	const Token *token;

	(void)snprintf(visit->link, sizeof visit->link, "%.*s", (int)secret.size, secret.start);
	if (!(token = look_up_link(visit, dialogue, err)))
		return -1;
	if (token->port != visit->port || !streq(token->sandbox, visit->sandbox))
		return fail(err, ERR_DENIED, "this link is for something else; ask for a new one");
	return 0;
}

/* A pass's link, less its prefix. Pages must not pass that name on to other sites. */
static int take_label(struct visit *visit, struct dialogue *dialogue, const char *label,
		      struct error *err)
{
	const Token *token = NULL;

	(void)snprintf(visit->link, sizeof visit->link, TOKEN_PREFIX "%s", label);
	if (strlen(label) == TOKEN_DIGITS && !(token = look_up_link(visit, dialogue, err)))
		return -1;
	if (!token || !token->pass || !streq(token->sandbox, visit->sandbox) ||
	    token->exposure == EXPOSURE__EXPOSURE_PRIVATE)
		return fail(err, ERR_UNAUTHENTICATED,
			    "this name alone does not open the port; send the sandbox's "
			    "trafficAccessToken in " TRAFFIC_HEADER);
	exchange_add_header(visit->exchange, "Referrer-Policy", "same-origin");
	return 0;
}

static const struct cookie *ordinary_cookie(const struct visit *visit)
{
	return visit->secure ? &secure_cookie : &plain_cookie;
}

/* The address is whole, so that a target such as //example.com cannot lead elsewhere. */
static int trade_link(const struct visit *visit, const char *location)
{
	const struct cookie *cookie = is_frame(visit) ? &framed_cookie : ordinary_cookie(visit);
	char text[2 * MAX_SECRET];

	(void)snprintf(text, sizeof text, "%s=%s; Path=/; HttpOnly; %s", cookie->name, visit->link,
		       cookie->attributes);
	exchange_add_header(visit->exchange, "Set-Cookie", text);
	exchange_add_header(visit->exchange, "Location", location);
	exchange_add_header(visit->exchange, "Cache-Control", "no-store");
	(void)exchange_reply(visit->exchange, only_reads(visit) ? 303 : 307, NULL, "", 0);
	return 1;
}

static bool is_cookie(struct span pair, const struct cookie *cookie)
{
	return starts_with(pair.start, cookie->name) && pair.start[strlen(cookie->name)] == '=';
}

static int take_cookie(struct visit *visit, struct dialogue *dialogue, struct error *err)
{
	const char *rest = exchange_header(visit->exchange, "Cookie") ?: "";
	const bool framed = is_foreign(visit) && is_frame(visit);
	unsigned tried = 0;

	error_set(
		err, ERR_UNAUTHENTICATED,
		"open a link to this port, or send a token as `Authorization: Bearer` or in " TRAFFIC_HEADER);
	for (struct span pair; tried < MAX_COOKIES_TRIED && fields_next(&rest, ';', &pair);) {
		size_t skipped = strcspn(pair.start, "=;") + 1;

		if (!is_cookie(pair, &framed_cookie) &&
		    (framed || !is_cookie(pair, ordinary_cookie(visit))))
			continue;
		if (take_link(visit, dialogue,
			      (struct span){ pair.start + skipped, pair.size - skipped }, err) == 0)
			return 0;
		tried++;
	}
	return -1;
}

static int admit_own(struct visit *visit, struct dialogue *dialogue, struct error *err)
{
	struct exchange *exchange = visit->exchange;
	auto_free char *location = malloc(strlen(visit->origin) + strlen(exchange->target) + 1);
	struct span link;

	if (!location)
		return fail(err, ERR_UNAVAILABLE, "the gateway is out of memory; try again");
	link = fields_take_link(exchange->target, stpcpy(location, visit->origin));
	if (link.start)
		return take_link(visit, dialogue, link, err) < 0 ? -1 : trade_link(visit, location);
	/* Any other is the app's own. */
	if (starts_with(exchange->backend.token, TOKEN_PREFIX))
		return 0;
	if (take_cookie(visit, dialogue, &visit->refusal) < 0) {
		visit->way = WAY_PUBLIC;
		exchange->backend.token = "";
	}
	return 0;
}

int visit_admit(struct visit *visit, const struct site_port *to, struct dialogue *dialogue,
		struct error *err)
{
	struct exchange *exchange = visit->exchange;
	const char *pass = exchange_header(exchange, TRAFFIC_HEADER);

	if (check_source(visit, err) < 0)
		return -1;
	if (!pass && !to->label && !to->on_api)
		return admit_own(visit, dialogue, err);
	visit->way = WAY_E2B;
	visit->on_api = to->on_api;
	if (!pass && to->label)
		return take_label(visit, dialogue, to->label, err);
	exchange->backend.token = pass ?: exchange_header(exchange, "X-Access-Token") ?: "";
	return 0;
}
