/*
 * A URL's body on its way from cubby-fetch, whose replies are hostile, down a pipe to a files
 * worker. This waits only in frame_send() and frame_receive().
 */
#pragma once

#include "proto/frame.h"

#define DOWNLOAD_SHA256_TEXT 65

struct download {
	int channel; /* To cubby-fetch, until the whole body is in the pipe. Then -1. */
	/* Its end stays open here until then, so the worker never takes a part for the whole. */
	int pipe;
	uint64_t done, total; /* total is 0 if it is not known. */
	char sha256[DOWNLOAD_SHA256_TEXT];
};

#define DOWNLOAD_NONE                     \
	{                                 \
		.channel = -1, .pipe = -1 \
	}
#define auto_download __attribute__((cleanup(download_done)))

/*
 * The caller has put the channel from `open_fetch` in download->channel. Returns the end of the
 * pipe for the worker, which the caller closes once it is sent.
 */
int download_start(struct download *download, const char *url, struct error *err) must_check;

/* Takes one reply, when the channel is readable. */
int download_hear(struct download *download, struct error *err) must_check;

/* Stops it. Cancel the worker's request first: it is about to see the pipe end. */
void download_done(struct download *download);
