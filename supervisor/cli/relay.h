/* Carries bytes and signals between the caller and a command. */
#pragma once

#include "supervisor/cli/signals.h"
#include "supervisor/cli/terminal.h"
#include "supervisor/sandbox/command.h"

/*
 * Returns when the command has ended and its output is delivered. It fails if output was lost for
 * any reason but a reader that had gone; command->exit may be set even so.
 */
int relay_run(struct command *command, const Exec *exec, struct terminal *terminal,
	      const struct signals *signals, struct error *err) must_check;
