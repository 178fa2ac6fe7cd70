/* cubby-gateway, which cubbyd starts for --http or `cubby console`, and keeps running. */
#pragma once

#include "proto/frame.h"
#include "proto/gateway.pb-c.h"
#include "supervisor/authority.h"

#define GATEWAY_MAX_NAMES 16
#define GATEWAY_URL_TEXT (sizeof "https://" + AUTHORITY_TEXT)

/* As the command line gave them. */
struct gateway_options {
	const char *address, *certificate, *key, *ports_domain;
	const char *origins[GATEWAY_MAX_NAMES];
	size_t n_origins;
	bool plain;
};

/* What every gateway in turn is given. The listener stays open between them, so clients wait. */
struct gateway_plan {
	int listener;
	GatewaySetup setup;
	char address[AUTHORITY_TEXT]; /* Where it listens, as does `url`. */
	char url[GATEWAY_URL_TEXT];
	char origin[GATEWAY_URL_TEXT]; /* Where to send a browser. */
};

/* In gateway_plan.c. It may block. Only root can open a low port or a private key. */
int gateway_plan(const struct gateway_options *options, struct gateway_plan *ret, struct error *err)
	must_check;

/* Returns once the first is serving. `plan` must last until gateway_stop(). */
int gateway_start(const struct gateway_plan *plan, struct error *err) must_check;

/* Returns once it has been killed, and no other will start. */
void gateway_stop(void);

/* NULL unless one is being kept running. */
const struct gateway_plan *gateway_current(void);

/* In gateway_switch.c. Starts the one that root switched on, if any. A failure is only logged. */
void gateway_resume(void);
