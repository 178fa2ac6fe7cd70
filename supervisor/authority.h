/* HOST[:PORT], as in a Host header or an origin. Pure functions. */
#pragma once

#include "policy/addresses.h"
#include "policy/names.h"

#define AUTHORITY_TEXT (NAME_SIZE + sizeof "[]:65535")

struct authority {
	char host[NAME_SIZE]; /* In normal form. An address has no brackets. */
	bool is_address;
	struct address address;
	int port; /* -1 if none is given. */
};

bool authority_parse(const char *text, struct authority *ret) must_check;

/* http:// or https://, an authority, and at most a slash. */
bool authority_parse_origin(const char *text, struct authority *ret, bool *ret_secure) must_check;

const char *authority_format(const struct authority *authority, char text[AUTHORITY_TEXT]);

/* Whether it is a loopback address, or the name localhost. */
bool authority_is_loopback(const struct authority *authority);
