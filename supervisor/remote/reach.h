/*
 * The one way from a URL to a libcurl transfer, for the programs that reach servers for a sandbox.
 * A process calls reach_open() and reach_confine() while it has one thread; after that any thread
 * may call the rest. No message here holds a part of a URL or an address, so callers say what they
 * were reaching.
 */
#pragma once

#include "proto/network.pb-c.h"
#include "supervisor/allowlist.h"

#include <curl/curl.h>

#define REACH_CONNECT_S 20 /* For a connection, with its proxy's answer and its TLS handshake. */

/*
 * Clears the environment, ignores SIGPIPE, starts libcurl, and opens all the files that transfers
 * need. `uplink` may be NULL, and must last.
 */
int reach_open(const Uplink *uplink, struct error *err) must_check;

/*
 * For a process that lasts, before it changes its root: follows /etc/resolv.conf and /etc/hosts
 * also when they are replaced. That takes a small child process, unless the policy has resolvers.
 */
int reach_follow_host(struct error *err) must_check;

/*
 * Gives up any capabilities, and every call but those for memory, open descriptors, frames,
 * outgoing TCP and UDP, and `extra`. None of the former takes a path, so no file can be
 * reached, with or without Landlock. A caller that adds one must first chroot().
 */
int reach_confine(const struct allowed_call *extra, size_t count, struct error *err) must_check;

/* A scheme, host and port, with the addresses that were found and allowed. It never changes. */
struct reach;

/*
 * Parses, resolves and judges. It may wait some seconds for DNS. Fails with invalid_argument for a
 * bad URL, denied for an address, not_found for an unknown name, or unavailable.
 */
int reach_vet(const char *url, struct reach **ret, struct error *err) must_check;
void reach_free(struct reach **owner);
#define auto_reach __attribute__((cleanup(reach_free)))

/*
 * Sets the options of a new, reset or used handle so that it connects there and nowhere else. The
 * caller sets CURLOPT_URL, to any URL of that origin, and its own limits on time. `reach` must last
 * until the transfer ends. Redirects are not followed.
 */
CURLcode reach_apply(const struct reach *reach, CURL *handle) must_check;

/* reach_apply(), then curl_easy_perform(). If a proxy refuses one address, it is given the next. */
CURLcode reach_perform(const struct reach *reach, CURL *handle) must_check;

/* Why a transfer failed, in words for a tenant, which libcurl's own are not. Returns -1. */
int reach_explain(const struct reach *reach, CURL *handle, CURLcode code, struct error *err);
