/* A list's `metadata`: a query string, whose keys and values were percent-encoded once before. */
#pragma once

#include "common/error.h"
#include "proto/api.pb-c.h"

/* Keys and values in turn, each with its NUL. */
struct metadata_filter {
	const char *words;
	size_t count; /* Of keys. */
};

/* `text` is the parameter's value. It is decoded in place, and the filter points into it. */
int metadata_parse(char *text, struct metadata_filter *ret, struct error *err) must_check;

bool metadata_matches(const struct metadata_filter *filter, const Sandbox *sandbox);
