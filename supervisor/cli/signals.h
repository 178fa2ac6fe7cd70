/* Signals are read from descriptors, so that none can cut a step short. */
#pragma once

#include "common/error.h"

struct signals {
	int stopping; /* SIGINT, SIGTERM, SIGHUP and SIGQUIT. */
	int others;   /* SIGUSR1, SIGUSR2, SIGWINCH and SIGCONT. */
};

/* From now on, for the life of the process. Those that the caller ignores stay ignored. */
int signals_watch(struct signals *ret, struct error *err) must_check;

/* The next signal that has come on one of the descriptors, or 0. */
int signals_next(int fd);
