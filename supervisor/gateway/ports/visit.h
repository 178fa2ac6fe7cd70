/* One request to a port's origin. */
#pragma once

#include "supervisor/gateway/ports/reply.h"
#include "supervisor/gateway/site.h"
#include "supervisor/secret.h"

#define MAX_SECRET 256
#define TRAFFIC_HEADER "e2b-traffic-access-token"

enum visit_way {
	WAY_OWN,    /* A bearer's token, or a link. */
	WAY_E2B,    /* A pass, in a header or in the host's name. */
	WAY_PUBLIC, /* Nothing. */
};

struct visit {
	struct exchange *exchange;
	const char *origin, *sandbox;
	unsigned port;
	bool secure, websocket, on_api;
	char link[MAX_SECRET]; /* If it came by one, the exchange's token. */
	enum visit_way way;
	struct error refusal; /* For WAY_PUBLIC, if the sandbox is not. */
};

/*
 * In admit.c. Checks where the request comes from, and chooses the exchange's token. Returns 1 if
 * it has replied already, with the cookie for a link.
 */
int visit_admit(struct visit *visit, const struct site_port *to, struct dialogue *dialogue,
		struct error *err) must_check;

/* In failure.c. For one that came before the port was reached. Returns 0 if it has replied. */
int visit_tell_failure(const struct visit *visit, struct error *err) must_check;

/* In heads.c. The request's head as the app is to see it, in memory from malloc(). */
char *visit_request_head(const struct visit *visit, size_t *ret_size, struct error *err) must_check;

/* Adds to the exchange what the client may see of the reply's headers. */
void visit_pass_headers(const struct visit *visit, const struct app_reply *reply);
