/* From the options that describe a sandbox to the launcher's request for it. */
#pragma once

#include "supervisor/cli/cli.h"
#include "supervisor/sandbox/sandbox.h"

struct request {
	Create create;
	Loan loans[MAX_MOUNTS], *loan_list[MAX_MOUNTS];
	struct frame_fds folders;
	struct words variables; /* NAME=value */
};

/* Opens the folders to be mounted, with the caller's own rights. It rewrites the arguments. */
int request_prepare(struct request *ret, const struct arguments *arguments, struct error *err)
	must_check;
void request_done(struct request *request);
