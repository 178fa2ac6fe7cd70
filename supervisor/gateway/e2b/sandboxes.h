/* What the control plane's calls on sandboxes share. */
#pragma once

#include "proto/e2b_sandboxes.pb-c.h"
#include "supervisor/gateway/e2b/e2b.h"

#define MS_PER_S UINT64_C(1000)
#define NS_PER_MS INT64_C(1000000)

static inline int64_t time_up_ns(const Sandbox *sandbox)
{
	return sandbox->pauses_ns ?: sandbox->expires_ns;
}

static inline bool is_paused(const Sandbox *sandbox)
{
	return sandbox->state == SANDBOX__STATE__PAUSED;
}

/* sandboxes.c */

/* Writes the latest answer's sandbox as create and connect give it. `id` is its, and lasts. */
int e2b_print_session(struct e2b_request *request, const char *id, enum e2b_traffic traffic,
		      struct error *err) must_check;

/* Adds what a list shows of it. */
void e2b_add_summary(struct json_object *object, const Sandbox *sandbox);

/* timeout.c */

/* A timeout that was given, for a sandbox that is meant to be used. */
int e2b_check_timeout(bool given, uint32_t timeout_s, struct error *err) must_check;
e2b_step e2b_serve_health, e2b_serve_timeout, e2b_serve_pause, e2b_serve_connect;

/* creation.c, list.c */
e2b_step e2b_serve_create, e2b_serve_fork, e2b_serve_list;
