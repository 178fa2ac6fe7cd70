/*
 * Overlayfs lists a whiteout as a broken file if it lies in a folder that is not merged with a
 * lower one. So a whiteout is made only over something, and goes when a folder above it turns
 * opaque.
 */
#include "supervisor/image/whiteout.h"

#include "common/fs.h"

#include <sys/xattr.h>

static int remove_whiteouts(int above, const char *name)
{
	auto_close int dir = fs_open_beneath(above, name, O_PATH | O_DIRECTORY, 0);
	auto_closedir DIR *list = dir < 0 ? NULL : fs_list(dir);
	const struct dirent *found;
	struct stat status;

	close_owned(&dir);
	while (list && (found = fs_next(list))) {
		if (fstatat(dirfd(list), found->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
		    (is_whiteout(&status) && unlinkat(dirfd(list), found->d_name, 0) < 0) ||
		    (S_ISDIR(status.st_mode) && remove_whiteouts(dirfd(list), found->d_name) < 0))
			return -1;
	}
	return errno ? -1 : 0;
}

int whiteout_beneath(int dir, const char *name)
{
	auto_close int folder = fs_open_beneath(dir, name, O_RDONLY | O_DIRECTORY, 0);

	if (folder < 0 || fsetxattr(folder, OPAQUE_ATTRIBUTE, "y", 1, XATTR_CREATE) < 0)
		return errno == EEXIST ? 0 : -1;
	return remove_whiteouts(folder, ".");
}

int whiteout_name(const struct spot *spot, const char *name)
{
	int top = spot->count - 1;
	struct stat status;

	if (spot_look(spot, name, top, &status) < 0)
		return errno == ENOENT ? 0 : -1;
	if (mknodat(spot->dirs[top], name, S_IFCHR, 0) == 0)
		return 0;
	if (errno != EEXIST || fstatat(spot->dirs[top], name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return -1;
	return S_ISDIR(status.st_mode) ? whiteout_beneath(spot->dirs[top], name) : 0;
}

static int whiteout_each(const struct spot *spot, int lower)
{
	auto_closedir DIR *list = fs_list(lower);
	const struct dirent *found;

	while (list && (found = fs_next(list)))
		if (whiteout_name(spot, found->d_name) < 0)
			return -1;
	return errno ? -1 : 0;
}

/* Overlayfs takes no notice of a layer's root being opaque. */
int whiteout_all(const struct spot *spot)
{
	int top = spot->count - 1;

	for (int i = 0; i < top; i++) {
		if (spot->dirs[i] >= 0 && spot->path[0])
			return whiteout_beneath(spot->dirs[top], ".");
		if (spot->dirs[i] >= 0 && whiteout_each(spot, spot->dirs[i]) < 0)
			return -1;
	}
	return 0;
}
