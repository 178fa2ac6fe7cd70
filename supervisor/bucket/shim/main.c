/* cubby-s3fs.so, which is preloaded into s3fs to do the few things that no option does. */
#include "supervisor/bucket/s3fs.h"

#include <dlfcn.h>
#include <linux/fuse.h>
#include <sys/mount.h>
#include <sys/statvfs.h>

/* libfuse's, which s3fs has loaded. */
int fuse_fs_flush(void *fs, const char *path, void *file);
int fuse_fs_truncate(void *fs, const char *path, off_t size);
int fuse_fs_ftruncate(void *fs, const char *path, off_t size, void *file);

static ssize_t (*real_read)(int, void *, size_t);
static int device = -1;

/* Of the request that this thread serves. */
static __thread bool is_reading, has_asked;

/* The keeper has mounted already. What libfuse opened as /dev/fuse becomes that connection. */
int mount(const char *source, const char *target, const char *type, unsigned long flags,
	  const void *options)
{
	const char *number = strstr(options, "fd=");

	(void)source, (void)target, (void)type, (void)flags;
	device = number ? (int)strtol(number + strlen("fd="), NULL, 10) : -1;
	return dup2(S3FS_FUSE_FD, device) < 0 ? -1 : 0;
}

/* s3fs calls it at every open, on a spool file that nothing outlives. */
int fsync(int fd)
{
	(void)fd;
	return 0;
}

/*
 * s3fs 1.90 reports success, but does not shorten a file that has writes still to store. So those
 * are stored first. libfuse 2 calls this, and for s3fs it only passes on to fuse_fs_truncate().
 */
int fuse_fs_ftruncate(void *fs, const char *path, off_t size, void *file)
{
	int result = fuse_fs_flush(fs, path, file);

	return result < 0 ? result : fuse_fs_truncate(fs, path, size);
}

/* With fortification, the headers define read() themselves. */
ssize_t read_and_note(int fd, void *data, size_t size) __asm__("read");

ssize_t read_and_note(int fd, void *data, size_t size)
{
	ssize_t got;

	if (!real_read) /* Libraries read as they load, before there is a second thread. */
		real_read = dlsym(RTLD_NEXT, "read");
	got = real_read(fd, data, size);
	if (fd == device && got >= (ssize_t)sizeof(struct fuse_in_header)) {
		is_reading = ((const struct fuse_in_header *)data)->opcode == FUSE_READ;
		has_asked = false;
	}
	return got;
}

/*
 * When s3fs finds little room it refuses to start, or it streams what is written, in a way that
 * loses any write but the next in order. So it is told of plenty, and meets ENOSPC like anyone.
 *
 * Not for a read: there it drops what it has kept of the file, and asks again. Left to itself it
 * would first fill the sandbox's disk, so the first answer is "none" once half of that is used.
 */
int statvfs64(const char *path, struct statvfs64 *ret)
{
	if (statvfs(path, (struct statvfs *)ret) < 0)
		return -1;
	if (!is_reading)
		ret->f_bavail = (UINT64_C(1) << 50) / ret->f_frsize;
	else if (!has_asked && ret->f_bavail < ret->f_blocks / 2)
		ret->f_bavail = 0;
	has_asked = true;
	return 0;
}
