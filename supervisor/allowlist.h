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

/* A row for sockets of one family and type, with the usual protocol. */
#define ALLOWED_SOCKET(family, type)                                 \
	{                                                            \
		SCMP_SYS(socket), 0, UINT32_MAX, family,             \
		{                                                    \
			{ 1, SCMP_CMP_MASKED_EQ, 0xf, type },        \
			{                                            \
				2, SCMP_CMP_MASKED_EQ, UINT32_MAX, 0 \
			}                                            \
		}                                                    \
	}

/* Allows these, and besides only using open descriptors, memory that cannot run, and the clock. */
int allowlist_load(const struct allowed_call *calls, size_t count, struct error *err) must_check;
