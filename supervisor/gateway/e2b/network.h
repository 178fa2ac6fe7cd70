/* E2B's network options, as rules that narrow a sandbox's spec. */
#pragma once

#include "proto/e2b_network.pb-c.h"
#include "supervisor/gateway/e2b/e2b.h"

/*
 * `network` may be NULL, and `internet` is false only for `allow_internet_access: false`. *ret is
 * for auto_message, and NULL if nothing is narrowed.
 */
int e2b_network_rules(const E2bNetwork *network, bool internet, NetworkRules **ret,
		      struct error *err) must_check;

enum e2b_traffic e2b_network_traffic(const E2bNetwork *network);

/*
 * Adds `network` and `allowInternetAccess` for the sandbox `request->id`. It makes a call, and so
 * frees the latest answer.
 */
int e2b_add_network(struct e2b_request *request, struct json_object *object,
		    enum e2b_traffic traffic, struct error *err) must_check;

e2b_step e2b_serve_network; /* Its body is an E2bNetwork. */
