/* Deadlines are milliseconds on a clock that counts through suspend and is never set. */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <sys/time.h>
#include <time.h>

#define NO_DEADLINE INT64_MAX

static inline int64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	(void)clock_gettime(clock, &now);
	return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static inline int64_t deadline_in(int64_t ms)
{
	return clock_ns(CLOCK_BOOTTIME) / 1000000 + ms;
}

/* For a time of day, which is rounded up. */
static inline int64_t deadline_at(int64_t time_ns)
{
	return deadline_in((time_ns - clock_ns(CLOCK_REALTIME) + 999999) / 1000000);
}

static inline uint64_t microseconds(struct timeval time)
{
	return (uint64_t)time.tv_sec * 1000000 + (uint64_t)time.tv_usec;
}

/* The time left, as poll() takes it. A far deadline needs more than one poll(). */
static inline int deadline_left_ms(int64_t deadline)
{
	int64_t left = deadline - deadline_in(0);

	return left <= 0 ? 0 : left > INT_MAX ? INT_MAX : (int)left;
}
