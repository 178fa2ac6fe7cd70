/* Commands that have been started already: `cubby ps`, `logs`, `wait` and `kill`. */
#pragma once

#include "supervisor/cli/calls/remote.h"
#include "supervisor/sandbox/command.h"

/* Takes how a command ended from the last answer of `exec` or `wait`, which it then points into. */
int cli_take_exit(struct command *command, const Answer *answer, struct error *err) must_check;
