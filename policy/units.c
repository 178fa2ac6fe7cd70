#include "policy/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

/* Far above any real value, and low enough that sums and changes of unit cannot overflow. */
#define MAX_BYTES (UINT64_C(1) << 60)
#define MAX_MS (UINT64_C(100) * 365 * 86400000)

struct unit {
	const char *name;
	uint64_t scale;
};

static const struct unit sizes[] = {
	{ "TiB", 1024 * GIB },
	{ "GiB", GIB },
	{ "MiB", MIB },
	{ "KiB", KIB },
	{ "B", 1 },
	{ "Ti", 1024 * GIB },
	{ "Gi", GIB },
	{ "Mi", MIB },
	{ "Ki", KIB },
	{ "TB", 1000000000000 },
	{ "GB", 1000000000 },
	{ "MB", 1000000 },
	{ "kB", 1000 },
	{ "T", 1000000000000 },
	{ "G", 1000000000 },
	{ "M", 1000000 },
	{ "k", 1000 },
	{ "", 1 },
	{ NULL, 0 },
};

static const struct unit durations[] = {
	{ "d", 86400000 }, { "h", 3600000 }, { "m", 60000 }, { "s", 1000 }, { "ms", 1 },
	{ "min", 60000 },  { "sec", 1000 },  { "", 1000 },   { NULL, 0 },
};

/* Reads a number and its unit, and moves *cursor past them. Returns the unit, or NULL. */
static const struct unit *read_term(const char **cursor, const struct unit *units, uint64_t max,
				    uint64_t *ret_value)
{
	const char *s = *cursor + strspn(*cursor, " ");
	uint64_t digits = 0, divisor = 1;
	size_t count = 0, length = 0;
	bool fraction = false;

	for (; isdigit((unsigned char)*s) || (*s == '.' && !fraction); s++) {
		if (*s == '.') {
			fraction = true;
			continue;
		}
		if (++count > 19)
			return NULL;
		digits = digits * 10 + (uint64_t)(*s - '0');
		divisor *= fraction ? 10 : 1;
	}
	s += strspn(s, " ");
	while (isalpha((unsigned char)s[length]))
		length++;
	for (; count > 0 && units->name; units++) {
		__uint128_t value = (__uint128_t)digits * units->scale / divisor;

		if (strlen(units->name) != length || strncasecmp(s, units->name, length) != 0)
			continue;
		*cursor = s + length + strspn(s + length, " ");
		*ret_value = (uint64_t)value;
		/* Nobody means a fraction of a byte: a unit is missing, or 2.000 is two thousand.
		 */
		return value <= max && (divisor == 1 || units->scale > 1) ? units : NULL;
	}
	return NULL;
}

bool units_parse_size(const char *text, uint64_t *ret_bytes)
{
	return read_term(&text, sizes, MAX_BYTES, ret_bytes) && *text == '\0';
}

bool units_parse_duration(const char *text, uint64_t *ret_ms)
{
	uint64_t total = 0, last_scale = UINT64_MAX;

	do {
		uint64_t term = 0;
		const struct unit *unit = read_term(&text, durations, MAX_MS - total, &term);

		/* Larger units come first, and "1h30" is ambiguous. */
		if (!unit || unit->scale >= last_scale ||
		    (unit->name[0] == '\0' && (last_scale != UINT64_MAX || *text != '\0')))
			return false;
		last_scale = unit->scale;
		total += term;
	} while (*text != '\0');
	*ret_ms = total;
	return true;
}

const char *units_format_size(uint64_t bytes, char text[UNITS_TEXT])
{
	const struct unit *unit = sizes;

	while (unit->scale > 1 && bytes < unit->scale)
		unit++;
	(void)snprintf(text, UNITS_TEXT, "%.*f %s", bytes % unit->scale ? 1 : 0,
		       (double)bytes / (double)unit->scale, unit->name);
	return text;
}

const char *units_format_exact_size(uint64_t bytes, char text[UNITS_TEXT])
{
	struct unit best = { "B", 1 };

	for (const struct unit *unit = sizes; unit->name && bytes > 0; unit++)
		if (bytes % unit->scale == 0 && unit->scale > best.scale)
			best = *unit;
	(void)snprintf(text, UNITS_TEXT, "%" PRIu64 "%s", bytes / best.scale, best.name);
	return text;
}

const char *units_format_duration(uint64_t ms, char text[UNITS_TEXT])
{
	int used = 0;

	(void)snprintf(text, UNITS_TEXT, "0s");
	for (const struct unit *unit = durations; ms > 0; unit++) {
		if (ms >= unit->scale)
			used += snprintf(text + used, UNITS_TEXT - (size_t)used, "%" PRIu64 "%s",
					 ms / unit->scale, unit->name);
		ms %= unit->scale;
	}
	return text;
}
