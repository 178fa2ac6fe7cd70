/* `cubby put` and `cubby get`. A short file goes in one frame, and a long one through a pipe. */
#include "supervisor/cli/calls/files.h"
#include "supervisor/cli/stream.h"
#include "supervisor/sandbox/transfer.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>

#define MAX_INLINE (256 * KIB)

struct upload {
	const char *name;
	int fd;
	uint8_t *start; /* What had to be read to learn whether it is short. */
	size_t start_size;
};

static void upload_done(struct upload *upload)
{
	if (upload->fd != STDIN_FILENO)
		close_owned(&upload->fd);
	free(upload->start);
}

/* A size is only a hint: the files of /proc claim to be empty. */
static int plan_upload(struct upload *upload, FilePut *put)
{
	struct stat status;
	ssize_t n;

	if (fstat(upload->fd, &status) < 0)
		return -1;
	if (S_ISREG(status.st_mode) && upload->fd != STDIN_FILENO && (status.st_mode & 0111))
		put->mode = 0644 | (status.st_mode & 0111);
	if (S_ISREG(status.st_mode) && status.st_size > (off_t)MAX_INLINE) {
		off_t left = status.st_size - lseek(upload->fd, 0, SEEK_CUR);

		put->size = left > 0 ? (uint64_t)left : 0;
		put->more = true;
		return 0;
	}
	upload->start = malloc(MAX_INLINE + 1);
	n = upload->start ? stream_read(upload->fd, upload->start, MAX_INLINE + 1) : -1;
	if (n < 0)
		return -1;
	upload->start_size = (size_t)n;
	put->more = upload->start_size > MAX_INLINE;
	if (!put->more)
		put->data = (ProtobufCBinaryData){ upload->start_size, upload->start };
	return 0;
}

/* Nothing is kept unless `end` follows, so input that fails half way leaves the old file. */
static int send_upload(const struct upload *upload, struct dialogue *remote, struct error *err)
{
	int pipe;

	if (dialogue_await_descriptor(remote, err) < 0)
		return -1;
	if (remote->fds.count != 1)
		return dialogue_malformed(err);
	pipe = remote->fds.fd[0];
	(void)signal(SIGPIPE, SIG_IGN);
	if (stream_write(pipe, upload->start, upload->start_size) == 0 &&
	    stream_copy(upload->fd, pipe) == 0) {
		frame_fds_done(&remote->fds);
		dialogue_send_end(remote);
		return 0;
	}
	if (errno != EPIPE)
		return transfer_path_failed(err, "read", upload->name);
	return dialogue_finish(remote, err) < 0 ? -1 : dialogue_malformed(err);
}

int cli_put(const struct arguments *arguments, struct error *err)
{
	const struct words *operands = &arguments->operands;
	Call call = remote_call(arguments, CALL__OPERATION_PUT);
	FilePut put = FILE_PUT__INIT;
	__attribute__((cleanup(upload_done))) struct upload upload = { "-", STDIN_FILENO };
	auto_dialogue struct dialogue remote = REMOTE_INIT;

	if (operands->count > 2 && !streq(operands->list[2], "-")) {
		upload.name = operands->list[2];
		upload.fd = open(upload.name, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	}
	if (upload.fd < 0 || plan_upload(&upload, &put) < 0)
		return transfer_path_failed(err, "read", upload.name);
	put.path = operands->list[1];
	put.append = arguments_has(arguments, OPTION_APPEND);
	put.sync = arguments_has(arguments, OPTION_SYNC);
	call.put = &put;
	call.descriptors = put.more;
	if (dialogue_start(&remote, &call, NULL, err) < 0 ||
	    (put.more && send_upload(&upload, &remote, err) < 0) ||
	    dialogue_finish(&remote, err) < 0)
		return -1;
	return cli_show_entry(&remote, arguments, err);
}

int cli_get(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_GET);
	FileGet get = FILE_GET__INIT;
	auto_dialogue struct dialogue remote = REMOTE_INIT;

	get.path = arguments->operands.list[1];
	get.offset = arguments->numbers[OPTION_OFFSET];
	get.length = arguments->numbers[OPTION_LENGTH];
	call.get = &get;
	call.descriptors = true;
	/* To cubbyd a length of 0 is all the rest. No bytes leaves only whether the file is there.
	 */
	if (arguments_has(arguments, OPTION_LENGTH) && get.length == 0) {
		call.operation_case = CALL__OPERATION_STAT;
		call.stat = get.path;
	}
	if (dialogue_start(&remote, &call, NULL, err) < 0)
		return -1;
	do {
		if (dialogue_next(&remote, err) < 0)
			return -1;
		if (stream_write(STDOUT_FILENO, remote.answer->data.data, remote.answer->data.len) <
			    0 ||
		    (remote.fds.count > 0 && stream_copy(remote.fds.fd[0], STDOUT_FILENO) < 0))
			return stream_output_failed(err);
	} while (remote.answer->more);
	return 0;
}
