/* cubby-init: PID 1 of a sandbox. It starts the command, times it, and reports how it ended. */
#pragma once

#include "proto/frame.h"
#include "proto/init.pb-c.h"

#define PATIENCE_MS 10000 /* For the caller to finish or take one message. */

struct init {
	const InitSetup *setup;
	struct frame_fds fds; /* As proto/init.proto lists them. */
	int signals;	      /* A signalfd for SIGCHLD. */
	int64_t expiry;
};

enum { INIT_OOM_COUNTER, INIT_CGROUPS };

/* Tells the caller what failed, and exits. */
_Noreturn void init_fail(const char *doing);

/* Returns the command's pid. The new process sends the `started` event itself. */
pid_t command_start(const struct init *init, const Exec *exec);

/* Gives this process new standard streams, and returns their far ends. */
int streams_replace(const Exec *exec, struct frame_fds *ret_outer) must_check;
