/* Requests to cubby-files and the wait for their replies, which are hostile. */
#pragma once

#include "proto/files.pb-c.h"
#include "supervisor/sandbox/transfer.h"

#define TRANSFER_TIME_LIMIT_MS (INT64_C(4) * 60 * 60 * 1000)

struct exchange {
	struct transfer *transfer;
	int64_t deadline;
	FilesRequest *request; /* To the worker. */

	/* For a folder on the host, which a second cubby-files packs or merges into. */
	FilesRequest *folder_request;
	int skipped_fd;	  /* Where a merge saves what it skips, or -1. */
	uint64_t skipped; /* Set on success. */
};

/* Has the worker read or write the archive that is open on fd. */
int transfer_with_archive(struct exchange *exchange, int fd, struct error *err) must_check;

/* Has the worker read what the transfer's download fetches. On failure its channel is shut down. */
int transfer_with_url(struct exchange *exchange, const char *url, struct error *err) must_check;

/* Joins the worker by a pipe, or else the stream, to a process that is confined to the folder. */
int transfer_with_folder(struct exchange *exchange, int folder, struct error *err) must_check;
