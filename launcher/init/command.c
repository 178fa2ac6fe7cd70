/* From init to the workload: into its cgroups, out of init's id and capabilities, then exec(). */
#include "common/caps.h"
#include "common/process.h"
#include "common/text.h"
#include "launcher/init/init.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/stat.h>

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

static void enter_limits(const struct init *init)
{
	cpu_set_t cpus;

	/* A process that names itself, as "0", is moved without the kernel's global lock. */
	for (size_t i = INIT_CGROUPS; !init->setup->cgroup_v2 && i < init->fds.count; i++)
		if (write(init->fds.fd[i], "0", 1) < 0)
			init_fail("enter the sandbox's cgroups");
	CPU_ZERO(&cpus);
	for (size_t i = 0; i < init->setup->n_cpus; i++)
		CPU_SET(init->setup->cpus[i], &cpus);
	if (sched_setaffinity(0, sizeof cpus, &cpus) < 0)
		init_fail("choose processors");
}

static void confine(const InitSetup *setup)
{
	if (process_become(setup->environment->uid) < 0 || caps_keep_only(setup->capabilities) < 0)
		init_fail("drop init's privileges");
	if (process_add_filter(setup->command_filter.data, setup->command_filter.len) < 0)
		init_fail("load the command's system call filter");
	/* Close-on-exec is too late for a cgroup's folder: exec() follows /proc/self/fd first. */
	if (close_range(CHANNEL_FD + 1, ~0U, 0) < 0 || fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC) < 0)
		init_fail("close init's descriptors");
	if (chdir(setup->environment->workdir) < 0)
		init_fail("enter the working directory");
	(void)umask(022);
}

static void announce(const Exec *exec)
{
	InitEvent event = INIT_EVENT__INIT;
	struct frame_fds outer = { 0 };

	event.event_case = INIT_EVENT__EVENT_STARTED;
	event.started = true;
	if (setsid() < 0 || streams_replace(exec, &outer) < 0 ||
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

static _Noreturn void become_command(const struct init *init, const Exec *exec)
{
	char **argv = terminated(exec->argv, exec->n_argv);
	sigset_t none;
	int cause;

	environ = terminated(exec->variables, exec->n_variables);
	enter_limits(init);
	confine(init->setup);
	announce(exec);
	(void)sigemptyset(&none);
	(void)sigprocmask(SIG_SETMASK, &none, NULL);
	(void)execvp(exec->argv[0], argv);
	cause = errno;
	text_say("cannot run %s: %m", exec->argv[0]);
	_exit(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

pid_t command_start(const struct init *init, const Exec *exec)
{
	pid_t pid =
		process_clone(0, init->setup->cgroup_v2 ? init->fds.fd[INIT_CGROUPS] : -1, NULL);

	if (pid < 0)
		init_fail("start the command");
	if (pid == 0)
		become_command(init, exec);
	return pid;
}
