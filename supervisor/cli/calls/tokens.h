/* Making a token, for `cubby token create` and `cubby console`. */
#pragma once

#include "supervisor/cli/calls/remote.h"

/* `wanted` comes with the defaults. A failure is CLI_MISUSE. */
int tokens_read_options(const struct arguments *arguments, TokenCall *wanted, struct error *err)
	must_check;

/* The token is then in the dialogue's answer. */
int tokens_create(const struct arguments *arguments, TokenCall *wanted, struct dialogue *remote,
		  struct error *err) must_check;
