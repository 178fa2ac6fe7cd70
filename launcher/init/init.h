/* cubby-init: PID 1 of a sandbox. It starts the command, times it, and reports how it ended. */
#pragma once

#include "proto/frame.h"
#include "proto/init.pb-c.h"

#define MAX_MESSAGE (8 * MIB) /* Above the kernel's own limit on arguments and variables. */
#define PATIENCE_MS 10000     /* For the caller to finish or take one message. */

struct init {
	const InitSetup *setup;
	struct frame_fds fds; /* As proto/init.proto lists them. */
	int signals;	      /* A signalfd for SIGCHLD. */
	int64_t expiry;
};

enum { INIT_OOM_COUNTER, INIT_CGROUPS };

/* Tells the caller what failed, and exits. */
_Noreturn void init_fail(const char *doing);

/*
 * Makes and confines the command's process ahead of time, and returns its pid. That process reads
 * the caller's Exec message and answers it. It then writes the time-out, a uint64_t, to
 * *ret_started, and from there on the channel is init's.
 */
pid_t command_prepare(const struct init *init, int *ret_started);

/* Gives this process new standard streams, and returns their far ends. */
int streams_replace(const Exec *exec, struct frame_fds *ret_outer) must_check;

/* Whether anything in the sandbox has found no route, or sent a datagram, as for DNS, to nobody. */
bool traffic_was_lost(void);
