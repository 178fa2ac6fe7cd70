#include "supervisor/cli/cli.h"

int cli_approval_list(const struct arguments *arguments, struct error *err)
{
	(void)arguments, (void)err;
	return fail(err, ERR_UNAVAILABLE, "this is being built");
}

int cli_approval_allow(const struct arguments *arguments, struct error *err)
{
	(void)arguments, (void)err;
	return fail(err, ERR_UNAVAILABLE, "this is being built");
}

int cli_approval_deny(const struct arguments *arguments, struct error *err)
{
	(void)arguments, (void)err;
	return fail(err, ERR_UNAVAILABLE, "this is being built");
}
