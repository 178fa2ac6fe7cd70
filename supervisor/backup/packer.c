/*
 * Writes a pax archive as one zstd frame. libarchive's own filter adds no checksum. Only
 * packer_finish() ends the frame, so what a failure leaves in a pipe cannot pass for a backup.
 */
#include "supervisor/backup/backup.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/param.h>
#include <sys/xattr.h>
#include <zstd.h>

#define WORKERS 2

static struct archive *tar;
static struct archive_entry_linkresolver *links;
static ZSTD_CCtx *zstd;
static int output;

static void compress(const void *data, size_t size, ZSTD_EndDirective step)
{
	static uint8_t buffer[MIB];
	ZSTD_inBuffer in = { data, size };
	size_t left;

	do {
		ZSTD_outBuffer out = { buffer, sizeof buffer };

		left = ZSTD_compressStream2(zstd, &out, &in, step);
		if (ZSTD_isError(left))
			step_fail(ERR_INTERNAL, "cannot compress: %s", ZSTD_getErrorName(left));
		step_must(fs_write_all(output, buffer, out.pos), "write the backup");
	} while (step == ZSTD_e_end ? left > 0 : in.pos < size);
}

static la_ssize_t on_write(struct archive *archive, void *context, const void *data, size_t size)
{
	(void)archive, (void)context;
	compress(data, size, ZSTD_e_continue);
	return (la_ssize_t)size;
}

static void check(bool ok)
{
	if (!ok)
		step_fail(ERR_INTERNAL, "cannot write the backup: %s", archive_error_string(tar));
}

void packer_start(int fd)
{
	output = fd;
	if (!(zstd = ZSTD_createCCtx()) || !(tar = archive_write_new()) ||
	    !(links = archive_entry_linkresolver_new()))
		arena_exhausted();
	(void)ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1);
	(void)ZSTD_CCtx_setParameter(zstd, ZSTD_c_nbWorkers, WORKERS);
	archive_entry_linkresolver_set_strategy(links, ARCHIVE_FORMAT_TAR_PAX_RESTRICTED);
	/* An image's names are bytes, in no character set. */
	check(archive_write_set_format_pax_restricted(tar) == ARCHIVE_OK &&
	      archive_write_set_options(tar, "hdrcharset=BINARY,xattrheader=SCHILY") ==
		      ARCHIVE_OK &&
	      archive_write_set_bytes_per_block(tar, 0) == ARCHIVE_OK &&
	      archive_write_open(tar, NULL, NULL, on_write, NULL) == ARCHIVE_OK);
}

void packer_finish(void)
{
	check(archive_write_close(tar) == ARCHIVE_OK);
	compress(NULL, 0, ZSTD_e_end);
}

/* It lasts until the next call. */
static struct archive_entry *describe(const char *name, const struct stat *status)
{
	static struct archive_entry *entry;

	if (!(entry = entry ? archive_entry_clear(entry) : archive_entry_new()))
		arena_exhausted();
	archive_entry_copy_stat(entry, status);
	archive_entry_copy_pathname(entry, name);
	archive_entry_unset_atime(entry);
	archive_entry_unset_ctime(entry);
	return entry;
}

static void write_data(const void *data, size_t size)
{
	check(archive_write_data(tar, data, size) == (la_ssize_t)size);
}

/* libarchive wants to be given a hole's bytes, but does not read them. */
static void write_hole(off_t size)
{
	static uint8_t zeros[16 * MIB];

	for (; size > 0; size -= (off_t)sizeof zeros)
		write_data(zeros, MIN((size_t)size, sizeof zeros));
}

static void write_file(struct archive_entry *entry, int fd)
{
	const off_t size = archive_entry_size(entry);
	auto_arena struct arena arena = { 0 };
	struct extent *extents = NULL;
	size_t count = 0, length;
	off_t done = 0;

	for (struct extent found = { 0 }; extent_next(fd, size, &found);) {
		arena_push(&arena, extents, count, found);
		archive_entry_sparse_add_entry(entry, found.start, found.end - found.start);
	}
	check(archive_write_header(tar, entry) == ARCHIVE_OK);
	for (size_t i = 0; i < count; done = extents[i++].end) {
		write_hole(extents[i].start - done);
		while (extents[i].start < extents[i].end) {
			const void *piece = extent_read(fd, &extents[i], &length);

			write_data(piece, length);
		}
	}
	write_hole(size - done);
}

/* A second name for a file has no size. `fd` is needed only for a plain file. */
static void write_entry(struct archive_entry *entry, int fd)
{
	struct archive_entry *spare;

	if (starts_with(archive_entry_pathname(entry), IN_TOP(IMAGES_DIR)))
		archive_entry_linkify(links, &entry, &spare);
	if (archive_entry_filetype(entry) == AE_IFREG && archive_entry_size(entry) > 0)
		write_file(entry, fd);
	else
		check(archive_write_header(tar, entry) == ARCHIVE_OK);
}

void packer_add_bytes(const char *name, const void *data, size_t size)
{
	const struct stat status = { .st_mode = S_IFREG | 0600,
				     .st_size = (off_t)size,
				     .st_mtime = time(NULL) };

	check(archive_write_header(tar, describe(name, &status)) == ARCHIVE_OK);
	write_data(data, size);
}

void packer_add_file(const char *name, int fd, const struct stat *status)
{
	if (!S_ISREG(status->st_mode))
		step_fail(ERR_INVALID_STATE, "%s is not a plain file; move it out of the state",
			  name);
	write_entry(describe(name, status), fd);
}

/* The others, such as SELinux's, are the host's. */
static void add_attributes(struct archive_entry *entry, int fd)
{
	static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
	const ssize_t size = flistxattr(fd, names, sizeof names);

	step_must(size < 0 && errno == EOPNOTSUPP ? 0 : size, "read an image's attributes");
	for (const char *name = names; name - names < size; name += strlen(name) + 1)
		if (starts_with(name, "user."))
			archive_entry_xattr_add_entry(
				entry, name, value,
				(size_t)step_must(fgetxattr(fd, name, value, sizeof value),
						  "read an image's attributes"));
}

static void add_member(const char *above, int folder, const char *name)
{
	static char target[PATH_MAX];
	auto_free char *path = NULL;
	auto_close int fd = -1;
	struct archive_entry *entry;
	struct stat status;

	if (asprintf(&path, "%s/%s", above, name) < 0)
		arena_exhausted();
	/* libarchive could not restore it. */
	if (strlen(path) >= PATH_MAX)
		step_fail(ERR_INVALID_STATE,
			  "an image has a path too long to save, " QUOTED "; remove that image",
			  path);
	step_must(fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW), "read %s", path);
	if (S_ISDIR(status.st_mode) || S_ISREG(status.st_mode))
		fd = (int)step_must(step_open(folder, name), "read %s", path);
	if (S_ISDIR(status.st_mode))
		return packer_add_tree(path, fd);
	entry = describe(path, &status);
	if (fd >= 0)
		add_attributes(entry, fd);
	if (S_ISLNK(status.st_mode)) {
		target[step_must(readlinkat(folder, name, target, sizeof target - 1), "read %s",
				 path)] = '\0';
		archive_entry_copy_symlink(entry, target);
	}
	write_entry(entry, fd);
}

void packer_add_tree(const char *name, int folder)
{
	auto_closedir DIR *list = fs_list(folder);
	struct archive_entry *entry;
	struct stat status;

	step_must(list ? fstat(folder, &status) : -1, "read %s", name);
	entry = describe(name, &status);
	add_attributes(entry, folder);
	write_entry(entry, -1);
	for (const struct dirent *found; (found = fs_next(list));)
		add_member(name, folder, found->d_name);
	step_must(errno ? -1 : 0, "read %s", name);
}
