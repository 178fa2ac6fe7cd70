#include "supervisor/cli/values.h"

#include "common/clock.h"
#include "policy/units.h"

#include <ctype.h>
#include <signal.h>

#define MAX_COUNT 1000000
#define NS_PER_SECOND INT64_C(1000000000)
#define LAST_SECOND (INT64_MAX / NS_PER_SECOND - 1)

bool value_parse_number(const char *text, uint64_t max, uint64_t *ret)
{
	char *end;

	errno = 0;
	*ret = strtoull(text, &end, 10);
	return isdigit((unsigned char)*text) && !*end && !errno && *ret >= 1 && *ret <= max;
}

static bool parse_count(const char *text, uint64_t *ret)
{
	return value_parse_number(text, MAX_COUNT, ret);
}

static bool parse_port(const char *text, uint64_t *ret)
{
	return value_parse_number(text, UINT16_MAX, ret);
}

static bool parse_duration(const char *text, uint64_t *ret)
{
	return units_parse_duration(text, ret) && *ret > 0;
}

static bool parse_signal(const char *text, uint64_t *ret)
{
	const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;

	for (*ret = 1; *ret < NSIG; ++*ret)
		if (sigabbrev_np((int)*ret) && strcasecmp(name, sigabbrev_np((int)*ret)) == 0)
			return true;
	return value_parse_number(text, NSIG - 1, ret);
}

/* The time of day and its zone, which follow the date. Returns what is left, or NULL. */
static const char *read_clock(const char *text, struct tm *parts, int64_t *ret_ns)
{
	text = strchr("Tt ", *text) ? strptime(text + 1, "%H:%M:%S", parts) : NULL;
	if (text && *text == '.' && isdigit((unsigned char)text[1]))
		for (int64_t unit = NS_PER_SECOND / 10; isdigit((unsigned char)*++text); unit /= 10)
			*ret_ns += (*text - '0') * unit;
	return text && *text == 'z' ? text + 1 : text ? strptime(text, "%z", parts) : NULL;
}

/* RFC 3339, or a date alone for its start in UTC. Times that nanoseconds cannot hold are moved. */
static bool parse_date(const char *text, int64_t *ret_ns)
{
	struct tm parts = { 0 }, day;
	int64_t fraction = 0, seconds;

	text = strptime(text, "%Y-%m-%d", &parts);
	day = parts;
	if (text && *text)
		text = read_clock(text, &parts, &fraction);
	/* timegm() turns the 30th of February into a day of March. */
	seconds = timegm(&day) + parts.tm_hour * 3600 + parts.tm_min * 60 + parts.tm_sec -
		  parts.tm_gmtoff;
	seconds = seconds < -1 ? -1 : seconds > LAST_SECOND ? LAST_SECOND : seconds;
	*ret_ns = seconds * NS_PER_SECOND + fraction;
	return text && !*text && day.tm_mday == parts.tm_mday;
}

static bool parse_time(const char *text, uint64_t *ret)
{
	uint64_t ago_ms;
	int64_t ns;

	if (units_parse_duration(text, &ago_ms))
		ns = clock_ns(CLOCK_REALTIME) - (int64_t)ago_ms * 1000000;
	else if (!parse_date(text, &ns))
		return false;
	*ret = ns < 1 ? 1 : (uint64_t)ns;
	return true;
}

const struct value_kind value_duration = { parse_duration,
					   "a duration above zero, such as 90s, 5m or 1h30m" };
const struct value_kind value_time = {
	parse_time, "a time such as 2027-01-31T09:00:00Z, or how long ago, such as 15m"
};
const struct value_kind value_size = { units_parse_size,
				       "a number of bytes, such as 4096 or 1MiB" };
const struct value_kind value_count = { parse_count, "a number from 1 to 1000000" };
const struct value_kind value_port = { parse_port, "a port from 1 to 65535" };
const struct value_kind value_signal = { parse_signal, "a signal, such as TERM or 15" };
