/* Having cubbyd make a sandbox. */
#pragma once

#include "supervisor/cli/calls/remote.h"
#include "supervisor/cli/request.h"
#include "supervisor/sandbox/transfer.h"

/*
 * Leaves the sandbox in remote->answer. `source` may be NULL. A transient one lasts for as long as
 * that connection.
 */
int cli_create_sandbox(struct dialogue *remote, const struct arguments *arguments,
		       struct request *request, struct source *source, bool transient,
		       struct error *err) must_check;
