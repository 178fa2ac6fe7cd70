#include "supervisor/cli/cli.h"

int cli_forward(const struct arguments *arguments, struct error *err)
{
	(void)arguments, (void)err;
	return fail(err, ERR_UNAVAILABLE, "this is being built");
}
