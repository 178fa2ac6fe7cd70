/* From the keeper to init: the namespaces, the last privileged steps, and the filters. */
#include "common/caps.h"
#include "common/process.h"
#include "launcher/launcher.h"
#include "proto/init.pb-c.h"

#include <inttypes.h>
#include <sys/resource.h>

/* These hold only in the sandbox's user namespace, which owns no other namespace. */
#define INIT_CAPS \
	(CAP_BIT(CAP_KILL) | CAP_BIT(CAP_SETUID) | CAP_BIT(CAP_SETGID) | CAP_BIT(CAP_SETPCAP))
#define ROOT_USER_CAPS                                                          \
	(CAP_BIT(CAP_CHOWN) | CAP_BIT(CAP_DAC_OVERRIDE) | CAP_BIT(CAP_FOWNER) | \
	 CAP_BIT(CAP_FSETID) | CAP_BIT(CAP_SETUID) | CAP_BIT(CAP_SETGID))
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
		host_writes |= plan->shares[i].writable && share_is_on_host(&plan->shares[i]);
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
	return sandbox->record.in_memory || sandbox->record.create;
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
	network_enter(netns.fd[0], sandbox->plan.network);
	must(fs_write_text(sandbox->proc, "sys/net/ipv4/ip_unprivileged_port_start", "0"),
	     "open the low ports");
	if (sandbox->cgroups.v2)
		must(setns(sandbox->cgroups.namespace, CLONE_NEWCGROUP),
		     "enter the cgroup namespace");
	errno = ids_enter_namespace((void *)sandbox);
	must(errno ? -1 : 0, "make a user namespace");
	child_drop_privileges(lines,
			      INIT_CAPS | command_caps(&sandbox->record)); /* No more privilege. */
	add_filters(&sandbox->plan, piped_cores); /* Last: they deny calls used above. */
	(void)execveat(root, &ROOT_INIT[1], (char *[]){ "cubby-init", NULL }, (char *[]){ NULL },
		       0);
	die(ERR_INTERNAL, "cannot run the sandbox's init: %m; run `cubby doctor`");
}

/* A child that has gone has left its own account of why, for child_await_exec(). */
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
	setup.lasting = sandbox->record.create != NULL;
	setup.networked = sandbox->plan.network != NULL;
	for (size_t i = 0; i < cgroups->entries.count; i++)
		fds.fd[fds.count++] = cgroups->entries.fd[i];
	tell_child(channel, &setup.base, &fds);
}

/*
 * Returns the channel to init. Two processors share the work: the child confines itself and runs
 * init while the keeper builds the root. Init has no command to run until the caller gets
 * the channel, and by then the root is finished.
 *
 * `volume` is a mount for this start alone, or -1 to make the volume meanwhile.
 */
int spawn_init(struct sandbox *sandbox, int volume)
{
	auto_lines struct lines lines = NO_LINES;
	const bool v2 = sandbox->cgroups.v2;
	const Reply go_on = REPLY__INIT;
	auto_fds struct frame_fds netns = { 1, { -1 } };
	auto_close int userns = -1;
	struct root root;
	struct error err;
	pid_t child;

	if (!sandbox->net_helper)
		network_begin(sandbox);
	if (v2)
		cgroup_create(sandbox);
	root = root_begin(sandbox);
	child = must(
		child_start(&lines,
			    CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | (v2 ? 0 : CLONE_NEWCGROUP),
			    sandbox->cgroups.init, &sandbox->init),
		"make the sandbox's namespaces");
	if (child == 0)
		become_init(sandbox, &lines, root.fd);
	child_send_away(child);
	if (!v2)
		cgroup_create(sandbox);
	netns.fd[0] = network_await(sandbox);
	tell_child(lines.setup[0], &go_on.base, &netns);
	if (sandbox->plan.network)
		egress_open(sandbox, netns.fd[0]);
	if (volume < 0)
		volume_create(sandbox);
	if (keeper_adds_system(sandbox))
		root_add_system(sandbox, root.fd);
	cgroup_show(sandbox, root.fd);
	if (child_await_exec(&lines, &err) < 0)
		die(err.code, "%s", err.message);
	userns = ids_map_namespace(sandbox, child);
	send_init_setup(sandbox, lines.channel[0]);
	if (volume < 0) {
		sandbox->userns = take_fd(&userns);
		volume_furnish(sandbox);
	}
	root_finish(sandbox, volume < 0 ? sandbox->volume.mount : volume, &root);
	share_close_all(sandbox);
	sandbox->started_ns = clock_ns(CLOCK_BOOTTIME);
	return take_fd(&lines.channel[0]);
}
