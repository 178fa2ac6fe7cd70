/* Lines to a sandbox's files workers: each carries one request at a time. No reply is trusted. */
#pragma once

#include "proto/files.pb-c.h"
#include "supervisor/daemon/instance.h"

#define STALL_MS 300000 /* For how long a transfer may wait for the client's next bytes. */
#define MAX_UPLOAD_MS (INT64_C(4) * 60 * 60 * 1000)

struct line {
	int fd;
	struct instance *instance;
	struct worker *worker;
	unsigned generation, notices;
	bool idle;	   /* Its last request was answered, so it can take another. */
	FilesReply *reply; /* The latest. */
	struct frame_fds fds;
	int64_t quiet_until;
	const FilesRuling *approved; /* It goes with each request. */
};

#define NO_LINE          \
	{                \
		.fd = -1 \
	}
#define auto_line __attribute__((cleanup(lines_give_back)))

#define FILES_REQUEST(name, field, value)                                              \
	(&(FilesRequest){ .base = PROTOBUF_C_MESSAGE_INIT(&files_request__descriptor), \
			  .operation_case = FILES_REQUEST__OPERATION_##name,           \
			  .field = (value) })

/* Needs the lock. Starts a worker if there is none. */
int lines_take(struct instance *instance, bool writing, struct line *ret, struct error *err)
	must_check;

/* A request that is still under way is cancelled. */
void lines_give_back(struct line *line);

/* `fd` goes with the request, unless it is -1. */
int lines_send(struct line *line, const FilesRequest *request, int fd, struct error *err)
	must_check;

/*
 * Waits for the next reply, and passes on progress, notices and batches to the client. Returns NULL
 * for a failure. What it returns lasts until the next one.
 */
const FilesReply *lines_hear(struct call *call, struct line *line, struct error *err) must_check;

/* The same, until the request is done. */
const FilesDone *lines_await(struct call *call, struct line *line, struct error *err) must_check;

/*
 * For a put with `more` or an import: sends the request with `source`, or if that is -1 with a pipe
 * that the client fills. It is done only once the client too has said that it sent everything.
 */
const FilesDone *lines_upload(struct call *call, struct line *line, const FilesRequest *request,
			      int source, struct error *err) must_check;

/* Fails if the worker has been silent for a while, and does not answer on another line either. */
int lines_check_alive(struct line *line, struct error *err) must_check;

/* A worker exits when its channel closes. */
bool lines_have_spare(const struct instance *instance);
void lines_close_spare(struct instance *instance);
void lines_close(struct instance *instance);
