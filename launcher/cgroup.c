/*
 * Limits on memory, processes and CPU. Only cgroups made here are ever given a limit.
 *
 *   v2   BASE/keepers               every keeper and files worker
 *        BASE/cubby-ID/init         init, with no limit
 *        BASE/cubby-ID/work         the workload
 *        BASE/cubby-ID/buckets      what serves its buckets, which must not freeze with it
 *   v1   HIERARCHY/CALLER           the keeper, its worker and init
 *        HIERARCHY/CALLER/cubby-ID  the workload
 *
 * Under systemd, a lasting sandbox's CALLER is the sandboxes' unit.
 * On v1 only a lasting sandbox is in the last two hierarchies, which would slow every start.
 */
#include "common/process.h"
#include "launcher/launcher.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/sysinfo.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#define CPU_PERIOD_US 100000
#define CONTROLLERS "+cpu +memory +pids"

#define FREEZE_MS 5000

enum { MEMORY, PIDS, CPU, LIMITING, FREEZER = LIMITING, CPU_COUNTER, HIERARCHIES };
enum { V2_TOP, V2_INIT, V2_WORK, V2_BUCKETS };

static const char *const hierarchies[] = { "memory", "pids", "cpu", "freezer", "cpuacct" };

static _Noreturn void cannot_enforce(const char *what)
{
	die(ERR_UNAVAILABLE, "this host's cgroups cannot enforce %s (%m); run `cubby doctor`",
	    what);
}

static bool has_magic(int fd, long magic)
{
	struct statfs filesystem;

	return fstatfs(fd, &filesystem) == 0 && filesystem.f_type == magic;
}

/* On v1 a hierarchy's name may be a link, and is a mount; below it there is neither. */
static int open_cgroup(const struct cgroups *cgroups, const char *path)
{
	size_t length = cgroups->v2 ? 0 : strcspn(path, "/");
	auto_free char *first = must_format("./%.*s", (int)length, path);
	auto_close int top = fs_open(cgroups->root, first, O_PATH, 0, RESOLVE_BENEATH);

	if (top < 0)
		return -1;
	errno = ENOENT;
	if (!has_magic(top, cgroups->v2 ? CGROUP2_SUPER_MAGIC : CGROUP_SUPER_MAGIC))
		return -1;
	return fs_open_beneath(top, path + length + !cgroups->v2, O_RDONLY | O_DIRECTORY, 0);
}

/* The caller may own the parent, and so could swap in a cgroup whose limits it can raise. */
static int make_cgroup(const struct cgroups *cgroups, const char *path, bool may_exist)
{
	struct stat status;
	int fd;

	if (mkdirat(cgroups->root, path, 0755) < 0 && !(may_exist && errno == EEXIST))
		cannot_enforce("a sandbox's limits");
	fd = open_cgroup(cgroups, path);
	if (fd < 0 || fstat(fd, &status) < 0 || status.st_uid != 0)
		cannot_enforce("a sandbox's limits");
	return fd;
}

/* A task that has been reaped can stay in its cgroup for a moment. */
static bool pause_if_busy(int *tries)
{
	return errno == EBUSY && (*tries)++ < 50 && usleep(100 * (unsigned)*tries) == 0;
}

static void enable_controllers(int cgroup)
{
	for (int tries = 0; fs_write_text(cgroup, "cgroup.subtree_control", CONTROLLERS) < 0;)
		if (!pause_if_busy(&tries))
			cannot_enforce("cpu, memory and pids limits");
}

static const char *v2_base(void)
{
	return access(SYSTEMD_MARK, F_OK) == 0 ? SYSTEMD_CGROUP : "cubby";
}

/* Returns the cgroup in which keepers live on v2, or -1 on v1. */
int cgroup_open_root(struct cgroups *cgroups)
{
	auto_close int base = -1;

	cgroups->root = open(CGROUP_DIR, O_PATH | O_CLOEXEC);
	if (cgroups->root < 0)
		cannot_enforce("a sandbox's limits");
	cgroups->v2 = has_magic(cgroups->root, CGROUP2_SUPER_MAGIC);
	if (!cgroups->v2)
		return -1;
	base = open_cgroup(cgroups, v2_base());
	if (base < 0 && streq(v2_base(), SYSTEMD_CGROUP))
		die(ERR_UNAVAILABLE, "the unit that holds sandboxes is not running; as root, run "
				     "`systemctl enable --now " SYSTEMD_UNIT "`");
	if (base < 0) {
		enable_controllers(cgroups->root);
		base = make_cgroup(cgroups, v2_base(), true);
	}
	enable_controllers(base);
	return make_cgroup(cgroups, must_format("%s/keepers", v2_base()), true);
}

/*
 * For v1, where systemd ends, moves or removes all that is beneath a unit that it restarts. A
 * hierarchy in which the sandboxes' unit has no cgroup, as when it is not running, is passed over.
 */
void cgroup_join_unit(const struct cgroups *cgroups)
{
	static const char *const managed[] = { "systemd", "unified", "memory", "pids",
					       "cpu",	  "cpuacct", "devices" };

	if (cgroups->v2 || access(SYSTEMD_MARK, F_OK) < 0)
		return;
	for (size_t i = 0; i < ARRAY_LEN(managed); i++) {
		auto_free char *path =
			must_format("%s/" SYSTEMD_CGROUP "/cgroup.procs", managed[i]);
		auto_close int procs = fs_open(cgroups->root, path, O_WRONLY, 0, RESOLVE_BENEATH);

		if (has_magic(procs, CGROUP_SUPER_MAGIC) || has_magic(procs, CGROUP2_SUPER_MAGIC))
			must(write(procs, "0", 1), "enter the unit that holds sandboxes");
	}
}

/* Each line of /proc/self/cgroup is NUMBER:CONTROLLER,...:PATH, and no path holds a newline. */
static char *v1_path(const char *membership, const char *hierarchy, const char *id)
{
	auto_free char *lines = must_allocate(strdup(membership));

	for (char *rest = lines, *line; (line = strsep(&rest, "\n")) && strsep(&line, ":");) {
		char *controllers = strsep(&line, ":");

		while (controllers && line)
			if (streq(strsep(&controllers, ","), hierarchy))
				return must_format("%s%s/cubby-%s", hierarchy,
						   streq(line, "/") ? "" : line, id);
	}
	errno = ENOENT;
	cannot_enforce(hierarchy);
}

/* Names the cgroups in the record, so that a sweep can find them. */
void cgroup_choose(struct sandbox *sandbox)
{
	Record *record = &sandbox->record;
	char membership[8192];

	record->cgroups = must_allocate(calloc(HIERARCHIES, sizeof(char *)));
	record->n_cgroups = sandbox->cgroups.v2
				    ? V2_BUCKETS + (sandbox->plan.template->n_buckets > 0)
			    : record->create ? HIERARCHIES
					     : LIMITING;
	if (sandbox->cgroups.v2) {
		record->cgroups[V2_TOP] = must_format("%s/cubby-%s", v2_base(), record->id);
		record->cgroups[V2_INIT] = must_format("%s/init", record->cgroups[V2_TOP]);
		record->cgroups[V2_WORK] = must_format("%s/work", record->cgroups[V2_TOP]);
		record->cgroups[V2_BUCKETS] = must_format("%s/buckets", record->cgroups[V2_TOP]);
		return;
	}
	must(fs_read_text(sandbox->proc, must_format("%d/cgroup", getpid()), membership,
			  sizeof membership),
	     "find the caller's cgroups");
	for (size_t i = 0; i < record->n_cgroups; i++)
		record->cgroups[i] = v1_path(membership, hierarchies[i], record->id);
}

static void set_limit(int cgroup, const char *file, uint64_t value)
{
	if (fs_write_text(cgroup, file, "%" PRIu64, value) < 0)
		cannot_enforce(file);
}

/* A kernel that does not account for swap will do only while the host has none. */
static void set_swap_limit(int cgroup, const char *file, uint64_t value)
{
	struct sysinfo host;

	must(sysinfo(&host), "look for swap");
	if (host.totalswap > 0 || faccessat(cgroup, file, F_OK, 0) == 0)
		set_limit(cgroup, file, value);
}

static uint32_t quota_us(const Spec *spec)
{
	return spec->cpu_millis * (CPU_PERIOD_US / 1000);
}

static void limit_v1_memory(struct cgroups *cgroups, int dir, uint64_t memory)
{
	set_limit(dir, "memory.limit_in_bytes", memory);
	set_swap_limit(dir, "memory.memsw.limit_in_bytes", memory);
	/* On v1, socket buffers are counted apart, and only once they have a limit. */
	set_limit(dir, "memory.kmem.tcp.limit_in_bytes", memory / 4);
	set_limit(dir, "memory.oom_control", 0); /* Kill, even if the parent would only pause. */
	cgroups->oom_counter = fs_open_beneath(dir, "memory.oom_control", O_RDONLY, 0);
}

static void create_v1(struct cgroups *cgroups, const Record *record, const Spec *spec)
{
	for (size_t i = 0; i < record->n_cgroups; i++) {
		/* Controllers that are mounted together share one cgroup. */
		auto_close int dir = make_cgroup(cgroups, record->cgroups[i], i != MEMORY);

		if (i == MEMORY)
			limit_v1_memory(cgroups, dir, spec->memory);
		else if (i == PIDS)
			set_limit(dir, "pids.max", spec->pids);
		/* EINVAL means that a cgroup above has a lower quota, which then holds. */
		else if (i == CPU &&
			 fs_write_text(dir, "cpu.cfs_quota_us", "%u", quota_us(spec)) < 0 &&
			 errno != EINVAL)
			cannot_enforce("cpu.cfs_quota_us");
		cgroups->entries.fd[cgroups->entries.count++] =
			must(fs_open_beneath(dir, "tasks", O_WRONLY, 0), "open a cgroup");
	}
}

/*
 * Init can start a command in `work` only if its cgroup namespace shows both that and its own
 * cgroup. Only a process inside `top` can make such a namespace, and only before `top` has
 * controllers. The helper shares this table of descriptors, and puts its answer there.
 */
static int make_namespace(int proc, int top)
{
	int answer = must(fcntl(top, F_DUPFD_CLOEXEC, 0), "make a cgroup namespace"), status = 0;
	pid_t helper = must(process_clone(CLONE_FILES | CLONE_NEWCGROUP, top, NULL),
			    "make a cgroup namespace");

	if (helper == 0) {
		int fd = openat(proc, "self/ns/cgroup", O_RDONLY | O_CLOEXEC);

		_exit(fd < 0 || dup3(fd, answer, O_CLOEXEC) < 0 || close(fd) < 0);
	}
	must(waitpid(helper, &status, 0) < 0 || status != 0 ? -1 : 0, "make a cgroup namespace");
	return answer;
}

static int make_limited(const struct cgroups *cgroups, const char *path, const Spec *spec)
{
	int cgroup = make_cgroup(cgroups, path, false);

	set_limit(cgroup, "memory.max", spec->memory);
	set_swap_limit(cgroup, "memory.swap.max", 0);
	set_limit(cgroup, "cpu.max", quota_us(spec));
	return cgroup;
}

static void create_v2(struct sandbox *sandbox, const Record *record, const Spec *spec)
{
	struct cgroups *cgroups = &sandbox->cgroups;
	auto_close int top = make_cgroup(cgroups, record->cgroups[V2_TOP], false);
	int work;

	cgroups->namespace = make_namespace(sandbox->proc, top);
	enable_controllers(top);
	cgroups->init = make_cgroup(cgroups, record->cgroups[V2_INIT], false);
	work = make_limited(cgroups, record->cgroups[V2_WORK], spec);
	cgroups->entries.fd[cgroups->entries.count++] = work;
	set_limit(work, "pids.max", spec->pids);
	if (record->n_cgroups > V2_BUCKETS)
		cgroups->buckets = make_limited(cgroups, record->cgroups[V2_BUCKETS], spec);
	cgroups->oom_counter = fs_open_beneath(work, "memory.events", O_RDONLY, 0);
	/* What clone3() asks of init. No workload can have this id. */
	must(fchownat(top, "cgroup.procs", ids_owner(record), (gid_t)-1, 0), "delegate a cgroup");
	must(fchownat(work, "cgroup.procs", ids_owner(record), (gid_t)-1, 0), "delegate a cgroup");
}

/* Does nothing the second time. */
void cgroup_create(struct sandbox *sandbox)
{
	if (sandbox->cgroups.entries.count > 0)
		return;
	if (sandbox->cgroups.v2)
		create_v2(sandbox, &sandbox->record, sandbox->plan.spec);
	else
		create_v1(&sandbox->cgroups, &sandbox->record, sandbox->plan.spec);
	must(sandbox->cgroups.oom_counter, "open the count of out-of-memory kills");
}

/* Makes this process's memory and CPU the sandbox's: on v2, that cgroup's. */
void cgroup_charge_worker(const struct cgroups *cgroups, int cgroup, bool born_there)
{
	const int *entries = cgroups->entries.fd;

	if (cgroups->v2 && !born_there)
		must(fs_write_text(cgroup, "cgroup.procs", "0"), "enter the sandbox's cgroup");
	if (!cgroups->v2 && (write(entries[MEMORY], "0", 1) < 0 || write(entries[CPU], "0", 1) < 0))
		must(-1, "enter the sandbox's cgroups");
}

/* The workload's cgroup: on v1 that of this hierarchy, if it has one. */
static int open_work(const struct cgroups *cgroups, const Record *record, size_t hierarchy)
{
	size_t index = cgroups->v2 ? V2_WORK : hierarchy;

	return index < record->n_cgroups ? open_cgroup(cgroups, record->cgroups[index]) : -1;
}

/*
 * Freezing takes until every process has left the kernel, or sleeps there. On v1 one that falls
 * asleep meanwhile, as in vfork(), is missed until the order is given again.
 */
int cgroup_freeze(const struct cgroups *cgroups, const Record *record, bool frozen)
{
	auto_close int work = open_work(cgroups, record, FREEZER);
	const char *state = cgroups->v2 ? "cgroup.events" : "freezer.state";
	int64_t deadline = deadline_in(FREEZE_MS);
	char text[128];

	for (unsigned pause_us = 100; deadline_left_ms(deadline); pause_us += pause_us / 4) {
		if ((cgroups->v2 ? fs_write_text(work, "cgroup.freeze", "%d", frozen)
				 : fs_write_text(work, state, frozen ? "FROZEN" : "THAWED")) < 0 ||
		    fs_read_text(work, state, text, sizeof text) < 0)
			return -1;
		if (!frozen || strstr(text, cgroups->v2 ? "frozen 1" : "FROZEN"))
			return 0;
		(void)usleep(pause_us);
	}
	return -1;
}

/* The first number after `key` in a file, or 0. */
static uint64_t read_count(int cgroup, const char *file, const char *key)
{
	char text[8192];
	const char *at =
		fs_read_text(cgroup, file, text, sizeof text) < 0 ? NULL : strstr(text, key);

	return at ? strtoull(at + strcspn(at, "0123456789"), NULL, 10) : 0;
}

void cgroup_measure(const struct cgroups *cgroups, const Record *record, Usage *usage)
{
	auto_close int memory = open_work(cgroups, record, MEMORY);
	auto_close int cpu = open_work(cgroups, record, CPU_COUNTER);
	const bool v2 = cgroups->v2;

	usage->cpu_us =
		v2 ? read_count(cpu, "cpu.stat", "") : read_count(cpu, "cpuacct.usage", "") / 1000;
	usage->memory = read_count(memory, v2 ? "memory.current" : "memory.usage_in_bytes", "");
	usage->peak_memory =
		read_count(memory, v2 ? "memory.peak" : "memory.max_usage_in_bytes", "");
	if (record->create) /* It is slow to read, and nobody can ask a one-shot sandbox. */
		usage->cache = read_count(memory, "memory.stat", v2 ? "\nfile " : "total_cache ");
}

/* Only an empty cgroup can be removed, so success also shows that the workload is dead. */
bool cgroup_remove(const struct cgroups *cgroups, const Record *record)
{
	if (record->create)
		(void)cgroup_freeze(cgroups, record, false); /* Its keeper may have died. */
	for (size_t i = record->n_cgroups; i-- > 0;)
		for (int tries = 0; unlinkat(cgroups->root, record->cgroups[i], AT_REMOVEDIR) < 0 &&
				    errno != ENOENT;)
			if (!pause_if_busy(&tries))
				return false;
	return true;
}

/* Mounts a cgroup, or one of its files, at `name` in the sandbox's CGROUP_DIR. */
static void show(int source, int root, const char *name, bool make)
{
	auto_close int from = must(source, "open a cgroup");
	auto_free char *path = must_format(CGROUP_DIR "%s%s", *name ? "/" : "", name);

	mount_bind(AT(from), make ? mount_fixed_point(root, path, S_IFDIR) : IN_ROOT(root, path),
		   MOUNT_READ_ONLY);
}

/* Lets runtimes read their limits where they look for them. Runs in the new mount namespace. */
void cgroup_show(const struct sandbox *sandbox, int root)
{
	static const char *const v2_limits[] = { "cpu.max", "memory.max", "pids.max" };
	auto_close int here = must(open(CGROUP_DIR, O_PATH | O_CLOEXEC), "open the cgroups");
	const struct cgroups view = { .v2 = sandbox->cgroups.v2, .root = here };
	char **paths = sandbox->record.cgroups;
	auto_close int work = view.v2 ? open_cgroup(&view, paths[V2_WORK]) : -1;

	if (view.v2)
		show(open_cgroup(&view, paths[V2_TOP]), root, "", true);
	/* On v2 some programs read the top of the mount rather than their own cgroup. */
	for (size_t i = 0; view.v2 && i < ARRAY_LEN(v2_limits); i++)
		show(fs_open_beneath(work, v2_limits[i], O_PATH, 0), root, v2_limits[i], false);
	for (int i = 0; !view.v2 && i < LIMITING; i++)
		show(open_cgroup(&view, paths[i]), root, hierarchies[i], true);
}
