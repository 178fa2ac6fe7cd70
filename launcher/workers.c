/*
 * The files worker and the network broker. Each is dynamically linked, so it starts in the host's
 * mounts, as an id with no rights there, and keeps just enough capability, in a user namespace, to
 * change its own root before it reads anything.
 */
#include "common/caps.h"
#include "common/process.h"
#include "launcher/launcher.h"
#include "proto/files.pb-c.h"

#include <sys/resource.h>

#define CONFINING_CAPS (CAP_BIT(CAP_SYS_CHROOT) | CAP_BIT(CAP_SETPCAP))
#define FILE_CAPS (CAP_BIT(CAP_DAC_OVERRIDE) | CAP_BIT(CAP_FOWNER))
#define WORKER_MEMORY GIB

/* Like child_start(). With `charged`, the child's memory and CPU are the sandbox's. */
static pid_t start_worker(const struct sandbox *sandbox, struct lines *lines, bool charged,
			  int *ret_pidfd)
{
	const struct cgroups *cgroups = &sandbox->cgroups;
	int cgroup = charged && cgroups->v2 ? cgroups->entries.fd[0] : -1;
	pid_t pid = child_start(lines, 0, cgroup, ret_pidfd);

	/* A cgroup at its limit of processes refuses births, but not the slower way in. */
	if (pid < 0 && errno == EAGAIN && cgroup >= 0) {
		child_lines_done(lines);
		pid = child_start(lines, 0, cgroup = -1, ret_pidfd);
	}
	if (pid == 0 && charged)
		cgroup_charge_worker(cgroups, cgroup >= 0);
	return pid;
}

static int open_program(const char *path)
{
	must(setrlimit(RLIMIT_DATA, &(struct rlimit){ WORKER_MEMORY, WORKER_MEMORY }),
	     "limit a worker");
	return must(open(path, O_PATH | O_CLOEXEC), "open a worker's program");
}

static _Noreturn void run_program(const struct lines *lines, int program, uint64_t caps, char *name,
				  char *mode)
{
	child_drop_privileges(lines, CONFINING_CAPS | caps);
	(void)fexecve(program, (char *[]){ name, mode, NULL }, (char *[]){ NULL });
	die(ERR_INTERNAL, "cannot run %s: %m; run `cubby doctor`", name);
}

static _Noreturn void become_worker(const struct sandbox *sandbox, const struct lines *lines)
{
	int program = open_program(FILES_PATH);

	must(setns(sandbox->userns, CLONE_NEWUSER), "enter the user namespace");
	must(process_become(sandbox->record.uid), "change ids");
	run_program(lines, program, FILE_CAPS, "cubby-files", "workspace");
}

/* Returns the channel to a new worker, which confines itself to the workspace before it reads it.
 */
int workers_start_files(struct sandbox *sandbox, bool writing, struct error *err)
{
	auto_lines struct lines lines = NO_LINES;
	auto_close int workspace = fs_open_beneath(sandbox->volume, VOLUME_WORKSPACE, O_RDONLY, 0);
	/* A tmpfs charges its pages to whoever writes them. */
	bool charged = writing && sandbox->record.in_memory;
	FilesSetup setup = FILES_SETUP__INIT;
	pid_t pid = -1;

	if (writing && sandbox->record.state != RECORD__STATE__LIVE)
		return fail(err, ERR_INVALID_STATE, "a kept workspace can only be read");
	setup.max_import = writing ? sandbox->plan.spec->max_import : 0;
	setup.max_export = sandbox->record.max_export;
	child_kill(sandbox->worker);
	child_reap(&sandbox->worker);
	if (workspace >= 0)
		pid = start_worker(sandbox, &lines, charged, &sandbox->worker);
	if (pid == 0)
		become_worker(sandbox, &lines);
	if (pid > 0 && child_await_exec(&lines, err) < 0)
		return -1;
	if (pid < 0 || frame_send(lines.channel[0], &setup.base,
				  &(struct frame_fds){ 1, { workspace } }, NO_DEADLINE) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot start the files worker: %m; try again");
	return take_fd(&lines.channel[0]);
}

static _Noreturn void become_broker(const struct sandbox *sandbox, const struct lines *lines)
{
	int program = open_program(EGRESS_PATH);

	must(process_become(ids_broker(&sandbox->record)), "change ids");
	must(unshare(CLONE_NEWUSER), "make a user namespace");
	run_program(lines, program, 0, "cubby-egress", NULL);
}

/* Returns the channel to a new broker, in the host's network. What it costs, the sandbox pays. */
int workers_start_broker(struct sandbox *sandbox, struct error *err)
{
	auto_lines struct lines lines = NO_LINES;
	pid_t pid = start_worker(sandbox, &lines, true, &sandbox->egress.broker);

	if (pid == 0)
		become_broker(sandbox, &lines);
	if (pid < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot start the network broker: %m");
	return child_await_exec(&lines, err) < 0 ? -1 : take_fd(&lines.channel[0]);
}
