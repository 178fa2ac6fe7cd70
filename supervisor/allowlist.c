#include "supervisor/allowlist.h"

#include <sys/mman.h>

static const struct allowed_call basics[] = {
	{ SCMP_SYS(read) },
	{ SCMP_SYS(pread64) },
	{ SCMP_SYS(write) },
	{ SCMP_SYS(close) },
	{ SCMP_SYS(poll) },
	{ SCMP_SYS(ppoll) },

	{ SCMP_SYS(brk) },
	{ SCMP_SYS(mmap), 2, PROT_EXEC, 0 },
	{ SCMP_SYS(mprotect), 2, PROT_EXEC, 0 },
	{ SCMP_SYS(mremap) },
	{ SCMP_SYS(munmap) },
	{ SCMP_SYS(madvise), 2, UINT32_MAX, MADV_DONTNEED },

	{ SCMP_SYS(clock_gettime) },
	{ SCMP_SYS(getrandom) },
	{ SCMP_SYS(restart_syscall) },
	{ SCMP_SYS(exit_group) },
};

static int add_rules(scmp_filter_ctx filter, const struct allowed_call *calls, size_t count)
{
	int result = 0;

	for (const struct allowed_call *row = calls; result == 0 && row < calls + count; row++) {
		struct scmp_arg_cmp tests[] = { { row->argument, SCMP_CMP_MASKED_EQ, row->mask,
						  row->value },
						row->also[0],
						row->also[1] };
		unsigned n_tests = (row->mask != 0) + (tests[1].op != 0) + (tests[2].op != 0);

		/* A call that this architecture lacks has a negative number. */
		if (row->call >= 0)
			result = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, row->call, n_tests,
							tests);
	}
	return result;
}

int allowlist_load(const struct allowed_call *calls, size_t count, struct error *err)
{
	/* ENOSYS makes the C library fall back from clone3, whose flags cannot be filtered. */
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
	int result = filter ? add_rules(filter, basics, ARRAY_LEN(basics)) : -ENOMEM;

	if (result == 0)
		result = add_rules(filter, calls, count);
	if (result == 0)
		result = seccomp_load(filter);
	seccomp_release(filter);
	if (result < 0)
		return fail(err, ERR_INTERNAL, "cannot filter system calls: %s", strerror(-result));
	return 0;
}
