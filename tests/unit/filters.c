/* Runs the compiled filters in an evaluator, for x86-64 and arm64 whatever this host is. */
#include "policy/compiler/filters.h"
#include "policy/compiler/bpf.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#undef fail /* cmocka has its own. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#define ALLOW SECCOMP_RET_ALLOW
#define KILL SECCOMP_RET_KILL_PROCESS
#define ERROR(number) (SECCOMP_RET_ERRNO | (number))
#define X32_BIT 0x40000000
#define FCHMODAT2 452

static struct arena arena;
static Filters filters;
static uint32_t arch;

/* The kernel skips the filter for a call that it allows without looking at arguments. */
static bool read_arguments;

static uint32_t evaluate(ProtobufCBinaryData program, const struct seccomp_data *data)
{
	const struct sock_filter *code = (const struct sock_filter *)program.data;
	uint32_t a = 0;

	read_arguments = false;
	for (size_t pc = 0; pc < program.len / sizeof *code; pc++) {
		struct sock_filter op = code[pc];

		switch (op.code) {
		case BPF_LD | BPF_W | BPF_ABS:
			memcpy(&a, (const char *)data + op.k, sizeof a);
			read_arguments |= op.k > offsetof(struct seccomp_data, arch);
			break;
		case BPF_ALU | BPF_AND:
			a &= op.k;
			break;
		case BPF_JMP | BPF_JA:
			pc += op.k;
			break;
		case BPF_JMP | BPF_JEQ:
			pc += a == op.k ? op.jt : op.jf;
			break;
		case BPF_JMP | BPF_JGE:
			pc += a >= op.k ? op.jt : op.jf;
			break;
		case BPF_RET:
			return op.k;
		default:
			fail_msg("instruction %#x at %zu", op.code, pc);
		}
	}
	fail_msg("the program ran past its end");
	return 0;
}

static uint32_t by_number(ProtobufCBinaryData program, uint32_t from, uint32_t number)
{
	return evaluate(program, &(struct seccomp_data){ (int)number, from });
}

/* With each pattern in the arguments' high halves, which the kernel ignores in an int. */
static void expect_call(ProtobufCBinaryData program, uint32_t action, const char *name,
			const uint32_t args[6])
{
	static const uint64_t highs[] = { 0, 1, 0x80000000, 0xffffffff };
	int number = streq(name, "fchmodat2") ? FCHMODAT2
					      : seccomp_syscall_resolve_name_arch(arch, name);

	assert_true(number >= 0 ||
		    arch == SCMP_ARCH_AARCH64); /* It lacks open, chmod and others. */
	for (size_t i = 0; i < ARRAY_LEN(highs) && number >= 0; i++) {
		struct seccomp_data data = { number, arch };

		for (size_t j = 0; j < 6; j++)
			data.args[j] = highs[i] << 32 | args[j];
		if (evaluate(program, &data) != action)
			fail_msg("%s(%#llx, %#x, %#x, %#x) gave %#x, not %#x", name, data.args[0],
				 args[1], args[2], args[3], evaluate(program, &data), action);
	}
}

#define expect(filter, action, name, ...) \
	expect_call(filters.filter, action, name, (const uint32_t[6]){ __VA_ARGS__ })

static bool listed(const char *list, const char *name)
{
	return strstr(list, arena_printf(&arena, " %s ", name)) != NULL;
}

/* With all arguments zero. Written the other way round from the filter: as what is not allowed. */
static uint32_t action_for(uint32_t number)
{
	static const char refused[] =
		" keyctl add_key request_key bpf userfaultfd perf_event_open open_by_handle_at mount"
		" umount2 pivot_root fsopen fsconfig fsmount fspick move_mount open_tree"
		" mount_setattr setns init_module finit_module delete_module kexec_load"
		" kexec_file_load swapon swapoff reboot syslog quotactl quotactl_fd acct vhangup"
		" settimeofday clock_settime sethostname setdomainname iopl ioperm modify_ldt"
		" fanotify_init fanotify_mark migrate_pages move_pages ";
	static const char absent[] =
		" io_uring_setup io_uring_enter io_uring_register io_setup io_destroy io_submit"
		" io_cancel io_getevents io_pgetevents memfd_secret uselib ustat sysfs _sysctl"
		" create_module get_kernel_syms query_module nfsservctl getpmsg putpmsg afs_syscall"
		" tuxcall security vserver lookup_dcookie epoll_ctl_old epoll_wait_old"
		" set_thread_area get_thread_area uretprobe uprobe ";
	auto_free char *name = seccomp_syscall_resolve_num_arch(arch, (int)number);

	if (number > 450) /* Newer than Linux 6.1. */
		return number <= 456 || (number >= 462 && number <= 466) ? ALLOW
		       : number == 467					 ? ERROR(EPERM)
									 : ERROR(ENOSYS);
	if (!name || listed(absent, name))
		return ERROR(ENOSYS);
	if (listed(" socket socketpair ", name))
		return ERROR(EAFNOSUPPORT);
	return listed(refused, name) ? ERROR(EPERM) : ALLOW;
}

static void every_number(void **state)
{
	(void)state;
	for (uint32_t number = 0; number < 2048; number++) {
		auto_free char *name = seccomp_syscall_resolve_num_arch(arch, (int)number);
		uint32_t action = by_number(filters.sandbox, arch, number);

		if (action != action_for(number))
			fail_msg("call %u, %s, gave %#x", number, name ? name : "unknown", action);
		assert_int_equal(
			read_arguments,
			name && listed(" clone unshare personality pipe2 ioctl socket socketpair ",
				       name));
		assert_int_equal(by_number(filters.command, arch, number),
				 number == 435 ? ERROR(ENOSYS) : ALLOW);
		assert_int_equal(by_number(filters.host_writes, arch, number),
				 number == 437 ? ERROR(ENOSYS) : ALLOW);
		assert_int_equal(by_number(filters.piped_cores, arch, number), ALLOW);
	}
}

static void numbers_with_high_bits(void **state)
{
	(void)state;
	for (uint32_t number = 0; number < 1024; number++)
		for (uint32_t bit = 1U << 9; bit; bit <<= 1)
			assert_int_equal(
				by_number(filters.sandbox, arch, number | bit),
				arch == SCMP_ARCH_X86_64 && bit >= X32_BIT ? KILL : ERROR(ENOSYS));
	/* What a tracer sets to skip a call. */
	assert_int_equal(by_number(filters.sandbox, arch, UINT32_MAX), ERROR(ENOSYS));
}

static void other_architectures_are_killed(void **state)
{
	const ProtobufCBinaryData all[] = { filters.sandbox, filters.command, filters.host_writes,
					    filters.piped_cores };

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(all); i++)
		for (uint32_t number = 0; number < 512; number++)
			/* A machine's ELF number, under the two bits for width and byte order. */
			for (uint32_t kind = 0; kind < 4 * 260; kind++) {
				uint32_t other = kind % 4 << 30 | kind / 4;

				if (other != arch)
					assert_int_equal(by_number(all[i], other, number), KILL);
			}
}

static void namespaces(void **state)
{
	const uint32_t spaces = 0x7e020000;

	(void)state;
	for (uint32_t bit = 1; bit; bit <<= 1) {
		expect(sandbox, bit & spaces ? ERROR(EPERM) : ALLOW, "clone", bit | CLONE_VM | 17);
		expect(sandbox, bit & (spaces | CLONE_NEWTIME) ? ERROR(EPERM) : ALLOW, "unshare",
		       bit);
	}
}

static void ioctls(void **state)
{
	static const uint32_t refused[] = { 0x5412, 0x541c,	0x5423,	    0x6609,    0xc028660f,
					    0x6611, 0x40806685, 0x800c6613, 0xc0506617 };

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(refused); i++)
		expect(sandbox, ERROR(EPERM), "ioctl", 0, refused[i]);
	for (uint32_t request = 0x5400; request < 0x5460; request++)
		if (request != 0x5412 && request != 0x541c && request != 0x5423)
			expect(sandbox, ALLOW, "ioctl", 0, request);
	expect(sandbox, ALLOW, "ioctl", 0, 0x40049409); /* FICLONE, which cp tries first. */
}

static void pipes_and_personalities(void **state)
{
	(void)state;
	expect(sandbox, ALLOW, "pipe2", 0, O_CLOEXEC | O_NONBLOCK);
	expect(sandbox, ERROR(EPERM), "pipe2", 0, O_CLOEXEC | O_EXCL);
	expect(sandbox, ALLOW, "personality", UINT32_MAX);
	for (uint32_t bit = 1; bit; bit <<= 1)
		expect(sandbox, bit & 0x260008 ? ALLOW : ERROR(EPERM), "personality", bit);
}

static uint32_t socket_action(uint32_t family, uint32_t type, uint32_t protocol)
{
	bool tcp = type == SOCK_STREAM && (protocol == 0 || protocol == IPPROTO_TCP);
	bool udp = type == SOCK_DGRAM && (protocol == 0 || protocol == IPPROTO_UDP);

	if (family == AF_INET || family == AF_INET6)
		return tcp || udp ? ALLOW : ERROR(EPROTONOSUPPORT);
	if (family == AF_NETLINK)
		return protocol == 0 ? ALLOW : ERROR(EPROTONOSUPPORT);
	return family == AF_UNIX ? ALLOW : ERROR(EAFNOSUPPORT);
}

static void sockets(void **state)
{
	static const uint32_t protocols[] = { 0, 1, 6, 9, 12, 17, 58, 132, 136, 255, 256, 262 };

	(void)state;
	for (uint32_t family = 0; family < 64; family++)
		for (uint32_t type = 0; type < 12; type++)
			for (size_t i = 0; i < ARRAY_LEN(protocols); i++) {
				uint32_t action = socket_action(family, type, protocols[i]);

				expect(sandbox, action, "socket", family, type, protocols[i]);
				expect(sandbox, action, "socket", family,
				       type | SOCK_CLOEXEC | SOCK_NONBLOCK, protocols[i]);
				expect(sandbox, family == AF_UNIX ? ALLOW : ERROR(EAFNOSUPPORT),
				       "socketpair", family, type, protocols[i]);
			}
}

static void privileged_modes_and_devices(void **state)
{
	const uint32_t tmpfile = 020000000, any = UINT32_MAX;

	(void)state;
	for (uint32_t mode = 0777; mode <= 0177777; mode += 01000) {
		uint32_t action = mode & (S_ISUID | S_ISGID) ? ERROR(EPERM) : ALLOW;
		uint32_t node = S_ISCHR(mode) || S_ISBLK(mode) ? ERROR(EPERM) : action;

		expect(host_writes, action, "chmod", any, mode, any);
		expect(host_writes, action, "fchmod", any, mode, any);
		expect(host_writes, action, "creat", any, mode, any);
		expect(host_writes, action, "fchmodat", any, any, mode, any);
		expect(host_writes, action, "fchmodat2", any, any, mode, any);
		expect(host_writes, action, "open", any, O_CREAT | O_WRONLY, mode);
		expect(host_writes, action, "open", any, tmpfile | O_RDWR, mode);
		expect(host_writes, ALLOW, "open", any, O_RDWR | O_TRUNC | O_DIRECTORY, mode);
		expect(host_writes, action, "openat", any, any, O_CREAT | O_WRONLY, mode);
		expect(host_writes, action, "openat", any, any, tmpfile | O_RDWR, mode);
		expect(host_writes, ALLOW, "openat", any, any, O_RDWR | O_TRUNC | O_DIRECTORY,
		       mode);
		expect(host_writes, node, "mknod", any, mode);
		expect(host_writes, node, "mknodat", any, any, mode);
	}
	for (uint32_t flags = 0; flags < 8; flags++)
		expect(host_writes, flags & RENAME_WHITEOUT ? ERROR(EPERM) : ALLOW, "renameat2",
		       any, any, any, any, flags);
}

static void core_limit(void **state)
{
	struct seccomp_data call = { seccomp_syscall_resolve_name_arch(arch, "prlimit64"), arch,
				     .args = { 0, RLIMIT_CORE, 0, 0x1000 } };

	(void)state;
	for (uint32_t limit = 0; limit < RLIMIT_NLIMITS; limit++) {
		uint32_t action = limit == RLIMIT_CORE ? ERROR(0) : ALLOW;

		expect(piped_cores, action, "setrlimit", limit, 0x1000);
		expect(piped_cores, action, "prlimit64", 0, limit, 0x1000);
	}
	assert_int_equal(evaluate(filters.piped_cores, &call), ALLOW);
	call.args[2] = UINT64_C(1) << 32; /* A pointer's high half does count. */
	assert_int_equal(evaluate(filters.piped_cores, &call), ERROR(0));
}

/* Each instruction adds to the time of every start. */
static void programs_stay_short(void **state)
{
	(void)state;
	assert_in_range(filters.sandbox.len / sizeof(struct sock_filter), 1, 320);
	assert_in_range(filters.command.len / sizeof(struct sock_filter), 1, 16);
}

static void a_misspelt_call_is_an_error(void **state)
{
	static const struct bpf_rule good[] = { { "read", ALLOW }, { NULL } };
	static const struct bpf_rule bad[] = { { "read wriet", ALLOW }, { NULL } };
	ProtobufCBinaryData program;
	struct error err;

	(void)state;
	assert_int_equal(
		bpf_compile(&arena, arch, &(struct bpf_filter){ { good }, good }, &program, &err),
		0);
	assert_int_equal(
		bpf_compile(&arena, arch, &(struct bpf_filter){ { bad }, good }, &program, &err),
		-1);
	assert_int_equal(
		bpf_compile(&arena, arch, &(struct bpf_filter){ { good }, bad }, &program, &err),
		-1);
}

static bool load(ProtobufCBinaryData program)
{
	struct sock_fprog loaded = { (unsigned short)(program.len / sizeof(struct sock_filter)),
				     (struct sock_filter *)program.data };

	return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &loaded) == 0;
}

/* Without the filters, these harmless calls give EINVAL, EBADF or EFAULT. */
static bool stacked_filters_answer(void)
{
	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && load(filters.sandbox) &&
	       syscall(SYS_setns, -1, 0) < 0 && errno == EPERM &&
	       syscall(SYS_clone3, NULL, 0) < 0 && errno == EINVAL && load(filters.command) &&
	       syscall(SYS_clone3, NULL, 0) < 0 && errno == ENOSYS && load(filters.host_writes) &&
	       fchmod(-1, 04755) < 0 && errno == EPERM && fchmod(-1, 0755) < 0 && errno == EBADF &&
	       load(filters.piped_cores) && syscall(SYS_prlimit64, 0, RLIMIT_CORE, 1, 0) == 0;
}

static void the_kernel_agrees(void **state)
{
	int status = -1;
	pid_t child = fork();

	(void)state;
	if (child == 0)
		_exit(!stacked_filters_answer());
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static int compile(void **state)
{
	struct error err;

	(void)state;
	return filters_compile(&arena, arch, &filters, &err);
}

int main(void)
{
	const struct CMUnitTest evaluated[] = {
		cmocka_unit_test(every_number),
		cmocka_unit_test(numbers_with_high_bits),
		cmocka_unit_test(other_architectures_are_killed),
		cmocka_unit_test(namespaces),
		cmocka_unit_test(ioctls),
		cmocka_unit_test(pipes_and_personalities),
		cmocka_unit_test(sockets),
		cmocka_unit_test(privileged_modes_and_devices),
		cmocka_unit_test(core_limit),
		cmocka_unit_test(programs_stay_short),
		cmocka_unit_test(a_misspelt_call_is_an_error),
	};
	const struct CMUnitTest loaded[] = { cmocka_unit_test(the_kernel_agrees) };
	int failed;

	arch = SCMP_ARCH_X86_64;
	failed = cmocka_run_group_tests_name("x86-64", evaluated, compile, NULL);
	arch = SCMP_ARCH_AARCH64;
	failed += cmocka_run_group_tests_name("arm64", evaluated, compile, NULL);
	arch = SCMP_ARCH_NATIVE;
	failed += cmocka_run_group_tests_name("this host", loaded, compile, NULL);
	arena_done(&arena);
	return failed;
}
