/* A progress bar on standard error, drawn only on a terminal and only once a transfer is slow. */
#pragma once

#include <stdint.h>

void progress_begin(const char *label);

/* total is 0 if it is not known. */
void progress_update(uint64_t done, uint64_t total);

/* Takes the bar off the screen, until the next update. */
void progress_clear(void);

/* Says something on a line of its own. */
void progress_notice(const char *text);
