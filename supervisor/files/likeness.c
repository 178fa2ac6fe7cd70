#include "supervisor/files/likeness.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>

#define OVERLAY "user.overlay."

void likeness_error_set(struct error *err, const char *name)
{
	if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)
		error_set(err, ERR_DISK_FULL,
			  "the files do not fit on the new disk, which had no room for " QUOTED
			  "; use a spec with a larger `disk`, or remove some files",
			  name);
	else if (errno == EAGAIN)
		error_set(err, ERR_UNAVAILABLE,
			  "a command holds a lease on " QUOTED "; stop the sandbox and try again",
			  name);
	else
		entry_error_set(err, "copy", name);
}

static int copy_range(const struct likeness *likeness, off_t start, off_t end)
{
	if (start > 0 && lseek(likeness->to, start, SEEK_SET) < 0)
		return -1;
	while (start < end) {
		ssize_t n = sendfile(likeness->to, likeness->from, &start, (size_t)(end - start));

		if (n == 0)
			errno = ENODATA;
		if (n <= 0)
			return -1;
	}
	return 0;
}

static int copy_bytes(const struct likeness *likeness)
{
	const off_t size = likeness->status.st_size;
	off_t start, end = 0;

	if (likeness->status.st_blocks * 512 >= size)
		return copy_range(likeness, 0, size);
	while ((start = lseek(likeness->from, end, SEEK_DATA)) >= 0)
		if ((end = lseek(likeness->from, start, SEEK_HOLE)) < 0 ||
		    copy_range(likeness, start, end) < 0)
			return -1;
	return errno == ENXIO ? ftruncate(likeness->to, size) : -1;
}

/* With these, overlayfs refers to inodes of the filesystems that it was last mounted on. */
static bool travels(const char *attribute)
{
	static const char *const local[] = { OVERLAY "origin", OVERLAY "impure", OVERLAY "uuid",
					     OVERLAY "upper", OVERLAY "nlink" };

	for (size_t i = 0; i < ARRAY_LEN(local); i++)
		if (streq(attribute, local[i]))
			return false;
	return starts_with(attribute, "user.");
}

static int copy_attribute(const struct likeness *likeness, const char *attribute, struct error *err)
{
	char value[XATTR_SIZE_MAX];
	ssize_t size = fgetxattr(likeness->from, attribute, value, sizeof value);

	if (size >= 0 && fsetxattr(likeness->to, attribute, value, (size_t)size, 0) == 0)
		return 0;
	if (errno == ENOSPC || errno == ERANGE)
		return fail(err, ERR_DISK_FULL,
			    "the new disk has no room for the extended attributes of " QUOTED
			    "; keep them under 4 KiB, or use a spec with a larger `disk`",
			    likeness->name);
	if (errno != EOPNOTSUPP)
		return likeness_fail(err, likeness->name);
	/* Without overlayfs's, files that were removed from the root would come back. */
	if (starts_with(attribute, OVERLAY))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "before Linux 6.6, `storage: memory` cannot hold this root's changes; "
			    "use a spec with `storage: disk`");
	return 0;
}

static int copy_attributes(const struct likeness *likeness, struct error *err)
{
	/* The kernel allocates as much as it is offered, and few files have any. */
	ssize_t size = flistxattr(likeness->from, NULL, 0);
	char names[XATTR_LIST_MAX];

	if (size > 0)
		size = flistxattr(likeness->from, names, sizeof names);
	if (size < 0 && errno != EOPNOTSUPP)
		return likeness_fail(err, likeness->name);
	for (ssize_t at = 0; at < size; at += (ssize_t)strlen(names + at) + 1)
		if (travels(names + at) && copy_attribute(likeness, names + at, err) < 0)
			return -1;
	return 0;
}

/* The mode comes after the owner, whose change clears the setuid and setgid bits. */
int likeness_finish(const struct likeness *likeness, struct error *err)
{
	const struct stat *status = &likeness->status;
	const struct timespec times[] = { status->st_atim, status->st_mtim };

	if (S_ISREG(status->st_mode) && copy_bytes(likeness) < 0)
		return likeness_fail(err, likeness->name);
	if (copy_attributes(likeness, err) < 0)
		return -1;
	if (fchown(likeness->to, status->st_uid, status->st_gid) < 0 ||
	    fchmod(likeness->to, status->st_mode & ALLPERMS) < 0 ||
	    futimens(likeness->to, times) < 0)
		return likeness_fail(err, likeness->name);
	return 0;
}

static int make_link(const struct likeness *likeness)
{
	char target[PATH_MAX];
	ssize_t length = readlinkat(likeness->from, likeness->name, target, sizeof target - 1);

	if (length < 0)
		return -1;
	target[length] = '\0';
	return symlinkat(target, likeness->to, likeness->name);
}

/* Of devices the kernel lets it make only 0:0, which is overlayfs's whiteout. */
int likeness_make_special(const struct likeness *likeness, struct error *err)
{
	const struct stat *status = &likeness->status;
	const struct timespec times[] = { status->st_atim, status->st_mtim };
	const bool is_link = S_ISLNK(status->st_mode);
	const char *name = likeness->name;
	const int dir = likeness->to;

	if ((is_link ? make_link(likeness)
		     : mknodat(dir, name, status->st_mode & S_IFMT, status->st_rdev)) < 0 ||
	    fchownat(dir, name, status->st_uid, status->st_gid, AT_SYMLINK_NOFOLLOW) < 0 ||
	    (!is_link && fchmodat(dir, name, status->st_mode & ALLPERMS, 0) < 0) ||
	    utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW) < 0)
		return likeness_fail(err, name);
	return 0;
}
