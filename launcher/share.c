/*
 * Host folders in a sandbox: the admin's, named in the policy, and the caller's own. The caller
 * opens its folder itself, with its own rights, so no path of the caller's is resolved as root.
 *
 * Whoever owns a folder can change it while it is walked, so each step is taken by descriptor.
 */
#include "launcher/launcher.h"

#include <limits.h>

#define MAX_ENTRIES 4000000
#define MAX_DEPTH 256

struct walk {
	const struct share *share;
	int root;
	unsigned entries;
	char path[MAX_DEPTH * (NAME_MAX + 1) + 1];
};

static int open_admin_folder(const struct share *share)
{
	int fd = fs_open(AT_FDCWD, share->folder->path, O_PATH | O_DIRECTORY, 0,
			 RESOLVE_NO_SYMLINKS);

	if (fd < 0)
		die(ERR_UNAVAILABLE,
		    "the host folder \"%s\", for %s, is missing or has become a link; ask the admin "
		    "to restore it or to change the policy",
		    share->folder->name, share->target);
	return fd;
}

/* The one host user and group as whom the sandbox's user acts in this folder. */
static int map_owner(const struct sandbox *sandbox, const struct share *share, int folder)
{
	const struct caller *caller = &sandbox->caller;
	struct stat status;

	must(fstat(folder, &status), "examine a mounted folder");
	if (share->folder && status.st_uid == 0)
		die(ERR_DENIED,
		    "the host folder \"%s\" belongs to root, so it cannot be mounted writable; ask "
		    "the admin to give it to another user",
		    share->folder->name);
	if (!S_ISDIR(status.st_mode) ||
	    (!share->folder && caller->uid != 0 && status.st_uid != caller->uid))
		die(ERR_DENIED, "the folder for %s is not your own; copy it in with --in instead",
		    share->target);
	if (!share->folder && caller->uid != 0 && !plan_caller_in_group(caller, status.st_gid))
		status.st_gid = caller->gid;
	if (share->folder && status.st_gid == 0)
		die(ERR_DENIED,
		    "the host folder \"%s\" belongs to the group root, so it cannot be mounted "
		    "writable; ask the admin to give it to another group",
		    share->folder->name);
	return ids_make_mapping(sandbox, status.st_uid, status.st_gid);
}

/* Runs in the caller's mount namespace. Read-only admin folders are never idmapped. */
void share_prepare(const struct sandbox *sandbox, struct share *share)
{
	auto_close int folder = share->folder ? open_admin_folder(share) : share->fd;
	auto_close int idmap =
		share->folder && !share->writable ? -1 : map_owner(sandbox, share, folder);

	share->fd =
		mount_clone(AT(folder), share->writable ? MOUNT_WRITABLE : MOUNT_READ_ONLY, idmap);
	if (share->fd < 0 && idmap >= 0 && (errno == EINVAL || errno == EPERM))
		die(ERR_INVALID_ARGUMENT,
		    "the folder for %s, or a mount inside it, is on a filesystem that cannot map ids "
		    "(NFS, overlayfs, FUSE, or tmpfs before Linux 6.3); copy it in with --in instead",
		    share->target);
	must(share->fd, "mount a host folder");
}

static void guard_folder(struct walk *walk, int folder, size_t length, int depth);

/* `length` is that of the entry's path, which walk->path holds. */
static void guard_entry(struct walk *walk, int parent, const struct dirent *entry, size_t length,
			int depth)
{
	bool writable = walk->share->writable;
	auto_close int fd = -1;
	struct stat status;

	if ((entry->d_type == DT_REG || entry->d_type == DT_LNK) &&
	    !(writable && rule_runs_unasked(walk->path + 1, false)))
		return;
	fd = fs_open(parent, entry->d_name, O_PATH | O_NOFOLLOW, 0, RESOLVE_BENEATH);
	if (fd < 0 && (errno == ENOENT || errno == EACCES))
		return; /* Gone, or as far out of the workload's reach as it is out of ours. */
	must(fd < 0 ? -1 : fstat(fd, &status), "examine a mounted folder");
	/* A read-only mount stops neither connect() nor a write to a FIFO. */
	if (S_ISSOCK(status.st_mode) || S_ISFIFO(status.st_mode)) {
		mount_bind(IN_ROOT(walk->root, ROOT_DEAD_SOCKET), AT(fd), MOUNT_READ_ONLY);
		return;
	}
	if (S_ISDIR(status.st_mode))
		guard_folder(walk, fd, length, depth + 1);
	/* After the folder's contents, so that the copy includes their masks. */
	if (writable && rule_runs_unasked(walk->path + 1, S_ISDIR(status.st_mode)))
		mount_bind(AT(fd), AT(fd), MOUNT_READ_ONLY);
	/* A mount point cannot be renamed, which would make room for an unguarded twin. */
	else if (writable && rule_leads_to_unasked(walk->path + 1))
		mount_bind(AT(fd), AT(fd), MOUNT_WRITABLE);
}

static void guard_folder(struct walk *walk, int folder, size_t length, int depth)
{
	auto_closedir DIR *dir = fs_list(folder);
	const struct dirent *entry;

	/* The workload might still pass through a folder that cannot be listed. */
	if (!dir && errno == EACCES) {
		mount_bind(IN_ROOT(walk->root, ROOT_EMPTY_FOLDER), AT(folder), MOUNT_READ_ONLY);
		return;
	}
	while (dir && (entry = fs_next(dir))) {
		if (++walk->entries > MAX_ENTRIES || depth == MAX_DEPTH)
			die(ERR_INVALID_ARGUMENT,
			    "the folder for %s has over %d entries or %d levels; mount a part of it",
			    walk->share->target, MAX_ENTRIES, MAX_DEPTH);
		walk->path[length] = '/';
		guard_entry(walk, folder, entry,
			    (size_t)(stpcpy(walk->path + length + 1, entry->d_name) - walk->path),
			    depth);
	}
	must(errno && errno != ENOENT ? -1 : 0, "list a mounted folder");
	walk->path[length] = '\0';
}

/* Runs in the new mount namespace, making files as the sandbox's user. */
void share_attach(const struct share *share, int root)
{
	auto_close int target = mount_point(root, share->target, S_IFDIR);
	auto_free struct walk *walk = must_allocate(malloc(sizeof *walk));

	walk->share = share;
	walk->root = root;
	walk->entries = 0;
	(void)close(mount_point(root, ROOT_DEAD_SOCKET, S_IFSOCK));
	mount_attach(share->fd, AT(target));
	guard_folder(walk, share->fd, 0, 0);
}
