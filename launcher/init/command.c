/* From init to the workload: into its cgroups, out of init's id and capabilities, then exec(). */
#include "common/caps.h"
#include "common/process.h"
#include "common/text.h"
#include "launcher/init/init.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/stat.h>

#define STARTED_FD (CHANNEL_FD + 1)
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

void init_fail(const char *doing)
{
	InitEvent event = INIT_EVENT__INIT;
	struct error err;
	Failure failure;

	error_set(&err, errno == ENOSPC || errno == EAGAIN ? ERR_LIMIT_REACHED : ERR_INTERNAL,
		  "cannot %s: %m", doing);
	failure = failure_from_error(&err);
	event.event_case = INIT_EVENT__EVENT_FAILURE;
	event.failure = &failure;
	_exit(frame_send(CHANNEL_FD, &event.base, NULL, deadline_in(PATIENCE_MS)) < 0 ? 2 : 1);
}

static void confine(const struct init *init, int started)
{
	const InitSetup *setup = init->setup;
	cpu_set_t cpus;

	/* A process that names itself, as "0", is moved without the kernel's global lock. */
	for (size_t i = INIT_CGROUPS; !setup->cgroup_v2 && i < init->fds.count; i++)
		if (write(init->fds.fd[i], "0", 1) < 0)
			init_fail("enter the sandbox's cgroups");
	/* Close-on-exec is too late for a cgroup's folder: exec() follows /proc/self/fd first. */
	if (dup3(started, STARTED_FD, O_CLOEXEC) < 0 || close_range(STARTED_FD + 1, ~0U, 0) < 0 ||
	    fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC) < 0)
		init_fail("close init's descriptors");
	if (process_become(setup->environment->uid) < 0 || caps_keep_only(setup->capabilities) < 0)
		init_fail("drop init's privileges");
	if (process_add_filter(setup->command_filter.data, setup->command_filter.len) < 0)
		init_fail("load the command's system call filter");
	(void)umask(022);
	CPU_ZERO(&cpus);
	for (size_t i = 0; i < setup->n_cpus; i++)
		CPU_SET(setup->cpus[i], &cpus);
	if (setsid() < 0 || sched_setaffinity(0, sizeof cpus, &cpus) < 0)
		init_fail("set up the command's process");
}

static const Exec *await_exec(void)
{
	const InitRequest *request = frame_receive(CHANNEL_FD, &init_request__descriptor,
						   MAX_MESSAGE, NULL, NO_DEADLINE);

	if (request && request->operation_case == INIT_REQUEST__OPERATION_EXEC &&
	    request->exec->n_argv > 0)
		return request->exec;
	if (request)
		errno = EINVAL;
	init_fail("read the command");
}

static void announce(const Exec *exec)
{
	InitEvent event = INIT_EVENT__INIT;
	struct frame_fds outer = { 0 };

	event.event_case = INIT_EVENT__EVENT_STARTED;
	event.started = true;
	if (streams_replace(exec, &outer) < 0 ||
	    frame_send(CHANNEL_FD, &event.base, &outer, deadline_in(PATIENCE_MS)) < 0)
		init_fail("make the command's streams");
}

static char **terminated(char **list, size_t count)
{
	char **copy = calloc(count + 1, sizeof *copy);

	if (!copy)
		init_fail("copy the command line");
	for (size_t i = 0; i < count; i++)
		copy[i] = list[i];
	return copy;
}

static _Noreturn void become_command(const struct init *init, int started)
{
	const Exec *exec;
	sigset_t none;
	int cause;

	confine(init, started);
	exec = await_exec();
	environ = terminated(exec->variables, exec->n_variables);
	if (unshare(CLONE_FS) < 0 || chdir(init->setup->environment->workdir) < 0)
		init_fail("enter the working directory");
	if (write(STARTED_FD, &exec->timeout_ms, sizeof exec->timeout_ms) < 0)
		init_fail("start the clock");
	announce(exec);
	(void)sigemptyset(&none);
	(void)sigprocmask(SIG_SETMASK, &none, NULL);
	(void)execvp(exec->argv[0], terminated(exec->argv, exec->n_argv));
	cause = errno;
	text_say("cannot run %s: %m", exec->argv[0]);
	_exit(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

/*
 * The keeper may be changing init's root at this moment, and pivot_root() would miss a process that
 * is half born. So the two share their root until there is a command, by when it is final.
 */
pid_t command_prepare(const struct init *init, int *ret_started)
{
	int cgroup = init->setup->cgroup_v2 ? init->fds.fd[INIT_CGROUPS] : -1, ends[2];
	pid_t pid = pipe2(ends, O_CLOEXEC) < 0 ? -1 : process_clone(CLONE_FS, cgroup, NULL);

	if (pid < 0)
		init_fail("start the command");
	if (pid == 0)
		become_command(init, ends[1]);
	(void)close(ends[1]);
	*ret_started = ends[0];
	return pid;
}
