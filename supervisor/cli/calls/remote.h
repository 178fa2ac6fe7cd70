/* The command line's calls to cubbyd. */
#pragma once

#include "supervisor/cli/cli.h"
#include "supervisor/dialogue.h"

/* Shows notices and progress. */
void remote_show(const Answer *answer);
#define REMOTE_INIT DIALOGUE_INIT(remote_show)

/* $CUBBY_TOKEN, or NULL. While it is set, nothing may be done with the user's own rights. */
char *remote_token(void);

/* A call with --tenant, --agent, and the first operand as its sandbox. Its operation is Nothing. */
Call remote_call(const struct arguments *arguments, Call__OperationCase operation);

/* The same, where the first operand is no sandbox. */
Call remote_tenant_call(const struct arguments *arguments, Call__OperationCase operation);
