/* Reads what backup/packer.c writes. The checksum comes last: until then nothing may be used. */
#include "supervisor/restore/restore.h"

#include <archive.h>
#include <archive_entry.h>
#include <zstd.h>

#define RESTORED                                                               \
	(ARCHIVE_EXTRACT_OWNER | ARCHIVE_EXTRACT_PERM | ARCHIVE_EXTRACT_TIME | \
	 ARCHIVE_EXTRACT_XATTR)
#define CONFINED                                                             \
	(ARCHIVE_EXTRACT_SECURE_SYMLINKS | ARCHIVE_EXTRACT_SECURE_NODOTDOT | \
	 ARCHIVE_EXTRACT_SECURE_NOABSOLUTEPATHS)

struct input {
	int fd;
	ZSTD_DCtx *zstd;
	ZSTD_inBuffer packed;
	bool ended; /* The frame has, and its checksum was right. */
	uint8_t before[MIB], after[MIB];
};

static _Noreturn void refuse(const char *cause)
{
	step_fail(ERR_INVALID_ARGUMENT,
		  "this is damaged, or is not one of Cubby's backups (%s); use another",
		  cause ?: "it is malformed");
}

/* Returns 0 only at the end of a whole frame. */
static la_ssize_t on_read(struct archive *archive, void *context, const void **ret_data)
{
	struct input *input = context;
	ZSTD_outBuffer out = { input->after, sizeof input->after };

	(void)archive;
	while (out.pos == 0) {
		ZSTD_inBuffer *in = &input->packed;
		size_t left;

		if (in->pos == in->size) {
			ssize_t size = fs_read_full(input->fd, input->before, sizeof input->before);

			*in = (ZSTD_inBuffer){ input->before,
					       (size_t)step_must(size, "read the backup") };
		}
		if (input->ended && in->size == 0)
			break;
		left = ZSTD_decompressStream(input->zstd, &out, in);
		if (ZSTD_isError(left))
			refuse(ZSTD_getErrorName(left));
		input->ended = left == 0;
		if (!input->ended && in->size == 0 && out.pos == 0)
			refuse("it is cut short");
	}
	*ret_data = input->after;
	return (la_ssize_t)out.pos;
}

static void read_to_the_end(struct input *input)
{
	const void *rest;

	while (on_read(NULL, input, &rest) > 0)
		continue;
}

static void check_manifest(struct archive *tar, struct input *input)
{
	struct archive_entry *entry;
	char text[256] = "";

	if (archive_read_next_header(tar, &entry) != ARCHIVE_OK ||
	    !streq(archive_entry_pathname(entry) ?: "", MANIFEST) ||
	    archive_read_data(tar, text, sizeof text - 1) < 0 || heading_judge(text) == HEADING_BAD)
		refuse("it does not start with a manifest");
	if (heading_judge(text) == HEADING_KNOWN)
		return;
	read_to_the_end(input); /* It may only be damaged. */
	step_fail(ERR_INVALID_STATE, "a newer Cubby than this " CUBBY_VERSION
				     " made the backup; upgrade, and try again");
}

/* Only a layer has links and special files, and nothing here looks inside one. */
static bool belongs(struct archive_entry *entry)
{
	const char *name = archive_entry_pathname(entry) ?: "";

	if (archive_entry_hardlink(entry))
		return starts_with(name, IN_TOP(IMAGES_DIR "/"));
	if (archive_entry_filetype(entry) != AE_IFREG)
		return starts_with(name, IN_TOP(LAYERS_DIR "/"));
	return streq(name, USERS) || starts_with(name, "etc/") ||
	       starts_with(name, IN_TOP(STATE_DIR "/")) ||
	       starts_with(name, IN_TOP(DAEMON_DIR "/"));
}

/* libarchive only warns of an owner or an attribute that it could not set. */
static void check_written(struct archive *disk, la_ssize_t result, const char *name)
{
	if (result == ARCHIVE_OK)
		return;
	errno = archive_errno(disk);
	if (errno == ENOSPC || errno == EDQUOT)
		step_must(-1, "unpack the backup in " TOP_DIR);
	step_fail(ERR_INVALID_ARGUMENT, "cannot unpack " QUOTED ": %s", name,
		  archive_error_string(disk) ?: "it is malformed");
}

static void extract(struct archive *tar, struct archive_entry *entry, struct archive *disk)
{
	const char *name = archive_entry_pathname(entry) ?: "";
	const void *data;
	la_int64_t offset;
	size_t size;
	int result;

	if (!belongs(entry) || strstr(name, "/../"))
		refuse(step_format(QUOTED " has no place in the state", name));
	check_written(disk, archive_write_header(disk, entry), name);
	while ((result = archive_read_data_block(tar, &data, &size, &offset)) == ARCHIVE_OK)
		if (size > 0)
			check_written(disk, archive_write_data_block(disk, data, size, offset),
				      name);
	if (result != ARCHIVE_EOF)
		refuse(archive_error_string(tar));
	check_written(disk, archive_write_finish_entry(disk), name);
}

void unpacker_run(int fd)
{
	struct input *input = arena_alloc(&step_arena, sizeof *input);
	struct archive *tar = archive_read_new(), *disk = archive_write_disk_new();
	struct archive_entry *entry;
	int result;

	input->fd = fd;
	if (!(input->zstd = ZSTD_createDCtx()) || !tar || !disk)
		arena_exhausted();
	if (archive_write_disk_set_options(disk, RESTORED | CONFINED) != ARCHIVE_OK ||
	    archive_read_support_format_tar(tar) != ARCHIVE_OK ||
	    archive_read_open(tar, input, NULL, on_read, NULL) != ARCHIVE_OK)
		refuse(archive_error_string(tar));
	check_manifest(tar, input);
	while ((result = archive_read_next_header(tar, &entry)) == ARCHIVE_OK)
		extract(tar, entry, disk);
	if (result != ARCHIVE_EOF)
		refuse(archive_error_string(tar));
	read_to_the_end(input);
	check_written(disk, archive_write_close(disk), "a folder");
	(void)archive_write_free(disk);
	(void)archive_read_free(tar);
	(void)ZSTD_freeDCtx(input->zstd);
}
