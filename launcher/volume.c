/*
 * The volume holds a sandbox's workspace, home and /tmp: a tmpfs, or an ext4 image on a loop
 * device. It is mounted in no namespace that the host can see. The kernel parses the image as
 * trusted input, so its bytes come only from the compiled policy and from the kernel itself.
 */
#include "launcher/launcher.h"

#include <inttypes.h>
#include <linux/loop.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

#define BLOCK 4096
#define BYTES_PER_INODE 8192
#define HOST_MARGIN (16 * MIB) /* For records and the audit trail. */
#define RELEASE_MS 60000       /* An unmount may have much to write. */
#define ZFS_SUPER_MAGIC 0x2fc12fc1

/* A one-shot volume is never mounted after a crash, so it needs no flushes or syncs on rename. */
#define ONE_SHOT "nobarrier,noauto_da_alloc"
/* By default the journal would not wait for a file's new blocks before it records its name. */
#define DURABLE "data=ordered,dioread_lock"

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

/* Under a sparse image, a full host would lose the sandbox's writes and report nothing. */
static bool reserve(int image, uint64_t size)
{
	struct statfs host;

	must(fstatfs(image, &host), "measure the host's disk");
	if (host.f_type == ZFS_SUPER_MAGIC ||
	    (host.f_type == BTRFS_SUPER_MAGIC &&
	     ioctl(image, SET_FILE_FLAGS, &(int){ NO_COPY_ON_WRITE }) < 0))
		unfit_filesystem("reserve space");
	/* Root could dig into the blocks that the host keeps for emergencies. */
	if ((uint64_t)host.f_bavail * (uint64_t)host.f_bsize < size + HOST_MARGIN)
		return false;
	if (fallocate(image, 0, 0, (off_t)size) == 0)
		return true;
	if (errno == EOPNOTSUPP)
		unfit_filesystem("reserve space");
	must(errno == ENOSPC ? ftruncate(image, 0) : -1, "reserve the sandbox's disk");
	return false;
}

static void format(int image, const struct policy_file *file, uint64_t size, bool journalled)
{
	const Blank *blank = NULL;

	for (size_t i = 0; i < file->policy->n_blanks; i++)
		if (file->policy->blanks[i]->size == size &&
		    !file->policy->blanks[i]->journalled == !journalled)
			blank = file->policy->blanks[i];
	if (!blank && journalled)
		die(ERR_INVALID_ARGUMENT,
		    "this spec's disk is too small for the journal that a long-lived sandbox needs; use a larger one, or `storage: memory`");
	if (!blank)
		die(ERR_UNAVAILABLE, "the compiled policy is damaged; as root, apply it again");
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

/* Buffered, every block would be cached twice, and could not be reclaimed under the memory limit.
 */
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
static int lock_image(int image)
{
	int64_t deadline = deadline_in(RELEASE_MS);

	for (unsigned pause_us = 200; flock(image, LOCK_EX | LOCK_NB) < 0; pause_us += pause_us / 8)
		if (errno != EWOULDBLOCK || !deadline_left_ms(deadline) || usleep(pause_us) < 0)
			return -1;
	return 0;
}

static int attach_loop(int image, char device[32])
{
	auto_close int control =
		must(open("/dev/loop-control", O_RDWR | O_CLOEXEC), "use loop devices");
	struct loop_config config = {
		.fd = (uint32_t)image,
		.block_size = BLOCK,
		.info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO,
	};

	must(lock_image(image), "lock the sandbox's disk");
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

static void mount_image(struct sandbox *sandbox, const char *mode)
{
	char device[32];
	auto_close int loop = attach_loop(sandbox->image, device);

	check_direct_io(loop, sandbox->image);
	sandbox->volume =
		mount_new("ext4", MOUNT_WRITABLE | MOUNT_ATTR_NOATIME,
			  "source=%s,%s,nodiscard,noinit_itable,no_prefetch_block_bitmaps,"
			  "errors=remount-ro",
			  device, mode);
}

/* Files are stored under the sandbox's own ids, so an image suits any range of host ids. */
static void map_ids(const struct sandbox *sandbox)
{
	struct mount_attr idmap = { .attr_set = MOUNT_ATTR_IDMAP,
				    .userns_fd = (uint64_t)sandbox->userns };

	must(mount_setattr(sandbox->volume, "", AT_EMPTY_PATH, &idmap, sizeof idmap),
	     "map the ids on the sandbox's disk");
}

static void create_image(struct sandbox *sandbox)
{
	const Record *record = &sandbox->record;

	sandbox->image =
		must(fs_open_beneath(sandbox->volumes, record->id, O_RDWR | O_CREAT | O_EXCL, 0600),
		     "make the sandbox's disk");
	/* One more try after the last wait: a keeper may have finished since the last failure. */
	for (bool waited = true; !reserve(sandbox->image, record->disk);) {
		if (!waited)
			die(ERR_LIMIT_REACHED,
			    "the host's disk has no room for this sandbox's %" PRIu64 " MiB; try "
			    "again later, or use a spec with a smaller `disk`",
			    record->disk / MIB);
		waited = census_wait_for_room(sandbox);
	}
	format(sandbox->image, &sandbox->plan.file, record->disk, record->create);
	if (record->create)
		must(fsync(sandbox->image), "format the sandbox's disk");
	mount_image(sandbox, record->create ? DURABLE : ONE_SHOT);
}

/* By descriptor: a lasting sandbox's worker can reach the top of the volume. */
static void add_part(const struct sandbox *sandbox, const char *name, uid_t owner, mode_t mode)
{
	uid_t id = ids_on_host(&sandbox->record, owner);
	auto_close int part = -1;

	if (sandbox->record.in_memory) /* A blank image has it already. */
		must(mkdirat(sandbox->volume, name, 0), "lay out the sandbox's disk");
	part = fs_open_beneath(sandbox->volume, name, O_RDONLY | O_DIRECTORY, 0);
	if (part < 0 || fchown(part, id, id) < 0 || fchmod(part, mode) < 0)
		must(-1, "lay out the sandbox's disk");
}

/* A power cut may have come before the owners were written, so they are set at every mount. */
void volume_lay_out(const struct sandbox *sandbox, bool fresh)
{
	const Template *template = sandbox->plan.template;
	const Record *record = &sandbox->record;
	auto_close int workspace = -1;

	if (fresh && !record->in_memory)
		map_ids(sandbox);
	ids_act_as(ids_on_host(record, record->uid));
	add_part(sandbox, VOLUME_TMP, 0, 01777);
	add_part(sandbox, VOLUME_HOME, record->uid, 0755);
	add_part(sandbox, VOLUME_WORKSPACE, record->uid, 0755);
	if (record->create)
		add_part(sandbox, VOLUME_STAGING, record->uid, 0700);
	workspace = mount_point(sandbox->volume, VOLUME_WORKSPACE, S_IFDIR);
	for (size_t i = 0; fresh && i < template->n_layout; i++)
		(void)close(mount_point(workspace, template->layout[i], S_IFDIR));
	ids_act_as(0);
}

/*
 * Each start needs a mount of its own, and only an attached mount can be cloned. So a lasting
 * sandbox's volume is the root of a namespace that holds nothing else.
 */
void volume_shelve(struct sandbox *sandbox)
{
	auto_close int attached = take_fd(&sandbox->volume);
	int host = mount_leave_host(sandbox->proc);

	mount_attach(attached, ON_HOST(VOLUMES_DIR));
	mount_pivot(attached);
	sandbox->shelf = mount_namespace(sandbox->proc);
	mount_return_to(host);
	sandbox->volume = volume_clone(sandbox);
}

int volume_clone(const struct sandbox *sandbox)
{
	int host = mount_namespace(sandbox->proc), clone;

	must(setns(sandbox->shelf, CLONE_NEWNS), "reach the sandbox's disk");
	clone = must(mount_clone((struct place){ AT_FDCWD, "/" }, MOUNT_WRITABLE, -1),
		     "copy a mount");
	mount_return_to(host);
	return clone;
}

void volume_create(struct sandbox *sandbox)
{
	const Record *record = &sandbox->record;

	if (record->in_memory)
		sandbox->volume = mount_new("tmpfs", MOUNT_WRITABLE | MOUNT_ATTR_NOATIME,
					    "size=%" PRIu64 ",nr_inodes=%" PRIu64 ",mode=755",
					    record->disk, 1024 + record->disk / BYTES_PER_INODE);
	else
		create_image(sandbox);
}

/* Even a kept volume may have a journal to replay, for which its device must be writable. */
void volume_reopen(struct sandbox *sandbox)
{
	const Record *record = &sandbox->record;
	struct stat status;

	sandbox->image = must(fs_open_beneath(sandbox->volumes, record->id,
					      record->create ? O_RDWR : O_RDONLY, 0),
			      "open the kept workspace");
	must(fstat(sandbox->image, &status), "open the kept workspace");
	if (!S_ISREG(status.st_mode) || status.st_uid != 0 || (status.st_mode & 077))
		die(ERR_INVALID_STATE, "the kept workspace's image is no longer root's alone");
	/* A copy from a backup is sparse, and so is one that a crash caught on its way to rest. */
	if (record->state == RECORD__STATE__LIVE && (uint64_t)status.st_blocks * 512 < record->disk)
		must(fallocate(sandbox->image, 0, 0, (off_t)record->disk),
		     "reserve the sandbox's disk");
	mount_image(sandbox, record->state == RECORD__STATE__LIVE ? DURABLE : "ro");
	map_ids(sandbox);
}

/* Returns once all that was written is on the host's disk. */
int volume_sync(struct sandbox *sandbox)
{
	auto_close int top = -1;

	/* Unmounting does it, which may still be under way if the last keeper was killed. */
	if (sandbox->volume < 0)
		return sandbox->record.blank ? 0 : volume_release(sandbox);
	top = fs_open_beneath(sandbox->volume, ".", O_RDONLY, 0);
	return top < 0 || syncfs(top) < 0 || fsync(sandbox->image) < 0 ? -1
								       : fsync(sandbox->volumes);
}

void volume_close(struct sandbox *sandbox)
{
	close_owned(&sandbox->volume);
	close_owned(&sandbox->shelf);
	close_owned(&sandbox->image);
}

/* Unmounts the volume, and waits until the kernel has finished with the image. */
int volume_release(struct sandbox *sandbox)
{
	volume_close(sandbox);
	sandbox->image = fs_open_beneath(sandbox->volumes, sandbox->record.id, O_RDWR, 0);
	return sandbox->image < 0 ? -1 : lock_image(sandbox->image);
}

/* Makes the image whole on the host's disk, and gives back the space that was only reserved. */
int volume_put_to_rest(struct sandbox *sandbox)
{
	off_t size = (off_t)sandbox->record.disk, hole, data = 0;

	/* With a journal, some blocks reach their places only at the unmount. */
	if (volume_sync(sandbox) < 0 ||
	    (sandbox->record.create && (volume_release(sandbox) < 0 || fsync(sandbox->image) < 0)))
		return -1;
	while (data < size && (hole = lseek(sandbox->image, data, SEEK_HOLE)) >= 0) {
		data = lseek(sandbox->image, hole, SEEK_DATA);
		if (data < 0 && errno == ENXIO)
			data = size;
		if (data < 0 ||
		    fallocate(sandbox->image, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, hole,
			      data - hole) < 0)
			break; /* It then merely takes more room. */
	}
	return 0;
}
