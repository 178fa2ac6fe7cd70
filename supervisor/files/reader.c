#include "supervisor/files/reader.h"

#include "common/fs.h"
#include "supervisor/files/decoder.h"
#include "supervisor/files/zipname.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdio.h>
#include <sys/param.h>

#define TAR_BLOCK 512
/* The most that may lie between one file's content and the next, such as endless zeros. */
#define MAX_GAP (64 * MIB)

struct reader {
	struct job *job;
	struct archive *archive;
	struct decoder *decoder;
	int spool;
	bool is_stream, is_zip, is_lax;

	bool in_content;	/* Otherwise in a header, or at the end. */
	uint64_t gap;		/* How much has been read since the last content. */
	uint64_t offset, size;	/* Of the current entry's content. */
	struct error own_error; /* Of a callback, as libarchive may replace its message. */

	char path[PATH_MAX], target[PATH_MAX];
	char zip_name[ZIPNAME_SIZE];
	struct input input;
};

static int damaged(struct reader *reader, const char *why, struct error *err)
{
	if (reader->own_error.message[0])
		why = reader->own_error.message;
	if (!why)
		why = "it is cut short";
	if (!reader->path[0])
		return fail(err, ERR_INVALID_ARGUMENT, "the archive is damaged: %s", why);
	return fail(err, ERR_INVALID_ARGUMENT, "the archive is damaged %s " QUOTED ": %s",
		    reader->in_content ? "at" : "after", reader->path, why);
}

static int library_failed(struct reader *reader, struct error *err)
{
	return damaged(reader, archive_error_string(reader->archive), err);
}

static ssize_t take(struct reader *reader, const void **ret_data, struct error *err)
{
	const struct block *block;
	ssize_t size;

	if (!reader->decoder) {
		size = input_take(&reader->input, ret_data, err);
		reader->job->done += size > 0 ? (uint64_t)size : 0;
		return size;
	}
	block = decoder_next(reader->decoder, err);
	if (!block)
		return -1;
	reader->job->done = block->position;
	*ret_data = block->data;
	return (ssize_t)block->size;
}

static la_ssize_t on_read(struct archive *archive, void *context, const void **ret_data)
{
	struct reader *reader = context;
	struct error *err = &reader->own_error;
	ssize_t size;

	(void)archive;
	if (err->message[0] || job_tick(reader->job, err) < 0)
		return -1;
	if (!reader->in_content && !reader->is_zip && reader->gap > MAX_GAP)
		return fail(err, ERR_INVALID_ARGUMENT, "it has over 64 MiB of headers or padding");
	size = take(reader, ret_data, err);
	reader->gap += size > 0 ? (uint64_t)size : 0;
	return size;
}

static la_int64_t on_seek(struct archive *archive, void *context, la_int64_t offset, int whence)
{
	struct input *input = &((struct reader *)context)->input;
	uint64_t position = (uint64_t)offset;

	(void)archive;
	if (whence != SEEK_SET)
		position += whence == SEEK_END ? input->size : input->position - input->available;
	if (position > input->size)
		return ARCHIVE_FATAL;
	input_seek(input, position);
	return (la_int64_t)position;
}

/* Modes and links are recorded only in the list at a zip's end, so it cannot be read as it comes.
 */
static int spool_zip(struct reader *reader, int dir, struct error *err)
{
	const void *data;
	ssize_t size;

	reader->spool = fs_open_beneath(dir, ".", O_RDWR | O_TMPFILE, 0600);
	if (reader->spool < 0)
		return entry_fail(err, "store", "the zip");
	while ((size = take(reader, &data, err)) > 0) {
		if (reader->input.position > reader->job->max_size)
			return job_too_large(reader->job, "the zip", err);
		if (fs_write_all(reader->spool, data, (size_t)size) < 0)
			return entry_fail(err, "store", "the zip");
		if (job_tick(reader->job, err) < 0)
			return -1;
	}
	reader->job->done = 0;
	return size < 0 ? -1 : input_start(&reader->input, reader->job, reader->spool, err);
}

static int enable_format(struct reader *reader)
{
	struct archive *archive = reader->archive;

	/* Reading on past the end mark finds a zeroed header, and reaches the last checksum. */
	if (!reader->is_zip)
		return archive_read_support_format_tar(archive) ||
		       archive_read_set_options(archive, "tar:read_concatenated_archives");
	/* The other reader of zips does not know an empty one. */
	if (input_has(&reader->input, 0, "PK\5\6"))
		return archive_read_support_format_zip_streamable(archive);
	return archive_read_support_format_zip_seekable(archive) ||
	       archive_read_set_seek_callback(archive, on_seek);
}

static int recognise(struct reader *reader, int spool_dir, struct error *err)
{
	struct input *input = &reader->input;

	/* A plain tar starts with a name, which may look like anything. */
	if (reader->is_stream || input_has(input, 257, "ustar"))
		return 0;
	reader->is_zip = input_has(input, 0, "PK\3\4") || input_has(input, 0, "PK\5\6");
	if (reader->is_zip)
		return input->seekable ? 0 : spool_zip(reader, spool_dir, err);
	return decoder_open(input, &reader->decoder, err) < 0 ? damaged(reader, err->message, err)
							      : 0;
}

static int start(struct reader *reader, int fd, int spool_dir, struct error *err)
{
	if (input_start(&reader->input, reader->job, fd, err) < 0)
		return -1;
	if (reader->input.available == 0)
		return fail(err, ERR_INVALID_ARGUMENT, "it is empty, and so not an archive");
	if (recognise(reader, spool_dir, err) < 0)
		return -1;
	reader->job->total = reader->input.size;
	reader->archive = archive_read_new();
	if (!reader->archive || enable_format(reader) != ARCHIVE_OK)
		return fail(err, ERR_INTERNAL, "cannot set up libarchive");
	if (archive_read_open(reader->archive, reader, NULL, on_read, NULL) == ARCHIVE_OK)
		return 0;
	if (reader->is_zip || reader->own_error.message[0])
		return damaged(reader, "the list at the end of the zip is missing", err);
	return fail(err, ERR_INVALID_ARGUMENT,
		    "it is not a tar (plain, gzip, zstd, xz or bzip2) or a zip, or it is damaged");
}

int reader_open(struct job *job, int fd, int spool_dir, struct reader **ret, struct error *err)
{
	struct reader *reader = calloc(1, sizeof *reader);

	if (!reader)
		return fail(err, ERR_INTERNAL, "out of memory");
	reader->job = job;
	reader->spool = -1;
	reader->is_stream = spool_dir < 0;
	if (start(reader, fd, spool_dir, err) < 0) {
		reader_free(reader);
		return -1;
	}
	*ret = reader;
	return 0;
}

int reader_open_stream(struct job *job, int fd, struct reader **ret, struct error *err)
{
	return reader_open(job, fd, -1, ret, err);
}

int reader_open_plain(struct job *job, int fd, bool lax, struct reader **ret, struct error *err)
{
	if (reader_open_stream(job, fd, ret, err) < 0)
		return -1;
	(*ret)->is_stream = false; /* It may have holes. */
	(*ret)->is_lax = lax;
	return 0;
}

/* libarchive takes a tar that stops between two entries for a whole one. */
static int check_end(struct reader *reader, struct error *err)
{
	int64_t after_last = archive_filter_bytes(reader->archive, 0) -
			     archive_read_header_position(reader->archive);

	if (reader->own_error.message[0] ||
	    (!reader->is_zip && !reader->is_lax && after_last < TAR_BLOCK))
		return damaged(reader, NULL, err);
	return 0;
}

static int next_header(struct reader *reader, struct archive_entry **ret, struct error *err)
{
	const char *warning;
	int result;

	if (reader->in_content && archive_read_data_skip(reader->archive) != ARCHIVE_OK)
		return library_failed(reader, err);
	reader->in_content = false;
	reader->gap = 0;
	result = archive_read_next_header(reader->archive, ret);
	if (result == ARCHIVE_EOF)
		return check_end(reader, err);
	/* A name that does not fit the C locale is left as it is, which is what we want. */
	warning = result == ARCHIVE_WARN ? archive_error_string(reader->archive) : NULL;
	if (result != ARCHIVE_OK && !(warning && strstr(warning, "to current locale")))
		return library_failed(reader, err);
	reader->in_content = true;
	return 1;
}

static const char *name_of(struct reader *reader, struct archive_entry *header)
{
	uint64_t position = (uint64_t)archive_filter_bytes(reader->archive, 0);
	const char *link = archive_entry_symlink(header);

	if (!reader->is_zip)
		return archive_entry_pathname(header);
	if (!zipname_read(reader->input.fd, position, link ? strlen(link) : 0, reader->zip_name))
		return NULL;
	return reader->zip_name;
}

static struct files_entry describe(struct archive_entry *header, const char *name)
{
	mode_t type = archive_entry_filetype(header);
	struct files_entry entry = {
		.kind = ENTRY_SPECIAL,
		.permissions = archive_entry_perm(header) & ACCESSPERMS,
		.mtime = { archive_entry_mtime(header), archive_entry_mtime_nsec(header) },
	};

	if (archive_entry_hardlink(header)) {
		entry.kind = ENTRY_HARD_LINK;
		entry.target = archive_entry_hardlink(header);
	} else if (type == AE_IFLNK) {
		entry.kind = ENTRY_SYMLINK;
		entry.target = archive_entry_symlink(header);
	} else if (type == AE_IFDIR) {
		entry.kind = ENTRY_FOLDER;
	} else if (type == AE_IFREG && name[0] && name[strlen(name) - 1] == '/') {
		entry.kind = ENTRY_FOLDER; /* In a zip without modes, only the name says so. */
		entry.permissions |= 0111;
	} else if (type == AE_IFREG) {
		entry.kind = ENTRY_FILE;
		entry.size = (uint64_t)archive_entry_size(header);
	}
	return entry;
}

/* Returns what is wrong with an entry that is to be written, or NULL. */
static const char *vet(struct reader *reader, struct archive_entry *header,
		       struct files_entry *entry)
{
	if (entry->kind == ENTRY_SPECIAL)
		return "is a device, a FIFO or a socket; leave it out with --exclude";
	if (archive_entry_is_encrypted(header))
		return "is encrypted; unpack the zip first";
	/* libarchive takes such a file for a folder from Windows, and withholds its content. */
	if (reader->is_zip && entry->kind == ENTRY_FOLDER &&
	    strrchr(reader->zip_name, '\0')[-1] == '\\')
		return "ends in a backslash; use a tar for such a name";
	if (entry->size > INT64_MAX)
		return "has a negative size";
	if (entry->kind == ENTRY_SYMLINK &&
	    (!entry->target || !entry->target[0] || strlen(entry->target) >= PATH_MAX))
		return "is a symbolic link whose target is empty or too long";
	if (entry->kind == ENTRY_HARD_LINK) {
		if (entry_normalise(entry->target, reader->target))
			return "is a hard link to something outside the archive";
		entry->target = reader->target;
	}
	return NULL;
}

/* Returns 1 if the entry is wanted, and 0 if not. */
static int admit(struct reader *reader, struct archive_entry *header, struct files_entry *entry,
		 struct error *err)
{
	const char *name = name_of(reader, header), *fault;

	if (!name)
		return damaged(reader, "an entry has no name", err);
	*entry = describe(header, name);
	entry->path = reader->path;
	fault = entry_normalise(name, reader->path);
	if (!fault && !entry->path[0] && entry->kind == ENTRY_FOLDER)
		return 0; /* The root keeps its own mode. */
	if (!fault && !entry->path[0])
		fault = "has no name";
	if (!fault && job_excludes(reader->job, entry->path, entry->kind == ENTRY_FOLDER))
		return 0;
	if (fault || (fault = vet(reader, header, entry)))
		return fail(err, ERR_INVALID_ARGUMENT, "the entry " QUOTED " %s", name, fault);
	reader->offset = 0;
	reader->size = entry->size;
	return job_count(reader->job, entry, err) < 0 ? -1 : 1;
}

int reader_next(struct reader *reader, struct files_entry *ret, struct error *err)
{
	struct archive_entry *header;
	int result;

	while ((result = next_header(reader, &header, err)) > 0)
		if ((result = admit(reader, header, ret, err)) != 0)
			break;
	return result;
}

int reader_next_any(struct reader *reader, struct files_entry *ret,
		    struct archive_entry **ret_header, struct error *err)
{
	int result = next_header(reader, ret_header, err);
	const char *name = result > 0 ? name_of(reader, *ret_header) : NULL, *fault;

	if (!name)
		return result > 0 ? damaged(reader, "an entry has no name", err) : result;
	*ret = describe(*ret_header, name);
	ret->path = reader->path;
	if (reader->is_lax && ret->kind == ENTRY_HARD_LINK)
		ret->target += strspn(ret->target, "/");
	fault = entry_normalise(name + (reader->is_lax ? strspn(name, "/") : 0), reader->path);
	if (fault || (ret->kind != ENTRY_SPECIAL && (fault = vet(reader, *ret_header, ret))))
		return fail(err, ERR_INVALID_ARGUMENT, "the entry " QUOTED " %s", name, fault);
	reader->offset = 0;
	reader->size = ret->size;
	return 1;
}

int reader_piece(struct reader *reader, struct piece *ret, struct error *err)
{
	la_int64_t offset = 0;
	int result;

	do
		result = archive_read_data_block(reader->archive, &ret->data, &ret->size, &offset);
	while (result == ARCHIVE_OK && ret->size == 0);
	if (result == ARCHIVE_EOF && (!reader->is_stream || reader->offset == reader->size))
		return 0;
	if (result != ARCHIVE_OK)
		return library_failed(reader, err);
	/* Only the stated size was counted, and a zip or a map of holes can lie about it. */
	ret->offset = (uint64_t)offset;
	if (ret->offset < reader->offset || ret->offset > reader->size ||
	    ret->size > reader->size - ret->offset ||
	    (reader->is_stream && ret->offset != reader->offset))
		return damaged(reader, "its content does not fit its stated size", err);
	reader->offset = ret->offset + ret->size;
	return job_tick(reader->job, err) < 0 ? -1 : 1;
}

void reader_free(struct reader *reader)
{
	if (!reader)
		return;
	(void)archive_read_free(reader->archive);
	decoder_free(reader->decoder);
	close_owned(&reader->spool);
	free(reader);
}
