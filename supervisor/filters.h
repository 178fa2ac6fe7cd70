/* Two of the audit trail's filters, for cubbyd and for reading the launcher's trail without it. */
#pragma once

#include "common/error.h"

/* Whether a list with commas between has that word. An empty one has every word. */
static inline bool filter_lists(const char *list, const char *word)
{
	const size_t length = strlen(word);

	if (!*list)
		return true;
	for (const char *end; *(end = strchrnul(list, ',')); list = end + 1)
		if ((size_t)(end - list) == length && memcmp(list, word, length) == 0)
			return true;
	return streq(list, word);
}

static inline bool outcome_is_error(const char *outcome)
{
	return !streq(outcome, "ok") && streq(error_name(error_from_name(outcome)), outcome);
}
