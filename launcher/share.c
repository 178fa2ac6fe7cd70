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
#define MAX_GUARDS 10000

struct walk {
	const struct share *share;
	int root;
	unsigned entries, guards;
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
void share_choose_owner(const struct sandbox *sandbox, const struct share *share, int folder,
			uid_t *ret_uid, gid_t *ret_gid)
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
	if (!share->folder && caller->uid != 0 && !grants_in_group(caller, status.st_gid))
		status.st_gid = caller->gid;
	if (share->folder && status.st_gid == 0)
		die(ERR_DENIED,
		    "the host folder \"%s\" belongs to the group root, so it cannot be mounted "
		    "writable; ask the admin to give it to another group",
		    share->folder->name);
	*ret_uid = status.st_uid;
	*ret_gid = status.st_gid;
}

static int clone_folder(const struct share *share, int folder, int idmap)
{
	return mount_clone(AT(folder), share->writable ? MOUNT_WRITABLE : MOUNT_READ_ONLY, idmap);
}

/* Returns a mount of the folder, with no guards on it. Fails with ENOENT if it has gone. */
int share_clone_loan(const struct share *share)
{
	auto_close int folder = loan_open(share->loan);

	errno = ENOENT;
	return folder < 0 ? -1 : clone_folder(share, folder, share->idmap);
}

/* Read-only admin folders are never idmapped. */
static int clone_share(const struct sandbox *sandbox, const struct share *share, bool mapped)
{
	auto_close int folder = share->folder ? open_admin_folder(share) : share->fd;
	auto_close int idmap = -1;
	uid_t uid;
	gid_t gid;

	if (mapped) {
		share_choose_owner(sandbox, share, folder, &uid, &gid);
		idmap = ids_make_mapping(sandbox, uid, gid);
	}
	return clone_folder(share, folder, idmap);
}

static void prepare(const struct sandbox *sandbox, struct share *share)
{
	const bool mapped = !share->folder || share->writable;

	share->fd = share->loan ? share_clone_loan(share) : clone_share(sandbox, share, mapped);
	if (share->fd < 0 && share->loan && errno == ENOENT)
		die(ERR_INVALID_STATE,
		    "the folder that was lent for %s has been moved, replaced or given away; put it back, or create another sandbox",
		    share->target);
	if (share->fd < 0 && mapped && (errno == EINVAL || errno == EPERM))
		die(ERR_INVALID_ARGUMENT,
		    "the folder for %s, or a mount inside it, is on a filesystem that cannot map ids "
		    "(NFS, overlayfs, FUSE, or tmpfs before Linux 6.3); copy it in with --in instead",
		    share->target);
	must(share->fd, "mount a host folder");
}

/* Runs in the caller's mount namespace. */
void share_prepare_all(struct sandbox *sandbox)
{
	for (struct share *share = sandbox->plan.shares;
	     share < sandbox->plan.shares + sandbox->plan.n_shares; share++)
		if (share->named)
			share->fd = volume_clone(sandbox, &share->named->volume, VOLUME_WORKSPACE);
		else if (!share->bucket)
			prepare(sandbox, share);
}

void share_close_all(struct sandbox *sandbox)
{
	for (size_t i = 0; i < sandbox->plan.n_shares; i++)
		close_owned(&sandbox->plan.shares[i].fd);
}

/* What has vanished meanwhile needs no guard. */
static void add_guard(struct walk *walk, struct place source, int target, uint64_t attributes)
{
	auto_close int tree = mount_clone(source, attributes, -1);

	if (++walk->guards > MAX_GUARDS)
		die(ERR_INVALID_ARGUMENT,
		    "the folder for %s has over %d sockets, hooks and the like; mount a part of it",
		    walk->share->target, MAX_GUARDS);
	if (tree < 0 ||
	    move_mount(tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
		must(errno == ENOENT ? 0 : -1, "guard a mounted folder");
}

/* Returns -1 for what has gone, or is as far out of the workload's reach as it is out of ours. */
static int open_entry(int parent, const char *name, struct stat *ret_status)
{
	int fd = fs_open(parent, name, O_PATH | O_NOFOLLOW, 0, RESOLVE_BENEATH);

	if (fd >= 0 || (errno != ENOENT && errno != EACCES))
		must(fd < 0 ? -1 : fstat(fd, ret_status), "examine a mounted folder");
	return fd;
}

static void guard_folder(struct walk *walk, int folder, int depth, bool writable);

/* walk->path is the entry's. */
static void guard_entry(struct walk *walk, int parent, const struct dirent *entry, int depth,
			bool writable)
{
	const char *path = walk->path + 1;
	auto_close int fd = -1;
	struct stat status;
	bool locked;

	if ((entry->d_type == DT_REG || entry->d_type == DT_LNK) &&
	    !(writable && rule_runs_unasked(path, false)))
		return;
	fd = open_entry(parent, entry->d_name, &status);
	if (fd < 0)
		return;
	/* A read-only mount stops neither connect() nor a write to a FIFO. */
	if (S_ISSOCK(status.st_mode) || S_ISFIFO(status.st_mode)) {
		add_guard(walk, IN_ROOT(walk->root, ROOT_DEAD_SOCKET), fd, MOUNT_READ_ONLY);
		return;
	}
	/* A mount point cannot be renamed either, which would make room for an unguarded twin. */
	locked = writable && rule_runs_unasked(path, S_ISDIR(status.st_mode));
	if (locked || (writable && rule_leads_to_unasked(path))) {
		add_guard(walk, AT(fd), fd, locked ? MOUNT_READ_ONLY : MOUNT_WRITABLE);
		close_owned(&fd);
		fd = open_entry(parent, entry->d_name, &status); /* Now the new mount. */
	}
	if (fd >= 0 && S_ISDIR(status.st_mode))
		guard_folder(walk, fd, depth + 1, writable && !locked);
}

static void guard_folder(struct walk *walk, int folder, int depth, bool writable)
{
	auto_closedir DIR *dir = fs_list(folder);
	char *end = strchr(walk->path, '\0');
	const struct dirent *entry;

	/* The workload might still pass through a folder that cannot be listed. */
	if (!dir && errno == EACCES) {
		add_guard(walk, IN_ROOT(walk->root, ROOT_EMPTY_FOLDER), folder, MOUNT_READ_ONLY);
		return;
	}
	while (dir && (entry = fs_next(dir))) {
		if (++walk->entries > MAX_ENTRIES || depth == MAX_DEPTH ||
		    strlen(entry->d_name) > NAME_MAX)
			die(ERR_INVALID_ARGUMENT,
			    "the folder for %s has over %d entries or %d levels, or too long a name; mount a part of it",
			    walk->share->target, MAX_ENTRIES, MAX_DEPTH);
		*end = '/';
		(void)stpcpy(end + 1, entry->d_name);
		guard_entry(walk, folder, entry, depth, writable);
	}
	must(errno && errno != ENOENT ? -1 : 0, "list a mounted folder");
}

bool share_is_on_host(const struct share *share)
{
	return !share->named && !share->bucket;
}

/* Runs in the new mount namespace, making files as the sandbox's user. */
void share_attach(const struct share *share, int root)
{
	auto_close int target = mount_point(root, share->target, S_IFDIR);
	auto_free struct walk *walk = must_allocate(malloc(sizeof *walk));

	walk->share = share;
	walk->root = root;
	walk->entries = walk->guards = 0;
	mount_attach(share->fd, AT(target));
	walk->path[0] = '\0';
	if (share_is_on_host(share))
		guard_folder(walk, share->fd, 0, share->writable);
}
