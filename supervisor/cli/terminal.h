/* The caller's terminal, and the private one that stands in for it in the sandbox. */
#pragma once

#include "common/base.h"
#include "proto/init.pb-c.h"

#include <termios.h>

struct terminal {
	int fd;		  /* A standard stream that is a terminal, or -1. */
	bool interactive; /* Both input and output are: keys go through one by one. */
	bool raw;
	struct termios saved, inner;
	WindowSize window;
};

/* Chooses a pipe or the private terminal for each stream. exec then points into terminal. */
void terminal_plan(struct terminal *terminal, Exec *exec);

/* Whether reading standard input would not stop this process. */
bool terminal_may_read(void);

/* Puts an interactive terminal into raw mode, while this process is in its foreground. */
void terminal_take(struct terminal *terminal);
void terminal_restore(struct terminal *terminal);

void terminal_copy_size(const struct terminal *terminal, int inner);
