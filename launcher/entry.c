/*
 * The first thing that runs. Everything about this process is the caller's choice: descriptors,
 * signals, timers, limits, scheduling, terminal and cgroup. None of it is kept but descriptor 3.
 */
#include "common/process.h"
#include "launcher/launcher.h"

#include <linux/ioprio.h>
#include <linux/securebits.h>
#include <signal.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>

#define NONE RLIM_INFINITY

/* The sandbox inherits these. Its cgroups bound processor time, memory and processes. */
static const struct rlimit limits[] = {
	[RLIMIT_CPU] = { NONE, NONE },
	[RLIMIT_FSIZE] = { NONE, NONE },
	[RLIMIT_DATA] = { NONE, NONE },
	[RLIMIT_STACK] = { 8 * MIB, NONE },
	[RLIMIT_CORE] = { 0, NONE },
	[RLIMIT_RSS] = { NONE, NONE },
	[RLIMIT_NPROC] = { NONE, NONE },
	[RLIMIT_NOFILE] = { 16384, 65536 },
	[RLIMIT_MEMLOCK] = { 8 * MIB, 8 * MIB },
	[RLIMIT_AS] = { NONE, NONE },
	[RLIMIT_LOCKS] = { NONE, NONE },
	[RLIMIT_SIGPENDING] = { 4096, 4096 },
	[RLIMIT_MSGQUEUE] = { 800 * KIB, 800 * KIB },
	[RLIMIT_NICE] = { 0, 0 },
	[RLIMIT_RTPRIO] = { 0, 0 },
	[RLIMIT_RTTIME] = { NONE, NONE },
};

static void check_channel(void)
{
	static const char usage[] =
		"cubby-launcher: the cubby command starts this; see cubby --help\n";
	int domain = 0, type = 0;
	socklen_t size = sizeof(int);

	if (getsockopt(CHANNEL_FD, SOL_SOCKET, SO_DOMAIN, &domain, &size) < 0 ||
	    domain != AF_UNIX || getsockopt(CHANNEL_FD, SOL_SOCKET, SO_TYPE, &type, &size) < 0 ||
	    type != SOCK_STREAM)
		_exit(seteuid(getuid()) < 0 || write(STDERR_FILENO, usage, sizeof usage - 1) ? 2
											     : 1);
}

/* With all three user ids root, the caller can no longer signal this process. */
static void become_root(struct caller *caller)
{
	caller->uid = getuid();
	caller->gid = getgid();
	caller->n_groups = must(getgroups(0, NULL), "read the caller's groups");
	caller->groups = must_allocate(calloc((size_t)caller->n_groups + 1, sizeof(gid_t)));
	must(getgroups(caller->n_groups, caller->groups), "read the caller's groups");
	if (geteuid() != 0)
		die(ERR_UNAVAILABLE,
		    "the launcher is not running as root: it is not setuid, or this "
		    "process may not gain privileges; run `cubby doctor`");
	must(process_become(0), "become root");
	/* From here capabilities go only when they are dropped, never with a change of id. */
	must(prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0), "keep capabilities");
}

static void reset_limits(void)
{
	for (unsigned resource = 0; resource < ARRAY_LEN(limits); resource++) {
		struct rlimit limit = { 0 };

		if (setrlimit(resource, &limits[resource]) == 0)
			continue;
		/* In some containers even root cannot raise a hard limit. */
		must(errno == EPERM ? getrlimit(resource, &limit) : -1, "reset a resource limit");
		if (limit.rlim_max > limits[resource].rlim_max)
			limit.rlim_max = limits[resource].rlim_max;
		limit.rlim_cur = limit.rlim_max < limits[resource].rlim_cur
					 ? limit.rlim_max
					 : limits[resource].rlim_cur;
		must(setrlimit(resource, &limit), "reset a resource limit");
	}
}

static void reset_inheritance(void)
{
	must(close_range(CHANNEL_FD + 1, ~0U, 0), "close inherited descriptors");
	reset_limits();
	for (int timer = ITIMER_REAL; timer <= ITIMER_PROF; timer++)
		must(setitimer(timer, &(struct itimerval){ 0 }, NULL), "stop inherited timers");
	must(process_reset_signals(), "reset signals");
	must(signal(SIGXFSZ, SIG_IGN) == SIG_ERR ? -1 : 0, "reset signals");
	/* Whoever reads the caller's output must not wait for a keeper that is clearing up. */
	must(close_range(STDIN_FILENO, STDERR_FILENO, 0), "close the standard streams");
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		must(open("/dev/null", O_RDWR), "open the null device");
	must(fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC), "protect the caller's channel");
	must(clearenv() ? -1 : chdir("/"), "leave the caller's surroundings");
	(void)umask(0);
	must(personality(PER_LINUX), "reset the personality");
	/* A real-time policy would escape the CPU limit. */
	must(sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 }), "reset scheduling");
	must(setpriority(PRIO_PROCESS, 0, 0), "reset scheduling");
	must(syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, IOPRIO_CLASS_NONE), "reset scheduling");
}

/*
 * Leaves the caller's terminal, which can signal root, and on cgroup v2 the caller's cgroup, which
 * its owner can freeze. Being born into a cgroup is a hundred times quicker than moving there.
 */
static void leave_caller(struct cgroups *cgroups)
{
	auto_close int keepers = cgroup_open_root(cgroups);

	if (keepers < 0 && setsid() >= 0)
		return;
	if (must(process_clone(0, keepers, NULL), "start the keeper") > 0)
		_exit(0);
	must(setsid(), "start a session");
}

void entry_take_over(struct sandbox *sandbox, bool expect_start)
{
	check_channel();
	become_root(&sandbox->caller);
	reset_inheritance();
	leave_caller(&sandbox->cgroups);
	if (expect_start)
		network_begin(sandbox);
	sandbox->proc = mount_new("proc", MOUNT_WRITABLE | MOUNT_ATTR_NOEXEC, "%s", "");
	/* A workload that cannot be killed would hang at its memory limit. Only lowering is
	 * refused. */
	if (fs_write_text(sandbox->proc, must_format("%d/oom_score_adj", getpid()), "0") < 0 &&
	    errno != EACCES)
		must(-1, "reset the out-of-memory score");
}
