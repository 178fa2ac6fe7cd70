#include "supervisor/image/feed.h"

#include "common/fs.h"
#include "supervisor/files/children.h"
#include "supervisor/files/content.h"
#include "supervisor/files/decoder.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdio.h>

static int check_digest(struct job *job, struct input *input, const char *wanted, struct error *err)
{
	auto_file_digest struct file_digest digest = { 0 };
	char found[SHA256_TEXT];
	const void *data;
	ssize_t size;

	if (file_digest_start(&digest, NULL, 0, err) < 0)
		return -1;
	while ((size = input_take(input, &data, err)) > 0 && input->position <= IMAGE_MAX_SIZE)
		gcry_md_write(digest.state, data, (size_t)size);
	if (size < 0 || digest_as_text(&digest, found, err) < 0)
		return -1;
	if (!streq(found, wanted))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "it is corrupt: its content has the digest %s", found);
	return input_start(input, job, input->fd, err);
}

static ssize_t take(struct job *job, struct input *input, struct decoder *decoder,
		    const void **ret_data, struct error *err)
{
	const struct block *block;

	if (!decoder) {
		job->done = input->position;
		return input_take(input, ret_data, err);
	}
	block = decoder_next(decoder, err);
	if (!block)
		return -1;
	job->done = block->position;
	*ret_data = block->data;
	return (ssize_t)block->size;
}

/* The decoder is not freed: its thread may be waiting for input, and the cell is about to end. */
int feed_archive(struct job *job, int fd, const char *digest, int out, struct error *err)
{
	static struct input input;
	struct decoder *decoder = NULL;
	const void *data;
	ssize_t size;

	if (input_start(&input, job, fd, err) < 0 ||
	    (digest[0] && check_digest(job, &input, digest, err) < 0))
		return -1;
	/* A plain tar starts with a name, which may look like anything. */
	if (!input_has(&input, 257, "ustar") && decoder_open(&input, &decoder, err) < 0)
		return -1;
	job->total = input.size;
	while ((size = take(job, &input, decoder, &data, err)) > 0)
		if (job_write(job, out, data, (size_t)size, "the tar", err) < 0 ||
		    job_tick(job, err) < 0)
			return -1;
	return size < 0 ? -1 : 0;
}

struct packer {
	struct job *job;
	struct archive *archive;
	struct archive_entry *header;
	struct archive_entry_linkresolver *links;
	char path[PATH_MAX + 1 + NAME_MAX], target[PATH_MAX];
	uint8_t buffer[CONTENT_BUFFER];
};

static int cannot_pack(const struct packer *packer, struct error *err)
{
	const char *why = archive_error_string(packer->archive);

	return fail(err, ERR_INTERNAL, "cannot pack " QUOTED ": %s", packer->path, why ? why : "?");
}

static int pack_content(struct packer *packer, int dir, const char *name, struct error *err)
{
	auto_close int fd = fs_open_beneath(dir, name, O_RDONLY | O_NONBLOCK, 0);
	struct content content = { packer->job, packer->path, fd,
				   (uint64_t)archive_entry_size(packer->header) };
	struct piece piece;
	int more;

	if (fd < 0)
		return entry_fail(err, "open", packer->path);
	while ((more = content_next(&content, &piece, err)) > 0)
		if (archive_write_data(packer->archive, piece.data, piece.size) < 0)
			return cannot_pack(packer, err);
	return more;
}

/* Returns the entry's type, or -1. */
static int pack_header(struct packer *packer, int dir, const char *name, struct error *err)
{
	struct archive_entry *header = archive_entry_clear(packer->header), *spare;
	struct stat status;
	ssize_t length = 0;

	if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
	    (S_ISLNK(status.st_mode) &&
	     (length = readlinkat(dir, name, packer->target, PATH_MAX - 1)) < 0))
		return entry_fail(err, "examine", packer->path);
	if (S_ISSOCK(status.st_mode)) /* No tar can hold one. A FIFO is left out just as well. */
		status.st_mode ^= S_IFSOCK ^ S_IFIFO;
	packer->target[length] = '\0';
	archive_entry_copy_stat(header, &status);
	archive_entry_unset_atime(header);
	archive_entry_unset_ctime(header);
	archive_entry_copy_pathname(header, packer->path);
	archive_entry_copy_symlink(header, length ? packer->target : NULL);
	if (S_ISREG(status.st_mode))
		archive_entry_linkify(packer->links, &header, &spare);
	if (archive_write_header(packer->archive, header) != ARCHIVE_OK)
		return cannot_pack(packer, err);
	return archive_entry_hardlink(header) ? 0 : (int)(status.st_mode & S_IFMT);
}

static int pack_children(struct packer *packer, int above, const char *folder, unsigned depth,
			 struct error *err)
{
	auto_close int dir = fs_open_beneath(above, folder, O_RDONLY | O_DIRECTORY, 0);
	auto_children struct children children = { 0 };
	char *end = strchr(packer->path, '\0');

	if (depth > ENTRY_MAX_DEPTH || end - packer->path >= PATH_MAX)
		return fail(err, ERR_INVALID_ARGUMENT, QUOTED " is past %d levels or %d bytes",
			    packer->path, ENTRY_MAX_DEPTH, PATH_MAX - 1);
	if (dir < 0 || children_list(dir, JOB_MAX_NAMES, &children) < 0)
		return entry_fail(err, "list", packer->path);
	for (size_t i = 0; i < children.count; i++) {
		const char *name = children.items[i]->name;
		int type;

		(void)snprintf(end, 1 + NAME_MAX + 1, "%s%s", depth ? "/" : "", name);
		type = pack_header(packer, dir, name, err);
		if (type < 0 || (type == S_IFREG && pack_content(packer, dir, name, err) < 0) ||
		    (type == S_IFDIR && pack_children(packer, dir, name, depth + 1, err) < 0))
			return -1;
	}
	return 0;
}

int feed_folder(struct job *job, int folder, int out, struct error *err)
{
	static struct packer packer;
	struct archive *archive = archive_write_new();

	packer.job = job;
	packer.archive = archive;
	packer.header = archive_entry_new();
	packer.links = archive_entry_linkresolver_new();
	job->buffer = packer.buffer;
	if (!archive || !packer.header || !packer.links)
		return fail(err, ERR_INTERNAL, "out of memory");
	/* GNU's format stores any name as it is, and costs least. */
	archive_entry_linkresolver_set_strategy(packer.links, ARCHIVE_FORMAT_TAR_GNUTAR);
	if (archive_write_set_format_gnutar(archive) != ARCHIVE_OK ||
	    archive_write_set_bytes_per_block(archive, CONTENT_BUFFER) != ARCHIVE_OK ||
	    archive_write_open_fd(archive, out) != ARCHIVE_OK)
		return cannot_pack(&packer, err);
	if (pack_children(&packer, folder, ".", 0, err) < 0)
		return -1;
	return archive_write_close(archive) == ARCHIVE_OK ? 0 : cannot_pack(&packer, err);
}
