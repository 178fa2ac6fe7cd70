/*
 * An ext4 image on a loop device, mounted in no namespace that the host can see. The kernel parses
 * it as trusted input, so its bytes come only from the compiled policy and from the kernel itself.
 */
#include "launcher/launcher.h"

#include <inttypes.h>
#include <linux/loop.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/vfs.h>

#define BLOCK 4096
#define HOST_MARGIN (16 * MIB) /* For records and the audit trail. */
#define COPY_PIECE (4 * MIB)
#define ZFS_SUPER_MAGIC 0x2fc12fc1

/* From linux/fs.h, which cannot be included beside sys/mount.h. */
#define SET_FILE_FLAGS _IOW('f', 2, long)
#define NO_COPY_ON_WRITE 0x00800000

static _Noreturn void unfit_filesystem(const char *lack)
{
	die(ERR_UNAVAILABLE,
	    "the filesystem that holds Cubby's state cannot %s; the admin can move the state to "
	    "ext4 or XFS, or set `storage: memory`",
	    lack);
}

static bool try_reserve(int image, uint64_t size)
{
	struct statfs host;
	struct stat status;
	uint64_t missing;

	must(fstatfs(image, &host), "measure the host's disk");
	must(fstat(image, &status), "examine the sandbox's disk");
	if (host.f_type == ZFS_SUPER_MAGIC ||
	    (host.f_type == BTRFS_SUPER_MAGIC &&
	     ioctl(image, SET_FILE_FLAGS, &(int){ NO_COPY_ON_WRITE }) < 0))
		unfit_filesystem("reserve space");
	missing = size - MIN(size, (uint64_t)status.st_blocks * 512);
	/* Root could dig into the blocks that the host keeps for emergencies. */
	if (missing > 0 && (uint64_t)host.f_bavail * (uint64_t)host.f_bsize < missing + HOST_MARGIN)
		return false;
	if (fallocate(image, 0, 0, (off_t)size) == 0)
		return true;
	if (errno == EOPNOTSUPP)
		unfit_filesystem("reserve space");
	return must(errno == ENOSPC ? 0 : -1, "reserve the sandbox's disk");
}

/* Under a sparse image, a full host would lose the sandbox's writes and report nothing. */
void disk_reserve(struct sandbox *sandbox, int image, uint64_t size)
{
	/* One more try after the last wait: a keeper may have finished since the last failure. */
	for (bool waited = true; !try_reserve(image, size); waited = census_wait_for_room(sandbox))
		if (!waited)
			die(ERR_LIMIT_REACHED,
			    "the host's disk has no room for this sandbox's %" PRIu64 " MiB; try "
			    "again later, or use a spec with a smaller `disk`",
			    size / MIB);
}

/* Gives back the space that was only reserved. Failing that, the image merely takes more room. */
void disk_shrink(int image, uint64_t size)
{
	const int punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;

	for (off_t hole, data = 0;
	     (hole = lseek(image, data, SEEK_HOLE)) >= 0 && hole < (off_t)size;) {
		data = lseek(image, hole, SEEK_DATA);
		if (data < 0 && errno == ENXIO)
			data = (off_t)size;
		if (data < 0 || fallocate(image, punch, hole, data - hole) < 0)
			return;
	}
}

void disk_format(int image, const struct policy_file *file, uint64_t size, bool journalled)
{
	const Blank *blank = NULL;

	for (size_t i = 0; i < file->policy->n_blanks; i++)
		if (file->policy->blanks[i]->size == size &&
		    !file->policy->blanks[i]->journalled == !journalled)
			blank = file->policy->blanks[i];
	if (!blank)
		die(ERR_UNAVAILABLE,
		    "the compiled policy has no blank disk; as root, install e2fsprogs and apply it again");
	for (size_t i = 0; i < blank->n_extents; i++) {
		const Blank__Extent *extent = blank->extents[i];
		auto_free char *blocks = must_allocate(malloc(extent->length));
		ssize_t length = (ssize_t)extent->length;

		errno = EIO;
		if (pread(file->fd, blocks, extent->length,
			  file->data_offset + (off_t)extent->source) != length ||
		    pwrite(image, blocks, extent->length, (off_t)extent->offset) != length)
			must(-1, "format the sandbox's disk");
	}
}

/* A file description of its own, with no share in the other's lock. */
int disk_reopen(const struct sandbox *sandbox, int fd, int flags)
{
	auto_free char *path = must_format("self/fd/%d", fd);

	return openat(sandbox->proc, path, flags | O_CLOEXEC);
}

static int reopen_direct(const struct sandbox *sandbox, int fd, int flags)
{
	int direct = disk_reopen(sandbox, fd, flags | O_DIRECT);

	return must(direct < 0 && errno == EINVAL ? disk_reopen(sandbox, fd, flags) : direct,
		    "open a disk to copy");
}

/*
 * Copies what has been written. Reserved space counts as a hole only while none of it is cached,
 * and plain reading would cache it. copy_file_range() might share the blocks, and so unreserve
 * them.
 */
void disk_copy(const struct sandbox *sandbox, int source, int image, uint64_t size)
{
	auto_close int from = reopen_direct(sandbox, source, O_RDONLY);
	auto_close int to = reopen_direct(sandbox, image, O_WRONLY);
	auto_free void *piece = must_allocate(aligned_alloc(COPY_PIECE, COPY_PIECE));

	(void)madvise(piece, COPY_PIECE, MADV_HUGEPAGE); /* It halves the time. */
	(void)posix_fadvise(from, 0, 0, POSIX_FADV_DONTNEED);
	for (off_t at = 0; (at = lseek(from, at, SEEK_DATA)) < (off_t)size;) {
		off_t end = at < 0 ? -1 : lseek(from, at, SEEK_HOLE);
		ssize_t length;

		if (at < 0 && errno == ENXIO)
			return;
		must(end < 0 ? -1 : 0, "read a disk");
		at -= at % BLOCK;
		length = MIN(MIN(roundup(end, BLOCK), (off_t)size) - at, (off_t)COPY_PIECE);
		errno = EIO;
		if (pread(from, piece, (size_t)length, at) != length ||
		    pwrite(to, piece, (size_t)length, at) != length)
			must(-1, "copy a disk");
		at += length;
	}
}

/* Buffered, each block would be cached twice, and not be reclaimed under the memory limit. */
static void check_direct_io(int loop, int image)
{
	struct loop_info64 info;
	struct statx file = { 0 };
	struct statfs host;

	must(ioctl(loop, LOOP_GET_STATUS64, &info), "check the loop device");
	must(fstatfs(image, &host), "measure the host's disk");
	must(statx(image, "", AT_EMPTY_PATH, STATX_DIOALIGN, &file), "examine the sandbox's disk");
	/* With data=journal, ext4 takes the flag and buffers all the same. */
	if (host.f_type != TMPFS_MAGIC &&
	    (!(info.lo_flags & LO_FLAGS_DIRECT_IO) ||
	     ((file.stx_mask & STATX_DIOALIGN) && file.stx_dio_offset_align == 0)))
		unfit_filesystem("do direct I/O");
}

/* A loop device lets go of the image, and so of its lock, when the last mount of it goes. */
int disk_lock(int image, int64_t patience_ms)
{
	const int flags = fcntl(image, F_GETFL);
	const int kind = (flags & O_ACCMODE) == O_RDONLY ? LOCK_SH : LOCK_EX;
	const int64_t deadline = deadline_in(patience_ms);

	if (flags < 0)
		return -1;
	for (unsigned pause_us = 200; flock(image, kind | LOCK_NB) < 0; pause_us += pause_us / 8)
		if (errno != EWOULDBLOCK || !deadline_left_ms(deadline) || usleep(pause_us) < 0)
			return -1;
	return 0;
}

static int attach_loop(int image, bool direct, char device[32])
{
	auto_close int control =
		must(open("/dev/loop-control", O_RDWR | O_CLOEXEC), "use loop devices");
	struct loop_config config = {
		.fd = (uint32_t)image,
		.block_size = BLOCK,
		.info.lo_flags = LO_FLAGS_AUTOCLEAR | (direct ? LO_FLAGS_DIRECT_IO : 0),
	};

	if (disk_lock(image, RELEASE_MS) < 0)
		die(ERR_IN_USE, "the workspace is still being written out; try again");
	for (int tries = 0;; tries++) {
		auto_close int loop = -1;

		(void)snprintf(device, 32, "/dev/loop%d",
			       must(ioctl(control, LOOP_CTL_GET_FREE), "find a loop device"));
		loop = open(device, O_RDWR | O_CLOEXEC);
		if (loop >= 0 && ioctl(loop, LOOP_CONFIGURE, &config) == 0)
			return take_fd(&loop);
		/* Another launcher took it first. */
		must((errno == EBUSY || errno == ENXIO) && tries < MAX_SANDBOXES ? 0 : -1,
		     "attach a loop device");
	}
}

/* One that is only read goes through the host's cache, which reads ahead from file to file. */
void disk_mount(struct volume *volume, const char *mode)
{
	const bool direct = !streq(mode, "ro");
	char device[32];
	auto_close int loop = attach_loop(volume->image, direct, device);

	if (direct)
		check_direct_io(loop, volume->image);
	volume->mount = mount_new("ext4", MOUNT_WRITABLE | MOUNT_ATTR_NOATIME,
				  "source=%s,%s,nodiscard,noinit_itable,no_prefetch_block_bitmaps,"
				  "errors=remount-ro",
				  device, mode);
}

/* Files are stored under the sandbox's own ids, so an image suits any range of host ids. */
void disk_map_ids(const struct volume *volume, int userns)
{
	struct mount_attr idmap = { .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (uint64_t)userns };

	must(mount_setattr(volume->mount, "", AT_EMPTY_PATH, &idmap, sizeof idmap),
	     "map the ids on the sandbox's disk");
}

/* Returns once all that was written through the mount is on the host's disk. */
int disk_sync(const struct volume *volume)
{
	auto_close int top = fs_open_beneath(volume->mount, ".", O_RDONLY, 0);

	return top < 0 || syncfs(top) < 0 ? -1 : fsync(volume->image);
}

void disk_close(struct volume *volume)
{
	close_owned(&volume->mount);
	close_owned(&volume->shelf);
	close_owned(&volume->image);
}

/* Unmounts it, and waits until the kernel has finished with the image. */
int disk_release(const struct sandbox *sandbox, struct volume *volume, int64_t patience_ms)
{
	int again = disk_reopen(sandbox, volume->image, O_RDWR);

	disk_close(volume);
	volume->image = again;
	return again < 0 ? -1 : disk_lock(again, patience_ms);
}
