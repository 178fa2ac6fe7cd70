/* Saying how a command ended: to people on standard error, and to programs with --report. */
#pragma once

#include "supervisor/cli/cli.h"
#include "supervisor/sandbox/command.h"

/*
 * Opens and empties --report's file, before anything runs, so that no older report can be misread.
 * Without that option the descriptor is -1.
 */
int report_open(const struct arguments *arguments, int *ret_fd, struct error *err) must_check;

/*
 * Names a time-out or an out-of-memory kill, writes the report, and returns the status to exit
 * with. timeout_ms is 0 if the spec's limit applied.
 */
int report_end(const struct command *command, uint64_t timeout_ms, int fd, struct error *err)
	must_check;

/* Names what the network refused. */
void report_refusals(AuditRecord *const *refusals, size_t count);
