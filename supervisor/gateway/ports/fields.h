/* What may pass between a client and an app, in a request's head and a reply's. Pure functions. */
#pragma once

#include "common/base.h"

/* The query's parameter. It is also part of the name of each of the gateway's cookies. */
#define LINK_NAME "cubby_link"

struct span {
	const char *start;
	size_t size;
};

/* Whether it can be a method or a header's name; a header's value; a request's target. */
bool fields_is_token(const char *text);
bool fields_is_value(const char *text);
bool fields_is_target(const char *text);

/* Gives the list's next item, without its spaces, and moves *rest past it. Empty ones are skipped.
 */
bool fields_next(const char **rest, char separator, struct span *ret);

/* Whether a list with commas, such as Connection's, has this item in any case. */
bool fields_lists(const char *list, const char *item);

/* Whether a header of this name goes on to the app; to the client. */
bool fields_request_passes(const char *name);
bool fields_reply_passes(const char *name);

/* Whether a cache, or a CDN's, may take it for leave to keep a reply. */
bool fields_guides_caches(const char *name);

/* These three write to `out`, which needs as much room as their text. */

/* A Cookie header, less the gateway's cookies. It may be empty. */
void fields_filter_cookies(const char *cookies, char *out);

/* A Set-Cookie header, less any Domain. Returns false if it may not be set at all. */
bool fields_filter_set_cookie(const char *cookie, char *out);

/* A URL, less LINK_NAME in its query. Returns that parameter's last value, or no start if none. */
struct span fields_take_link(const char *url, char *out);

/* What follows the origin in a URL, if that is this one; or the app's own loopback. Else NULL. */
const char *fields_after_origin(const char *url, const char *origin);
const char *fields_after_loopback(const char *url, unsigned port);
