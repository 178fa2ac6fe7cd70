/* The path is looked up again at export: its folder may have been moved or remade meanwhile. */
#include "common/clock.h"
#include "supervisor/sandbox/destination_draft.h"
#include "supervisor/sandbox/transfer_exchange.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#define FOLDER FILES_FORMAT__FILES_FORMAT_STREAM
#define COPY_STEP (64 * MIB)

struct destination {
	FilesFormat format;
	char path[PATH_MAX];
};

static FilesFormat format_of(const char *path)
{
	static const struct {
		const char *suffix;
		FilesFormat format;
	} suffixes[] = {
		{ ".tar", FILES_FORMAT__FILES_FORMAT_TAR },
		{ ".tar.gz", FILES_FORMAT__FILES_FORMAT_TAR_GZIP },
		{ ".tgz", FILES_FORMAT__FILES_FORMAT_TAR_GZIP },
		{ ".tar.zst", FILES_FORMAT__FILES_FORMAT_TAR_ZSTD },
		{ ".zip", FILES_FORMAT__FILES_FORMAT_ZIP },
	};
	size_t length = strlen(path);

	for (size_t i = 0; i < ARRAY_LEN(suffixes); i++) {
		size_t tail = strlen(suffixes[i].suffix);

		if (length >= tail && strcasecmp(path + length - tail, suffixes[i].suffix) == 0)
			return suffixes[i].format;
	}
	return FOLDER;
}

static int open_archive(const char *path, struct draft *draft, struct error *err)
{
	struct stat status;

	if (lstat(path, &status) < 0) {
		if (errno != ENOENT)
			return transfer_path_failed(err, "write", path);
	} else if (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode)) {
		return fail(err, ERR_INVALID_PATH,
			    "cannot write '%s': it is named like an archive, but is not a file",
			    path);
	}
	return draft_open(draft, path) < 0 ? transfer_path_failed(err, "write", path) : 0;
}

/* The folder must be writable, or else the nearest above it that exists. */
static int check_folder(const char *path, struct error *err)
{
	char nearest[PATH_MAX];
	struct stat status;

	(void)snprintf(nearest, sizeof nearest, "%s", path);
	while (lstat(nearest, &status) < 0 && errno == ENOENT && !streq(nearest, ".")) {
		char *slash = strrchr(nearest, '/');

		if (slash)
			slash[slash == nearest] = '\0';
		else
			memcpy(nearest, ".", 2);
	}
	if (stat(nearest, &status) == 0 && !S_ISDIR(status.st_mode))
		return fail(err, ERR_INVALID_PATH,
			    "cannot write '%s': it is not a folder, and is not named .tar, "
			    ".tar.gz, .tgz, .tar.zst or .zip",
			    path);
	if (faccessat(AT_FDCWD, nearest, W_OK | X_OK, AT_EACCESS) < 0)
		return transfer_path_failed(err, "write", path);
	return 0;
}

int destination_open(const char *path, struct destination **ret, struct error *err)
{
	auto_draft struct draft trial = DRAFT_INIT;
	FilesFormat format = format_of(path);
	struct destination *destination;

	if (!path[0] || strlen(path) >= PATH_MAX)
		return fail(err, ERR_INVALID_PATH, "the destination's name is empty or too long");
	if ((format == FOLDER ? check_folder(path, err) : open_archive(path, &trial, err)) < 0)
		return -1;
	destination = malloc(sizeof *destination);
	if (!destination)
		return fail(err, ERR_INTERNAL, "out of memory");
	destination->format = format;
	memcpy(destination->path, path, strlen(path) + 1);
	*ret = destination;
	return 0;
}

FilesFormat destination_format(const struct destination *destination)
{
	return destination->format;
}

static int export_failed(const char *path, struct error *err)
{
	return fail(err, err->code, "cannot export to '%s': %s", path, err->message);
}

/* copy_file_range() can share blocks, but seldom crosses from one filesystem to another. */
static int copy_archive(const struct transfer *transfer, int to, const char *path,
			struct error *err)
{
	struct pollfd cancel = { transfer->cancel, POLLIN };
	bool sharing = true;
	off_t done = 0;

	while (poll(&cancel, 1, 0) <= 0) {
		ssize_t n =
			sharing ? copy_file_range(transfer->stream, &done, to, NULL, COPY_STEP, 0)
				: sendfile(to, transfer->stream, &done, COPY_STEP);

		if (n == 0)
			return 0;
		if (n < 0 && !sharing)
			return transfer_path_failed(err, "write", path);
		sharing &= n > 0;
	}
	return fail(err, ERR_UNAVAILABLE, "the transfer was interrupted");
}

static int export_archive(const char *path, struct exchange *exchange, struct error *err)
{
	auto_draft struct draft draft = DRAFT_INIT;

	if (open_archive(path, &draft, err) < 0)
		return -1;
	if (exchange->transfer->worker < 0) {
		if (copy_archive(exchange->transfer, draft.fd, path, err) < 0)
			return -1;
	} else if (transfer_with_archive(exchange, draft.fd, err) < 0) {
		return export_failed(path, err);
	}
	return draft_publish(&draft, path, true) < 0 ? transfer_path_failed(err, "write", path) : 0;
}

/* Returns whether the last one is new. If one cannot be made, opening it says why. */
static bool make_folders(const char *path)
{
	char above[PATH_MAX];

	for (const char *slash = path; (slash = strchr(slash + 1, '/')) && slash[1];) {
		(void)snprintf(above, sizeof above, "%.*s", (int)(slash - path), path);
		(void)mkdir(above, 0777);
	}
	return mkdir(path, 0777) == 0;
}

static int unsaved(const char *folder, struct error *err)
{
	return transfer_path_failed(err, "save what was skipped beside", folder);
}

static int publish_skipped(struct draft *draft, const char *folder, const struct transfer *transfer,
			   struct error *err)
{
	char path[PATH_MAX + 32], text[sizeof path + 64];

	for (unsigned number = 1;; number++) {
		if (number == 1)
			(void)snprintf(path, sizeof path, "%s.skipped.tar.gz", folder);
		else
			(void)snprintf(path, sizeof path, "%s.skipped-%u.tar.gz", folder, number);
		if (draft_publish(draft, path, false) == 0)
			break;
		if (errno != EEXIST)
			return unsaved(folder, err);
	}
	(void)snprintf(text, sizeof text, "what was skipped is saved in '%s'", path);
	if (transfer->notice)
		transfer->notice(text);
	return 0;
}

static int merge_into(const char *path, struct exchange *exchange, struct error *err)
{
	auto_close int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	auto_free char *full_path = folder < 0 ? NULL : realpath(path, NULL);
	auto_draft struct draft skipped = DRAFT_INIT;
	int draft_errno;

	if (!full_path)
		return transfer_path_failed(err, "write", path);
	/* The folder above need not be writable unless something is skipped. */
	draft_errno = draft_open(&skipped, full_path) < 0 ? errno : 0;
	exchange->skipped_fd = skipped.fd;
	if (transfer_with_folder(exchange, folder, err) < 0)
		return export_failed(path, err);
	if (exchange->skipped == 0)
		return 0;
	errno = draft_errno;
	return draft_errno ? unsaved(full_path, err)
			   : publish_skipped(&skipped, full_path, exchange->transfer, err);
}

static int export_folder(const char *path, struct exchange *exchange, struct error *err)
{
	bool made;

	if (check_folder(path, err) < 0)
		return -1;
	made = make_folders(path);
	if (merge_into(path, exchange, err) == 0)
		return 0;
	if (made)
		(void)rmdir(path); /* Only if it is still empty. */
	return -1;
}

int destination_export(struct destination *destination, const char *subpath, int64_t since_ns,
		       struct transfer *transfer, struct error *err)
{
	FilesRequest request = FILES_REQUEST__INIT, folder_request = FILES_REQUEST__INIT;
	FilesMerge merge = FILES_MERGE__INIT;
	FilesPack pack = FILES_PACK__INIT;
	struct exchange exchange = {
		transfer, deadline_in(TRANSFER_TIME_LIMIT_MS), &request, &folder_request, -1,
	};

	request.operation_case = FILES_REQUEST__OPERATION_PACK;
	request.pack = &pack;
	pack.format = destination->format;
	pack.subpath = (char *)(subpath ? subpath : "");
	folder_request.operation_case = FILES_REQUEST__OPERATION_MERGE;
	folder_request.merge = &merge;
	merge.since_ns = since_ns;
	return destination->format == FOLDER ? export_folder(destination->path, &exchange, err)
					     : export_archive(destination->path, &exchange, err);
}

void destination_free(struct destination *destination)
{
	free(destination);
}
