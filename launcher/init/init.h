/*
 * cubby-init: PID 1 of a sandbox, and the lanes in which commands run. proto/init.proto says what
 * they do. Each file's header has its part.
 */
#pragma once

#include "proto/frame.h"
#include "proto/init.pb-c.h"

#include <sys/param.h>

#define MAX_MESSAGE (8 * MIB) /* Above the kernel's own limit on arguments and variables. */
#define MAX_NOTICE (4 * KIB)  /* A message with no command, input or output in it. */
#define PATIENCE_MS 10000     /* For the caller to finish or take one message. */

/* Cgroup v1 lets a process in over the limit. So many commands may start in a full sandbox. */
#define EXTRA_PIDS 16

struct init {
	const InitSetup *setup;
	struct frame_fds fds; /* As proto/init.proto lists them. */
	int signals;	      /* A signalfd for SIGCHLD. */
	int64_t expiry;
};

enum { INIT_OOM_COUNTER, INIT_CGROUPS, INIT_V1_PIDS };

/* main.c is built from these two. `control` brings attach and release, or is -1. */
_Noreturn void init_dispatch(const struct init *init);
_Noreturn void init_run_lane(const struct init *init, int control);

/* failure.c. Each takes the cause from errno; `doing` follows "cannot". */
void init_explain(struct error *err, const char *doing);
int init_send_failure(int socket, struct error *err, int64_t deadline);
_Noreturn void init_fail(const char *doing); /* Tells descriptor 3, and exits. */

/*
 * spare.c. Makes and confines a command's process ahead of time, and returns its pid or -1. That
 * process reads an Exec from *ret_line, and answers with a Failure or with `started` and the far
 * ends of its streams.
 */
pid_t spare_make(const struct init *init, int *ret_line) must_check;

/* streams.c */
bool streams_is_pipe(Exec__Stream kind, int fd);
int streams_resize(int terminal, const WindowSize *size);
/* Gives this process new standard streams, and returns their far ends. */
int streams_replace(const Exec *exec, struct frame_fds *ret_outer) must_check;

/* counts.c. The kernel's counts for the whole sandbox. One that cannot be read is 0. */
uint64_t counts_read(int fd, const char *label); /* What follows label in a cgroup's file. */
uint64_t counts_lost_traffic(void); /* Found no route, or went, as for DNS, to nobody. */

/* Does in init what every later spare can inherit. */
void spare_begin(const struct init *init);
