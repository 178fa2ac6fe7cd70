/* Saying how a command ended: to people on standard error, and to programs with --report. */
#pragma once

#include "supervisor/sandbox/command.h"

/* Opens and empties the file, before anything runs, so that no older report can be misread. */
int report_open(const char *path, struct error *err) must_check;
int report_write(int fd, const struct command *command, struct error *err) must_check;

/* Names a time-out or an out-of-memory kill. timeout_ms is 0 if the spec's limit applied. */
void report_explain(const struct command *command, uint64_t timeout_ms);

/* Names what the network refused, from the keeper's last reply. */
void report_refusals(const Reply *farewell);
