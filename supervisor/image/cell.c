#include "supervisor/image/cell.h"

#include "common/caps.h"
#include "common/fs.h"
#include "common/process.h"
#include "supervisor/allowlist.h"
#include "supervisor/cli/progress.h"
#include "supervisor/files/charset.h"
#include "supervisor/files/digest.h"
#include "supervisor/image/image.h"

#include <linux/securebits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define TICK_MS 200
#define ANSWER_MS 60000 /* For the rest of one that has begun. */

static int userns = -1;
static volatile sig_atomic_t interruption;

/* Each role has the calls up to one of the marks. As in the files worker, openat is missing. */
static const struct allowed_call calls[] = {
	{ SCMP_SYS(lseek) },
	{ SCMP_SYS(sendmsg) },
	ALLOWED_BARE_THREADS,
	{ SCMP_SYS(getcpu) },
#define DECODING (3 + ARRAY_LEN(((struct allowed_call[]){ ALLOWED_BARE_THREADS })))
	{ SCMP_SYS(openat2) },
	{ SCMP_SYS(fstat) },
	{ SCMP_SYS(newfstatat) },
	{ SCMP_SYS(getdents64) },
	{ SCMP_SYS(readlinkat) },
	{ SCMP_SYS(fgetxattr) },
	{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_GETFL },
	{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETFD },
	{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_DUPFD_CLOEXEC },
	{ SCMP_SYS(sysinfo) }, /* For qsort(). */
#define READING (DECODING + 10)
	{ SCMP_SYS(mkdirat) },
	{ SCMP_SYS(symlinkat) },
	{ SCMP_SYS(linkat) },
	{ SCMP_SYS(unlinkat) },
	{ SCMP_SYS(ftruncate) },
	{ SCMP_SYS(fchmod), 1, S_ISUID, 0 },
	{ SCMP_SYS(fchownat) },
	{ SCMP_SYS(utimensat) },
	{ SCMP_SYS(mknodat), 2, UINT32_MAX, S_IFCHR, { { 3, SCMP_CMP_EQ, 0 } } }, /* A whiteout. */
	{ SCMP_SYS(fsetxattr), 3, UINT64_MAX, 1 },
};

#define OWNING (CAP_BIT(CAP_DAC_OVERRIDE) | CAP_BIT(CAP_CHOWN) | CAP_BIT(CAP_FOWNER))

static const struct role {
	bool mapped; /* It is root in the namespace, and sees layers through an idmapped mount. */
	uint64_t caps;
	size_t n_calls;
} roles[] = {
	[CELL_DECODER] = { false, 0, DECODING },
	[CELL_SOURCE] = { false, CAP_BIT(CAP_DAC_READ_SEARCH), READING },
	[CELL_READER] = { true, CAP_BIT(CAP_DAC_READ_SEARCH), READING },
	[CELL_WRITER] = { true, OWNING | CAP_BIT(CAP_FSETID), ARRAY_LEN(calls) },
};

static const struct {
	int resource;
	rlim_t value;
} limits[] = {
	{ RLIMIT_AS, 4 * GIB },
	{ RLIMIT_CPU, 3600 },
	{ RLIMIT_FSIZE, IMAGE_MAX_SIZE },
	{ RLIMIT_CORE, 0 },
};

static void on_signal(int number)
{
	interruption = number;
}

int cell_interruption(void)
{
	return interruption;
}

static int catch_signals(void)
{
	static const int numbers[] = { SIGINT, SIGTERM, SIGHUP };
	const struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART };
	struct sigaction before;

	for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
		if (sigaction(numbers[i], NULL, &before) < 0 ||
		    (before.sa_handler != SIG_IGN && sigaction(numbers[i], &action, NULL) < 0))
			return -1;
	return 0;
}

/* The child exits at once. Until it is reaped, /proc still leads to its namespace. */
static int make_namespace(void)
{
	pid_t child = process_clone(CLONE_NEWUSER, -1, NULL);
	auto_close int dir = -1;
	char path[32];

	if (child == 0)
		_exit(0);
	if (child < 0)
		return -1;
	(void)snprintf(path, sizeof path, "/proc/%d", child);
	dir = open(path, O_PATH | O_CLOEXEC);
	if (dir >= 0 && fs_write_text(dir, "uid_map", "0 %u %u", CELL_FIRST_ID, IMAGE_IDS) == 0 &&
	    fs_write_text(dir, "gid_map", "0 %u %u", CELL_FIRST_ID, IMAGE_IDS) == 0)
		userns = openat(dir, "ns/user", O_RDONLY | O_CLOEXEC);
	return waitpid(child, NULL, 0) < 0 ? -1 : userns;
}

/* A writer holds several descriptors for each layer, and the usual soft limit is 1024. */
static int allow_descriptors(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
		return -1;
	limit.rlim_cur = limit.rlim_max;
	return setrlimit(RLIMIT_NOFILE, &limit);
}

int cell_prepare(struct error *err)
{
	if (catch_signals() < 0 || allow_descriptors() < 0 || make_namespace() < 0)
		return fail(err, ERR_UNAVAILABLE,
			    "cannot make a user namespace: %m; run `cubby doctor`");
	file_digest_prepare();
	return charset_load(err);
}

int cell_mount(int folder, enum cell_role role)
{
	auto_close int tree =
		open_tree(folder, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	struct mount_attr attributes = {
		.attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC |
			    (role == CELL_WRITER ? 0 : MOUNT_ATTR_RDONLY) |
			    (roles[role].mapped ? MOUNT_ATTR_IDMAP : 0),
		.propagation = MS_PRIVATE,
		.userns_fd = roles[role].mapped ? (uint64_t)userns : 0,
	};

	if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH, &attributes, sizeof attributes) < 0)
		return -1;
	return take_fd(&tree);
}

int cell_follow_parent(int lifeline)
{
	if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0)
		return -1;
	return poll(&(struct pollfd){ .fd = lifeline }, 1, 0) == 0 ? 0 : -1;
}

static int close_others(const struct cell_task *task, int channel)
{
	for (int from = 0;;) {
		int kept = INT_MAX;

		for (size_t i = 0; i < task->n_fds + 2; i++) {
			int fd = i == 0 ? channel : i == 1 ? task->root : task->fds[i - 2];

			if (fd >= from && fd < kept)
				kept = fd;
		}
		if (kept > from && close_range((unsigned)from, (unsigned)kept - 1, 0) < 0)
			return -1;
		if (kept == INT_MAX)
			return 0;
		from = kept + 1;
	}
}

static int apply_limits(void)
{
	struct rlimit limit;

	for (size_t i = 0; i < ARRAY_LEN(limits); i++) {
		if (getrlimit(limits[i].resource, &limit) < 0)
			return -1;
		limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_cur, limits[i].value);
		if (setrlimit(limits[i].resource, &limit) < 0)
			return -1;
	}
	return 0;
}

static int confine(const struct cell_task *task, int channel, struct error *err)
{
	const struct role *role = &roles[task->role];
	sigset_t all;

	/* The admin's variables may hold secrets, which a fault could copy into the image. */
	for (char **variable = environ; *variable; variable++)
		explicit_bzero(*variable, strlen(*variable));
	(void)umask(0);
	(void)sigfillset(&all);
	if (sigprocmask(SIG_SETMASK, &all, NULL) < 0 || apply_limits() < 0 ||
	    fchdir(task->root) < 0 || (role->mapped && setns(userns, CLONE_NEWUSER) < 0) ||
	    close_others(task, channel) < 0 ||
	    prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0) < 0 ||
	    process_become(role->mapped ? 0 : CELL_READER_ID) < 0 || chroot(".") < 0 ||
	    caps_keep_only(role->caps) < 0 || cell_follow_parent(channel) < 0)
		return fail(err, ERR_INTERNAL, "cannot confine the import: %m");
	return allowlist_load(calls, role->n_calls, err);
}

static _Noreturn void serve(const struct cell_task *task, int channel)
{
	struct job job = { .channel = channel };
	struct error err;
	bool failed = confine(task, channel, &err) < 0 || task->run(&job, task->context, &err) < 0;

	_exit(job_finish(&job, failed ? &err : NULL) < 0);
}

int cell_start(struct cell *cell, const struct cell_task *task, struct error *err)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot make a socket: %m");
	cell->channel = ends[0];
	cell->pid = fork();
	if (cell->pid == 0)
		serve(task, ends[1]);
	close_owned(&ends[1]);
	return cell->pid < 0 ? fail(err, ERR_UNAVAILABLE, "cannot start a process: %m") : 0;
}

int cell_poll(struct pollfd *events, size_t count, struct error *err)
{
	if (poll(events, count, TICK_MS) < 0 && errno != EINTR)
		return fail(err, ERR_INTERNAL, "cannot wait for the import: %m");
	return interruption ? fail(err, ERR_UNAVAILABLE, "it was interrupted") : 0;
}

int cell_hear(struct cell *cell, struct error *err)
{
	struct pollfd event = { cell->channel, POLLIN };
	auto_fds struct frame_fds fds = { 0 };
	auto_message FilesReply *reply = NULL;

	if (cell_poll(&event, 1, err) < 0)
		return -1;
	if (!event.revents)
		return 0;
	reply = frame_receive(cell->channel, &files_reply__descriptor, MIB, &fds,
			      deadline_in(ANSWER_MS));
	if (!reply)
		return fail(err, ERR_INTERNAL, "the process that was reading it died");
	if (fds.count > 0 && cell->fd < 0)
		cell->fd = take_fd(&fds.fd[0]);
	if (reply->kind_case == FILES_REPLY__KIND_FAILURE)
		return failure_to_error(reply->failure, err);
	if (reply->kind_case == FILES_REPLY__KIND_NOTICE)
		progress_notice(reply->notice);
	if (reply->kind_case == FILES_REPLY__KIND_PROGRESS) {
		cell->done = reply->progress->done;
		cell->total = reply->progress->total;
	}
	if (reply->kind_case == FILES_REPLY__KIND_DONE) {
		cell->result = reply;
		reply = NULL;
	}
	return 0;
}

void cell_done(struct cell *cell)
{
	if (cell->pid > 0 && kill(cell->pid, SIGKILL) == 0)
		(void)waitpid(cell->pid, NULL, 0);
	close_owned(&cell->channel);
	close_owned(&cell->fd);
	frame_message_free(&cell->result);
}
