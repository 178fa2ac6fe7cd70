#include "supervisor/cli/cli.h"

int cli_console(const struct arguments *arguments, struct error *err)
{
	(void)arguments;
	return fail(err, ERR_UNAVAILABLE, "not built yet");
}
