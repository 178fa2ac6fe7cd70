#include "supervisor/sandbox/download.h"

#include "proto/remote.pb-c.h"

#include <fcntl.h>

#define MAX_REPLY (4 * KIB)
#define FRAME_MS 10000 /* For the rest of a frame that has begun. */
#define PIPE_SIZE (1024 * 1024)

static int lost(struct error *err)
{
	if (errno != ECONNRESET && errno != EPIPE)
		return fail(err, ERR_INTERNAL, "cubby-fetch gave no proper reply: %m");
	return fail(err, ERR_UNAVAILABLE, "cubby-fetch died during the download; try again");
}

int download_start(struct download *download, const char *url, struct error *err)
{
	FetchRequest request = FETCH_REQUEST__INIT;
	auto_close int theirs = -1;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot make a pipe: %m; try again");
	theirs = ends[0];
	download->pipe = ends[1];
	(void)fcntl(theirs, F_SETPIPE_SZ, PIPE_SIZE); /* A small one is only slower. */
	request.url = (char *)url;
	if (frame_send(download->channel, &request.base, &(struct frame_fds){ 1, { ends[1] } },
		       deadline_in(FRAME_MS)) < 0)
		return lost(err);
	return take_fd(&theirs);
}

static bool is_sha256(const char *text)
{
	size_t length = strspn(text, "0123456789abcdef");

	return length == DOWNLOAD_SHA256_TEXT - 1 && !text[length];
}

int download_hear(struct download *download, struct error *err)
{
	auto_message FetchReply *reply = frame_receive(download->channel, &fetch_reply__descriptor,
						       MAX_REPLY, NULL, deadline_in(FRAME_MS));

	if (!reply)
		return lost(err);
	if (reply->failure)
		return failure_to_error(reply->failure, err);
	if (reply->progress) {
		download->done = reply->progress->done;
		download->total = reply->progress->total;
		return 0;
	}
	if (!is_sha256(reply->sha256)) {
		errno = EBADMSG;
		return lost(err);
	}
	download->done = download->total = reply->size;
	memcpy(download->sha256, reply->sha256, sizeof download->sha256);
	download_done(download);
	return 0;
}

void download_done(struct download *download)
{
	close_owned(&download->channel);
	close_owned(&download->pipe);
}
