/* From the options that describe a sandbox to the launcher's request for it. */
#pragma once

#include "supervisor/cli/cli.h"
#include "supervisor/sandbox/sandbox.h"

struct request {
	Create create;
	Loan loans[MAX_MOUNTS], *loan_list[MAX_MOUNTS];
	NamedWorkspace workspaces[MAX_WORKSPACES], *workspace_list[MAX_WORKSPACES];
	struct frame_fds folders;
	struct words variables; /* NAME=value */
};

/* Each -e as NAME=value. This and the next rewrite the arguments, and may return CLI_MISUSE. */
int request_variables(const struct arguments *arguments, struct words *ret, struct error *err)
	must_check;

/* Opens the folders to be mounted, with the caller's own rights. It fills in no default template.
 */
int request_prepare(struct request *ret, const struct arguments *arguments, struct error *err)
	must_check;
void request_done(struct request *request);
#define auto_request __attribute__((cleanup(request_done)))
