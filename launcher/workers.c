/*
 * The files workers, and those that use the network for the sandbox. Each is dynamically linked, so
 * it starts in the host's mounts, as an id with no rights there, and keeps just enough capability,
 * in a user namespace, to change its own root before it reads anything.
 */
#include "common/caps.h"
#include "common/process.h"
#include "launcher/launcher.h"
#include "proto/remote.pb-c.h"

#include <sys/resource.h>

#define CONFINING_CAPS (CAP_BIT(CAP_SYS_CHROOT) | CAP_BIT(CAP_SETPCAP))
#define FILE_CAPS (CAP_BIT(CAP_DAC_OVERRIDE) | CAP_BIT(CAP_FOWNER))
#define COPYING_CAPS (FILE_CAPS | CAP_BIT(CAP_CHOWN) | CAP_BIT(CAP_FSETID))
/* To give s3fs namespaces of its own. */
#define BUCKET_CAPS \
	(CAP_BIT(CAP_SYS_ADMIN) | CAP_BIT(CAP_NET_ADMIN) | CAP_BIT(CAP_NET_BIND_SERVICE))
#define WORKER_MEMORY GIB
#define PARTING_MS 2000
#define COPYING_MS 3600000
#define MAX_ROOTS (2 * MAX_MOUNTS + MAX_BUCKETS + MAX_WORKSPACES + 2)

_Static_assert(4 + MAX_MOUNTS + 2 * MAX_WORKSPACES <= FRAME_MAX_FDS, "for a files worker");

struct worker {
	const char *path;
	char *mode;
	uint64_t caps;
	bool charged; /* Its memory and CPU are the sandbox's. */
	bool inside;  /* It has `uid` among the sandbox's ids. Otherwise it has the broker's. */
	uid_t uid;
	bool serves_bucket; /* It is charged in the buckets' cgroup, not the workload's. */
};

static _Noreturn void become_worker(const struct sandbox *sandbox, const struct lines *lines,
				    const struct worker *worker)
{
	char *name = strrchr(worker->path, '/') + 1;
	int program = must(open(worker->path, O_PATH | O_CLOEXEC), "open a worker's program");

	must(setrlimit(RLIMIT_DATA, &(struct rlimit){ WORKER_MEMORY, WORKER_MEMORY }),
	     "limit a worker");
	if (worker->inside) {
		must(setns(sandbox->userns, CLONE_NEWUSER), "enter the user namespace");
		must(process_become(worker->uid), "change ids");
	} else {
		must(process_become(ids_broker(&sandbox->record)), "change ids");
		must(unshare(CLONE_NEWUSER), "make a user namespace");
	}
	child_drop_privileges(lines, CONFINING_CAPS | worker->caps);
	(void)fexecve(program, (char *[]){ name, worker->mode, NULL }, (char *[]){ NULL });
	die(ERR_INTERNAL, "cannot run %s: %m; run `cubby doctor`", name);
}

/* Returns its channel. It takes the place of any process that *pidfd names. */
static int start(const struct sandbox *sandbox, const struct worker *worker, int *pidfd,
		 struct error *err)
{
	const struct cgroups *cgroups = &sandbox->cgroups;
	const int cgroup = worker->serves_bucket ? cgroups->buckets : cgroups->entries.fd[0];
	bool born_there = worker->charged && cgroups->v2;
	auto_lines struct lines lines = NO_LINES;
	pid_t pid;

	child_kill(*pidfd);
	child_reap(pidfd);
	pid = child_start(&lines, 0, born_there ? cgroup : -1, pidfd);
	/* A cgroup at its limit of processes refuses births, but not the slower way in. */
	if (pid < 0 && errno == EAGAIN && born_there) {
		child_lines_done(&lines);
		born_there = false;
		pid = child_start(&lines, 0, -1, pidfd);
	}
	if (pid == 0 && worker->charged)
		cgroup_charge_worker(cgroups, cgroup, born_there);
	if (pid == 0)
		become_worker(sandbox, &lines, worker);
	if (pid < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot start a worker: %m; try again");
	return child_await_exec(&lines, err) < 0 ? -1 : take_fd(&lines.channel[0]);
}

/* Sends it its first message. Takes the channel, and returns it or -1. */
static int set_up(int channel, const ProtobufCMessage *setup, const struct frame_fds *fds,
		  struct error *err)
{
	if (channel < 0 || frame_send(channel, setup, fds, deadline_in(PATIENCE_MS)) == 0)
		return channel;
	close_owned(&channel);
	return fail(err, ERR_UNAVAILABLE, "cannot start a worker: %m; try again");
}

/* A worker's setup, with room for what it points to. */
struct view {
	FilesSetup setup;
	struct frame_fds fds;
	FilesRoot roots[MAX_ROOTS], *list[MAX_ROOTS];
};

static void view_done(struct view *view)
{
	frame_fds_done(&view->fds);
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

/* A file is staged on the volume that it is meant for. */
static void add_part(const struct sandbox *sandbox, struct view *view, char *path,
		     const struct volume *volume, const char *part)
{
	FilesRoot *root = add_root(view, path, volume_open_part(volume, part), true);

	root->staging = root->reachable && volume != volume_for_workspace(sandbox);
	if (root->staging)
		view->fds.fd[view->fds.count++] = volume_open_part(volume, VOLUME_STAGING);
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

	if (!workspace)
		(void)add_root(view, view->setup.workdir, -1, false);
	if (tmp)
		add_part(sandbox, view, "/tmp", &sandbox->volume, VOLUME_TMP);
	for (const struct share *share = plan->shares; share < plan->shares + plan->n_shares;
	     share++) {
		const bool in_workspace = rule_path_within(share->target, view->setup.workdir);
		/* A loan ends with the sandbox's life, and so does the use of a named workspace. */
		const bool reachable = (workspace || !in_workspace) &&
				       sandbox->record.state == RECORD__STATE__LIVE;
		auto_close int mount = -1;

		if (!in_workspace && !(tmp && rule_path_within(share->target, "/tmp")))
			continue;
		if (reachable && share->loan)
			mount = share_clone_loan(share);
		if (reachable && share->named)
			add_part(sandbox, view, share->target, &share->named->volume,
				 VOLUME_WORKSPACE);
		else
			add_root(view, share->target, fs_open_beneath(mount, ".", O_RDONLY, 0),
				 share->writable)
				->on_host = true;
	}
}

/* Returns the channel to a new worker, which confines itself before it reads the workspace. */
int workers_start_files(struct sandbox *sandbox, bool writing, struct error *err)
{
	__attribute__((cleanup(view_done))) struct view view = { FILES_SETUP__INIT };
	const struct volume *volume = volume_for_workspace(sandbox);
	/* A tmpfs charges its pages to whoever writes them. */
	const bool charged = writing && sandbox->record.in_memory;
	const struct worker worker = { FILES_PATH, "workspace", FILE_CAPS,
				       charged,	   true,	sandbox->record.uid };

	if (writing && sandbox->record.state != RECORD__STATE__LIVE)
		return fail(err, ERR_INVALID_STATE, "a kept workspace can only be read");
	if (charged && sandbox->frozen)
		return fail(err, ERR_INVALID_STATE, "the sandbox is paused; resume it first");
	view.setup.max_import = writing ? sandbox->plan.spec->max_import : 0;
	view.setup.max_export = sandbox->record.max_export;
	view.setup.rules = sandbox->record.file_rules;
	view.setup.n_rules = sandbox->record.n_file_rules;
	view.setup.tools = sandbox->record.tools;
	view.setup.n_tools = sandbox->record.n_tools;
	view.setup.workdir = sandbox->record.workdir;
	view.setup.named = sandbox->plan.workspace != NULL;
	view.fds.fd[view.fds.count++] = volume_open_part(volume, VOLUME_WORKSPACE);
	if (sandbox->record.create || view.setup.named)
		view.fds.fd[view.fds.count++] = volume_open_part(volume, VOLUME_STAGING);
	if (sandbox->record.create)
		add_lasting_view(sandbox, &view);
	return set_up(start(sandbox, &worker, &sandbox->workers[charged], err), &view.setup.base,
		      &view.fds, err);
}

/* A worker that may write begins by finishing or undoing an import that was killed. */
void workers_mend_workspace(struct sandbox *sandbox)
{
	const struct named *named = sandbox->plan.workspace;
	auto_close int staging = named ? volume_open_part(&named->volume, VOLUME_STAGING) : -1;
	auto_closedir DIR *left = staging < 0 ? NULL : fs_list(staging);
	struct error err;
	int channel;

	if (!left || !fs_next(left))
		return;
	channel = workers_start_files(sandbox, true, &err);
	if (channel < 0)
		die(err.code, "%s", err.message);
	close_owned(&channel);
	(void)poll(&(struct pollfd){ sandbox->workers[sandbox->record.in_memory], POLLIN }, 1,
		   RELEASE_MS);
}

/* No tree that a workload made is walked as root. Takes the folders, and waits for the end. */
void workers_copy(const struct sandbox *sandbox, const FilesCopy *copy, struct frame_fds *folders,
		  bool charged)
{
	const struct worker worker = { FILES_PATH, "copy", COPYING_CAPS, charged, true, 0 };
	struct error err = { ERR_UNAVAILABLE, "the copying of the files was cut short; try again" };
	int pidfd = -1;
	auto_close int channel =
		set_up(start(sandbox, &worker, &pidfd, &err), &copy->base, folders, &err);
	auto_message FilesReply *reply =
		channel < 0 ? NULL
			    : frame_receive(channel, &files_reply__descriptor, MAX_REQUEST, NULL,
					    deadline_in(COPYING_MS));

	frame_fds_done(folders);
	child_kill(pidfd);
	child_reap(&pidfd);
	if (reply && reply->kind_case == FILES_REPLY__KIND_FAILURE)
		(void)failure_to_error(reply->failure, &err);
	if (!reply || reply->kind_case != FILES_REPLY__KIND_DONE)
		die(err.code, "%s", err.message);
}

/* One whose channel has closed gets a moment to finish or undo a write to files that stay. */
void workers_stop(struct sandbox *sandbox)
{
	for (size_t i = 0; i < ARRAY_LEN(sandbox->workers); i++) {
		if ((sandbox->held || sandbox->plan.workspace) && sandbox->workers[i] >= 0)
			(void)poll(&(struct pollfd){ sandbox->workers[i], POLLIN }, 1, PARTING_MS);
		child_kill(sandbox->workers[i]);
		child_reap(&sandbox->workers[i]);
	}
}

/* These return the channel to a new process in the host's network. The sandbox pays for each. */

int workers_start_broker(struct sandbox *sandbox, struct error *err)
{
	return start(sandbox, &(struct worker){ EGRESS_PATH, .charged = true },
		     &sandbox->egress.broker, err);
}

int workers_start_fetch(struct sandbox *sandbox, struct error *err)
{
	const struct worker worker = { FETCH_PATH, .charged = true };
	FetchSetup setup = FETCH_SETUP__INIT;

	if (sandbox->cgroups.entries.count == 0 || sandbox->frozen)
		return fail(err, ERR_INVALID_STATE, "only a new sandbox can import from a URL");
	setup.uplink = sandbox->plan.file.policy->uplink;
	setup.max_size = sandbox->plan.spec->max_import;
	return set_up(start(sandbox, &worker, &sandbox->workers[FETCH_WORKER], err), &setup.base,
		      NULL, err);
}

/* It must have one of the sandbox's ids to write to its disk, but no workload can name it. */
int workers_start_bucket(const struct sandbox *sandbox, int *ret_pidfd)
{
	const struct worker worker = { BUCKET_PATH,	     "mount",	     BUCKET_CAPS,
				       .charged = true,	     .inside = true, .uid = BUCKET_ID,
				       .serves_bucket = true };
	struct error err;
	int channel;

	*ret_pidfd = -1;
	channel = start(sandbox, &worker, ret_pidfd, &err);
	if (channel < 0)
		die(err.code, "%s", err.message);
	return channel;
}
