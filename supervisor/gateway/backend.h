/* Calls to cubbyd on behalf of one client, over connections that are kept for the next. */
#pragma once

#include "supervisor/dialogue.h"

/* On whose behalf. `tenant` and `agent` are for the calls that name none. */
struct backend {
	const char *token, *tenant, *agent;
	struct pollfd cancel; /* The event that means that the client has gone. */
	const char *user;     /* These two may be NULL. */
	Signature *signature;
};

/* From now on connections come by this channel, and only tokens count on them. */
void backend_use_channel(int channel);

/* A dialogue for backend_start(). If its call is still under way at the end, that cancels it. */
#define BACKEND_DIALOGUE DIALOGUE_INIT(NULL)
void backend_done(struct dialogue *dialogue);
#define auto_backend __attribute__((cleanup(backend_done)))

/*
 * Fills in who is calling, and begins the call: on the dialogue's own connection, if its last call
 * has ended. Read on with dialogue_next(). A transient sandbox ends at backend_done().
 */
int backend_start(const struct backend *backend, struct dialogue *dialogue, Call *call,
		  const struct frame_fds *fds, struct error *err) must_check;

/* backend_start() and dialogue_finish(). */
int backend_ask(const struct backend *backend, struct dialogue *dialogue, Call *call,
		struct error *err) must_check;
