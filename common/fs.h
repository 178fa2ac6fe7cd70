/* Confined path opening and whole reads and writes. All return -1 and set errno on failure. */
#pragma once

#include "common/base.h"

#include <fcntl.h>
#include <linux/openat2.h>

/* openat2(), always close-on-exec and never through a magic link. There is no fallback. */
int fs_open(int dir, const char *path, int flags, mode_t mode, uint64_t resolve) must_check;

/* Opens a path that stays beneath dir, on its mount, and has no symbolic link in it. */
int fs_open_beneath(int dir, const char *path, int flags, mode_t mode) must_check;

int fs_write_all(int fd, const void *data, size_t size) must_check;

/* Reads until size bytes or the end of the file, and returns how many it read. */
ssize_t fs_read_full(int fd, void *data, size_t size) must_check;

/* Reads a small file beneath dir as a string. One that does not fit is EFBIG. */
int fs_read_text(int dir, const char *path, char *text, size_t size) must_check;

/* Writes a kernel setting beneath dir, in one write(). */
int fs_write_text(int dir, const char *path, const char *format, ...) must_check printf_like(3, 4);

/* Lists the folder that fd names, from its start. The caller keeps fd. NULL on failure. */
DIR *fs_list(int fd) must_check;

/* The next entry other than "." and "..". NULL with errno 0 is the end. */
struct dirent *fs_next(DIR *dir) must_check;

/* Draws a name for a file that is not yet whole, or not there to stay. */
#define FS_TEMPORARY_SIZE sizeof ".cubby-0123456789abcdef"
int fs_draw_temporary(char name[FS_TEMPORARY_SIZE]) must_check;

/* Opens the null device as each of descriptors 0 to 2 that is closed. */
int fs_fill_standard_streams(void) must_check;
