/* Mounting. A path that anybody but root could change is resolved once, to a descriptor. */
#include "launcher/launcher.h"

#include <stdarg.h>
#include <sys/syscall.h>

int mount_namespace(int proc)
{
	return must(openat(proc, "self/ns/mnt", O_RDONLY | O_CLOEXEC), "open a mount namespace");
}

/* Moves into a private copy of the host's mounts, and returns the way back. */
int mount_leave_host(int proc)
{
	int host = mount_namespace(proc);

	must(unshare(CLONE_NEWNS), "make a mount namespace");
	must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "make the mounts private");
	return host;
}

/* Leaves this namespace with nothing of the host's. */
void mount_pivot(int root)
{
	must(fchdir(root), "enter the new root");
	must(syscall(SYS_pivot_root, ".", "."), "enter the new root");
	must(umount2(".", MNT_DETACH), "detach the host's root");
}

void mount_return_to(int host)
{
	must(setns(host, CLONE_NEWNS), "return to the host's mount namespace");
	(void)close(host);
}

/* Returns a new, detached filesystem. Its options are as in fstab, and never the caller's text. */
int mount_new(const char *type, unsigned attributes, const char *format, ...)
{
	auto_close int context = must(fsopen(type, FSOPEN_CLOEXEC), "make a filesystem");
	char options[256], *rest = options, *value;
	va_list args;

	va_start(args, format);
	(void)vsnprintf(options, sizeof options, format, args);
	va_end(args);
	while ((value = strsep(&rest, ",")) && *value) {
		const char *key = strsep(&value, "=");

		must(fsconfig(context, value ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG, key, value,
			      0),
		     "set up a filesystem");
	}
	must(fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0), "make a filesystem");
	return must(fsmount(context, FSMOUNT_CLOEXEC, attributes), "mount a filesystem");
}

/*
 * Copies a tree of mounts, with the attributes on every one, or returns -1. The copy is private:
 * otherwise what is mounted on it later would show on the host too.
 */
int mount_clone(struct place source, uint64_t attributes, int idmap)
{
	const unsigned whole = AT_EMPTY_PATH | AT_RECURSIVE;
	auto_close int tree =
		open_tree(source.dir, source.path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | whole);
	struct mount_attr change = {
		.attr_set = attributes | (idmap >= 0 ? MOUNT_ATTR_IDMAP : 0),
		.propagation = MS_PRIVATE,
		.userns_fd = idmap >= 0 ? (uint64_t)idmap : 0,
	};

	return tree < 0 || mount_setattr(tree, "", whole, &change, sizeof change) < 0
		       ? -1
		       : take_fd(&tree);
}

void mount_attach(int tree, struct place target)
{
	must(move_mount(tree, "", target.dir, target.path,
			MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH),
	     "attach a mount");
}

void mount_bind(struct place source, struct place target, uint64_t attributes)
{
	auto_close int tree = must(mount_clone(source, attributes, -1), "copy a mount");

	mount_attach(tree, target);
}

static int make_node(int dir, const char *path, mode_t type)
{
	return type == S_IFDIR ? mkdirat(dir, path, 0755) : mknodat(dir, path, type | 0444, 0);
}

/* Makes one of Cubby's own paths, and its parents, on the fresh tmpfs that nobody else can reach.
 */
struct place mount_fixed_point(int root, const char *path, mode_t type)
{
	int made = make_node(root, path + 1, type);

	if (made < 0 && errno == ENOENT && strchr(path + 1, '/')) {
		auto_free char *above = must_format("%.*s", (int)(strrchr(path, '/') - path), path);

		(void)mount_fixed_point(root, above, S_IFDIR);
		made = make_node(root, path + 1, type);
	}
	must(made, "make a path in the sandbox");
	return IN_ROOT(root, path);
}

static int open_inside(int dir, const char *path, mode_t type)
{
	return fs_open(dir, path, O_PATH | (type == S_IFDIR ? O_DIRECTORY : 0), 0,
		       RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
}

/* Opens any path with dir as its root, first making it, as `type`, and its parents if need be. */
int mount_point(int dir, const char *path, mode_t type)
{
	int fd = open_inside(dir, path, type);

	if (fd < 0 && errno == ENOENT) {
		const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
		auto_free char *above = must_format("/%.*s", slash ? (int)(slash - path) : 0, path);
		auto_close int parent = mount_point(dir, above, S_IFDIR);

		must(make_node(parent, name, type), "make a path in the sandbox");
		fd = open_inside(dir, path, type);
	}
	if (fd < 0 && (errno == ELOOP || errno == ENOTDIR))
		die(ERR_INVALID_STATE,
		    "%.300s is needed as a folder, but it or one above it has become a file or a link; remove that with `cubby files rm`, or reset the sandbox",
		    path);
	return must(fd, "open a path in the sandbox");
}
