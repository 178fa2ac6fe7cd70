/* Looking among a sandbox's labels. */
#pragma once

#include "common/base.h"
#include "proto/api.pb-c.h"

/* The key's place, or n_labels. */
static inline size_t labels_find(const Sandbox *view, const char *key)
{
	size_t at = 0;

	while (at < view->n_labels && !streq(view->labels[at]->key, key))
		at++;
	return at;
}

static inline bool labels_have(const Sandbox *view, const char *key, const char *value)
{
	const size_t at = labels_find(view, key);

	return at < view->n_labels && streq(view->labels[at]->value, value);
}
