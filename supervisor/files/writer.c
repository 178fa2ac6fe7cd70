#include "supervisor/files/writer.h"

#include "supervisor/files/charset.h"
#include "supervisor/files/encoder.h"

#include <archive.h>
#include <archive_entry.h>

struct writer {
	FilesFormat format;
	struct archive *archive;
	struct archive_entry *header;
	struct encoder *encoder;
	struct error own_error; /* Of the callback. */
};

/* GNU's format stores any name as it is, and costs least. Only pax has fractions of a second. */
static const struct format {
	int (*choose)(struct archive *);
	const char *options;
} formats[] = {
	[FILES_FORMAT__FILES_FORMAT_STREAM] = { archive_write_set_format_pax, "hdrcharset=BINARY" },
	[FILES_FORMAT__FILES_FORMAT_TAR] = { archive_write_set_format_gnutar },
	[FILES_FORMAT__FILES_FORMAT_TAR_GZIP] = { archive_write_set_format_gnutar },
	[FILES_FORMAT__FILES_FORMAT_TAR_ZSTD] = { archive_write_set_format_gnutar },
	[FILES_FORMAT__FILES_FORMAT_ZIP] = { archive_write_set_format_zip },
};

static la_ssize_t on_write(struct archive *archive, void *context, const void *data, size_t size)
{
	struct writer *writer = context;

	(void)archive;
	if (!writer->encoder)
		return (la_ssize_t)size; /* While it is freed. */
	if (writer->own_error.message[0] ||
	    encoder_write(writer->encoder, data, size, &writer->own_error) < 0)
		return -1;
	return (la_ssize_t)size;
}

static int library_failed(struct writer *writer, struct error *err)
{
	const char *why = archive_error_string(writer->archive);

	if (!writer->own_error.message[0])
		return fail(err, ERR_INTERNAL, "cannot write the archive: %s", why ? why : "?");
	*err = writer->own_error;
	return -1;
}

static int start(struct writer *writer, const struct job *job, int fd, struct error *err)
{
	const struct format *format = &formats[writer->format];

	writer->archive = archive_write_new();
	writer->header = archive_entry_new();
	writer->encoder = encoder_new(job, fd, writer->format);
	if (!writer->archive || !writer->header || !writer->encoder)
		return fail(err, ERR_INTERNAL, "out of memory");
	/* With no block size libarchive keeps no buffer, as the encoder has one. */
	if (format->choose(writer->archive) != ARCHIVE_OK ||
	    archive_write_set_options(writer->archive, format->options) != ARCHIVE_OK ||
	    archive_write_set_bytes_per_block(writer->archive, 0) != ARCHIVE_OK ||
	    archive_write_open(writer->archive, writer, NULL, on_write, NULL) != ARCHIVE_OK)
		return library_failed(writer, err);
	return 0;
}

int writer_open(const struct job *job, int fd, FilesFormat format, struct writer **ret,
		struct error *err)
{
	struct writer *writer;

	if ((size_t)format >= ARRAY_LEN(formats))
		return fail(err, ERR_INVALID_ARGUMENT, "unknown archive format %d", format);
	writer = calloc(1, sizeof *writer);
	if (!writer)
		return fail(err, ERR_INTERNAL, "out of memory");
	writer->format = format;
	if (start(writer, job, fd, err) < 0) {
		writer_free(writer);
		return -1;
	}
	*ret = writer;
	return 0;
}

static int write_header(struct writer *writer, const struct files_entry *entry)
{
	static const mode_t types[] = {
		[ENTRY_FILE] = AE_IFREG,
		[ENTRY_FOLDER] = AE_IFDIR,
		[ENTRY_SYMLINK] = AE_IFLNK,
		[ENTRY_HARD_LINK] = AE_IFREG,
	};
	struct archive_entry *header = archive_entry_clear(writer->header);
	locale_t before;
	int result;

	archive_entry_copy_pathname(header, entry->path);
	archive_entry_set_mode(header, types[entry->kind] | entry->permissions);
	archive_entry_set_mtime(header, entry->mtime.tv_sec, entry->mtime.tv_nsec);
	archive_entry_set_size(header, (la_int64_t)entry->size);
	if (entry->kind == ENTRY_SYMLINK)
		archive_entry_copy_symlink(header, entry->target);
	if (entry->kind == ENTRY_HARD_LINK)
		archive_entry_copy_hardlink(header, entry->target);
	if (writer->format != FILES_FORMAT__FILES_FORMAT_ZIP || !charset_is_utf8(entry->path))
		return archive_write_header(writer->archive, header);
	/* libarchive marks a name as UTF-8 if the locale is, and readers reject a false mark. */
	before = uselocale(charset_utf8());
	result = archive_write_header(writer->archive, header);
	(void)uselocale(before);
	return result;
}

int writer_add(struct writer *writer, const struct files_entry *entry, struct content *content,
	       struct error *err)
{
	struct piece piece;
	int more = 0;

	if (write_header(writer, entry) != ARCHIVE_OK)
		return library_failed(writer, err);
	while (entry->kind == ENTRY_FILE && (more = content_next(content, &piece, err)) > 0)
		if (archive_write_data(writer->archive, piece.data, piece.size) !=
		    (la_ssize_t)piece.size)
			return library_failed(writer, err);
	return more;
}

int writer_finish(struct writer *writer, struct error *err)
{
	if (archive_write_close(writer->archive) != ARCHIVE_OK || writer->own_error.message[0])
		return library_failed(writer, err);
	return encoder_finish(writer->encoder, err);
}

void writer_free(struct writer *writer)
{
	if (!writer)
		return;
	encoder_free(writer->encoder);
	writer->encoder = NULL;
	(void)archive_write_free(writer->archive);
	archive_entry_free(writer->header);
	free(writer);
}
