/*
 * The rules name calls, and the constants in them are the same on x86-64 and arm64.
 * The kernel reads only the low 32 bits of an int argument, so every test of one is masked.
 */
#include "policy/compiler/filters.h"

#include "policy/compiler/bpf.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/fscrypt.h>
#include <linux/fsverity.h>
#include <linux/netlink.h>
#include <linux/sched.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define ALLOW SCMP_ACT_ALLOW
#define REFUSE SCMP_ACT_ERRNO(EPERM)
#define ABSENT SCMP_ACT_ERRNO(ENOSYS)
#define PRETEND SCMP_ACT_ERRNO(0)

/* clang-format off */
#define MASKED(arg, mask, value) { arg, SCMP_CMP_MASKED_EQ, (uint32_t)(mask), value }
#define NOT_NULL(arg) { arg, SCMP_CMP_NE, 0, 0 }
/* clang-format on */
#define IS(arg, value) MASKED(arg, UINT32_MAX, value)
#define HAS(arg, bits) MASKED(arg, bits, bits)
#define LACKS(arg, bits) MASKED(arg, bits, 0)
#define TYPE_IS(type) MASKED(1, ~(SOCK_CLOEXEC | SOCK_NONBLOCK), type)

#define NAMESPACES                                                                     \
	(CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | \
	 CLONE_NEWPID | CLONE_NEWNET)
#define HARMLESS_PERSONALITY (PER_LINUX32 | UNAME26 | ADDR_NO_RANDOMIZE | ADDR_COMPAT_LAYOUT)

/* Linux 6.1's headers lack these, or clash with glibc's. */
#define O_NOTIFICATION_PIPE O_EXCL
#define TMPFILE_BIT (O_TMPFILE & ~O_DIRECTORY)
#define EXT4_IOC_MIGRATE _IO('f', 9)
#define EXT4_IOC_MOVE_EXT _IOWR('f', 15, char[40])
#define EXT4_IOC_SWAP_BOOT _IO('f', 17)

/* What these rules do not match is decided by number, below. */
static const struct bpf_rule by_argument[] = {
	{ "clone", ALLOW, { LACKS(0, NAMESPACES) } },
	{ "unshare", ALLOW, { LACKS(0, NAMESPACES | CLONE_NEWTIME) } },
	{ "personality", ALLOW, { LACKS(0, ~HARMLESS_PERSONALITY) } },
	{ "personality", ALLOW, { IS(0, UINT32_MAX) } }, /* Only asks. */
	{ "pipe2", REFUSE, { HAS(1, O_NOTIFICATION_PIPE) } },

	/* Typing into a terminal, and loading line disciplines. */
	{ "ioctl", REFUSE, { IS(1, TIOCSTI) } },
	{ "ioctl", REFUSE, { IS(1, TIOCLINUX) } },
	{ "ioctl", REFUSE, { IS(1, TIOCSETD) } },
	/* A file's owner may ask for these, which rearrange blocks or lock the host out of it. */
	{ "ioctl", REFUSE, { IS(1, EXT4_IOC_MIGRATE) } },
	{ "ioctl", REFUSE, { IS(1, EXT4_IOC_MOVE_EXT) } },
	{ "ioctl", REFUSE, { IS(1, EXT4_IOC_SWAP_BOOT) } },
	{ "ioctl", REFUSE, { IS(1, FS_IOC_ENABLE_VERITY) } },
	{ "ioctl", REFUSE, { IS(1, FS_IOC_SET_ENCRYPTION_POLICY) } },
	{ "ioctl", REFUSE, { IS(1, FS_IOC_ADD_ENCRYPTION_KEY) } },

	/* Types matter: SOCK_SEQPACKET with no protocol is SCTP, and SOCK_PACKET is AF_PACKET. */
	{ "socket socketpair", ALLOW, { IS(0, AF_UNIX) } },
	{ "socket", ALLOW, { IS(0, AF_NETLINK), IS(2, NETLINK_ROUTE) } },
	{ "socket", ALLOW, { IS(0, AF_INET), TYPE_IS(SOCK_STREAM), IS(2, 0) } },
	{ "socket", ALLOW, { IS(0, AF_INET), TYPE_IS(SOCK_STREAM), IS(2, IPPROTO_TCP) } },
	{ "socket", ALLOW, { IS(0, AF_INET), TYPE_IS(SOCK_DGRAM), IS(2, 0) } },
	{ "socket", ALLOW, { IS(0, AF_INET), TYPE_IS(SOCK_DGRAM), IS(2, IPPROTO_UDP) } },
	{ "socket", ALLOW, { IS(0, AF_INET6), TYPE_IS(SOCK_STREAM), IS(2, 0) } },
	{ "socket", ALLOW, { IS(0, AF_INET6), TYPE_IS(SOCK_STREAM), IS(2, IPPROTO_TCP) } },
	{ "socket", ALLOW, { IS(0, AF_INET6), TYPE_IS(SOCK_DGRAM), IS(2, 0) } },
	{ "socket", ALLOW, { IS(0, AF_INET6), TYPE_IS(SOCK_DGRAM), IS(2, IPPROTO_UDP) } },
	{ NULL },
};

/* The errors of a kernel built without the protocol or family, so that programs fall back. */
static const struct bpf_rule other_protocols[] = {
	{ "socket", SCMP_ACT_ERRNO(EPROTONOSUPPORT), { IS(0, AF_INET) } },
	{ "socket", SCMP_ACT_ERRNO(EPROTONOSUPPORT), { IS(0, AF_INET6) } },
	{ "socket", SCMP_ACT_ERRNO(EPROTONOSUPPORT), { IS(0, AF_NETLINK) } },
	{ NULL },
};

/*
 * A call that is not here looks absent. That is meant for io_uring, whose requests no filter
 * sees; for io_setup, which draws on one pool for the whole host; and for memfd_secret, which
 * keeps the host from hibernating.
 */
static const struct bpf_rule by_number[] = {
	/* Files */
	{ "access chdir chmod chown chroot creat faccessat faccessat2 fchdir fchmod fchmodat "
	  "fchmodat2 fchown fchownat fstat fstatfs futimesat getcwd getdents getdents64 lchown "
	  "link linkat lstat mkdir mkdirat mknod mknodat name_to_handle_at newfstatat open openat "
	  "openat2 readlink readlinkat rename renameat renameat2 rmdir stat statfs statx symlink "
	  "symlinkat truncate umask unlink unlinkat utime utimensat utimes "
	  "fgetxattr flistxattr fremovexattr fsetxattr getxattr getxattrat lgetxattr listxattr "
	  "listxattrat llistxattr lremovexattr lsetxattr removexattr removexattrat setxattr "
	  "setxattrat inotify_add_watch inotify_init inotify_init1 inotify_rm_watch",
	  ALLOW },
	/* Descriptors */
	{ "cachestat close close_range copy_file_range dup dup2 dup3 fadvise64 fallocate fcntl "
	  "fdatasync flock fsync ftruncate ioctl lseek pipe pipe2 pread64 preadv preadv2 pwrite64 "
	  "pwritev pwritev2 read readahead readv sendfile splice sync sync_file_range syncfs tee "
	  "vmsplice write writev epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 "
	  "epoll_wait eventfd eventfd2 poll ppoll pselect6 select",
	  ALLOW },
	/* Memory */
	{ "brk get_mempolicy madvise map_shadow_stack mbind membarrier memfd_create mincore mlock "
	  "mlock2 mlockall mmap mprotect mremap mseal msync munlock munlockall munmap pkey_alloc "
	  "pkey_free pkey_mprotect remap_file_pages set_mempolicy set_mempolicy_home_node",
	  ALLOW },
	/* Processes and threads. Init needs clone3; the next filter takes it from commands. */
	{ "arch_prctl clone3 execve execveat exit exit_group fork futex futex_requeue futex_wait "
	  "futex_waitv futex_wake get_robust_list getcpu getpgid getpgrp getpid getppid "
	  "getpriority getrandom getrlimit getrusage getsid gettid ioprio_get ioprio_set "
	  "pidfd_open prctl prlimit64 process_mrelease restart_syscall rseq "
	  "sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr "
	  "sched_getparam sched_getscheduler sched_rr_get_interval sched_setaffinity "
	  "sched_setattr sched_setparam sched_setscheduler sched_yield set_robust_list "
	  "set_tid_address setpgid setpriority setrlimit setsid sysinfo uname vfork wait4 waitid",
	  ALLOW },
	/* Debugging, which the kernel confines to a user's own processes */
	{ "kcmp pidfd_getfd process_madvise process_vm_readv process_vm_writev ptrace", ALLOW },
	/* Identity, and giving up rights */
	{ "capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid "
	  "setfsuid setgid setgroups setregid setresgid setresuid setreuid setuid "
	  "landlock_add_rule landlock_create_ruleset landlock_restrict_self seccomp",
	  ALLOW },
	/* Signals and time */
	{ "kill pause pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo "
	  "rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sigaltstack signalfd "
	  "signalfd4 tgkill tkill adjtimex alarm clock_adjtime clock_getres clock_gettime "
	  "clock_nanosleep getitimer gettimeofday nanosleep setitimer time timer_create "
	  "timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create "
	  "timerfd_gettime timerfd_settime times",
	  ALLOW },
	/* Sockets, System V and message queues */
	{ "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom "
	  "recvmmsg recvmsg sendmmsg sendmsg sendto setsockopt shutdown msgctl msgget msgrcv "
	  "msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget mq_getsetattr "
	  "mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink",
	  ALLOW },

	{ "socket socketpair", SCMP_ACT_ERRNO(EAFNOSUPPORT) },
	/* Namespaces and mounts */
	{ "clone unshare setns fsconfig fsmount fsopen fspick mount mount_setattr move_mount "
	  "open_tree open_tree_attr pivot_root umount2 setdomainname sethostname",
	  REFUSE },
	/* Parts of the kernel that are not namespaced, or that ordinary programs do without */
	{ "add_key keyctl request_key bpf fanotify_init fanotify_mark migrate_pages modify_ldt "
	  "move_pages open_by_handle_at perf_event_open personality userfaultfd",
	  REFUSE },
	/* Running the host */
	{ "acct clock_settime delete_module finit_module init_module ioperm iopl kexec_file_load "
	  "kexec_load quotactl quotactl_fd reboot settimeofday swapoff swapon syslog vhangup",
	  REFUSE },
	{ NULL },
};

/* Its flags are in memory, where no filter can see them. Libraries fall back to clone. */
static const struct bpf_rule command_rules[] = {
	{ "clone3", ABSENT },
	{ NULL },
};

/* The sandbox's own nosuid and nodev do not protect the host's view of a folder. */
static const struct bpf_rule host_writes_rules[] = {
	{ "chmod fchmod creat mknod", REFUSE, { HAS(1, S_ISUID) } },
	{ "chmod fchmod creat mknod", REFUSE, { HAS(1, S_ISGID) } },
	{ "fchmodat fchmodat2 mknodat", REFUSE, { HAS(2, S_ISUID) } },
	{ "fchmodat fchmodat2 mknodat", REFUSE, { HAS(2, S_ISGID) } },
	/* Without one of these flags the mode is whatever the register held. */
	{ "open", REFUSE, { HAS(1, O_CREAT), HAS(2, S_ISUID) } },
	{ "open", REFUSE, { HAS(1, O_CREAT), HAS(2, S_ISGID) } },
	{ "open", REFUSE, { HAS(1, TMPFILE_BIT), HAS(2, S_ISUID) } },
	{ "open", REFUSE, { HAS(1, TMPFILE_BIT), HAS(2, S_ISGID) } },
	{ "openat", REFUSE, { HAS(2, O_CREAT), HAS(3, S_ISUID) } },
	{ "openat", REFUSE, { HAS(2, O_CREAT), HAS(3, S_ISGID) } },
	{ "openat", REFUSE, { HAS(2, TMPFILE_BIT), HAS(3, S_ISUID) } },
	{ "openat", REFUSE, { HAS(2, TMPFILE_BIT), HAS(3, S_ISGID) } },
	{ "openat2", ABSENT },
	/* A whiteout is the device 0:0, and making one needs no capability. */
	{ "mknod", REFUSE, { MASKED(1, S_IFMT, S_IFCHR) } },
	{ "mknod", REFUSE, { MASKED(1, S_IFMT, S_IFBLK) } },
	{ "mknodat", REFUSE, { MASKED(2, S_IFMT, S_IFCHR) } },
	{ "mknodat", REFUSE, { MASKED(2, S_IFMT, S_IFBLK) } },
	{ "renameat2", REFUSE, { HAS(4, RENAME_WHITEOUT) } },
	{ NULL },
};

/*
 * Only a limit of exactly 1 keeps the kernel from piping a core to the host's handler, so the
 * launcher pins it there. Sanitizers die if lowering it fails.
 */
static const struct bpf_rule piped_cores_rules[] = {
	{ "setrlimit", PRETEND, { IS(0, RLIMIT_CORE) } },
	{ "prlimit64", PRETEND, { IS(1, RLIMIT_CORE), NOT_NULL(2) } },
	{ NULL },
};

int filters_compile(struct arena *arena, uint32_t arch, Filters *ret, struct error *err)
{
	const struct {
		struct bpf_filter filter;
		ProtobufCBinaryData *program;
	} all[] = {
		{ { { by_argument, other_protocols }, by_number, ABSENT }, &ret->sandbox },
		{ { { command_rules }, NULL, ALLOW }, &ret->command },
		{ { { host_writes_rules }, NULL, ALLOW }, &ret->host_writes },
		{ { { piped_cores_rules }, NULL, ALLOW }, &ret->piped_cores },
	};

	filters__init(ret);
	for (size_t i = 0; i < ARRAY_LEN(all); i++)
		if (bpf_compile(arena, arch, &all[i].filter, all[i].program, err) < 0)
			return -1;
	return 0;
}
