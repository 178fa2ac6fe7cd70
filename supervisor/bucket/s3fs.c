#include "supervisor/bucket/s3fs.h"

#include "common/caps.h"
#include "common/paths.h"
#include "common/process.h"
#include "proto/frame.h"
#include "proto/remote.pb-c.h"

#include "supervisor/allowlist.h"
#include "supervisor/bucket/request.h"

#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define STACK (512 * KIB) /* It has a thread for each request, and stacks count as data. */

/*
 * The listener's side keeps time and tries again, so s3fs is patient, and repeats only what that
 * asks it to. A copy says nothing until it is done, so it goes in parts that are soon done.
 */
#define OPTIONS                                                                            \
	"url=http://127.0.0.1,use_path_request_style,sigv4,tmpdir=/spool,allow_other,"     \
	"retries=3,readwrite_timeout=120,singlepart_copy_limit=64,multipart_copy_size=64," \
	"attr_timeout=0,stat_cache_expire=1,max_stat_cache_size=20000,max_dirty_data=-1,"  \
	"complement_stat,big_writes,uid=%u,gid=%u"

static char *const environment[] = { "LD_PRELOAD=/shim.so", "AWSACCESSKEYID=none",
				     "AWSSECRETACCESSKEY=none", NULL };

static const char *const folders[] = { "dev", "etc", "mnt", "spool", "usr" };

/* All that it sees of the host. What a host lacks is left out. */
static const struct {
	const char *source, *target;
} lent[] = {
	{ S3FS_PATH, "s3fs" },
	{ LIBEXEC_DIR "/cubby-s3fs.so", "shim.so" },
	{ "/lib", "lib" },
	{ "/lib64", "lib64" },
	{ "/usr/lib", "usr/lib" },
	{ "/usr/lib64", "usr/lib64" },
	{ "/etc/ld.so.cache", "etc/ld.so.cache" },
	{ "/etc/mime.types", "etc/mime.types" },
	{ "/dev/null", "dev/fuse" },
};

/* No process, no socket but TCP, and nothing that names another process or changes a folder. */
static const struct allowed_call allowed[] = {
	{ SCMP_SYS(execve) },
	{ SCMP_SYS(mmap) },
	{ SCMP_SYS(mprotect) },
	{ SCMP_SYS(arch_prctl) },
	{ SCMP_SYS(set_tid_address) },
	{ SCMP_SYS(prlimit64), 0, UINT32_MAX, 0 },
	{ SCMP_SYS(getpid) },
	{ SCMP_SYS(getuid) },
	{ SCMP_SYS(geteuid) },
	{ SCMP_SYS(getgid) },
	{ SCMP_SYS(getegid) },
	{ SCMP_SYS(umask) },
	{ SCMP_SYS(sysinfo) },

	{ SCMP_SYS(openat) },
	{ SCMP_SYS(stat) },
	{ SCMP_SYS(lstat) },
	{ SCMP_SYS(fstat) },
	{ SCMP_SYS(newfstatat) },
	{ SCMP_SYS(statfs) },
	{ SCMP_SYS(getdents64) },
	{ SCMP_SYS(readlink) },
	{ SCMP_SYS(readlinkat) },
	{ SCMP_SYS(unlink) },
	{ SCMP_SYS(unlinkat) },
	{ SCMP_SYS(lseek) },
	{ SCMP_SYS(pwrite64) },
	{ SCMP_SYS(writev) },
	{ SCMP_SYS(ftruncate) },
	{ SCMP_SYS(fallocate) },
	{ SCMP_SYS(utimensat) },
	{ SCMP_SYS(dup) },
	{ SCMP_SYS(dup2) },
	{ SCMP_SYS(dup3) },
	{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_GETFD },
	{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETFD },
	{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_GETFL },
	{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETFL },

	ALLOWED_SOCKET(AF_INET, SOCK_STREAM),
	{ SCMP_SYS(socket), 0, UINT32_MAX, AF_INET, { { 2, SCMP_CMP_EQ, IPPROTO_TCP } } },
	{ SCMP_SYS(connect) },
	{ SCMP_SYS(getsockname) },
	{ SCMP_SYS(getpeername) },
	{ SCMP_SYS(getsockopt) },
	{ SCMP_SYS(setsockopt), 1, UINT32_MAX, IPPROTO_TCP },
	{ SCMP_SYS(sendto) },
	{ SCMP_SYS(recvfrom) },

	ALLOWED_THREADS,
	{ SCMP_SYS(gettimeofday) },
	{ SCMP_SYS(time) },
};

/* Steps of the child, which set errno */

static int listen_on_loopback(void)
{
	const struct sockaddr_in address = { AF_INET, htons(80), { htonl(INADDR_LOOPBACK) } };
	struct ifreq up = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	auto_close int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (listener < 0 || ioctl(listener, SIOCSIFFLAGS, &up) < 0 ||
	    bind(listener, (const struct sockaddr *)&address, sizeof address) < 0 ||
	    listen(listener, SOMAXCONN) < 0)
		return -1;
	return take_fd(&listener);
}

/* It lies on top of the old root, at which absolute paths still start. */
static int enter_empty_folder(void)
{
	auto_close int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
	auto_close int root = -1;

	if (context < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
	    fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return -1;
	root = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NODEV);
	if (root < 0 || move_mount(root, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return -1;
	return fchdir(root);
}

static int lend(const char *source, const char *target)
{
	struct stat status;

	if (stat(source, &status) < 0)
		return errno == ENOENT ? 0 : -1;
	if ((S_ISDIR(status.st_mode) ? mkdir(target, 0700) : mknod(target, S_IFREG, 0)) < 0)
		return -1;
	return mount(source, target, NULL, MS_BIND | MS_REC, NULL);
}

static int restrict_mounts(const char *path, uint64_t attributes)
{
	struct mount_attr change = { .attr_set = attributes | MOUNT_ATTR_NOSUID };

	return mount_setattr(AT_FDCWD, path, AT_RECURSIVE, &change, sizeof change);
}

static int build_root(int spool)
{
	if (enter_empty_folder() < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_LEN(folders); i++)
		if (mkdir(folders[i], 0700) < 0)
			return -1;
	for (size_t i = 0; i < ARRAY_LEN(lent); i++)
		if (lend(lent[i].source, lent[i].target) < 0)
			return -1;
	if (restrict_mounts(".", MOUNT_ATTR_RDONLY) < 0 ||
	    move_mount(spool, "", AT_FDCWD, "spool", MOVE_MOUNT_F_EMPTY_PATH) < 0 ||
	    restrict_mounts("spool", MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC) < 0 ||
	    syscall(SYS_pivot_root, ".", ".") < 0)
		return -1;
	return umount2(".", MNT_DETACH);
}

/* The listener is sent last: that fails if the parent died before its death could be signalled. */
static int confine(const struct s3fs_plan *plan, int parent)
{
	const BucketVerdict nothing = BUCKET_VERDICT__INIT;
	struct frame_fds listener = { 1, { listen_on_loopback() } };

	if (listener.fd[0] < 0 || build_root(plan->spool) < 0 || caps_keep_only(0) < 0 ||
	    setrlimit(RLIMIT_STACK, &(struct rlimit){ STACK, STACK }) < 0 ||
	    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0 ||
	    frame_send(parent, &nothing.base, &listener, NO_DEADLINE) < 0 ||
	    dup2(plan->fuse, S3FS_FUSE_FD) < 0)
		return -1;
	return close_range(S3FS_FUSE_FD + 1, ~0U, 0);
}

static _Noreturn void become_s3fs(const struct s3fs_plan *plan, int parent)
{
	char source[sizeof S3_ALIAS ":/" + S3_MAX_KEY], options[sizeof OPTIONS + 20];
	char *const arguments[] = { "s3fs", source, "/mnt", "-f", "-o", options, NULL };
	struct error err;

	(void)snprintf(source, sizeof source, S3_ALIAS "%s%s", *plan->prefix ? ":/" : "",
		       plan->prefix);
	(void)snprintf(options, sizeof options, OPTIONS, plan->owner, plan->owner);
	if (confine(plan, parent) == 0 && allowlist_load(allowed, ARRAY_LEN(allowed), &err) == 0)
		(void)execve("/s3fs", arguments, environment);
	perror("cubby-bucket: cannot run s3fs");
	_exit(1);
}

int s3fs_start(const struct s3fs_plan *plan, struct s3fs *ret, struct error *err)
{
	const uint64_t apart = CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNET;
	auto_message BucketVerdict *nothing = NULL;
	auto_fds struct frame_fds listener = { 0 };
	auto_close int ours = -1, theirs = -1, pidfd = -1;
	int pair[2];
	pid_t child;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return fail(err, ERR_INTERNAL, "cannot start s3fs: %m");
	ours = pair[0];
	theirs = pair[1];
	child = process_clone(apart, -1, &pidfd);
	if (child < 0)
		return fail(err, ERR_INTERNAL, "cannot start s3fs: %m");
	close_owned(child == 0 ? &ours : &theirs);
	if (child == 0)
		become_s3fs(plan, theirs);
	nothing = frame_receive(ours, &bucket_verdict__descriptor, 0, &listener, NO_DEADLINE);
	if (!nothing || listener.count != 1)
		return fail(err, ERR_INTERNAL, "cannot confine s3fs");
	*ret = (struct s3fs){ take_fd(&pidfd), take_fd(&listener.fd[0]) };
	return 0;
}
