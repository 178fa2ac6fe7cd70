#include "common/clock.h"
#include "supervisor/sandbox/transfer_exchange.h"
#include "supervisor/sandbox/url.h"

#include <fcntl.h>
#include <sys/stat.h>

struct source {
	int fd; /* -1 for a URL. */
	bool is_folder;
	char path[];
};

static int make_source(const char *path, int *fd, bool is_folder, struct source **ret,
		       struct error *err)
{
	size_t size = strlen(path) + 1;
	struct source *source = malloc(sizeof *source + size);

	if (!source)
		return fail(err, ERR_INTERNAL, "out of memory");
	*source = (struct source){ take_fd(fd), is_folder };
	memcpy(source->path, path, size);
	*ret = source;
	return 0;
}

int source_open(const char *path, struct source **ret, struct error *err)
{
	auto_close int fd = -1;
	struct stat status;

	if (url_is_meant(path))
		return url_check(path, err) < 0 ? -1 : make_source(path, &fd, false, ret, err);
	/* Without O_NONBLOCK, a FIFO with no writer would hold us here, deaf to signals. */
	fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &status) < 0)
		return transfer_path_failed(err, "import", path);
	if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode) && !S_ISFIFO(status.st_mode))
		return fail(err, ERR_INVALID_PATH,
			    "cannot import '%s': it is not a folder, a file or a pipe", path);
	return make_source(path, &fd, S_ISDIR(status.st_mode), ret, err);
}

static int send_source(const struct source *source, struct exchange *exchange, struct error *err)
{
	if (source_url(source))
		return transfer_with_url(exchange, source->path, err);
	return source->is_folder ? transfer_with_folder(exchange, source->fd, err)
				 : transfer_with_archive(exchange, source->fd, err);
}

int source_import(struct source *source, struct transfer *transfer, struct error *err)
{
	FilesRequest request = FILES_REQUEST__INIT, folder_request = FILES_REQUEST__INIT;
	FilesUnpack unpack = FILES_UNPACK__INIT;
	FilesPack pack = FILES_PACK__INIT;
	struct exchange exchange = {
		transfer, deadline_in(TRANSFER_TIME_LIMIT_MS), &request, &folder_request, -1,
	};
	char shown[URL_TEXT];

	request.operation_case = FILES_REQUEST__OPERATION_UNPACK;
	request.unpack = &unpack;
	folder_request.operation_case = FILES_REQUEST__OPERATION_PACK;
	folder_request.pack = &pack;
	pack.since_ns = clock_ns(CLOCK_REALTIME); /* No earlier than the sandbox's creation. */
	if (send_source(source, &exchange, err) < 0)
		return fail(err, err->code, "cannot import '%s': %s",
			    source_url(source) ? url_show(source->path, shown) : source->path,
			    err->message);
	return 0;
}

const char *source_url(const struct source *source)
{
	return source->fd < 0 ? source->path : NULL;
}

int source_archive(const struct source *source)
{
	return source->is_folder ? -1 : source->fd;
}

void source_free(struct source *source)
{
	if (source)
		close_owned(&source->fd);
	free(source);
}
