/* A connection to cubbyd, with one call on it. */
#pragma once

#include "proto/api.pb-c.h"
#include "proto/frame.h"

#define TOKEN_VARIABLE "CUBBY_TOKEN"

/* How long a daemon that has died is given to come back, and how often it is tried. */
#define DIALOGUE_RETURN_MS 30000
#define DIALOGUE_RETRY_MS 100

struct dialogue {
	int socket;
	struct pollfd cancel; /* On this event, waiting for an answer fails. Its fd may be -1. */
	void (*show)(
		const Answer *answer); /* Given each answer, and NULL at the end. May be NULL. */
	int64_t deadline;
	Answer *answer;	      /* The latest, even if it is a failure. */
	struct frame_fds fds; /* Those that came with it. */
	bool gone;	      /* The last failure was that cubbyd is not there, or no longer. */
	bool binds;	      /* A transient sandbox lasts as long as this connection. */
};

#define DIALOGUE_INIT(shower)                                                                     \
	{                                                                                         \
		.socket = -1, .cancel = { -1, POLLIN }, .show = (shower), .deadline = NO_DEADLINE \
	}
void dialogue_done(struct dialogue *dialogue);
#define auto_dialogue __attribute__((cleanup(dialogue_done)))

/* Connects, in place of any earlier connection. */
int dialogue_connect(struct dialogue *dialogue, struct error *err) must_check;

/* Begins a call on the connection that there is. fds may be NULL. */
int dialogue_send(struct dialogue *dialogue, const Call *call, const struct frame_fds *fds,
		  struct error *err) must_check;

/* Both of those. */
int dialogue_start(struct dialogue *dialogue, const Call *call, const struct frame_fds *fds,
		   struct error *err) must_check;

/* The same, after cubbyd has gone: it is waited for. */
int dialogue_restart(struct dialogue *dialogue, const Call *call, struct error *err) must_check;

/* Reads an answer. A failure in it is this function's. */
int dialogue_next(struct dialogue *dialogue, struct error *err) must_check;

/* Frees the latest answer, and closes its descriptors. */
void dialogue_forget(struct dialogue *dialogue);

/* Whether the last answer has come. */
bool dialogue_ended(const struct dialogue *dialogue);

/* Reads on to an answer that has descriptors, or else to the last. */
int dialogue_await_descriptor(struct dialogue *dialogue, struct error *err) must_check;

/* Reads on to the last answer. */
int dialogue_finish(struct dialogue *dialogue, struct error *err) must_check;

/* dialogue_start() and dialogue_finish(). */
int dialogue_ask(struct dialogue *dialogue, const Call *call, struct error *err) must_check;

/* Returns whether it was sent. If not, the next answer tells why. */
bool dialogue_send_chunk(const struct dialogue *dialogue, Chunk *chunk);
void dialogue_send_end(const struct dialogue *dialogue);

/* Fails, for an answer that lacks what the protocol promises. */
#define dialogue_malformed(err) \
	fail(err, ERR_INTERNAL, \
	     "cubbyd's answer is malformed; restart it if Cubby has been upgraded")
