/*
 * A path, and after a NUL each the targets of two links: whatever is found lies in a root, and is
 * the file that its landing path names with no link in it.
 */
#include "common/fs.h"
#include "policy/rules.h"
#include "supervisor/files/place.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *const folders[] = { "w", "w/a", "w/a/b", "w/m", "t", "t/a", "outside" };
static const char *const links[] = { "w/l", "w/a/l" };
static char scratch_path[] = "/tmp/cubby-fuzz-XXXXXX";
static int scratch = -1;
static struct root list[] = { { "/w" }, { "/t" }, { "/w/m", -1 } };

static void remove_scratch(void)
{
	for (size_t i = ARRAY_LEN(folders); i-- > 0;)
		(void)unlinkat(scratch, folders[i], AT_REMOVEDIR);
	(void)rmdir(scratch_path);
}

static void set_up(void)
{
	if (!mkdtemp(scratch_path) || atexit(remove_scratch) != 0)
		abort();
	scratch = open(scratch_path, O_PATH | O_CLOEXEC);
	for (size_t i = 0; i < ARRAY_LEN(folders); i++)
		if (mkdirat(scratch, folders[i], 0700) < 0)
			abort();
	list[0].fd = fs_open_beneath(scratch, "w", O_PATH, 0);
	list[1].fd = fs_open_beneath(scratch, "t", O_PATH, 0);
}

static void check(const struct place *place)
{
	auto_close int fd = fs_open_beneath(scratch, place->full + 1, O_PATH | O_NOFOLLOW, 0);
	struct stat status = { 0 };

	assert(rule_relative_ok(place->full + 1) && strlen(place->path) < PATH_MAX);
	assert(rule_path_within(place->full, "/w") || rule_path_within(place->full, "/t"));
	assert(!rule_path_within(place->full, "/w/m") && (fd < 0) == (place->fd < 0));
	(void)fstat(fd, &status);
	assert(status.st_ino == place->status.st_ino);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_free char *path = memcpy(calloc(1, size + 1 + ARRAY_LEN(links)), data, size);
	const struct job job = { .roots = &(struct roots){ list, ARRAY_LEN(list) } };
	auto_place struct place place = NO_PLACE;
	const char *target = path;
	struct error err = { 0 };

	if (scratch < 0)
		set_up();
	for (size_t i = 0; i < ARRAY_LEN(links); i++) {
		target += strlen(target) + 1;
		if (symlinkat(target, scratch, links[i]) < 0)
			assert(errno == ENOENT || errno == ENAMETOOLONG);
	}
	if (place_find(&job, path, PLACE_FOR_CALL, &place, &err) == 0)
		check(&place);
	else
		assert(err.code == ERR_INVALID_PATH || err.code == ERR_FILE_NOT_FOUND);
	for (size_t i = 0; i < ARRAY_LEN(links); i++)
		(void)unlinkat(scratch, links[i], 0);
	return 0;
}
