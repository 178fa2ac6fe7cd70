/* The command line of `cubby mcp`. The manual page is made from it too. */
#pragma once

#include "supervisor/cli/cli.h"
#include "supervisor/dialogue.h"

static const struct cli_command mcp_command = {
	.name = "mcp",
	.operands = "",
	.options = TAKES(TEMPLATE) | TAKES(SANDBOX) | TAKES(AGENT) | TAKES(TENANT),
	.summary = "Serve sandboxes to a model, by MCP on the standard streams",
	.details = "With --sandbox the model has only that one. With --agent it has only that\n"
		   "agent's own, which is made from --template when it is first used.\n"
		   "It acts as you, or as the token in $" TOKEN_VARIABLE ".\n",
};
