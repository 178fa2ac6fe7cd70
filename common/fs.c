#include "common/fs.h"

#include "common/hex.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/syscall.h>

int fs_open(int dir, const char *path, int flags, mode_t mode, uint64_t resolve)
{
	struct open_how how = {
		.flags = (unsigned)flags | O_CLOEXEC,
		.mode = mode,
		.resolve = resolve | RESOLVE_NO_MAGICLINKS,
	};

	return (int)syscall(SYS_openat2, dir, path, &how, sizeof how);
}

int fs_open_beneath(int dir, const char *path, int flags, mode_t mode)
{
	return fs_open(dir, path, flags, mode,
		       RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
}

int fs_write_all(int fd, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t n = write(fd, (const char *)data + done, size - done);

		if (n < 0 && errno != EINTR)
			return -1;
		if (n > 0)
			done += (size_t)n;
	}
	return 0;
}

ssize_t fs_read_full(int fd, void *data, size_t size)
{
	size_t done = 0;

	while (done < size) {
		ssize_t n = read(fd, (char *)data + done, size - done);

		if (n == 0)
			break;
		if (n < 0 && errno != EINTR)
			return -1;
		if (n > 0)
			done += (size_t)n;
	}
	return (ssize_t)done;
}

int fs_read_text(int dir, const char *path, char *text, size_t size)
{
	auto_close int fd = fs_open_beneath(dir, path, O_RDONLY, 0);
	ssize_t n = fd < 0 ? -1 : fs_read_full(fd, text, size);

	if (n < 0)
		return -1;
	if ((size_t)n == size) {
		errno = EFBIG;
		return -1;
	}
	text[n] = '\0';
	return 0;
}

int fs_write_text(int dir, const char *path, const char *format, ...)
{
	auto_close int fd = fs_open_beneath(dir, path, O_WRONLY, 0);
	char text[256];
	va_list args;
	int length;

	if (fd < 0)
		return -1;
	va_start(args, format);
	length = vsnprintf(text, sizeof text, format, args);
	va_end(args);
	if (length < 0 || (size_t)length >= sizeof text) {
		errno = EOVERFLOW;
		return -1;
	}
	return write(fd, text, (size_t)length) == length ? 0 : -1;
}

DIR *fs_list(int fd)
{
	auto_close int copy = fs_open_beneath(fd, ".", O_RDONLY | O_DIRECTORY, 0);
	DIR *dir = copy < 0 ? NULL : fdopendir(copy);

	if (dir)
		(void)take_fd(&copy);
	return dir;
}

struct dirent *fs_next(DIR *dir)
{
	struct dirent *entry;

	do {
		errno = 0;
		entry = readdir(dir);
	} while (entry && (streq(entry->d_name, ".") || streq(entry->d_name, "..")));
	return entry;
}

int fs_draw_temporary(char name[FS_TEMPORARY_SIZE])
{
	char digits[17];

	if (hex_draw(digits, sizeof digits - 1) < 0)
		return -1;
	(void)stpcpy(stpcpy(name, ".cubby-"), digits);
	return 0;
}

int fs_fill_standard_streams(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
			return -1;
	return 0;
}
