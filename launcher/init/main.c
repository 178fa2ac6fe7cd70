/*
 * cubby-init. It has an id that the workload cannot assume and is outside the workload's cgroups,
 * so the workload can neither signal, trace nor starve it. When it exits, the kernel kills all the
 * rest.
 */
#include "launcher/init/init.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#define EXIT_TIMEOUT 124

static uint64_t count_oom_kills(const struct init *init)
{
	char text[512] = "";
	const char *line = pread(init->fds.fd[INIT_OOM_COUNTER], text, sizeof text - 1, 0) < 0
				   ? NULL
				   : strstr(text, "\noom_kill ");

	return line ? strtoull(line + strlen("\noom_kill "), NULL, 10) : 0;
}

/* Reaps whatever has ended. Returns whether the command has. */
static bool reap(const struct init *init, pid_t command, int *ret_status)
{
	struct signalfd_siginfo ignored;
	pid_t pid;

	(void)!read(init->signals, &ignored, sizeof ignored);
	while ((pid = waitpid(-1, ret_status, WNOHANG | __WALL)) > 0)
		if (pid == command)
			return true;
	return false;
}

static void pass_on_signal(pid_t command)
{
	auto_message InitRequest *request = frame_receive(CHANNEL_FD, &init_request__descriptor,
							  MAX_MESSAGE, NULL, deadline_in(1000));

	if (!request || request->operation_case != INIT_REQUEST__OPERATION_SIGNAL)
		_exit(1); /* The caller has gone. */
	(void)kill(-command, (int)request->signal);
}

/* Returns false on a time-out. */
static bool await_command(const struct init *init, pid_t command, int64_t deadline, int *ret_status)
{
	struct pollfd events[] = { { init->signals, POLLIN }, { CHANNEL_FD, POLLIN } };

	while (deadline_left_ms(deadline) > 0) {
		if (poll(events, ARRAY_LEN(events), deadline_left_ms(deadline)) <= 0)
			continue;
		if (events[0].revents && reap(init, command, ret_status))
			return true;
		if (events[1].revents)
			pass_on_signal(command);
	}
	return false;
}

/* One kill(-1) is atomic against fork(), and every orphan becomes a child of PID 1. */
static void kill_the_rest(void)
{
	if (waitpid(-1, NULL, WNOHANG | __WALL) < 0)
		return; /* None is left, so spare the kernel a walk over all the host's processes.
			 */
	(void)kill(-1, SIGKILL);
	while (waitpid(-1, NULL, __WALL) > 0)
		continue;
}

static uint64_t microseconds(struct timeval time)
{
	return (uint64_t)time.tv_sec * 1000000 + (uint64_t)time.tv_usec;
}

static void describe_end(Exit *end, bool in_time, int status)
{
	struct rusage usage = { 0 };

	(void)getrusage(RUSAGE_CHILDREN, &usage);
	end->cpu_us = microseconds(usage.ru_utime) + microseconds(usage.ru_stime);
	end->peak_memory = (uint64_t)usage.ru_maxrss * KIB;
	if (!in_time) {
		end->reason = EXIT__REASON__TIMEOUT;
		end->exit_code = EXIT_TIMEOUT;
		end->signal = SIGKILL;
		return;
	}
	if (WIFSIGNALED(status)) {
		end->reason = EXIT__REASON__SIGNALED;
		end->signal = (uint32_t)WTERMSIG(status);
		end->core_dumped = WCOREDUMP(status) != 0;
	}
	end->exit_code = end->signal ? 128 + end->signal : (uint32_t)WEXITSTATUS(status);
	/* The victim is often a compiler or a test, under a command that then merely fails. */
	if (end->oom_kills > 0 && end->exit_code != 0)
		end->reason = EXIT__REASON__OUT_OF_MEMORY;
}

static int run(const struct init *init, pid_t command, uint64_t timeout_ms)
{
	uint64_t limit_ms = init->setup->spec->command_timeout_ms;
	int64_t started_ns = clock_ns(CLOCK_BOOTTIME), deadline;
	InitEvent event = INIT_EVENT__INIT;
	Exit end = EXIT__INIT;
	int status = 0;
	bool in_time;

	if (timeout_ms > 0 && timeout_ms < limit_ms)
		limit_ms = timeout_ms;
	deadline = deadline_in((int64_t)limit_ms + 1); /* Deadlines round down. */
	if (init->expiry < deadline)
		deadline = init->expiry;
	in_time = await_command(init, command, deadline, &status);
	end.wall_us = (uint64_t)(clock_ns(CLOCK_BOOTTIME) - started_ns) / 1000;
	kill_the_rest();
	end.oom_kills = count_oom_kills(init);
	end.lifetime_ended = !in_time && deadline == init->expiry;
	describe_end(&end, in_time, status);
	end.missed_network = end.exit_code != 0 && !init->setup->networked && traffic_was_lost();
	event.event_case = INIT_EVENT__EVENT_EXIT;
	event.exit = &end;
	return frame_send(CHANNEL_FD, &event.base, NULL, deadline_in(PATIENCE_MS)) < 0;
}

int main(void)
{
	struct init init = { 0 };
	uint64_t timeout_ms;
	sigset_t child_ended;
	pid_t command;
	int started;

	/* Anywhere else, kill(-1) would reach processes that are not a sandbox's. */
	if (getpid() != 1)
		return 2;
	(void)sigemptyset(&child_ended);
	(void)sigaddset(&child_ended, SIGCHLD);
	init.signals = signalfd(-1, &child_ended, SFD_CLOEXEC | SFD_NONBLOCK);
	if (init.signals < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 ||
	    signal(SIGXFSZ, SIG_DFL) == SIG_ERR || sigprocmask(SIG_BLOCK, &child_ended, NULL) < 0)
		init_fail("start init");
	init.setup = frame_receive(CHANNEL_FD, &init_setup__descriptor, MAX_MESSAGE, &init.fds,
				   NO_DEADLINE);
	if (!init.setup || init.fds.count <= INIT_CGROUPS)
		return 1;
	init.expiry = deadline_in((int64_t)init.setup->spec->lifetime_ms);
	command = command_prepare(&init, &started);
	return read(started, &timeout_ms, sizeof timeout_ms) == sizeof timeout_ms
		       ? run(&init, command, timeout_ms)
		       : 1;
}
