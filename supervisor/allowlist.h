/* The seccomp filter with which a worker confines itself. */
#pragma once

#include "common/error.h"

#include <seccomp.h>

/* A call is allowed if its argument, under the mask, has the value. */
struct allowed_call {
	int call;
	unsigned argument;
	uint64_t mask, value;
	struct scmp_arg_cmp also[2]; /* Further tests, unless they are zeroes. */
};

/* Allows these, and besides only using open descriptors, memory that cannot run, and the clock. */
int allowlist_load(const struct allowed_call *calls, size_t count, struct error *err) must_check;
