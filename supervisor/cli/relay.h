/* Carries bytes and signals between the caller and a command. */
#pragma once

#include "supervisor/cli/signals.h"
#include "supervisor/cli/terminal.h"
#include "supervisor/sandbox/command.h"

/*
 * When the command has ended and its output is delivered, reports on it and returns its status. It
 * fails if output was lost for any reason but a reader that had gone. `report` may be -1.
 */
int relay_run(struct command *command, const Exec *exec, struct terminal *terminal,
	      const struct signals *signals, int report, struct error *err) must_check;
