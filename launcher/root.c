/*
 * The sandbox's root, built on a fresh tmpfs in a new mount namespace. That namespace belongs to
 * host root, so nothing in the sandbox can change it. Nothing of the host's here is idmapped: the
 * workload reads only what every user of the host can.
 */
#include "launcher/launcher.h"

#include <inttypes.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#define CPU_TOPOLOGY "/sys/devices/system/cpu"
#define MAX_TERMINALS 64

/* What `image: host` takes, where it exists. Nothing here usually holds a secret or names the host.
 */
static const char *const host_paths[] = {
	"/usr",
	"/bin",
	"/sbin",
	"/lib",
	"/lib32",
	"/lib64",
	"/libx32",
	CPU_TOPOLOGY,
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
	"/etc/texmf",
};

/* Entries of /etc whose names end in a version. */
static const char *const host_etc_prefixes[] = { "java", "ImageMagick" };

/* What any user could read about the host in /proc. Root's own files there need no mask. */
static const char *const masked[] = {
	"acpi",	      "asound",	   "bus",	 "cmdline",	  "config.gz", "diskstats",
	"driver",     "fs",	   "interrupts", "iomem",	  "ioports",   "irq",
	"kallsyms",   "key-users", "keys",	 "latency_stats", "mdstat",    "modules",
	"partitions", "pressure",  "schedstat",	 "scsi",	  "spl",       "swaps",
};

static const struct {
	const char *path, *target;
} links[] = {
	{ "dev/fd", "/proc/self/fd" },
	{ "dev/stdin", "/proc/self/fd/0" },
	{ "dev/stdout", "/proc/self/fd/1" },
	{ "dev/stderr", "/proc/self/fd/2" },
	{ "dev/ptmx", "pts/ptmx" },
	{ "etc/mtab", "/proc/self/mounts" },
	{ "etc/localtime", "/usr/share/zoneinfo/UTC" },
	{ "var/tmp", "/tmp" },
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
	auto_close int target = mount_point(root, path, S_IFDIR);

	mount_attach(tree, target);
}

static void bind_path(int source, int root, const char *path, mode_t type, uint64_t attributes)
{
	auto_close int from = must(source, "open what the sandbox is built from");
	auto_close int target = mount_point(root, path, type);

	mount_bind(from, target, attributes);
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

/* A symbolic link is copied, never followed. */
static void add_host_path(int root, const char *path)
{
	auto_close int source = fs_open(AT_FDCWD, path, O_PATH | O_NOFOLLOW, 0, 0);
	char link[PATH_MAX] = "";
	struct stat status;

	if (source < 0 && errno == ENOENT)
		return;
	must(source < 0 ? -1 : fstat(source, &status), "open the host's system files");
	if (S_ISLNK(status.st_mode)) {
		const char *name = strrchr(path, '/') + 1;
		auto_close int parent = mount_point(
			root, must_format("/%.*s", (int)(name - path - 1), path), S_IFDIR);

		must(readlinkat(source, "", link, sizeof link - 1), "read a link on the host");
		must(symlinkat(link, parent, name), "make a link in the sandbox");
	} else {
		bind_path(take_fd(&source), root, path, S_ISDIR(status.st_mode) ? S_IFDIR : S_IFREG,
			  MOUNT_READ_ONLY);
	}
}

static void add_host_image(int root)
{
	auto_closedir DIR *etc = opendir("/etc");
	const struct dirent *entry;

	while (etc && (entry = fs_next(etc)))
		for (size_t i = 0; i < ARRAY_LEN(host_etc_prefixes); i++)
			if (starts_with(entry->d_name, host_etc_prefixes[i]))
				add_host_path(root, must_format("/etc/%s", entry->d_name));
	must(errno ? -1 : 0, "list the host's system files");
	for (size_t i = 0; i < ARRAY_LEN(host_paths); i++)
		add_host_path(root, host_paths[i]);
}

static void add_names(int root, const Environment *environment)
{
	const char *user = environment->user, *home = environment->home;
	bool is_root = environment->uid == 0;

	add_file(root, "/etc/passwd",
		 must_format("root:x:0:0::/root:/bin/bash\n%snobody:x:65534:65534::/:/bin/false\n",
			     is_root ? ""
				     : must_format("%s:x:%u:%u::%s:/bin/bash\n", user,
						   environment->uid, environment->uid, home)));
	add_file(root, "/etc/group",
		 must_format("root:x:0:\ntty:x:5:\n%snogroup:x:65534:\n",
			     is_root ? "" : must_format("%s:x:%u:\n", user, environment->uid)));
	add_file(root, "/etc/hostname", HOSTNAME "\n");
	add_file(root, "/etc/hosts",
		 "127.0.0.1 localhost " HOSTNAME "\n::1 localhost ip6-localhost\n");
	add_file(root, "/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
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
	bind_path(mount_point(root, "/run/cubby/cpus", S_IFREG), root, CPU_TOPOLOGY "/online",
		  S_IFREG, MOUNT_READ_ONLY);
}

static void add_proc(int root)
{
	auto_close int proc = mount_new("proc", MOUNT_WRITABLE | MOUNT_ATTR_NOEXEC, "%s", "");
	auto_close int target = mount_point(root, "/proc", S_IFDIR);
	auto_close int empty_file = mount_point(root, ROOT_EMPTY_FILE, S_IFREG);
	auto_close int empty_folder = mount_point(root, ROOT_EMPTY_FOLDER, S_IFDIR);

	mount_attach(proc, target);
	for (size_t i = 0; i < ARRAY_LEN(masked); i++) {
		auto_close int fd = fs_open_beneath(proc, masked[i], O_PATH, 0);
		struct stat status;

		if (fd < 0 && errno == ENOENT)
			continue;
		must(fd < 0 ? -1 : fstat(fd, &status), "mask a part of /proc");
		mount_bind(S_ISDIR(status.st_mode) ? empty_folder : empty_file, fd,
			   MOUNT_READ_ONLY);
	}
}

/* The only mounts on which devices work: these fixed nodes, read-only, and private terminals. */
static void add_dev(int root, const Spec *spec)
{
	const unsigned attributes = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC;
	auto_close int dev = mount_new("tmpfs", attributes, "mode=755");
	auto_close int target = mount_point(root, "/dev", S_IFDIR);

	mount_attach(dev, target);
	for (size_t i = 0; i < ARRAY_LEN(devices); i++)
		must(mknodat(dev, devices[i].name, S_IFCHR | 0666,
			     makedev(devices[i].major, devices[i].minor)),
		     "make a device");
	attach_new(mount_new("devpts", attributes, "mode=600,ptmxmode=666,max=%d", MAX_TERMINALS),
		   dev, "pts");
	attach_new(mount_new("tmpfs", MOUNT_WRITABLE,
			     "mode=1777,size=%" PRIu64 ",nr_inodes=%" PRIu64, spec->memory / 4,
			     spec->memory / (64 * KIB)),
		   dev, "shm");
	for (size_t i = 0; i < ARRAY_LEN(links); i++)
		must(symlinkat(links[i].target, root, links[i].path), "make a link in the sandbox");
	seal(dev);
}

/* The new root is mounted over the old, which absolute paths still reach until root_enter(). */
int root_build_system(const struct sandbox *sandbox)
{
	auto_close int old = must(open("/", O_PATH | O_CLOEXEC), "open the host's root");
	int root;

	must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "make the mounts private");
	ids_act_as(ids_on_host(&sandbox->record, 0));
	root = mount_new("tmpfs", MOUNT_WRITABLE, "mode=755");
	mount_attach(root, old);
	bind_path(open(INIT_PATH, O_PATH | O_CLOEXEC), root, ROOT_INIT, S_IFREG, MOUNT_READ_ONLY);
	add_host_image(root);
	must(mkdirat(root, "var", 0755), "make /var");
	add_names(root, sandbox->plan.environment);
	show_cpus(root, &sandbox->record);
	add_dev(root, sandbox->plan.spec);
	add_proc(root);
	return root;
}

static void add_volume_part(const struct sandbox *sandbox, const char *part, int root,
			    const char *path)
{
	bind_path(fs_open_beneath(sandbox->volume, part, O_PATH, 0), root, path, S_IFDIR,
		  MOUNT_WRITABLE);
}

/* Last, so that no path above is resolved through anything that somebody else can write. */
void root_add_workspace(const struct sandbox *sandbox, int root)
{
	const struct plan *plan = &sandbox->plan;
	const char *workdir = plan->environment->workdir;
	auto_close int staging = trust_open_folder(VOLUMES_DIR, true);

	/* Only an attached mount can be cloned. This place goes with the rest of the old root. */
	mount_attach(sandbox->volume, staging);
	ids_act_as(ids_on_host(&sandbox->record, sandbox->record.uid));
	add_volume_part(sandbox, "tmp", root, "/tmp");
	if (!streq(plan->environment->home, workdir))
		add_volume_part(sandbox, "home", root, plan->environment->home);
	add_volume_part(sandbox, "workspace", root, workdir);
	for (size_t i = 0; i < plan->template->n_read_only; i++) {
		const char *path = must_format("%s/%s", workdir, plan->template->read_only[i]);

		/* Mount points inside must exist before the folder is read-only. */
		for (size_t j = 0; j < plan->n_shares; j++)
			if (rule_path_within(plan->shares[j].target, path))
				(void)close(mount_point(root, plan->shares[j].target, S_IFDIR));
		bind_path(mount_point(root, path, S_IFDIR), root, path, S_IFDIR, MOUNT_READ_ONLY);
	}
	for (size_t i = 0; i < plan->n_shares; i++)
		share_attach(&plan->shares[i], root);
}

void root_enter(int root)
{
	seal(root);
	must(fchdir(root), "enter the new root");
	must(syscall(SYS_pivot_root, ".", "."), "enter the new root");
	must(umount2(".", MNT_DETACH), "detach the host's root");
	must(chdir("/"), "enter the new root");
}
