/* Deadlines for POSIX threads, which cannot wait by CLOCK_BOOTTIME. */
#pragma once

#include "common/clock.h"

static inline struct timespec deadline_as_monotonic(int64_t deadline)
{
	int64_t ns = clock_ns(CLOCK_MONOTONIC) + (int64_t)deadline_left_ms(deadline) * 1000000;

	return (struct timespec){ ns / 1000000000, ns % 1000000000 };
}
