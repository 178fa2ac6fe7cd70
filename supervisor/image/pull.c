/*
 * skopeo talks to a stranger's server, so it does not run as root. It has an id of its own, no
 * capability and no terminal. Its HOME is in memory, over Cubby's state, and holds copies of the
 * admin's logins and settings. What it writes is then read like any other hostile folder.
 */
#include "supervisor/image/pull.h"

#include "common/caps.h"
#include "common/fs.h"
#include "common/paths.h"
#include "common/process.h"
#include "policy/compiler/arena.h"
#include "supervisor/cli/progress.h"
#include "supervisor/image/cell.h"
#include "supervisor/image/image.h"

#include <fnmatch.h>
#include <linux/sched.h>
#include <linux/securebits.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define HOME "/var/lib/cubby"
#define LAYOUT HOME "/layout"
#define PROGRAMS "/usr/local/bin:/usr/bin:/bin"
#define STALL_MINUTES 10
#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

/* Where skopeo looks for each, and where the admin's is. Of two rows for one copy, the first wins.
 */
static const struct setting {
	const char *copy, *variable, *path;
} settings[] = {
	{ "run/containers/auth.json", "REGISTRY_AUTH_FILE", "" },
	{ "run/containers/auth.json", "XDG_RUNTIME_DIR", "/containers/auth.json" },
	{ "run/containers/auth.json", NULL, "/run/containers/0/auth.json" },
	{ ".config/containers/auth.json", "XDG_CONFIG_HOME", "/containers/auth.json" },
	{ ".config/containers/auth.json", "HOME", "/.config/containers/auth.json" },
	{ ".docker/config.json", "DOCKER_CONFIG", "/config.json" },
	{ ".docker/config.json", "HOME", "/.docker/config.json" },
	{ ".config/containers/registries.conf", "CONTAINERS_REGISTRIES_CONF", "" },
	{ ".config/containers/registries.conf", "HOME", "/.config/containers/registries.conf" },
	{ ".config/containers/policy.json", "HOME", "/.config/containers/policy.json" },
};

static const char *const folders[] = {
	"layout", "tmp", "run", "run/containers", ".config", ".config/containers", ".docker",
};

static const char *const passed[] = {
	"HTTPS_PROXY", "https_proxy", "HTTP_PROXY",    "http_proxy",
	"NO_PROXY",    "no_proxy",    "SSL_CERT_FILE", "SSL_CERT_DIR",
};

/* A mistyped file's name is not to be sent to a registry. */
bool pull_is_reference(const char *source)
{
	static const char *const files[] = { "*.tar", "*.tar.*", "*.t[gx]z", "*.tzst", "*/" };

	for (size_t i = 0; i < ARRAY_LEN(files); i++)
		if (fnmatch(files[i], source, 0) == 0)
			return false;
	return strspn(source, ALPHANUMERIC) > 0 && !source[strspn(source, ALPHANUMERIC "._-/:@")];
}

static int copy_setting(int home, const struct setting *setting, struct arena *arena)
{
	const char *base = setting->variable ? getenv(setting->variable) : "";
	auto_close int from = -1, to = -1;
	ssize_t n;

	if (base)
		from = open(arena_printf(arena, "%s%s", base, setting->path), O_RDONLY | O_CLOEXEC);
	if (from < 0)
		return 0;
	to = fs_open_beneath(home, setting->copy, O_WRONLY | O_CREAT | O_EXCL, 0600);
	if (to < 0 || fchown(to, CELL_SKOPEO_ID, CELL_SKOPEO_ID) < 0)
		return errno == EEXIST ? 0 : -1;
	while ((n = sendfile(to, from, NULL, MIB)) > 0)
		continue;
	return (int)n;
}

static int make_home(int layout, struct arena *arena)
{
	auto_close int home = -1;

	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
	    mount("tmpfs", HOME, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC,
		  arena_printf(arena, "size=64m,mode=700,uid=%u", CELL_SKOPEO_ID)) < 0 ||
	    (home = open(HOME, O_PATH | O_CLOEXEC)) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_LEN(folders); i++)
		if (mkdirat(home, folders[i], 0700) < 0 ||
		    fchownat(home, folders[i], CELL_SKOPEO_ID, CELL_SKOPEO_ID, 0) < 0)
			return -1;
	for (size_t i = 0; i < ARRAY_LEN(settings); i++)
		if (copy_setting(home, &settings[i], arena) < 0)
			return -1;
	return fchdir(home) < 0 ? -1
				: move_mount(layout, "", AT_FDCWD, LAYOUT, MOVE_MOUNT_F_EMPTY_PATH);
}

static int set_variables(void)
{
	const char *values[ARRAY_LEN(passed)];

	for (size_t i = 0; i < ARRAY_LEN(passed); i++)
		values[i] = getenv(passed[i]);
	environ = NULL;
	for (size_t i = 0; i < ARRAY_LEN(passed); i++)
		if (values[i] && setenv(passed[i], values[i], 1) < 0)
			return -1;
	return putenv("PATH=" PROGRAMS) || putenv("HOME=" HOME) || putenv("TMPDIR=" HOME "/tmp") ||
			       putenv("XDG_RUNTIME_DIR=" HOME "/run")
		       ? -1
		       : 0;
}

/* It is the first process of its PID namespace, so whatever it starts ends with it. */
static _Noreturn void exec_skopeo(const char *reference, int layout, const int ends[2])
{
	struct arena arena = { 0 };
	const char *scheme = starts_with(reference, REGISTRY_SCHEME) ? "" : REGISTRY_SCHEME;
	char *argv[] = {
		"skopeo",
		"copy",
		"--quiet",
		"--remove-signatures", /* Once they are checked. A layout cannot hold them. */
		"--dest-oci-accept-uncompressed-layers",
		arena_printf(&arena, "%s%s", scheme, reference),
		("oci:" LAYOUT),
		NULL
	};
	int null = open("/dev/null", O_RDWR | O_CLOEXEC);

	(void)close(ends[0]);
	if (dup2(ends[1], STDERR_FILENO) < 0 || dup2(null, STDIN_FILENO) < 0 ||
	    dup2(null, STDOUT_FILENO) < 0 || setsid() < 0 || make_home(layout, &arena) < 0 ||
	    close_range(STDERR_FILENO + 1, ~0U, 0) < 0 || set_variables() < 0 ||
	    process_reset_signals() < 0 ||
	    prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0) < 0 ||
	    process_become(CELL_SKOPEO_ID) < 0 || caps_keep_only(0) < 0 ||
	    cell_follow_parent(STDERR_FILENO) < 0) {
		(void)dprintf(STDERR_FILENO, "cannot confine it: %m");
		_exit(126);
	}
	(void)execvp(argv[0], argv);
	(void)dprintf(STDERR_FILENO, "cannot run it: %m; install skopeo, or import an archive");
	_exit(127);
}

static uint64_t size_of_files(int layout, const char *path)
{
	auto_close int dir = fs_open_beneath(layout, path, O_PATH | O_DIRECTORY, 0);
	auto_closedir DIR *list = dir < 0 ? NULL : fs_list(dir);
	struct stat status;
	uint64_t size = 0;

	for (const struct dirent *found; list && (found = fs_next(list));)
		if (fstatat(dir, found->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
			size += (uint64_t)status.st_size;
	return size;
}

/* Keeps the last of what it says, which is where the reason is. Returns false at the end. */
static bool listen_to(int channel, char *said, size_t size)
{
	char more[256];
	ssize_t n = read(channel, more, sizeof more - 1);
	size_t used = strlen(said);

	if (n <= 0)
		return false;
	more[n] = '\0';
	if (used + sizeof more > size)
		memmove(said, said + sizeof more, used - sizeof more + 1);
	(void)stpcpy(strchr(said, '\0'), more);
	return true;
}

/* Returns once it has ended, and said all. */
static int watch(struct cell *skopeo, int layout, char *said, size_t size, struct error *err)
{
	int64_t deadline = 0;

	for (uint64_t before = UINT64_MAX;;) {
		struct pollfd event = { skopeo->channel < 0 ? skopeo->fd : skopeo->channel,
					POLLIN };
		uint64_t done = size_of_files(layout, ".") + size_of_files(layout, "blobs/sha256");

		if (done != before)
			deadline = deadline_in(STALL_MINUTES * 60000);
		before = done;
		progress_update(done, 0);
		if (done > IMAGE_MAX_SIZE)
			return fail(err, ERR_IMPORT_TOO_LARGE, "it is larger than %d GiB",
				    IMAGE_MAX_GIB);
		if (deadline_left_ms(deadline) == 0)
			return fail(err, ERR_UNAVAILABLE,
				    "the registry sent nothing for %d minutes", STALL_MINUTES);
		if (cell_poll(&event, 1, err) < 0)
			return -1;
		if (event.revents && skopeo->channel < 0)
			return 0;
		if (event.revents && !listen_to(skopeo->channel, said, size))
			close_owned(&skopeo->channel);
	}
}

/* Its last line is of the form: time="..." level=fatal msg="REASON" */
static int explain(char *said, struct error *err)
{
	static const char mark[] = "level=fatal msg=\"";
	char *reason = strstr(said, mark) ? strstr(said, mark) + strlen(mark) : said;
	char *end = strchr(reason, '\0');

	while (end > reason && strchr("\"\n", end[-1]))
		*--end = '\0';
	if (strstr(reason, "unauthorized") || strstr(reason, "denied:"))
		return fail(err, ERR_DENIED,
			    "skopeo: %s; check the name, or use `sudo skopeo login`", reason);
	if (strstr(reason, "manifest unknown") || strstr(reason, "name unknown"))
		return fail(err, ERR_NOT_FOUND, "skopeo: %s", reason);
	return fail(err, ERR_UNAVAILABLE, "skopeo: %s", reason[0] ? reason : "it died");
}

int pull_image(const char *reference, int folder, struct error *err)
{
	auto_close int layout = open_tree(folder, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | O_CLOEXEC);
	auto_cell struct cell skopeo = NO_CELL;
	char said[1024] = "";
	int ends[2], status;

	if (layout < 0 || fchown(folder, CELL_SKOPEO_ID, CELL_SKOPEO_ID) < 0 ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot prepare for skopeo: %m");
	skopeo.channel = ends[0];
	skopeo.pid = process_clone(CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC, -1, &skopeo.fd);
	if (skopeo.pid == 0)
		exec_skopeo(reference, layout, ends);
	close_owned(&ends[1]);
	if (skopeo.pid < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot start skopeo: %m");
	if (watch(&skopeo, folder, said, sizeof said, err) < 0)
		return -1;
	if (waitpid(skopeo.pid, &status, 0) < 0)
		return fail(err, ERR_INTERNAL, "cannot wait for skopeo: %m");
	skopeo.pid = 0;
	return status == 0 ? 0 : explain(said, err);
}
