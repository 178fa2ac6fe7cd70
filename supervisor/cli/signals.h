/* Signals are read from descriptors, so that none can cut a step short. */
#pragma once

#include "common/error.h"

struct signals {
	int stopping; /* SIGINT, SIGTERM, SIGHUP and SIGQUIT. */
	int others;   /* SIGUSR1, SIGUSR2, SIGWINCH and SIGCONT. */
};

/* From now on, for the life of the process. Those that the caller ignores stay ignored. */
int signals_watch(struct signals *ret, struct error *err) must_check;

/* Until the next signals_watch(), the stopping signal N ends the process with the status 128+N. */
void signals_exit_meanwhile(void);

/* The next signal that has come on one of the descriptors, or 0. */
int signals_next(int fd);
