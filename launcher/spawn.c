/*
 * The keeper's two children: init, and the files worker. Each does its last privileged steps here,
 * drops everything, and runs a program. A child's socket to the keeper closes at exec(), or else
 * carries the reason why it died; a half-confined one never runs.
 */
#include "common/caps.h"
#include "common/process.h"
#include "launcher/launcher.h"
#include "proto/files.pb-c.h"
#include "proto/init.pb-c.h"

#include <inttypes.h>
#include <linux/keyctl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* These hold only in the sandbox's user namespace, which owns no other namespace. */
#define INIT_CAPS \
	(CAP_BIT(CAP_KILL) | CAP_BIT(CAP_SETUID) | CAP_BIT(CAP_SETGID) | CAP_BIT(CAP_SETPCAP))
#define ROOT_USER_CAPS                                                          \
	(CAP_BIT(CAP_CHOWN) | CAP_BIT(CAP_DAC_OVERRIDE) | CAP_BIT(CAP_FOWNER) | \
	 CAP_BIT(CAP_FSETID) | CAP_BIT(CAP_SETUID) | CAP_BIT(CAP_SETGID))
#define WORKER_CAPS                                                                  \
	(CAP_BIT(CAP_DAC_OVERRIDE) | CAP_BIT(CAP_FOWNER) | CAP_BIT(CAP_SYS_CHROOT) | \
	 CAP_BIT(CAP_SETPCAP))

#define WORKER_MEMORY GIB

/* Socket pairs: [0] is the keeper's end and [1] the child's. */
struct lines {
	int setup[2], channel[2];
};

static void lines_done(struct lines *lines)
{
	for (int end = 0; end < 2; end++) {
		close_owned(&lines->setup[end]);
		close_owned(&lines->channel[end]);
	}
}

#define auto_lines __attribute__((cleanup(lines_done)))

/* A new process often waits behind its parent, though other processors idle. This is only a hint.
 */
void spawn_send_away(pid_t child)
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
static pid_t start(struct lines *lines, uint64_t flags, int cgroup, int *ret_pidfd)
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

static int await_exec(const struct lines *lines, struct error *err)
{
	auto_message Reply *reply =
		frame_receive(lines->setup[0], &reply__descriptor, MAX_REQUEST, NULL, NO_DEADLINE);

	if (reply && reply->failure)
		return failure_to_error(reply->failure, err);
	if (reply || errno != ECONNRESET)
		return fail(err, ERR_INTERNAL, "cannot hear from a new process: %m");
	return 0;
}

static void drop_privileges(const struct lines *lines, uint64_t keep)
{
	struct pollfd keeper = { .fd = lines->setup[1] };

	must(caps_keep_only(keep), "drop capabilities");
	must(prctl(PR_SET_DUMPABLE, 0, 0, 0, 0), "stay non-dumpable");
	/* A change of ids clears this, and a keeper that died before it was set shows as a hang-up.
	 */
	must(prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0), "tie a process to its keeper");
	if (poll(&keeper, 1, 0) != 0)
		_exit(1);
	must(close_range(CHANNEL_FD + 1, ~0U, CLOSE_RANGE_CLOEXEC), "close descriptors");
}

/* The caller's session keyring would otherwise come along. */
static void leave_keyring(void)
{
	if (syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL) < 0 && errno != ENOSYS)
		must(-1, "make a keyring");
}

/* System V objects outlive their makers, so together they must stay well under the memory limit. */
static void limit_ipc(int proc, uint64_t memory)
{
	must(fs_write_text(proc, "sys/kernel/shmall", "%" PRIu64,
			   memory / 16 / (uint64_t)getpagesize()),
	     "limit shared memory");
	must(fs_write_text(proc, "sys/kernel/msgmni", "%" PRIu64,
			   memory < 64 * GIB ? 1 + memory / (64 * MIB) : 1024),
	     "limit message queues");
	must(fs_write_text(proc, "sys/kernel/sem", "256 4096 128 128"), "limit semaphores");
}

/*
 * Where the host pipes core dumps to a program, the one limit that stops them is exactly 1. To a
 * socket the kernel sends them regardless, and that limit can only ask the receiver to store
 * nothing.
 */
static bool pin_core_limit(int proc)
{
	char pattern[256];

	if (fs_read_text(proc, "sys/kernel/core_pattern", pattern, sizeof pattern) < 0)
		return must(errno == ENOENT ? 0 : -1, "see where core dumps go");
	if (pattern[0] != '|' && pattern[0] != '@')
		return false;
	must(setrlimit(RLIMIT_CORE, &(struct rlimit){ 1, 1 }), "forbid core dumps");
	return true;
}

static void add_filter(ProtobufCBinaryData filter)
{
	must(process_add_filter(filter.data, filter.len), "load a system call filter");
}

static void add_filters(const struct plan *plan, bool piped_cores)
{
	const Filters *filters = plan->file.policy->filters;
	bool host_writes = false;

	for (size_t i = 0; i < plan->n_shares; i++)
		host_writes |= plan->shares[i].writable;
	if (host_writes)
		add_filter(filters->host_writes);
	if (piped_cores)
		add_filter(filters->piped_cores);
	add_filter(filters->sandbox);
}

static uint64_t command_caps(const Record *record)
{
	return record->uid == 0 ? ROOT_USER_CAPS : 0;
}

/* Who adds the system to the root: the keeper, unless it has a disk to make, which takes longer. */
static bool keeper_adds_system(const struct sandbox *sandbox)
{
	return sandbox->record.in_memory;
}

static _Noreturn void become_init(const struct sandbox *sandbox, const struct lines *lines,
				  int root)
{
	bool piped_cores = pin_core_limit(sandbox->proc);
	struct frame_fds netns = { 0 };

	limit_ipc(sandbox->proc, sandbox->plan.spec->memory);
	must(sethostname(HOSTNAME, strlen(HOSTNAME)), "set the host name");
	must(setdomainname("", 0), "clear the domain name");
	root_add_proc(root);
	if (!keeper_adds_system(sandbox))
		root_add_system(sandbox, root);
	if (!frame_receive(lines->setup[1], &reply__descriptor, 0, &netns, NO_DEADLINE) ||
	    netns.count != 1)
		_exit(1);
	network_enter(netns.fd[0], sandbox->proc);
	if (sandbox->cgroups.v2)
		must(setns(sandbox->cgroups.namespace, CLONE_NEWCGROUP),
		     "enter the cgroup namespace");
	errno = ids_enter_namespace((void *)sandbox);
	must(errno ? -1 : 0, "make a user namespace");
	leave_keyring();
	drop_privileges(lines, INIT_CAPS | command_caps(&sandbox->record)); /* No more privilege. */
	add_filters(&sandbox->plan, piped_cores); /* Last: they deny calls used above. */
	(void)execveat(root, &ROOT_INIT[1], (char *[]){ "cubby-init", NULL }, (char *[]){ NULL },
		       0);
	die(ERR_INTERNAL, "cannot run the sandbox's init: %m; run `cubby doctor`");
}

/* A child that has gone has left its own account of why, for await_exec(). */
static void tell_child(int socket, const ProtobufCMessage *message, const struct frame_fds *fds)
{
	if (frame_send(socket, message, fds, deadline_in(PATIENCE_MS)) < 0 && errno != EPIPE)
		must(-1, "set up the sandbox's init");
}

/* Queued before the caller has the channel, so init can trust its first message. */
static void send_init_setup(const struct sandbox *sandbox, int channel)
{
	const struct cgroups *cgroups = &sandbox->cgroups;
	struct frame_fds fds = { 1, { cgroups->oom_counter } };
	InitSetup setup = INIT_SETUP__INIT;

	setup.spec = sandbox->plan.spec;
	setup.environment = sandbox->plan.environment;
	setup.command_filter = sandbox->plan.file.policy->filters->command;
	setup.capabilities = command_caps(&sandbox->record);
	setup.cpus = sandbox->record.cpus;
	setup.n_cpus = sandbox->record.n_cpus;
	setup.cgroup_v2 = cgroups->v2;
	for (size_t i = 0; i < cgroups->entries.count; i++)
		fds.fd[fds.count++] = cgroups->entries.fd[i];
	tell_child(channel, &setup.base, &fds);
}

/*
 * Returns the channel to init. Two processors share the work: the child confines itself and runs
 * init while the keeper builds the root. Init has no command to run until the caller gets
 * the channel, and by then the root is finished.
 */
int spawn_init(struct sandbox *sandbox)
{
	auto_lines struct lines lines = { { -1, -1 }, { -1, -1 } };
	const bool v2 = sandbox->cgroups.v2;
	const Reply go_on = REPLY__INIT;
	auto_fds struct frame_fds netns = { 1, { -1 } };
	struct root root;
	struct error err;
	pid_t child;

	if (v2)
		cgroup_create(sandbox);
	root = root_begin(sandbox);
	child = must(start(&lines,
			   CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | (v2 ? 0 : CLONE_NEWCGROUP),
			   sandbox->cgroups.init, &sandbox->init),
		     "make the sandbox's namespaces");
	if (child == 0)
		become_init(sandbox, &lines, root.fd);
	spawn_send_away(child);
	if (!v2)
		cgroup_create(sandbox);
	netns.fd[0] = network_await(sandbox);
	tell_child(lines.setup[0], &go_on.base, &netns);
	volume_create(sandbox);
	if (keeper_adds_system(sandbox))
		root_add_system(sandbox, root.fd);
	cgroup_show(sandbox, root.fd);
	if (await_exec(&lines, &err) < 0)
		die(err.code, "%s", err.message);
	sandbox->userns = ids_map_namespace(sandbox, child);
	send_init_setup(sandbox, lines.channel[0]);
	volume_lay_out(sandbox);
	root_add_workspace(sandbox, root.fd);
	root_finish(&root);
	return take_fd(&lines.channel[0]);
}

static _Noreturn void become_worker(const struct sandbox *sandbox, const struct lines *lines,
				    bool in_cgroup)
{
	int program = must(open(FILES_PATH, O_PATH | O_CLOEXEC), "open the files worker");

	if (in_cgroup && !sandbox->cgroups.v2)
		must(write(sandbox->cgroups.entries.fd[0], "0", 1), "enter the sandbox's cgroup");
	must(setrlimit(RLIMIT_DATA, &(struct rlimit){ WORKER_MEMORY, WORKER_MEMORY }),
	     "limit the files worker");
	must(setns(sandbox->userns, CLONE_NEWUSER), "enter the user namespace");
	must(process_become(sandbox->record.uid), "change ids");
	leave_keyring();
	drop_privileges(lines, WORKER_CAPS);
	(void)fexecve(program, (char *[]){ "cubby-files", "workspace", NULL }, (char *[]){ NULL });
	die(ERR_INTERNAL, "cannot run the files worker: %m; run `cubby doctor`");
}

/* Returns the channel to a new worker, which confines itself to the workspace before it reads it.
 */
int spawn_worker(struct sandbox *sandbox, bool writing, struct error *err)
{
	const struct cgroups *cgroups = &sandbox->cgroups;
	auto_lines struct lines lines = { { -1, -1 }, { -1, -1 } };
	auto_close int workspace = fs_open_beneath(sandbox->volume, VOLUME_WORKSPACE, O_RDONLY, 0);
	/* A tmpfs charges its pages to whoever writes them. */
	bool in_cgroup = writing && sandbox->record.in_memory;
	FilesSetup setup = FILES_SETUP__INIT;
	pid_t pid = -1;

	if (writing && sandbox->record.state != RECORD__STATE__LIVE)
		return fail(err, ERR_INVALID_STATE, "a kept workspace can only be read");
	setup.max_import = writing ? sandbox->plan.spec->max_import : 0;
	setup.max_export = sandbox->record.max_export;
	spawn_kill(sandbox->worker);
	spawn_reap(&sandbox->worker);
	if (workspace >= 0)
		pid = start(&lines, 0, in_cgroup && cgroups->v2 ? cgroups->entries.fd[0] : -1,
			    &sandbox->worker);
	if (pid == 0)
		become_worker(sandbox, &lines, in_cgroup);
	if (pid > 0 && await_exec(&lines, err) < 0)
		return -1;
	if (pid < 0 || frame_send(lines.channel[0], &setup.base,
				  &(struct frame_fds){ 1, { workspace } }, NO_DEADLINE) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot start the files worker: %m; try again");
	return take_fd(&lines.channel[0]);
}

/* Init's death takes every process in the sandbox with it. */
void spawn_kill(int pidfd)
{
	if (pidfd >= 0)
		(void)syscall(SYS_pidfd_send_signal, pidfd, SIGKILL, NULL, 0);
}

void spawn_reap(int *pidfd)
{
	siginfo_t end;

	if (*pidfd >= 0)
		(void)waitid(P_PIDFD, (id_t)*pidfd, &end, WEXITED);
	close_owned(pidfd);
}
