/* Listing sandboxes, describing one, and the calls that change its state. */
#pragma once

#include "supervisor/cli/calls/remote.h"

/* Reads on to the answer that has the sandbox, which is printed only with --json. */
int cli_finish_change(struct dialogue *remote, const struct arguments *arguments, struct error *err)
	must_check;
