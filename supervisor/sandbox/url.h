/* What can be said of a URL without libcurl. Pure functions. */
#pragma once

#include "common/error.h"

#define URL_MAX 8192
#define URL_TEXT 512

/* Whether SRC starts with a scheme and "://", any scheme, and so is not a path. */
bool url_is_meant(const char *source);

/* Refuses most bad URLs, with a message that repeats none of it. cubby-fetch finds the rest. */
int url_check(const char *url, struct error *err) must_check;

/* For messages and audit records, once it is checked: short, ASCII, and without its query. */
char *url_show(const char *url, char text[URL_TEXT]);
