#include "supervisor/files/stage.h"

#include "common/fs.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>

#define FLUSH_EVERY (4 * MIB)

static char prefix[FS_TEMPORARY_SIZE] = ".cubby-";

int stage_prepare(struct error *err)
{
	if (fs_draw_temporary(prefix) < 0)
		return fail(err, ERR_INTERNAL, "cannot get random bytes: %m");
	return 0;
}

bool stage_owns_name(const char *name)
{
	return starts_with(name, prefix);
}

/* The kernel looks at the right to link before it sees that "." is taken. */
static int open_nameless(int dir, mode_t mode)
{
	auto_close int fd = fs_open_beneath(dir, ".", O_RDWR | O_TMPFILE, mode);

	if (fd < 0 || linkat(fd, "", dir, ".", AT_EMPTY_PATH) == 0 || errno != EEXIST)
		return -1;
	return take_fd(&fd);
}

int stage_open(struct stage *stage, const struct place *target, mode_t mode)
{
	static atomic_uint_fast64_t serial;
	const struct root *root = stage->root = target->root;
	int nearest = target->dir >= 0 ? target->dir : root->fd;

	stage->mode = mode;
	stage->dir = fcntl(root->staging >= 0 ? root->staging : nearest, F_DUPFD_CLOEXEC, 0);
	if (stage->dir < 0)
		return -1;
	(void)snprintf(stage->name, sizeof stage->name, "%s-%" PRIxFAST64, prefix, serial++);
	if (root->staging < 0 && (stage->fd = open_nameless(stage->dir, mode)) >= 0)
		return 0;
	stage->fd = fs_open_beneath(stage->dir, stage->name, O_RDWR | O_CREAT | O_EXCL, mode);
	stage->named = stage->fd >= 0;
	return stage->named ? 0 : -1;
}

int stage_write(struct stage *stage, const void *data, size_t size)
{
	stage->size += size;
	return fs_write_all(stage->fd, data, size);
}

/*
 * Starting writeback gives the bytes their blocks, and with data=ordered and dioread_lock, ext4
 * then commits nothing later, such as the rename, until they are written. Left alone, they would
 * get their blocks long after it. The wait is for a page that the kernel began to write while it
 * was only part filled, which it would otherwise pass over.
 */
static int flush_to(struct stage *stage, uint64_t end)
{
	uint64_t start = stage->flushed;

	if (end <= start)
		return 0;
	stage->flushed = end;
	return sync_file_range(stage->fd, (off_t)start, (off_t)(end - start),
			       SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE);
}

int stage_flush(struct stage *stage)
{
	return stage->root->on_host ? 0 : flush_to(stage, stage->size - stage->size % FLUSH_EVERY);
}

/* Nothing is known of how a filesystem of the host's orders its writes. */
int stage_settle(struct stage *stage)
{
	if (stage->root->on_host && stage->flushed < stage->size) {
		stage->flushed = stage->size;
		return fsync(stage->fd);
	}
	return flush_to(stage, stage->size);
}

int stage_publish(struct stage *stage, const struct place *target, mode_t mode, unsigned flags)
{
	int result;

	if (stage_settle(stage) < 0 || (mode != stage->mode && fchmod(stage->fd, mode) < 0))
		return -1;
	if (!stage->named && linkat(stage->fd, "", stage->dir, stage->name, AT_EMPTY_PATH) < 0)
		return -1;
	result = renameat2(stage->dir, stage->name, target->dir, target->name, flags);
	if (result < 0 && errno == EINVAL) /* NFS knows no flags. */
		result = renameat(stage->dir, stage->name, target->dir, target->name);
	stage->named = result < 0;
	return result;
}

/* One write() keeps the bytes together, whatever commands append meanwhile. */
static int append_whole(int fd, const char *bytes, size_t size)
{
	ssize_t n = write(fd, bytes, size);
	off_t start;
	int reason;

	if (n < 0 || (size_t)n == size)
		return n < 0 ? -1 : 0;
	start = lseek(fd, 0, SEEK_CUR) - n;
	if (fs_write_all(fd, bytes + n, size - (size_t)n) == 0)
		return 0;
	reason = errno;
	if (ftruncate(fd, start) == 0)
		errno = reason;
	return -1;
}

int stage_append_to(const struct stage *stage, int fd)
{
	void *bytes;
	int result;

	if (stage->size == 0)
		return 0;
	bytes = mmap(NULL, stage->size, PROT_READ, MAP_SHARED | MAP_POPULATE, stage->fd, 0);
	if (bytes == MAP_FAILED)
		return -1;
	result = append_whole(fd, bytes, stage->size);
	(void)munmap(bytes, stage->size);
	return result;
}

void stage_done(struct stage *stage)
{
	if (stage->named)
		(void)unlinkat(stage->dir, stage->name, 0);
	close_owned(&stage->fd);
	close_owned(&stage->dir);
}
