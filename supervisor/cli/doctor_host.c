/* What `cubby doctor` can tell by looking. The launcher makes its own checks, and trusts none here.
 */
#include "supervisor/cli/doctor.h"

#include "common/fs.h"
#include "common/paths.h"

#include <grp.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#define REINSTALL "run `sudo apt reinstall cubby`, or from source `sudo make install`"

static const struct {
	const char *name;
	long number;
} needed_calls[] = {
	{ "openat2", SYS_openat2 },
	{ "clone3", SYS_clone3 },
	{ "fsopen", SYS_fsopen },
	{ "seccomp", SYS_seccomp },
	{ "mount_setattr", SYS_mount_setattr },
};

static bool exists(const char *path)
{
	return access(path, F_OK) == 0;
}

/* The start of a kernel file, or "". Valid until the next call. */
static const char *peek(const char *path)
{
	static char text[4096];
	auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? 0 : fs_read_full(fd, text, sizeof text - 1);

	text[size > 0 ? size : 0] = '\0';
	return text;
}

static const char *missing_feature(void)
{
	static const char *const namespaces[] = { "user", "mnt", "pid",	  "net",
						  "ipc",  "uts", "cgroup" };
	static char text[64];

	/* No kernel accepts these arguments, so nothing happens. */
	for (size_t i = 0; i < ARRAY_LEN(needed_calls); i++)
		if (syscall(needed_calls[i].number, -1L, 0L, 0L, 0L, 0L) < 0 && errno == ENOSYS)
			return needed_calls[i].name;
	for (size_t i = 0; i < ARRAY_LEN(namespaces); i++) {
		(void)snprintf(text, sizeof text, "/proc/self/ns/%s", namespaces[i]);
		if (!exists(text))
			return text;
	}
	return exists("/proc/thread-self/children") ? NULL : "CONFIG_PROC_CHILDREN";
}

static void check_kernel(void)
{
	const char *missing = missing_feature();
	struct utsname system = { .release = "" };

	if (uname(&system) < 0 || strverscmp(system.release, "6.1") < 0)
		doctor_say(VERDICT_FAIL, "kernel", "Linux %s is too old; boot 6.1 or newer",
			   system.release);
	else if (missing)
		doctor_say(VERDICT_FAIL, "kernel",
			   "%s is missing; boot a distribution's kernel, outside any container",
			   missing);
	else if (streq(peek("/proc/sys/user/max_user_namespaces"), "0\n"))
		doctor_say(
			VERDICT_FAIL, "kernel",
			"user namespaces are off; run `sudo sysctl user.max_user_namespaces=20000`");
	else
		doctor_say(VERDICT_OK, "kernel", "Linux %s, with all seven namespaces and seccomp",
			   system.release);
	if (!exists("/dev/loop-control"))
		doctor_say(
			VERDICT_NOTE, "kernel",
			"no loop devices, so only `storage: memory` works; run `sudo modprobe loop`");
	if (!exists("/dev/fuse"))
		doctor_say(VERDICT_NOTE, "kernel",
			   "no FUSE, so no buckets; run `sudo modprobe fuse`");
	if (syscall(SYS_landlock_create_ruleset, NULL, 0, 1) < 0)
		doctor_say(
			VERDICT_NOTE, "kernel",
			"no Landlock, a second fence around --in and --out folders; add it to lsm= on "
			"the kernel's command line");
	if (peek("/proc/sys/kernel/core_pattern")[0] == '@')
		doctor_say(
			VERDICT_NOTE, "kernel",
			"core dumps go to a socket, which no limit can stop; to keep sandboxes' dumps "
			"from it, set kernel.core_pattern to a file or a pipe");
}

static void check_cgroup_v2(void)
{
	static const char *const needed[] = { "cpu", "memory", "pids" };
	bool systemd = exists(SYSTEMD_MARK);

	if (systemd && !exists(CGROUP_DIR "/" SYSTEMD_CGROUP)) {
		doctor_say(VERDICT_FAIL, "cgroups",
			   SYSTEMD_UNIT
			   " is not running; run `sudo systemctl enable --now " SYSTEMD_UNIT "`");
		return;
	}
	for (size_t i = 0; i < ARRAY_LEN(needed); i++) {
		auto_free char *words =
			strdup(peek(systemd ? CGROUP_DIR "/" SYSTEMD_CGROUP "/cgroup.controllers"
					    : CGROUP_DIR "/cgroup.controllers"));
		char *rest = words;
		bool found = false;

		while (rest && !found)
			found = streq(strsep(&rest, " \n"), needed[i]);
		if (!found) {
			doctor_say(VERDICT_FAIL, "cgroups",
				   "the %s controller is missing; boot with cgroup_enable=%s",
				   needed[i], needed[i]);
			return;
		}
	}
	doctor_say(VERDICT_OK, "cgroups", "v2, with cpu, memory and pids%s",
		   systemd ? ", under " SYSTEMD_UNIT : "");
}

static void check_cgroup_v1(void)
{
	static const char *const needed[] = { CGROUP_DIR "/cpu/cpu.cfs_quota_us",
					      CGROUP_DIR "/memory/memory.limit_in_bytes",
					      CGROUP_DIR "/pids/tasks" };
	struct sysinfo host = { 0 };

	for (size_t i = 0; i < ARRAY_LEN(needed); i++) {
		if (!exists(needed[i])) {
			doctor_say(
				VERDICT_FAIL, "cgroups",
				"%s is missing; mount that controller there, or boot with cgroup v2",
				needed[i]);
			return;
		}
	}
	if (sysinfo(&host) == 0 && host.totalswap > 0 &&
	    !exists(CGROUP_DIR "/memory/memory.memsw.limit_in_bytes"))
		doctor_say(VERDICT_FAIL, "cgroups",
			   "swap cannot be limited; boot with swapaccount=1");
	else
		doctor_say(VERDICT_OK, "cgroups", "v1, with cpu, memory and pids");
}

/* Whether root alone can change the path and all above it, as far as this user can see. */
static bool check_root_only(const char *topic, const char *path, bool links_allowed)
{
	char copy[PATH_MAX];
	struct stat status;

	(void)snprintf(copy, sizeof copy, "%s", path);
	for (char *part = copy;; part = dirname(part)) {
		bool seen = (links_allowed ? stat(part, &status) : lstat(part, &status)) == 0;

		if (seen && S_ISLNK(status.st_mode)) {
			doctor_say(
				VERDICT_FAIL, topic,
				"%s is a symbolic link; put the real thing, or a bind mount, there",
				part);
			return false;
		}
		if (seen && (status.st_uid != 0 || (status.st_mode & (S_IWGRP | S_IWOTH)))) {
			doctor_say(
				links_allowed ? VERDICT_NOTE : VERDICT_FAIL, topic,
				"others than root can change %s; run `sudo chown root %s && sudo chmod go-w %s`",
				part, part, part);
			return links_allowed;
		}
		if (streq(part, "/"))
			return true;
	}
}

/* Without NSS, which a static program lacks; installing makes a local group. */
static bool is_cubby_group(gid_t gid)
{
	FILE *groups = fopen("/etc/group", "re");
	const struct group *group;
	bool wrong = gid == 0;

	while (groups && (group = fgetgrent(groups)))
		if (streq(group->gr_name, "cubby"))
			wrong = group->gr_gid != gid;
	if (groups)
		(void)fclose(groups);
	return !wrong;
}

static void check_installation(void)
{
	static const char *const programs[] = { LAUNCHER_PATH, INIT_PATH,    FILES_PATH,
						EGRESS_PATH,   FETCH_PATH,   BUCKET_PATH,
						IMAGE_PATH,    COMPILER_PATH };
	struct statvfs filesystem;
	struct stat status;

	for (size_t i = 0; i < ARRAY_LEN(programs); i++) {
		const mode_t mode = streq(programs[i], INIT_PATH) ? 0711 : 0755;

		if (stat(programs[i], &status) < 0 || (i > 0 && (status.st_mode & 07777) != mode)) {
			doctor_say(VERDICT_FAIL, "install",
				   "%s is missing or has the wrong mode; " REINSTALL, programs[i]);
			return;
		}
	}
	if (stat(LAUNCHER_PATH, &status) < 0 || (status.st_mode & 07777) != 04750 ||
	    status.st_uid != 0 || !is_cubby_group(status.st_gid))
		doctor_say(VERDICT_FAIL, "install",
			   LAUNCHER_PATH " must be mode 4750, root:cubby; " REINSTALL);
	else if (statvfs(LAUNCHER_PATH, &filesystem) == 0 && (filesystem.f_flag & ST_NOSUID))
		doctor_say(VERDICT_FAIL, "install",
			   LIBEXEC_DIR " is mounted nosuid; install under another PREFIX");
	else if (getuid() != 0 && !group_member(status.st_gid) && getgid() != status.st_gid)
		doctor_say(
			VERDICT_FAIL, "install",
			"you are not in the group cubby; run `sudo usermod -aG cubby $USER`, then log in again");
	else if (getuid() != 0 && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
		doctor_say(
			VERDICT_FAIL, "install",
			"no_new_privs stops the setuid launcher; in a systemd unit, set NoNewPrivileges=no");
	else if (check_root_only("install", FILES_PATH, true) &&
		 check_root_only("install", RECORDS_DIR, false))
		doctor_say(VERDICT_OK, "install", "the launcher is mode 4750, root:cubby");
}

static void check_policy_files(void)
{
	struct stat compiled, source;

	if (check_root_only("policy", POLICY_PATH, false) && stat(POLICY_PATH, &compiled) == 0 &&
	    stat(POLICY_SOURCE_PATH, &source) == 0 && source.st_mtime > compiled.st_mtime + 1)
		doctor_say(
			VERDICT_NOTE, "policy",
			"it was edited but not applied; run `sudo cubby policy apply " POLICY_SOURCE_PATH
			"`");
}

void doctor_check_host(void)
{
	check_kernel();
	if (exists(CGROUP_DIR "/cgroup.controllers"))
		check_cgroup_v2();
	else
		check_cgroup_v1();
	check_installation();
	check_policy_files();
}
