/*
 * libseccomp compiles each table, with the check of the architecture, and the results are chained:
 * one program of its own cannot say "this call, except with these arguments".
 *
 * It would also spend an instruction or more on every call in an allow-list, and loading a program
 * takes time in proportion. Calls with one action mostly have neighbouring numbers, so `by_number`
 * becomes a binary search over those runs.
 */
#include "policy/compiler/bpf.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/mman.h>

#define MAX_NUMBER 512

/* Stands for "go on to the next table" until the programs are chained. */
#define UNDECIDED SCMP_ACT_ERRNO(999)

struct program {
	uint32_t arch;
	struct sock_filter code[BPF_MAXINSNS];
	size_t length;
};

struct run {
	uint32_t first, action;
};

/* Newer than libseccomp 2.5.4. Since Linux 5.1 a new call has one number everywhere. */
static const struct {
	const char *name;
	int number;
} recent[] = {
	{ "cachestat", 451 },	{ "fchmodat2", 452 },	  { "map_shadow_stack", 453 },
	{ "futex_wake", 454 },	{ "futex_wait", 455 },	  { "futex_requeue", 456 },
	{ "mseal", 462 },	{ "setxattrat", 463 },	  { "getxattrat", 464 },
	{ "listxattrat", 465 }, { "removexattrat", 466 }, { "open_tree_attr", 467 },
};

/* __NR_SCMP_ERROR for an unknown name, and another negative number if only `arch` lacks it. */
static int resolve(uint32_t arch, const char *name)
{
	for (size_t i = 0; i < ARRAY_LEN(recent); i++)
		if (streq(recent[i].name, name))
			return recent[i].number;
	return seccomp_syscall_resolve_name_arch(arch, name);
}

/* Calls `add` for each call of each rule. Like libseccomp, these return a negative errno. */
static int for_each_call(uint32_t arch, const struct bpf_rule *rules, void *target,
			 int (*add)(void *, const struct bpf_rule *, const char *name, int number))
{
	for (; rules->calls; rules++) {
		char name[32];
		int used = 0;

		for (const char *at = rules->calls; sscanf(at, "%31s%n", name, &used) == 1;
		     at += used) {
			int number = resolve(arch, name), result = 0;

			if (number == __NR_SCMP_ERROR || number >= MAX_NUMBER)
				return -ENOSYS;
			if (number >= 0 && (result = add(target, rules, name, number)) < 0)
				return result;
		}
	}
	return 0;
}

/* libseccomp takes the native number, whatever architecture it compiles for. */
static int add_rule(void *context, const struct bpf_rule *rule, const char *name, int number)
{
	unsigned count = 0;

	(void)number;
	while (count < ARRAY_LEN(rule->when) && rule->when[count].op)
		count++;
	return seccomp_rule_add_array(context, rule->action, resolve(SCMP_ARCH_NATIVE, name), count,
				      rule->when);
}

static int export_table(scmp_filter_ctx context, uint32_t arch, const struct bpf_rule *rules,
			int fd)
{
	int result = seccomp_arch_remove(context, SCMP_ARCH_NATIVE);

	if (result == 0)
		result = seccomp_arch_add(context, arch);
	if (result == 0)
		result = seccomp_attr_set(context, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
	if (result == 0)
		result = for_each_call(arch, rules, context, add_rule);
	return result == 0 ? seccomp_export_bpf(context, fd) : result;
}

static int append_table(struct program *program, const struct bpf_rule *rules)
{
	auto_close int fd = memfd_create("filter", MFD_CLOEXEC);
	scmp_filter_ctx context = fd < 0 ? NULL : seccomp_init(UNDECIDED);
	int result = context ? export_table(context, program->arch, rules, fd) : -errno;
	size_t start = program->length, room = (BPF_MAXINSNS - start) * sizeof *program->code;
	ssize_t size;

	seccomp_release(context);
	if (result < 0)
		return result;
	size = pread(fd, program->code + start, room, 0);
	if (size <= 0 || (size_t)size == room)
		return -E2BIG;
	program->length += (size_t)size / sizeof *program->code;
	for (size_t i = start; i < program->length; i++)
		if (program->code[i].code == (BPF_RET | BPF_K) && program->code[i].k == UNDECIDED)
			program->code[i] = (struct sock_filter)BPF_STMT(
				BPF_JMP | BPF_JA, (uint32_t)(program->length - i - 1));
	return 0;
}

static int set_action(void *actions, const struct bpf_rule *rule, const char *name, int number)
{
	(void)name;
	((uint32_t *)actions)[number] = rule->action;
	return 0;
}

/* Takes 2 * count - 1 instructions. */
static void append_search(struct program *program, const struct run *runs, size_t count)
{
	struct sock_filter *next = &program->code[program->length++];
	size_t half = count / 2;

	if (count == 1) {
		*next = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, runs->action);
		return;
	}
	*next = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, runs[half].first,
					     (uint8_t)(2 * half - 1), 0);
	append_search(program, runs, half);
	append_search(program, runs + half, count - half);
}

static int append_by_number(struct program *program, const struct bpf_filter *filter)
{
	uint32_t actions[MAX_NUMBER + 1]; /* The last stands for every higher number. */
	struct run runs[MAX_NUMBER + 1];
	size_t count = 0;
	int result = 0;

	for (size_t i = 0; i < ARRAY_LEN(actions); i++)
		actions[i] = filter->otherwise;
	if (filter->by_number)
		result = for_each_call(program->arch, filter->by_number, actions, set_action);
	for (uint32_t i = 0; i < ARRAY_LEN(actions); i++)
		if (i == 0 || actions[i] != actions[i - 1])
			runs[count++] = (struct run){ i, actions[i] };
	if (count > UINT8_MAX || program->length + 2 * count > BPF_MAXINSNS)
		return -E2BIG; /* A jump has eight bits. */
	program->code[program->length++] = (struct sock_filter)BPF_STMT(
		BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr));
	append_search(program, runs, count);
	return result;
}

int bpf_compile(struct arena *arena, uint32_t arch, const struct bpf_filter *filter,
		ProtobufCBinaryData *ret, struct error *err)
{
	struct program *program = arena_alloc(arena, sizeof *program);
	int result = 0;

	program->arch = arch;
	for (size_t i = 0; result == 0 && i < ARRAY_LEN(filter->tables) && filter->tables[i]; i++)
		result = append_table(program, filter->tables[i]);
	if (result == 0)
		result = append_by_number(program, filter);
	if (result < 0)
		return fail(err, ERR_INTERNAL, "compile a system call filter: %s",
			    strerror(-result));
	*ret = (ProtobufCBinaryData){ program->length * sizeof *program->code,
				      (uint8_t *)program->code };
	return 0;
}
