#include "supervisor/files/confine.h"

#include "common/caps.h"
#include "proto/frame.h"
#include "supervisor/allowlist.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* Every right up to REFER came by Landlock's second version. Truncating by path is filtered out. */
#define LANDLOCK_VERSION 2
#define ALL_RIGHTS ((LANDLOCK_ACCESS_FS_REFER << 1) - 1)
#define READING (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define MERGING                                                                                    \
	(READING | LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_REMOVE_FILE |                \
	 LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SYM | \
	 LANDLOCK_ACCESS_FS_REFER)

#define NAMESPACES                                                                     \
	(CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | \
	 CLONE_NEWPID | CLONE_NEWNET)

/* openat is missing on purpose: our own code uses openat2, so no library can open a planted file.
 */
static const struct allowed_call allowed[] = {
	{ SCMP_SYS(lseek) },
	{ SCMP_SYS(recvmsg), 0, UINT32_MAX, CHANNEL_FD },
	{ SCMP_SYS(sendmsg), 0, UINT32_MAX, CHANNEL_FD },
	{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_GETFL },
	{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETFD },
	{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_DUPFD_CLOEXEC },

	{ SCMP_SYS(openat2) },
	{ SCMP_SYS(fstat) },
	{ SCMP_SYS(newfstatat) },
	{ SCMP_SYS(getdents64) },
	{ SCMP_SYS(readlinkat) },
	{ SCMP_SYS(mkdirat) },
	{ SCMP_SYS(symlinkat) },
	{ SCMP_SYS(linkat) },
	{ SCMP_SYS(unlinkat), 2, AT_REMOVEDIR, 0 },
	{ SCMP_SYS(renameat) },
	{ SCMP_SYS(renameat2) },
	{ SCMP_SYS(ftruncate) },
	{ SCMP_SYS(fchmod) },
	{ SCMP_SYS(fchown) },
	{ SCMP_SYS(utimensat) },

	{ SCMP_SYS(clone), 0, CLONE_THREAD | NAMESPACES, CLONE_THREAD },
	{ SCMP_SYS(futex) },
	{ SCMP_SYS(rseq) },
	{ SCMP_SYS(set_robust_list) },
	{ SCMP_SYS(rt_sigprocmask) },
	{ SCMP_SYS(exit) },

	{ SCMP_SYS(clock_nanosleep) },
	{ SCMP_SYS(sysinfo) }, /* For qsort(). */
};

int confine_to_workspace(int folder, struct error *err)
{
	if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || fchdir(folder) < 0 || chroot(".") < 0)
		return fail(err, ERR_INTERNAL, "cannot enter the workspace: %m");
	if (caps_keep_only(CAP_BIT(CAP_DAC_OVERRIDE) | CAP_BIT(CAP_FOWNER)) < 0)
		return fail(err, ERR_INTERNAL, "cannot drop capabilities: %m");
	return allowlist_load(allowed, ARRAY_LEN(allowed), err);
}

static int restrict_paths(int folder, uint64_t rights)
{
	struct landlock_ruleset_attr handled = { .handled_access_fs = ALL_RIGHTS };
	struct landlock_path_beneath_attr rule = { .allowed_access = rights, .parent_fd = folder };
	auto_close int rules = -1;

	if (syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) <
	    LANDLOCK_VERSION)
		return 0;
	rules = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
	if (rules < 0 ||
	    syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0)
		return -1;
	return (int)syscall(SYS_landlock_restrict_self, rules, 0);
}

static int confine_to_folder(int folder, uint64_t rights, struct error *err)
{
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || restrict_paths(folder, rights) < 0)
		return fail(err, ERR_INTERNAL, "cannot confine itself to the folder: %m");
	return allowlist_load(allowed, ARRAY_LEN(allowed), err);
}

int confine_to_source(int folder, struct error *err)
{
	return confine_to_folder(folder, READING, err);
}

int confine_to_destination(int folder, struct error *err)
{
	return confine_to_folder(folder, MERGING, err);
}
