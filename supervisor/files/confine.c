#include "supervisor/files/confine.h"

#include "common/caps.h"
#include "supervisor/allowlist.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* Every right up to REFER came by Landlock's second version. Truncating by path is filtered out. */
#define LANDLOCK_VERSION 2
#define ALL_RIGHTS ((LANDLOCK_ACCESS_FS_REFER << 1) - 1)
#define READING (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define MERGING                                                                                    \
	(READING | LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_REMOVE_FILE |                \
	 LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SYM | \
	 LANDLOCK_ACCESS_FS_REFER)

#define FILE_CAPS (CAP_BIT(CAP_DAC_OVERRIDE) | CAP_BIT(CAP_FOWNER))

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
	{ SCMP_SYS(fchmod), 1, S_ISUID | S_ISGID, 0 }, /* A lent folder is on the host. */
	{ SCMP_SYS(fchown) },
	{ SCMP_SYS(utimensat) },

	ALLOWED_BARE_THREADS,
	{ SCMP_SYS(getcpu) },
	{ SCMP_SYS(sched_setaffinity) },

	{ SCMP_SYS(clock_nanosleep) },
	{ SCMP_SYS(sysinfo) }, /* For qsort(). */
};

/* What the worker in a workspace needs besides, for lines and for calls on single files. */
static const struct allowed_call for_calls[] = {
	{ SCMP_SYS(recvmsg) },
	{ SCMP_SYS(sendmsg) },
	{ SCMP_SYS(shutdown) },
	{ SCMP_SYS(pipe2), 1, UINT32_MAX, O_CLOEXEC },
	{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETPIPE_SZ },
	{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETFL, { { 2, SCMP_CMP_EQ, O_NONBLOCK } } },

	{ SCMP_SYS(unlinkat), 2, UINT32_MAX, AT_REMOVEDIR },
	{ SCMP_SYS(sync_file_range) },
	{ SCMP_SYS(fsync) },
	{ SCMP_SYS(syncfs) },
	{ SCMP_SYS(flistxattr) },
	{ SCMP_SYS(fgetxattr) },
	{ SCMP_SYS(fsetxattr) },

	{ SCMP_SYS(inotify_init1) },
	{ SCMP_SYS(inotify_add_watch) },
	{ SCMP_SYS(inotify_rm_watch) },
	{ SCMP_SYS(unshare), 0, UINT64_MAX, CLONE_FS },
	{ SCMP_SYS(fchdir) },
	{ SCMP_SYS(chdir) },
};

/* What a copy needs besides. No folder of the host's is among its own, so any mode may be set. */
static const struct allowed_call for_copies[] = {
	{ SCMP_SYS(unlinkat), 2, UINT32_MAX, AT_REMOVEDIR },
	{ SCMP_SYS(mknodat) },
	{ SCMP_SYS(sendfile) },
	{ SCMP_SYS(fadvise64) },
	{ SCMP_SYS(fchmod) },
	{ SCMP_SYS(fchmodat) },
	{ SCMP_SYS(fchownat) },
	{ SCMP_SYS(flistxattr) },
	{ SCMP_SYS(fgetxattr) },
	{ SCMP_SYS(fsetxattr) },
};

static int restrict_paths(const struct frame_fds *folders, uint64_t rights)
{
	struct landlock_ruleset_attr handled = { .handled_access_fs = ALL_RIGHTS };
	auto_close int rules = -1;

	if (syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) <
	    LANDLOCK_VERSION)
		return 0;
	rules = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
	if (rules < 0)
		return -1;
	for (size_t i = 0; i < folders->count; i++) {
		struct landlock_path_beneath_attr rule = { rights, folders->fd[i] };

		if (syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0)
			return -1;
	}
	return (int)syscall(SYS_landlock_restrict_self, rules, 0);
}

/* The other folders lie outside the new root, which therefore does not stop their "..". */
static int enter_first(const struct frame_fds *folders, uint64_t caps, bool landlock,
		       struct error *err)
{
	if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || fchdir(folders->fd[0]) < 0 || chroot(".") < 0)
		return fail(err, ERR_INTERNAL, "cannot enter the workspace: %m");
	if (caps_keep_only(caps) < 0)
		return fail(err, ERR_INTERNAL, "cannot drop capabilities: %m");
	if (landlock && restrict_paths(folders, ALL_RIGHTS) < 0)
		return fail(err, ERR_INTERNAL, "cannot confine itself to its folders: %m");
	return 0;
}

int confine_to_workspace(const struct frame_fds *folders, struct error *err)
{
	struct allowed_call calls[ARRAY_LEN(allowed) + ARRAY_LEN(for_calls)];

	if (enter_first(folders, FILE_CAPS, folders->count > 1, err) < 0)
		return -1;
	memcpy(mempcpy(calls, allowed, sizeof allowed), for_calls, sizeof for_calls);
	return allowlist_load(calls, ARRAY_LEN(calls), err);
}

/* Whether it is at most one below the top of a volume whose mount is attached to nothing. */
static bool is_dead_end(int folder)
{
	struct stat host, own, top, above;

	return stat("/", &host) == 0 && fstat(folder, &own) == 0 && own.st_dev != host.st_dev &&
	       fstatat(folder, "..", &top, 0) == 0 && top.st_dev == own.st_dev &&
	       fstatat(folder, "../..", &above, 0) == 0 && above.st_dev == own.st_dev &&
	       above.st_ino == top.st_ino;
}

/*
 * At each call Landlock climbs to the top, which a deep enough tree turns into hours. It is needed
 * only where ".." leads out of the volumes.
 */
int confine_to_copy(const struct frame_fds *folders, struct error *err)
{
	struct allowed_call calls[ARRAY_LEN(allowed) + ARRAY_LEN(for_copies)];
	bool leads_out = false;

	for (size_t i = 0; i < folders->count; i++)
		leads_out |= !is_dead_end(folders->fd[i]);
	if (enter_first(folders, FILE_CAPS | CAP_BIT(CAP_CHOWN) | CAP_BIT(CAP_FSETID), leads_out,
			err) < 0)
		return -1;
	memcpy(mempcpy(calls, allowed, sizeof allowed), for_copies, sizeof for_copies);
	return allowlist_load(calls, ARRAY_LEN(calls), err);
}

static int confine_to_folder(const struct frame_fds *folders, uint64_t rights, struct error *err)
{
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || restrict_paths(folders, rights) < 0)
		return fail(err, ERR_INTERNAL, "cannot confine itself to the folder: %m");
	return allowlist_load(allowed, ARRAY_LEN(allowed), err);
}

int confine_to_source(const struct frame_fds *folders, struct error *err)
{
	return confine_to_folder(folders, READING, err);
}

int confine_to_destination(const struct frame_fds *folders, struct error *err)
{
	return confine_to_folder(folders, MERGING, err);
}
