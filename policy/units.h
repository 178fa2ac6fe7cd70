/* Sizes and durations as people write them. */
#pragma once

#include "common/base.h"

#define UNITS_TEXT 32

/* "512MiB", "512Mi", "512M", "1.5 GB" or "4096", in any letter case. M and MB are decimal. */
bool units_parse_size(const char *text, uint64_t *ret_bytes) must_check;

/* "90s", "5m", "1h30m", "1.5h", "500ms" or "2d", in any letter case. A bare number is seconds. */
bool units_parse_duration(const char *text, uint64_t *ret_ms) must_check;

/* These return text: "1.5 GiB", rounded; "1h30m", exact. */
const char *units_format_size(uint64_t bytes, char text[UNITS_TEXT]);
const char *units_format_duration(uint64_t ms, char text[UNITS_TEXT]);

/* In the largest unit that divides it: "1536MiB", "500MB". */
const char *units_format_exact_size(uint64_t bytes, char text[UNITS_TEXT]);
