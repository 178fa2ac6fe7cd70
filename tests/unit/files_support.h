/* For the tests of cubby-files: a scratch folder as the working directory, and a few shorthands. */
#pragma once

#include "common/fs.h"
#include "supervisor/files/charset.h"
#include "supervisor/files/digest.h"
#include "supervisor/files/job.h"

#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#undef fail /* cmocka has its own. */
#include <cmocka.h>

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

static inline int load_charset(void **state)
{
	struct error err;

	(void)state;
	(void)umask(0);
	file_digest_prepare();
	return charset_load(&err);
}

static inline int remove_one(const char *path, const struct stat *status, int type, struct FTW *at)
{
	(void)status, (void)type, (void)at;
	return remove(path);
}

static inline int remove_tree(const char *path)
{
	return nftw(path, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

static inline int enter_scratch(void **state)
{
	*state = strdup("/tmp/cubby-files-XXXXXX");
	return *state && mkdtemp(*state) ? chdir(*state) : -1;
}

static inline int leave_scratch(void **state)
{
	auto_free char *path = *state;

	return chdir("/") < 0 ? -1 : remove_tree(path);
}

static inline struct job new_job(void)
{
	return (struct job){ .channel = -1, .max_size = GIB, .too_large = ERR_IMPORT_TOO_LARGE };
}

/* Makes an empty folder, in place of any that has the name, and opens it. */
static inline int new_folder(const char *path)
{
	(void)remove_tree(path);
	assert_int_equal(mkdir(path, 0755), 0);
	return open(path, O_PATH | O_CLOEXEC);
}

static inline int memory_file(const void *data, size_t size)
{
	int fd = memfd_create("test", MFD_CLOEXEC);

	assert_int_equal(fs_write_all(fd, data, size), 0);
	return fd;
}

static inline void put(const char *path, const char *text)
{
	auto_close int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);

	assert_int_equal(fs_write_all(fd, text, strlen(text)), 0);
}

static inline void assert_holds(const char *path, const char *expected)
{
	char text[256];

	assert_int_equal(fs_read_text(AT_FDCWD, path, text, sizeof text), 0);
	assert_string_equal(text, expected);
}

static inline size_t count_in(const char *path)
{
	auto_closedir DIR *dir = opendir(path);
	size_t count = 0;

	while (dir && fs_next(dir))
		count++;
	return count;
}

/* A number below `limit`, from a series that is the same in every run. */
static inline unsigned roll(unsigned limit)
{
	static uint64_t state = 1;

	state = state * 6364136223846793005 + 1442695040888963407;
	return (unsigned)(state >> 33) % limit;
}
