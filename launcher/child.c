/*
 * What the keeper's children share. Each does its last privileged steps, drops everything, and runs
 * a program. Its socket to the keeper closes at exec(), or else carries the reason why it died; a
 * half-confined one never runs.
 */
#include "common/caps.h"
#include "common/process.h"
#include "launcher/launcher.h"

#include <linux/keyctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

void child_lines_done(struct lines *lines)
{
	for (int end = 0; end < 2; end++) {
		close_owned(&lines->setup[end]);
		close_owned(&lines->channel[end]);
	}
}

/* A new process often waits behind its parent, though other processors idle. This is only a hint.
 */
void child_send_away(pid_t child)
{
	int here = sched_getcpu();
	cpu_set_t others;

	if (here < 0 || sched_getaffinity(0, sizeof others, &others) < 0)
		return;
	CPU_CLR(here, &others);
	(void)sched_setaffinity(child, sizeof others, &others);
	CPU_SET(here, &others);
	(void)sched_setaffinity(child, sizeof others, &others);
}

/* Returns in both processes, like fork(). */
pid_t child_start(struct lines *lines, uint64_t flags, int cgroup, int *ret_pidfd)
{
	pid_t pid;
	int other;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, lines->setup) < 0 ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, lines->channel) < 0)
		return -1;
	pid = process_clone(flags, cgroup, ret_pidfd);
	other = pid == 0 ? 0 : 1;
	close_owned(&lines->setup[other]);
	close_owned(&lines->channel[other]);
	if (pid == 0) {
		die_report_to(lines->setup[1], NULL);
		/* In place of the caller's channel, which no child may hold. */
		must(dup2(lines->channel[1], CHANNEL_FD), "hand over a channel");
	}
	return pid;
}

int child_await_exec(const struct lines *lines, struct error *err)
{
	auto_message Reply *reply =
		frame_receive(lines->setup[0], &reply__descriptor, MAX_REQUEST, NULL, NO_DEADLINE);

	if (reply && reply->failure)
		return failure_to_error(reply->failure, err);
	if (reply || errno != ECONNRESET)
		return fail(err, ERR_INTERNAL, "cannot hear from a new process: %m");
	return 0;
}

/* Makes this process die with its keeper, until any of its ids next changes. */
void child_tie(const struct lines *lines)
{
	must(prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0), "tie a process to its keeper");
	/* A keeper that has died already shows as a hang-up. */
	if (poll(&(struct pollfd){ .fd = lines->setup[1] }, 1, 0) != 0)
		_exit(1);
}

void child_drop_privileges(const struct lines *lines, uint64_t keep)
{
	/* The caller's session keyring would otherwise come along. */
	if (syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL) < 0 && errno != ENOSYS)
		must(-1, "make a keyring");
	must(caps_keep_only(keep), "drop capabilities");
	must(prctl(PR_SET_DUMPABLE, 0, 0, 0, 0), "stay non-dumpable");
	child_tie(lines);
	must(close_range(CHANNEL_FD + 1, ~0U, CLOSE_RANGE_CLOEXEC), "close descriptors");
}

void child_signal(int pidfd, int number)
{
	if (pidfd >= 0)
		(void)syscall(SYS_pidfd_send_signal, pidfd, number, NULL, 0);
}

/* Init's death takes every process in the sandbox with it. */
void child_kill(int pidfd)
{
	child_signal(pidfd, SIGKILL);
}

void child_reap(int *pidfd)
{
	siginfo_t end;

	if (*pidfd >= 0)
		(void)waitid(P_PIDFD, (id_t)*pidfd, &end, WEXITED);
	close_owned(pidfd);
}
