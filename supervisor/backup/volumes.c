/*
 * Copying a volume as it was at one moment. As for a snapshot, the proof is the image's time of
 * change: one to which no write began during the copy is what a power cut would have left. cubbyd
 * flushes a mounted one and holds its sandbox still, so that the proof succeeds and nothing is
 * lost.
 */
#include "supervisor/backup/backup.h"

#include "policy/stored.h"
#include "supervisor/dialogue.h"

#include <glob.h>
#include <linux/fs.h>
#include <linux/loop.h>
#include <sys/ioctl.h>

#define TRIES 8
#define PAUSE_MS 50	   /* Times the number of tries so far. */
#define PATIENCE_MS 600000 /* For the sandbox's turn, which an export may have, and its flush. */

/* A loop device has the image's lock. Keeping it from one would hold up a sandbox. */
static bool is_mounted(int image)
{
	return flock(image, LOCK_SH | LOCK_NB) < 0 || flock(image, LOCK_UN) < 0;
}

static int64_t changed_ns(int image, struct stat *ret_status)
{
	step_must(fstat(image, ret_status), "examine a volume");
	return ret_status->st_mtim.tv_sec * 1000000000 + ret_status->st_mtim.tv_nsec;
}

/* The time shows a later write only once the coarse clock that sets it has moved on. */
static int64_t begin_copy(int image, struct stat *ret_status)
{
	const int64_t before = changed_ns(image, ret_status);

	for (int ms = 0; ms < 20 && clock_ns(CLOCK_REALTIME_COARSE) <= before; ms++)
		(void)usleep(1000);
	/* Reserved space counts as a hole only while none of it is cached. */
	(void)posix_fadvise(image, 0, 0, POSIX_FADV_DONTNEED);
	return before;
}

/* Straight into the archive. If that proves torn, the next entry of this name replaces it. */
static bool add_resting(const char *name, int image)
{
	struct stat status;
	const int64_t before = begin_copy(image, &status);

	if (is_mounted(image))
		return false;
	packer_add_file(name, image, &status);
	return changed_ns(image, &status) == before;
}

/* The last sandbox to have taken a named workspace. */
static const char *user_of(int image)
{
	struct stored_footer footer = { 0 };
	auto_message Stored *stored =
		fcntl(image, F_SETFL, 0) < 0 ? NULL : stored_read(image, &footer);

	(void)fcntl(image, F_SETFL, O_DIRECT);
	return step_format("%.*s", stored ? (int)sizeof footer.user : 0, footer.user);
}

/* The mount is in no namespace that can be reached, but its device can have it written out. */
static void flush_device(const char *device, int image)
{
	auto_close int loop = open(device, O_RDONLY | O_CLOEXEC);
	struct loop_info64 info;
	struct stat status;

	if (ioctl(loop, LOOP_GET_STATUS64, &info) == 0 && fstat(image, &status) == 0 &&
	    info.lo_inode == status.st_ino && info.lo_device == status.st_dev)
		step_must(ioctl(loop, BLKFLSBUF), "flush %s", device);
}

static void flush(const char *name, int image)
{
	glob_t found = { 0 };

	(void)glob("/sys/block/loop*/loop/backing_file", GLOB_NOSORT, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		const char *loop = found.gl_pathv[i] + strlen("/sys/block/");
		auto_close int fd = open(found.gl_pathv[i], O_RDONLY | O_CLOEXEC);
		char path[PATH_MAX] = "";

		if (fs_read_full(fd, path, sizeof path - 1) > 0 && strstr(path, name))
			flush_device(step_format("/dev/%.*s", (int)strcspn(loop, "/"), loop),
				     image);
	}
	globfree(&found);
}

/* Until the connection closes. It fails with no cubbyd, and for a `cubby run`. */
static bool hold_still(struct dialogue *dialogue, const char *sandbox, struct error *err)
{
	Call call = CALL__INIT;

	call.sandbox = (char *)sandbox;
	call.operation_case = CALL__OPERATION_QUIESCE;
	call.quiesce = &(Nothing)NOTHING__INIT;
	dialogue->deadline = deadline_in(PATIENCE_MS);
	error_set(err, ERR_UNAVAILABLE, "something that cannot be frozen writes to it");
	if (dialogue_start(dialogue, &call, NULL, err) == 0 && dialogue_next(dialogue, err) == 0)
		return true;
	if (err->code == ERR_NOT_FOUND)
		error_set(err, ERR_IN_USE, "the `cubby run` %s writes to it", sandbox);
	return false;
}

static void copy_extents(int image, off_t size, int copy, const char *spool)
{
	size_t length;

	step_must(ftruncate(copy, size), "copy a volume to %s", spool);
	for (struct extent extent = { 0 }; extent_next(image, size, &extent);) {
		step_must(lseek(copy, extent.start, SEEK_SET), "copy a volume to %s", spool);
		while (extent.start < extent.end) {
			const void *piece = extent_read(image, &extent, &length);

			step_must(fs_write_all(copy, piece, length),
				  "copy a volume to %s, which --spool can change", spool);
		}
	}
}

/* By way of a spool file, so that a slow destination keeps nothing frozen. */
static bool add_busy(const char *name, int image, const char *sandbox, const char *spool,
		     struct error *err)
{
	auto_dialogue struct dialogue dialogue = DIALOGUE_INIT(NULL);
	auto_close int copy = step_spool(spool, NULL);
	struct stat status;
	int64_t before;
	bool whole;

	if (!hold_still(&dialogue, sandbox ?: user_of(image), err))
		flush(name, image);
	before = begin_copy(image, &status);
	copy_extents(image, status.st_size, copy, spool);
	whole = changed_ns(image, &status) == before;
	dialogue_send_end(&dialogue);
	dialogue_done(&dialogue);
	if (whole)
		packer_add_file(name, copy, &status);
	return whole;
}

void volumes_add(const char *name, int image, const char *sandbox, const char *spool)
{
	struct error err;

	(void)fcntl(image, F_SETFL, O_DIRECT);
	if (add_resting(name, image))
		return;
	for (int tries = 0; tries < TRIES; (void)usleep(++tries * PAUSE_MS * 1000))
		if (add_busy(name, image, sandbox, spool, &err))
			return;
	step_fail(ERR_IN_USE, "%s kept changing (%s); try again later", name, err.message);
}
