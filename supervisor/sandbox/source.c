#include "common/clock.h"
#include "supervisor/sandbox/transfer_exchange.h"

#include <fcntl.h>
#include <sys/stat.h>

struct source {
	int fd;
	bool is_folder;
	char path[];
};

int source_open(const char *path, struct source **ret, struct error *err)
{
	/* Without O_NONBLOCK, a FIFO with no writer would hold us here, deaf to signals. */
	auto_close int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	size_t size = strlen(path) + 1;
	struct source *source;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return transfer_path_failed(err, "import", path);
	if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode) && !S_ISFIFO(status.st_mode))
		return fail(err, ERR_INVALID_PATH,
			    "cannot import '%s': it is not a folder, a file or a pipe", path);
	source = malloc(sizeof *source + size);
	if (!source)
		return fail(err, ERR_INTERNAL, "out of memory");
	*source = (struct source){ take_fd(&fd), S_ISDIR(status.st_mode) };
	memcpy(source->path, path, size);
	*ret = source;
	return 0;
}

int source_import(struct source *source, struct transfer *transfer, struct error *err)
{
	FilesRequest request = FILES_REQUEST__INIT, folder_request = FILES_REQUEST__INIT;
	FilesUnpack unpack = FILES_UNPACK__INIT;
	FilesPack pack = FILES_PACK__INIT;
	struct exchange exchange = {
		transfer, deadline_in(TRANSFER_TIME_LIMIT_MS), &request, &folder_request, -1,
	};

	request.operation_case = FILES_REQUEST__OPERATION_UNPACK;
	request.unpack = &unpack;
	folder_request.operation_case = FILES_REQUEST__OPERATION_PACK;
	folder_request.pack = &pack;
	pack.since_ns = clock_ns(CLOCK_REALTIME); /* No earlier than the sandbox's creation. */
	if ((source->is_folder ? transfer_with_folder(&exchange, source->fd, err)
			       : transfer_with_archive(&exchange, source->fd, err)) < 0)
		return fail(err, err->code, "cannot import '%s': %s", source->path, err->message);
	return 0;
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
