/* The numbers that the command line takes, as people write them. */
#pragma once

#include "common/base.h"

struct value_kind {
	bool (*parse)(const char *text, uint64_t *ret);
	const char *advice; /* What to write instead. */
};

extern const struct value_kind value_duration; /* Milliseconds. */
extern const struct value_kind value_time;     /* Nanoseconds since 1970, and at least 1. */
extern const struct value_kind value_size, value_count, value_port, value_signal;

/* Decimal digits alone, for a number from 1 to max. */
bool value_parse_number(const char *text, uint64_t max, uint64_t *ret) must_check;
