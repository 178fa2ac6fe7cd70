#pragma once

#include "supervisor/allowlist.h"

#include <sched.h>

/* Rows for starting and ending threads. A thread can have no namespace of its own without
 * privilege. */
#define ALLOWED_THREADS                                                                       \
	{ SCMP_SYS(clone), 0, CLONE_THREAD, CLONE_THREAD }, { SCMP_SYS(set_robust_list) },    \
		{ SCMP_SYS(rseq) }, { SCMP_SYS(rt_sigaction) }, { SCMP_SYS(rt_sigprocmask) }, \
		{ SCMP_SYS(rt_sigreturn) }, { SCMP_SYS(sched_getaffinity) },                  \
		{ SCMP_SYS(clock_nanosleep) },                                                \
	{                                                                                     \
		SCMP_SYS(exit)                                                                \
	}
