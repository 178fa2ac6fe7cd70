/* Any bytes, imported into a workspace and merged into a folder, change nothing outside either. */
#include "common/fs.h"
#include "supervisor/files/charset.h"
#include "supervisor/files/merge.h"
#include "supervisor/files/unpack.h"

#include <stdio.h>
#include <sys/mman.h>

#define MAX_SIZE MIB

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char scratch_path[] = "/tmp/cubby-fuzz-XXXXXX";
static int scratch = -1, folder;
static struct stat scratch_before, canary_before;

static void require(bool condition)
{
	if (!condition)
		abort();
}

/* Also checks that only plain kinds of file were made, and with no privileged bit. */
static void empty(int dir)
{
	auto_closedir DIR *listing = fs_list(dir);

	require(listing);
	for (struct dirent *found; (found = fs_next(listing));) {
		const char *name = found->d_name;
		auto_close int inner = -1;
		struct stat status;

		require(fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) == 0);
		require(!(status.st_mode & (S_ISUID | S_ISGID | S_ISVTX)));
		if (S_ISDIR(status.st_mode)) {
			require(fchmodat(dir, name, 0700, 0) == 0);
			inner = fs_open_beneath(dir, name, O_PATH, 0);
			empty(inner);
			close_owned(&inner);
		} else {
			require(S_ISLNK(status.st_mode) ||
				(S_ISREG(status.st_mode) && (uint64_t)status.st_size <= MAX_SIZE));
		}
		require(unlinkat(dir, name, S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0) == 0);
	}
}

static void remove_scratch(void)
{
	empty(scratch);
	(void)rmdir(scratch_path);
}

static void set_up(void)
{
	struct error err;

	require(charset_load(&err) == 0 && mkdtemp(scratch_path));
	scratch = open(scratch_path, O_PATH | O_CLOEXEC);
	require(mkdirat(scratch, "folder", 0700) == 0);
	require(mknodat(scratch, "canary", S_IFREG | 0600, 0) == 0);
	folder = fs_open_beneath(scratch, "folder", O_PATH, 0);
	require(fstat(scratch, &scratch_before) == 0);
	require(fstatat(scratch, "canary", &canary_before, 0) == 0);
	require(atexit(remove_scratch) == 0);
}

/* Any change to a file, or to a folder's list, moves its ctime. */
static void require_unchanged(const char *name, const struct stat *before)
{
	struct stat now;

	require(fstatat(scratch, name, &now, AT_SYMLINK_NOFOLLOW) == 0);
	require(now.st_ino == before->st_ino && now.st_nlink == before->st_nlink &&
		now.st_size == before->st_size && now.st_mode == before->st_mode);
	require(memcmp(&now.st_ctim, &before->st_ctim, sizeof now.st_ctim) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_close int archive = memfd_create("archive", MFD_CLOEXEC);
	auto_close int skipped = memfd_create("skipped", MFD_CLOEXEC);
	struct job import = { .channel = -1, .max_size = MAX_SIZE }, merge = import;
	struct error err = { 0 };

	if (scratch < 0)
		set_up();
	require(fs_write_all(archive, data, size) == 0);
	require(unpack_archive(&import, folder, archive, &err) == 0 || err.message[0]);
	require(merge_stream(&merge, folder, archive, skipped, size % 2 ? 0 : INT64_MAX, &err) ==
			0 ||
		err.message[0]);
	require_unchanged(".", &scratch_before);
	require_unchanged("canary", &canary_before);
	empty(folder);
	return 0;
}
