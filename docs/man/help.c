/*
 * Prints every command's --help, for the manual pages. It is built for the machine that builds,
 * where the programs themselves may not run.
 */
#include "supervisor/gateway/mcp/usage.h"

#include <stdio.h>

int main(void)
{
	for (const struct cli_command *command = cli_commands; command->name; command++)
		arguments_help(command);
	arguments_help(&mcp_command);
#include "programs.inc"
	return fflush(stdout) != 0 || ferror(stdout);
}
