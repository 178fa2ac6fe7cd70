/*
 * From a lane to the workload, in two stages. Ahead of time: into the cgroups, behind the filter,
 * and rid of the lane's descriptors. The spare then waits under init's id, where no workload can
 * signal it or change its limits. With a command: out of that id and its capabilities, then exec().
 */
#include "common/caps.h"
#include "common/process.h"
#include "common/text.h"
#include "launcher/init/init.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define PIDS_FD (CHANNEL_FD + 1)
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

/* So that a spare takes none of the workload's pids while it waits. */
static bool enters_pids_late(const InitSetup *setup)
{
	return setup->lasting && !setup->cgroup_v2;
}

/* Compiling the filter is a sixth of a spare's cost. On cgroup v2 a lane needs what it forbids. */
static bool inherits_filter(const InitSetup *setup)
{
	return setup->lasting && !setup->cgroup_v2;
}

static void add_filter(const InitSetup *setup)
{
	if (process_add_filter(setup->command_filter.data, setup->command_filter.len) < 0)
		init_fail("load the command's system call filter");
}

void spare_begin(const struct init *init)
{
	if (inherits_filter(init->setup))
		add_filter(init->setup);
}

/* A process that names itself, as "0", is moved without the kernel's global lock. */
static void enter_cgroup(int tasks)
{
	if (write(tasks, "0", 1) < 0)
		init_fail("enter the sandbox's cgroups");
}

static void confine(const struct init *init)
{
	const InitSetup *setup = init->setup;
	const bool late = enters_pids_late(setup);
	cpu_set_t cpus;

	for (size_t i = INIT_CGROUPS; !setup->cgroup_v2 && i < init->fds.count; i++)
		if (!late || i != INIT_V1_PIDS)
			enter_cgroup(init->fds.fd[i]);
	/* Close-on-exec is too late for a cgroup's folder: exec() follows /proc/self/fd first. */
	if ((late && dup2(init->fds.fd[INIT_V1_PIDS], PIDS_FD) < 0) ||
	    close_range(PIDS_FD + late, ~0U, 0) < 0 || fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC) < 0)
		init_fail("close init's descriptors");
	if (!inherits_filter(setup))
		add_filter(setup);
	(void)umask(022);
	CPU_ZERO(&cpus);
	for (size_t i = 0; i < setup->n_cpus; i++)
		CPU_SET(setup->cpus[i], &cpus);
	if (setsid() < 0 || sched_setaffinity(0, sizeof cpus, &cpus) < 0)
		init_fail("set up the command's process");
}

static void take_pid(const Spec *spec, int census)
{
	enter_cgroup(PIDS_FD);
	if (counts_read(census, "") > spec->pids + EXTRA_PIDS) {
		errno = EAGAIN;
		init_fail("start the command");
	}
	if (close_range(PIDS_FD, ~0U, 0) < 0)
		init_fail("close init's descriptors");
}

static const Exec *await_exec(const InitSetup *setup)
{
	const bool late = enters_pids_late(setup);
	int census = late ? open("/sys/fs/cgroup/pids/pids.current", O_RDONLY | O_CLOEXEC) : -1;
	const Exec *exec =
		frame_receive(CHANNEL_FD, &exec__descriptor, MAX_MESSAGE, NULL, NO_DEADLINE);

	if (exec && exec->n_argv == 0)
		errno = EINVAL;
	if (!exec || exec->n_argv == 0)
		init_fail("read the command");
	if (late)
		take_pid(setup->spec, census);
	return exec;
}

static void enter_directory(const char *workdir, const char *directory)
{
	struct error err;

	if (chdir(workdir) < 0)
		init_fail("enter the working directory");
	if (!*directory || chdir(directory) == 0)
		return;
	error_set(&err, ERR_INVALID_PATH,
		  "cannot enter the command's directory: %m; name a folder in the sandbox");
	_exit(init_send_failure(CHANNEL_FD, &err, deadline_in(PATIENCE_MS)) < 0 ? 2 : 1);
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

static void drop_privileges(const InitSetup *setup)
{
	if (process_become(setup->environment->uid) < 0 || caps_keep_only(setup->capabilities) < 0)
		init_fail("drop init's privileges");
}

static _Noreturn void become_command(const struct init *init, int line)
{
	const InitSetup *setup = init->setup;
	const Exec *exec;
	sigset_t none;
	char **argv;
	int cause;

	if (dup2(line, CHANNEL_FD) < 0)
		_exit(1);
	confine(init);
	if (!setup->lasting)
		drop_privileges(setup); /* There is no workload yet, and the start is quicker so. */
	exec = await_exec(setup);
	if (setup->lasting)
		drop_privileges(setup);
	if (unshare(CLONE_FS) < 0)
		init_fail("enter the working directory");
	environ = terminated(exec->variables, exec->n_variables);
	argv = terminated(exec->argv, exec->n_argv);
	enter_directory(setup->environment->workdir, exec->directory);
	announce(exec);
	(void)sigemptyset(&none);
	(void)sigprocmask(SIG_SETMASK, &none, NULL);
	(void)execvp(argv[0], argv);
	if (errno == ENOENT && exec->or_sh &&
	    (streq(argv[0], "bash") || streq(argv[0], "/bin/bash"))) {
		argv[0] = *argv[0] == '/' ? "/bin/sh" : "sh";
		(void)execvp(argv[0], argv);
	}
	cause = errno;
	text_say("cannot run %s: %m", exec->argv[0]);
	_exit(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

/*
 * In a one-shot sandbox the keeper may be changing init's root at this moment, and pivot_root()
 * would miss a process that is half born. So the two share their root until there is a command, by
 * when it is final.
 */
pid_t spare_make(const struct init *init, int *ret_line)
{
	int cgroup = init->setup->cgroup_v2 ? init->fds.fd[INIT_CGROUPS] : -1, ends[2];
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;
	pid = init->setup->lasting && cgroup < 0 ? _Fork() : process_clone(CLONE_FS, cgroup, NULL);
	if (pid == 0)
		become_command(init, ends[1]);
	close_owned(&ends[1]);
	if (pid < 0)
		close_owned(&ends[0]);
	*ret_line = ends[0];
	return pid;
}
