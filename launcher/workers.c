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

static _Noreturn void become_worker(const struct sandbox *sandbox, const struct lines *lines,
				    bool in_cgroup)
{
	int program = open_program(FILES_PATH);

	if (in_cgroup)
		cgroup_charge_worker(&sandbox->cgroups);
	must(setns(sandbox->userns, CLONE_NEWUSER), "enter the user namespace");
	must(process_become(sandbox->record.uid), "change ids");
	run_program(lines, program, FILE_CAPS, "cubby-files", "workspace");
}

/* Returns the channel to a new worker, which confines itself to the workspace before it reads it.
 */
int workers_start_files(struct sandbox *sandbox, bool writing, struct error *err)
{
	const struct cgroups *cgroups = &sandbox->cgroups;
	auto_lines struct lines lines = NO_LINES;
	auto_close int workspace = fs_open_beneath(sandbox->volume, VOLUME_WORKSPACE, O_RDONLY, 0);
	/* A tmpfs charges its pages to whoever writes them. */
	bool in_cgroup = writing && sandbox->record.in_memory;
	FilesSetup setup = FILES_SETUP__INIT;
	pid_t pid = -1;

	if (writing && sandbox->record.state != RECORD__STATE__LIVE)
		return fail(err, ERR_INVALID_STATE, "a kept workspace can only be read");
	setup.max_import = writing ? sandbox->plan.spec->max_import : 0;
	setup.max_export = sandbox->record.max_export;
	child_kill(sandbox->worker);
	child_reap(&sandbox->worker);
	if (workspace >= 0)
		pid = child_start(&lines, 0, in_cgroup && cgroups->v2 ? cgroups->entries.fd[0] : -1,
				  &sandbox->worker);
	if (pid == 0)
		become_worker(sandbox, &lines, in_cgroup);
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

	cgroup_charge_worker(&sandbox->cgroups);
	must(process_become(ids_broker(&sandbox->record)), "change ids");
	must(unshare(CLONE_NEWUSER), "make a user namespace");
	run_program(lines, program, 0, "cubby-egress", NULL);
}

/* Returns the channel to a new broker, in the host's network. What it costs, the sandbox pays. */
int workers_start_broker(struct sandbox *sandbox, struct error *err)
{
	auto_lines struct lines lines = NO_LINES;
	pid_t pid =
		child_start(&lines, 0, sandbox->cgroups.v2 ? sandbox->cgroups.entries.fd[0] : -1,
			    &sandbox->egress.broker);

	if (pid == 0)
		become_broker(sandbox, &lines);
	if (pid < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot start the network broker: %m");
	return child_await_exec(&lines, err) < 0 ? -1 : take_fd(&lines.channel[0]);
}
