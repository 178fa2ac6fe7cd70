/* Opening Cubby's fixed paths: trusted only if root alone can change them and all above them. */
#include "launcher/launcher.h"

#include <sys/sendfile.h>

static bool only_root_writes(int fd, mode_t type)
{
	struct stat status;

	return fstat(fd, &status) == 0 && (status.st_mode & S_IFMT) == type && status.st_uid == 0 &&
	       !(status.st_mode & (S_IWGRP | S_IWOTH));
}

/* Returns -1 only for a missing folder that was not to be created. */
int trust_open_folder(const char *path, bool create)
{
	auto_free char *parts = must_allocate(strdup(path));
	auto_close int dir = must(open("/", O_RDONLY | O_CLOEXEC), "open the host's root");
	char *rest = parts + 1;

	while (dir >= 0 && only_root_writes(dir, S_IFDIR)) {
		auto_close int parent = take_fd(&dir);
		const char *name = strsep(&rest, "/");

		if (!name)
			return take_fd(&parent);
		dir = fs_open(parent, name, O_RDONLY | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
		if (dir < 0 && errno == ENOENT && !create)
			return -1;
		if (dir < 0 && errno == ENOENT) {
			if (mkdirat(parent, name, rest ? 0755 : 0700) < 0 && errno != EEXIST)
				must(-1, "make Cubby's state folder");
			dir = fs_open(parent, name, O_RDONLY | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
		}
		if (errno != ELOOP && errno != ENOTDIR)
			must(dir, "open one of Cubby's folders");
	}
	die(ERR_UNAVAILABLE,
	    "a folder that holds Cubby's policy or state is a symbolic link, or can "
	    "be changed by a user other than root; as root, run `cubby doctor`");
}

int trust_open_policy(void)
{
	auto_close int dir = trust_open_folder(POLICY_DIR, false);
	const char *name = strrchr(POLICY_PATH, '/') + 1;
	int fd = dir < 0 ? -1 : fs_open(dir, name, O_RDONLY | O_NONBLOCK, 0, RESOLVE_NO_SYMLINKS);

	if (fd < 0 && errno == ENOENT)
		die(ERR_UNAVAILABLE,
		    "no policy is in force; as root, run `cubby policy apply FILE`");
	if (fd < 0 || !only_root_writes(fd, S_IFREG))
		die(ERR_UNAVAILABLE,
		    "the compiled policy is not a plain file that root alone can change; as root, "
		    "run `cubby policy apply` on the policy again");
	return fd;
}

/* The kernel will trust its bytes. Returns -1 if it cannot be opened. */
int trust_open_disk(int dir, const char *name, int flags)
{
	int fd = fs_open_beneath(dir, name, flags | O_NONBLOCK, 0);
	struct stat status;

	if (fd >= 0 && (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_uid != 0 ||
			(status.st_mode & 077)))
		die(ERR_INVALID_STATE, "the kept workspace's image is no longer root's alone");
	return fd < 0 || fcntl(fd, F_SETFL, 0) < 0 ? -1 : fd;
}

/* Each apply makes a new file, so this tells one policy from another. */
static char *revision_of(const struct stat *status)
{
	return must_format("%jx-%jx-%lx", (uintmax_t)status->st_ino,
			   (uintmax_t)status->st_ctim.tv_sec, status->st_ctim.tv_nsec);
}

bool trust_is_current(const char *revision)
{
	struct stat status;

	return stat(POLICY_PATH, &status) == 0 && streq(revision_of(&status), revision);
}

/* Copies the policy for sandboxes to restart from, once, and returns its name. Needs the lock. */
char *trust_keep_revision(int policy)
{
	auto_close int dir = trust_open_folder(REVISIONS_DIR, true), copy = -1;
	struct stat status;
	off_t done = 0;
	char *name;

	must(fstat(policy, &status), "examine the policy");
	name = revision_of(&status);
	if (faccessat(dir, name, F_OK, 0) == 0)
		return name;
	copy = must(openat(dir, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, 0600), "keep the policy");
	while (must(sendfile(copy, policy, &done, MIB), "keep the policy") > 0)
		continue;
	if (fsync(copy) < 0 || linkat(copy, "", dir, name, AT_EMPTY_PATH) < 0 || fsync(dir) < 0)
		must(-1, "keep the policy");
	return name;
}

int trust_open_revision(const char *revision)
{
	auto_close int dir = trust_open_folder(REVISIONS_DIR, true);
	int fd = fs_open_beneath(dir, revision, O_RDONLY | O_NONBLOCK, 0);

	if (fd < 0 || !only_root_writes(fd, S_IFREG))
		die(ERR_UNAVAILABLE, "the policy that this sandbox was created under is missing; "
				     "ask the admin to restore Cubby's state");
	return fd;
}
