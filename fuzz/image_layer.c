/* Any bytes, unpacked as a layer over a fixed one, change nothing but that layer. */
#include "common/fs.h"
#include "supervisor/files/charset.h"
#include "supervisor/image/examine.h"
#include "supervisor/image/layer.h"

#include <stdio.h>
#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char scratch[] = "/tmp/cubby-fuzz-XXXXXX";
static const char *const watched[] = { "canary", "lower", "lower/usr", "lower/usr/old" };
static struct stat before[ARRAY_LEN(watched)];
static struct stack stack;
static int top;

static void require(bool condition)
{
	if (!condition)
		abort();
}

/* Also checks that nothing privileged was made. */
static void empty(int dir)
{
	auto_closedir DIR *listing = fs_list(dir);

	require(listing);
	for (struct dirent *found; (found = fs_next(listing));) {
		auto_close int inner = fs_open_beneath(dir, found->d_name, O_PATH | O_NOFOLLOW, 0);
		struct stat status;

		require(fstat(inner, &status) == 0 && status.st_uid < IMAGE_IDS &&
			status.st_gid < IMAGE_IDS && status.st_rdev == 0);
		require(!(status.st_mode &
			  (S_ISDIR(status.st_mode) ? S_ISUID : S_ISUID | S_ISGID)));
		if (S_ISDIR(status.st_mode)) {
			require(fchmodat(dir, found->d_name, 0700, 0) == 0);
			empty(inner);
		}
		require(unlinkat(dir, found->d_name, S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0) ==
			0);
	}
}

static void remove_scratch(void)
{
	empty(top);
	(void)rmdir(scratch);
}

static void set_up(void)
{
	struct error err;

	(void)umask(0);
	require(charset_load(&err) == 0 && mkdtemp(scratch));
	top = open(scratch, O_PATH | O_CLOEXEC);
	require(mkdirat(top, "lower", 0755) == 0 && mkdirat(top, "upper", 0755) == 0 &&
		mkdirat(top, "canary", 0755) == 0 && mkdirat(top, "lower/usr", 0755) == 0 &&
		mknodat(top, "lower/usr/old", S_IFREG | 0644, 0) == 0 &&
		symlinkat("/usr", top, "lower/bin") == 0 &&
		symlinkat("../canary", top, "lower/out") == 0);
	stack = (struct stack){ 2,
				{ fs_open_beneath(top, "lower", O_PATH, 0),
				  fs_open_beneath(top, "upper", O_PATH, 0) } };
	for (size_t i = 0; i < ARRAY_LEN(watched); i++)
		require(fstatat(top, watched[i], &before[i], 0) == 0);
	require(atexit(remove_scratch) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_close int tar = memfd_create("tar", MFD_CLOEXEC);
	struct job job = { .channel = -1, .max_size = MIB };
	auto_arena struct arena arena = { 0 };
	struct error err = { 0 };
	Image image = IMAGE__INIT;
	struct stat now;

	if (stack.count == 0)
		set_up();
	require(fs_write_all(tar, data, size) == 0);
	require((layer_unpack(&job, &stack, tar, size % 2 == 0, &err) == 0 &&
		 examine_architecture(&stack, &err) == 0 &&
		 examine_accounts(&stack, &arena, &image, &err) == 0) ||
		err.message[0]);
	/* Any change to a file, or to a folder's list, moves its ctime. */
	for (size_t i = 0; i < ARRAY_LEN(watched); i++)
		require(fstatat(top, watched[i], &now, 0) == 0 &&
			memcmp(&now.st_ctim, &before[i].st_ctim, sizeof now.st_ctim) == 0);
	empty(stack.roots[1]);
	return 0;
}
