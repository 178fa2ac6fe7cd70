/* cubby-gateway, which cubbyd starts for --http and keeps running. */
#pragma once

#include "proto/frame.h"
#include "proto/gateway.pb-c.h"
#include "supervisor/authority.h"

#define GATEWAY_MAX_NAMES 16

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
	char url[sizeof "https://" + AUTHORITY_TEXT];
};

/* In gateway_plan.c. It comes while cubbyd is still root, for a low port and a private key. */
int gateway_plan(const struct gateway_options *options, struct gateway_plan *ret, struct error *err)
	must_check;

/* Returns once the first is serving. */
int gateway_start(const struct gateway_plan *plan, struct error *err) must_check;
