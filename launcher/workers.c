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
#define PARTING_MS 2000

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

/* A worker's setup, with room for what it points to. */
struct view {
	FilesSetup setup;
	struct frame_fds fds;
	FilesRoot roots[2 * MAX_MOUNTS + 2], *list[2 * MAX_MOUNTS + 2];
};

static void view_done(struct view *view)
{
	frame_fds_done(&view->fds);
}

static int open_part(const struct sandbox *sandbox, const char *name)
{
	return fs_open_beneath(sandbox->volume, name, O_RDONLY | O_DIRECTORY, 0);
}

/* Takes the folder, which is -1 for a place that the worker cannot reach. */
static FilesRoot *add_root(struct view *view, char *path, int folder, bool writable)
{
	FilesRoot *root = view->list[view->setup.n_roots] = &view->roots[view->setup.n_roots];

	view->setup.n_roots++;
	files_root__init(root);
	root->path = path;
	root->reachable = folder >= 0;
	root->writable = writable;
	if (folder >= 0)
		view->fds.fd[view->fds.count++] = folder;
	return root;
}

static bool has_root(const Template *template, const char *name)
{
	for (size_t i = 0; i < template->n_file_roots; i++)
		if (streq(template->file_roots[i], name))
			return true;
	return template->n_file_roots == 0 && streq(name, VOLUME_WORKSPACE);
}

/* The channel must show what commands see, so it is told of every mount in its reach. */
static void add_lasting_view(const struct sandbox *sandbox, struct view *view)
{
	const struct plan *plan = &sandbox->plan;
	const bool workspace = has_root(plan->template, VOLUME_WORKSPACE);
	const bool tmp = has_root(plan->template, VOLUME_TMP);

	view->setup.lasting = true;
	view->setup.max_transfer = plan->spec->max_transfer;
	view->setup.pinned = plan->template->read_only;
	view->setup.n_pinned = plan->template->n_read_only;
	view->setup.roots = view->list;
	view->fds.fd[view->fds.count++] = open_part(sandbox, VOLUME_STAGING);
	if (!workspace)
		(void)add_root(view, view->setup.workdir, -1, false);
	if (tmp)
		(void)add_root(view, "/tmp", open_part(sandbox, VOLUME_TMP), true);
	for (const struct share *share = plan->shares; share < plan->shares + plan->n_shares;
	     share++) {
		const bool in_workspace = rule_path_within(share->target, view->setup.workdir);
		auto_close int mount = -1;

		if (!in_workspace && !(tmp && rule_path_within(share->target, "/tmp")))
			continue;
		/* A loan ends with the sandbox's life. */
		if (share->loan && (workspace || !in_workspace) &&
		    sandbox->record.state == RECORD__STATE__LIVE)
			mount = share_clone_loan(share);
		add_root(view, share->target, fs_open_beneath(mount, ".", O_RDONLY, 0),
			 share->writable)
			->on_host = true;
	}
}

/* Returns the channel to a new worker, which confines itself before it reads the workspace. */
int workers_start_files(struct sandbox *sandbox, bool writing, struct error *err)
{
	__attribute__((cleanup(view_done))) struct view view = { FILES_SETUP__INIT };
	auto_lines struct lines lines = NO_LINES;
	/* A tmpfs charges its pages to whoever writes them. */
	const bool charged = writing && sandbox->record.in_memory;
	pid_t pid;

	if (writing && sandbox->record.state != RECORD__STATE__LIVE)
		return fail(err, ERR_INVALID_STATE, "a kept workspace can only be read");
	if (charged && sandbox->frozen)
		return fail(err, ERR_INVALID_STATE, "the sandbox is paused; resume it first");
	view.setup.max_import = writing ? sandbox->plan.spec->max_import : 0;
	view.setup.max_export = sandbox->record.max_export;
	view.setup.rules = sandbox->record.file_rules;
	view.setup.n_rules = sandbox->record.n_file_rules;
	view.setup.workdir = sandbox->record.workdir;
	view.fds.fd[view.fds.count++] = open_part(sandbox, VOLUME_WORKSPACE);
	if (sandbox->record.create)
		add_lasting_view(sandbox, &view);
	child_kill(sandbox->workers[charged]);
	child_reap(&sandbox->workers[charged]);
	pid = start_worker(sandbox, &lines, charged, &sandbox->workers[charged]);
	if (pid == 0)
		become_worker(sandbox, &lines);
	if (pid > 0 && child_await_exec(&lines, err) < 0)
		return -1;
	if (pid < 0 ||
	    frame_send(lines.channel[0], &view.setup.base, &view.fds, deadline_in(PATIENCE_MS)) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot start the files worker: %m; try again");
	return take_fd(&lines.channel[0]);
}

/* One whose channel has closed gets a moment to finish or undo a write to files that stay. */
void workers_stop(struct sandbox *sandbox)
{
	for (size_t i = 0; i < ARRAY_LEN(sandbox->workers); i++) {
		if (sandbox->held && sandbox->workers[i] >= 0)
			(void)poll(&(struct pollfd){ sandbox->workers[i], POLLIN }, 1, PARTING_MS);
		child_kill(sandbox->workers[i]);
		child_reap(&sandbox->workers[i]);
	}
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
