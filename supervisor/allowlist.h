/* The seccomp filter with which a worker confines itself. */
#pragma once

#include "common/error.h"

#include <fcntl.h>
#include <sched.h>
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

#define CLONE_NAMESPACES                                                               \
	(CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | \
	 CLONE_NEWPID | CLONE_NEWNET)

/* clang-format off */

/* Rows for making TCP and UDP connections, and using them. */
#define ALLOWED_CONNECTIONS \
	ALLOWED_SOCKET(AF_INET, SOCK_STREAM), \
	ALLOWED_SOCKET(AF_INET, SOCK_DGRAM), \
	ALLOWED_SOCKET(AF_INET6, SOCK_STREAM), \
	ALLOWED_SOCKET(AF_INET6, SOCK_DGRAM), \
	{ SCMP_SYS(connect) }, \
	{ SCMP_SYS(getsockname) }, \
	{ SCMP_SYS(getsockopt) }, \
	{ SCMP_SYS(setsockopt) }, \
	{ SCMP_SYS(sendto) }, \
	{ SCMP_SYS(sendmsg) }, \
	{ SCMP_SYS(writev) }, \
	{ SCMP_SYS(recvfrom) }, \
	{ SCMP_SYS(recvmsg) }, \
	{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_GETFL }, \
	{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETFL }, \
	{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETFD }

/* Rows for starting, awaiting and ending threads. */
#define ALLOWED_BARE_THREADS \
	{ SCMP_SYS(clone), 0, CLONE_THREAD | CLONE_NAMESPACES, CLONE_THREAD }, \
	{ SCMP_SYS(futex) }, \
	{ SCMP_SYS(rseq) }, \
	{ SCMP_SYS(sched_getaffinity) }, \
	{ SCMP_SYS(set_robust_list) }, \
	{ SCMP_SYS(rt_sigprocmask) }, \
	{ SCMP_SYS(exit) }

/* The same, for threads that also sleep and handle signals. */
#define ALLOWED_THREADS \
	ALLOWED_BARE_THREADS, \
	{ SCMP_SYS(rt_sigaction) }, \
	{ SCMP_SYS(rt_sigreturn) }, \
	{ SCMP_SYS(clock_nanosleep) }

/* clang-format on */

/* Allows these, and besides only using open descriptors, memory that cannot run, and the clock. */
int allowlist_load(const struct allowed_call *calls, size_t count, struct error *err) must_check;
