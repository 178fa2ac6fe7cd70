/* A connection to cubbyd, with one call on it. */
#pragma once

#include "proto/api.pb-c.h"
#include "proto/frame.h"
#include "supervisor/cli/cli.h"

/* How long a daemon that has died is given to come back, and how often it is tried. */
#define REMOTE_RETURN_MS 30000
#define REMOTE_RETRY_MS 100

struct remote {
	int socket;
	int cancel; /* When this becomes readable, waiting for an answer fails. May be -1. */
	int64_t deadline;
	Answer *answer;	      /* The latest, even if it is a failure. */
	struct frame_fds fds; /* Those that came with it. */
	bool gone;	      /* The last failure was that cubbyd is not there, or no longer. */
};

#define REMOTE_INIT                                                 \
	{                                                           \
		.socket = -1, .cancel = -1, .deadline = NO_DEADLINE \
	}
void remote_done(struct remote *remote);
#define auto_remote __attribute__((cleanup(remote_done)))

/* A call with --tenant, --agent, and the first operand as its sandbox. Its operation is Nothing. */
Call remote_call(const struct arguments *arguments, Call__OperationCase operation);

/* The same, where the first operand is no sandbox. */
Call remote_tenant_call(const struct arguments *arguments, Call__OperationCase operation);

/* Connects, in place of any earlier connection, and sends the call. fds may be NULL. */
int remote_start(struct remote *remote, const Call *call, const struct frame_fds *fds,
		 struct error *err) must_check;

/* The same, after cubbyd has gone: it is waited for. */
int remote_restart(struct remote *remote, const Call *call, struct error *err) must_check;

/* Reads an answer, and shows its notice and progress. A failure in it is this function's. */
int remote_next(struct remote *remote, struct error *err) must_check;

/* Whether the last answer has come. */
bool remote_ended(const struct remote *remote);

/* Reads on to an answer that has descriptors, or else to the last. */
int remote_await_descriptor(struct remote *remote, struct error *err) must_check;

/* Reads on to the last answer. */
int remote_finish(struct remote *remote, struct error *err) must_check;

/* remote_start() and remote_finish(). */
int remote_ask(struct remote *remote, const Call *call, struct error *err) must_check;

/* Returns whether it was sent. If not, the next answer tells why. */
bool remote_send_chunk(const struct remote *remote, Chunk *chunk);
void remote_send_end(const struct remote *remote);

/* Fails, for an answer that lacks what the protocol promises. */
#define remote_malformed(err)   \
	fail(err, ERR_INTERNAL, \
	     "cubbyd's answer is malformed; restart it if Cubby has been upgraded")
