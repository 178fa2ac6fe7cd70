/*
 * cubbyd's log: journald's native protocol when standard error leads there, and otherwise a line of
 * logfmt for each event. A thread does the writing, so a reader that stalls only loses events.
 */
#pragma once

#include "common/error.h"

#include <syslog.h>

/* Names and values in turn. A field whose value is empty is left out. */
#define LOG_FIELDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* The least urgent of syslog's priorities that is written. */
extern int log_level;

/* -1 if no level has that name. */
int log_level_named(const char *name);

/* From now on, what is written to `stderr`, as by a library, becomes a warning. */
int log_start(struct error *err) must_check;

/* Waits a moment, at most, for all to be written. */
void log_finish(void);

/* `event` is a literal. `fields` may be NULL. Any of the text may be a user's, but no secret. */
void log_event(int level, const char *event, const char *const *fields, const char *format, ...)
	printf_like(4, 5);

/* For the lines that programs look for: at any level, and outside the journal "cubby: TEXT". */
void log_announce(int level, const char *event, const char *format, ...) printf_like(3, 4);

/* How many events a flood or a stalled reader has cost. */
uint64_t log_suppressed(void);
