/*
 * The sandbox's root, built on a fresh tmpfs in a new mount namespace. That namespace belongs to
 * host root, so nothing in the sandbox can change it. Nothing of the host's here is idmapped: the
 * workload reads only what every user of the host can. With an imported image, the tmpfs becomes
 * its top layer, and so no link in the image can stand where Cubby needs a file or a folder.
 */
#include "launcher/launcher.h"
#include "policy/wiring.h"

#include <inttypes.h>
#include <sys/sysmacros.h>

#define CPU_TOPOLOGY "/sys/devices/system/cpu"
#define MAX_TERMINALS 64

#define ROOT_USER "root:x:0:0::/root:/bin/bash\n"
#define OTHER_USERS "nobody:x:65534:65534::/:/bin/false\n"
#define ROOT_GROUP "root:x:0:\n"
#define OTHER_GROUPS "tty:x:5:\nnogroup:x:65534:\n"

/* What `image: host` takes, where it exists. None of it usually holds a secret. */
static const char *const host_paths[] = { "/usr",
					  "/bin",
					  "/sbin",
					  "/lib",
					  "/lib32",
					  "/lib64",
					  "/libx32",
					  "/etc/alternatives",
					  "/etc/ld.so.cache",
					  "/etc/os-release",
					  "/etc/debian_version",
					  "/etc/protocols",
					  "/etc/services",
					  "/etc/mime.types",
					  "/etc/fonts",
					  "/etc/ssl/certs",
					  "/etc/ssl/openssl.cnf",
					  "/etc/pki/tls/certs",
					  "/etc/pki/tls/openssl.cnf",
					  "/etc/pki/ca-trust",
					  "/etc/crypto-policies",
					  "/etc/maven/m2.conf",
					  "/etc/maven/logging",
					  "/etc/R",
					  "/etc/texmf" };

/* Entries of /etc whose names end in a version. */
static const char *const host_etc_prefixes[] = { "java", "ImageMagick" };

/* What any user could read about the host in /proc. Root's own files there need no mask. */
static const char *const masked[] = { "acpi",	    "asound",	 "bus",	       "cmdline",
				      "config.gz",  "diskstats", "driver",     "fs",
				      "interrupts", "iomem",	 "ioports",    "irq",
				      "kallsyms",   "key-users", "keys",       "latency_stats",
				      "mdstat",	    "modules",	 "partitions", "pressure",
				      "schedstat",  "scsi",	 "spl",	       "swaps" };

static const struct {
	const char *path, *target;
} links[] = {
	{ "dev/fd", "/proc/self/fd" },	     { "dev/stdin", "/proc/self/fd/0" },
	{ "dev/stdout", "/proc/self/fd/1" }, { "dev/stderr", "/proc/self/fd/2" },
	{ "dev/ptmx", "pts/ptmx" },	     { "etc/mtab", "/proc/self/mounts" },
};

/* Where the tmpfs has mounts, which would not show through it as a layer. */
static const struct {
	const char *path;
	uint64_t attributes;
} carried[] = {
	{ "/proc" },
	{ "/dev" },
	{ "/sys", MOUNT_READ_ONLY },
	{ "/run/cubby", MOUNT_READ_ONLY },
};

static const struct {
	const char *name;
	unsigned major, minor;
} devices[] = {
	{ "null", 1, 3 },   { "zero", 1, 5 },	 { "full", 1, 7 },
	{ "random", 1, 8 }, { "urandom", 1, 9 }, { "tty", 5, 0 },
};

static void attach_new(int filesystem, int root, const char *path)
{
	auto_close int tree = filesystem;

	mount_attach(tree, mount_fixed_point(root, path, S_IFDIR));
}

static void seal(int mount)
{
	struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };

	must(mount_setattr(mount, "", AT_EMPTY_PATH, &read_only, sizeof read_only),
	     "make the root read-only");
}

static void add_file(int root, const char *path, const char *text)
{
	auto_close int fd = fs_open_beneath(root, path + 1, O_WRONLY | O_CREAT | O_EXCL, 0644);

	must(fd < 0 ? -1 : fs_write_all(fd, text, strlen(text)), "write a file in the sandbox");
}

static int add_link(int root, const char *path, const char *target)
{
	int made = symlinkat(target, root, path + 1);

	/* Its folder is missing. */
	if (made < 0 && errno == ENOENT &&
	    unlinkat(root, mount_fixed_point(root, path, S_IFREG).path, 0) == 0)
		made = symlinkat(target, root, path + 1);
	return made;
}

/* A symbolic link is copied, never followed. */
static void add_host_path(int root, const char *path)
{
	char link[PATH_MAX] = "";
	struct stat status;

	if (lstat(path, &status) < 0) {
		must(errno == ENOENT ? 0 : -1, "examine the host's system files");
		return;
	}
	if (!S_ISLNK(status.st_mode))
		mount_bind(
			ON_HOST(path),
			mount_fixed_point(root, path, S_ISDIR(status.st_mode) ? S_IFDIR : S_IFREG),
			MOUNT_READ_ONLY);
	else if (readlink(path, link, sizeof link - 1) < 0 || add_link(root, path, link) < 0)
		must(-1, "copy a link into the sandbox");
}

static void add_host_image(int root)
{
	auto_closedir DIR *etc = opendir("/etc");
	const struct dirent *entry;

	while (etc && (entry = fs_next(etc))) {
		char path[sizeof "/etc/" + NAME_MAX];

		(void)stpcpy(stpcpy(path, "/etc/"), entry->d_name);
		for (size_t i = 0; i < ARRAY_LEN(host_etc_prefixes); i++)
			if (starts_with(entry->d_name, host_etc_prefixes[i]))
				add_host_path(root, path);
	}
	must(errno ? -1 : 0, "list the host's system files");
	for (size_t i = 0; i < ARRAY_LEN(host_paths); i++)
		add_host_path(root, host_paths[i]);
	add_file(root, "/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
	must(add_link(root, "/etc/localtime", "/usr/share/zoneinfo/UTC"),
	     "make a link in the sandbox");
}

/* The user comes first, and so wins any clash. An image that has names has root's already. */
static void add_names(int root, const char *path, const char *own, const char *others,
		      const char *image, bool is_root)
{
	auto_free char *text =
		must_format("%s%s", *image && is_root ? "" : own, *image ? image : others);

	add_file(root, path, text);
}

static void add_identity(int root, const struct plan *plan)
{
	const char *name = plan->environment->user;
	const uid_t id = plan->environment->uid;
	auto_free char *user =
		must_format("%s:x:%u:%u::%s:%s\n", name, id, id, plan->environment->home,
			    plan->image ? "/bin/sh" : "/bin/bash");
	auto_free char *group = must_format("%s:x:%u:\n", name, id);

	add_names(root, "/etc/passwd", user, id ? ROOT_USER OTHER_USERS : OTHER_USERS,
		  plan->image ? plan->image->passwd : "", id == 0);
	add_names(root, "/etc/group", group, id ? ROOT_GROUP OTHER_GROUPS : OTHER_GROUPS,
		  plan->image ? plan->image->group : "", id == 0);
	add_file(root, "/etc/hostname", HOSTNAME "\n");
	add_file(root, "/etc/hosts",
		 "127.0.0.1 localhost " HOSTNAME "\n::1 localhost ip6-localhost\n");
}

/* The C library counts processors in this file, not in the process's affinity. */
static void show_cpus(int root, const Record *record)
{
	char list[CPU_SETSIZE * sizeof "1023,"];
	size_t used = 0;

	for (uint32_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
		for (size_t i = 0; i < record->n_cpus; i++)
			if (record->cpus[i] == cpu)
				used += (size_t)snprintf(list + used, sizeof list - used, "%u,",
							 cpu);
	memcpy(list + (used ? used - 1 : 0), "\n", sizeof "\n");
	add_file(root, "/run/cubby/cpus", list);
	mount_bind(IN_ROOT(root, "/run/cubby/cpus"), IN_ROOT(root, CPU_TOPOLOGY "/online"),
		   MOUNT_READ_ONLY);
}

/* For the process that will be init: a procfs shows the PID namespace of whoever makes it. */
void root_add_proc(int root)
{
	auto_close int proc = mount_new("proc", MOUNT_WRITABLE | MOUNT_ATTR_NOEXEC, "%s", "");

	mount_attach(proc, mount_fixed_point(root, "/proc", S_IFDIR));
	for (size_t i = 0; i < ARRAY_LEN(masked); i++) {
		struct stat status;

		if (fstatat(proc, masked[i], &status, AT_SYMLINK_NOFOLLOW) < 0)
			must(errno == ENOENT ? 0 : -1, "mask a part of /proc");
		else
			mount_bind(IN_ROOT(root, S_ISDIR(status.st_mode) ? ROOT_EMPTY_FOLDER
									 : ROOT_EMPTY_FILE),
				   (struct place){ proc, masked[i] }, MOUNT_READ_ONLY);
	}
}

/* The only mounts on which devices work: these fixed nodes, read-only, and private terminals. */
static void add_dev(int root, const Spec *spec)
{
	const unsigned attributes = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC;
	auto_close int dev = mount_new("tmpfs", attributes, "mode=755");

	mount_attach(dev, mount_fixed_point(root, "/dev", S_IFDIR));
	for (size_t i = 0; i < ARRAY_LEN(devices); i++)
		must(mknodat(dev, devices[i].name, S_IFCHR | 0666,
			     makedev(devices[i].major, devices[i].minor)),
		     "make a device");
	attach_new(mount_new("devpts", attributes, "mode=600,ptmxmode=666,max=%d", MAX_TERMINALS),
		   dev, "/pts");
	attach_new(mount_new("tmpfs", MOUNT_WRITABLE,
			     "mode=1777,size=%" PRIu64 ",nr_inodes=%" PRIu64, spec->memory / 4,
			     spec->memory / (64 * KIB)),
		   dev, "/shm");
	for (size_t i = 0; i < ARRAY_LEN(links); i++)
		must(symlinkat(links[i].target, root, links[i].path), "make a link in the sandbox");
	seal(dev);
}

/* Moves the keeper into the new mount namespace, where the host's paths last until root_finish().
 */
struct root root_begin(const struct sandbox *sandbox)
{
	uid_t owner = ids_on_host(&sandbox->record, 0);
	struct root root = { .host = mount_leave_host(sandbox->proc) };

	root.fd = mount_new("tmpfs", MOUNT_WRITABLE, "mode=755,uid=%u,gid=%u", owner, owner);
	mount_attach(root.fd, ON_HOST(RECORDS_DIR)); /* Any place will do. */
	mount_bind(ON_HOST(INIT_PATH), mount_fixed_point(root.fd, ROOT_INIT, S_IFREG),
		   MOUNT_READ_ONLY);
	(void)mount_fixed_point(root.fd, ROOT_EMPTY_FILE, S_IFREG);
	(void)mount_fixed_point(root.fd, ROOT_EMPTY_FOLDER, S_IFDIR);
	(void)mount_fixed_point(root.fd, "/sys", S_IFDIR); /* Both processes add to it. */
	return root;
}

void root_add_system(const struct sandbox *sandbox, int root)
{
	ids_act_as(ids_on_host(&sandbox->record, 0));
	(void)mount_fixed_point(root, "/etc", S_IFDIR);
	(void)mount_fixed_point(root, "/var", S_IFDIR);
	if (!sandbox->plan.environment->writable_root)
		must(add_link(root, "/var/tmp", "/tmp"), "make a link in the sandbox");
	if (!sandbox->plan.image)
		add_host_image(root);
	add_host_path(root, CPU_TOPOLOGY);
	add_identity(root, &sandbox->plan);
	if (sandbox->plan.network)
		add_file(root, "/etc/resolv.conf", "nameserver " RESOLVER_IPV4 "\noptions edns0\n");
	show_cpus(root, &sandbox->record);
	add_dev(root, sandbox->plan.spec);
	ids_act_as(0);
}

/* A folder inside a part of the volume is made there, later, and so belongs to the user. */
static void add_point(int top, const char *path, const char *const parts[3])
{
	for (size_t i = 0; i < 3; i++)
		if (rule_path_within(path, parts[i]) && !streq(path, parts[i]))
			return;
	(void)close(mount_point(top, path, S_IFDIR));
}

/* Returns the root that takes the place of `top`. */
static int add_image(const struct sandbox *sandbox, int volume, int top)
{
	const struct plan *plan = &sandbox->plan;
	const char *const parts[] = { "/tmp", plan->environment->home, plan->environment->workdir };
	const uid_t owner = ids_on_host(&sandbox->record, 0);
	int root;

	must(fchownat(top, "run", owner, owner, 0), "make a path in the sandbox");
	for (size_t i = 0; i < ARRAY_LEN(parts); i++)
		add_point(top, parts[i], parts);
	for (size_t i = 0; i < plan->n_shares; i++)
		add_point(top, plan->shares[i].target, parts);
	root = image_mount(sandbox, top, volume);
	for (size_t i = 0; i < ARRAY_LEN(carried); i++) {
		auto_close int target = mount_point(root, carried[i].path, S_IFDIR);

		mount_bind(IN_ROOT(top, carried[i].path), AT(target), carried[i].attributes);
	}
	return root;
}

static void add_volume_part(int volume, const char *part, int root, const char *path)
{
	auto_close int source = mount_point(volume, part, S_IFDIR);
	auto_close int target = mount_point(root, path, S_IFDIR);

	mount_bind(AT(source), AT(target), MOUNT_WRITABLE);
}

/* Images keep tools in a home folder, so what one has there shows beneath the sandbox's own. */
static void add_home(const struct sandbox *sandbox, int volume, int root)
{
	const char *home = sandbox->plan.environment->home;
	auto_close int target = sandbox->plan.image ? mount_point(root, home, S_IFDIR) : -1;
	auto_closedir DIR *contents = target < 0 ? NULL : fs_list(target);

	if (contents && fs_next(contents))
		image_mount_home(sandbox, target, volume);
	else
		add_volume_part(volume, VOLUME_HOME, root, home);
}

static void add_workspace(const struct sandbox *sandbox, int volume, int root)
{
	const struct plan *plan = &sandbox->plan;
	const char *workdir = plan->environment->workdir;

	if (plan->workspace) {
		auto_close int named =
			volume_clone(sandbox, &plan->workspace->volume, VOLUME_WORKSPACE);
		auto_close int target = mount_point(root, workdir, S_IFDIR);

		mount_attach(named, AT(target));
	} else {
		add_volume_part(volume, VOLUME_WORKSPACE, root, workdir);
	}
	for (size_t i = 0; i < plan->template->n_read_only; i++) {
		auto_free char *path = must_format("%s/%s", workdir, plan->template->read_only[i]);
		auto_close int folder = mount_point(root, path, S_IFDIR);

		/* Mount points inside must exist before the folder is read-only. */
		for (size_t j = 0; j < plan->n_shares; j++)
			if (rule_path_within(plan->shares[j].target, path))
				(void)close(mount_point(root, plan->shares[j].target, S_IFDIR));
		mount_bind(AT(folder), AT(folder), MOUNT_READ_ONLY);
	}
}

/*
 * What somebody else can write comes last, so that no path above is resolved through it.
 * pivot_root() changes the root and the working directory of init too.
 */
void root_finish(const struct sandbox *sandbox, int volume, struct root *root)
{
	const struct plan *plan = &sandbox->plan;
	auto_close int top = take_fd(&root->fd), overlay = -1;
	int fd = top;

	/* Only an attached mount can be cloned. This place goes with the rest of the old root. */
	mount_attach(volume, ON_HOST(VOLUMES_DIR));
	if (plan->n_shares > 0)
		(void)mount_fixed_point(top, ROOT_DEAD_SOCKET, S_IFSOCK);
	if (plan->image) {
		ids_act_as(ids_on_host(&sandbox->record, 0));
		fd = overlay = add_image(sandbox, volume, top);
	}
	ids_act_as(ids_on_host(&sandbox->record, sandbox->record.uid));
	add_volume_part(volume, VOLUME_TMP, fd, "/tmp");
	if (!streq(plan->environment->home, plan->environment->workdir))
		add_home(sandbox, volume, fd);
	add_workspace(sandbox, volume, fd);
	for (size_t i = 0; i < plan->n_shares; i++)
		share_attach(&plan->shares[i], fd);
	ids_act_as(0);
	if (!plan->environment->writable_root)
		seal(fd);
	mount_pivot(fd);
	mount_return_to(root->host);
}
