#include "supervisor/cli/calls/remote.h"

#include "supervisor/cli/progress.h"

/* An empty one, as a failed `cubby token create` leaves, must be refused and not passed over. */
char *remote_token(void)
{
	char *token = getenv(TOKEN_VARIABLE);

	return token && !*token ? "empty" : token;
}

Call remote_call(const struct arguments *arguments, Call__OperationCase operation)
{
	static Nothing nothing = NOTHING__INIT;
	Call call = CALL__INIT;

	call.tenant = arguments_value(arguments, OPTION_TENANT, "");
	call.token = remote_token() ?: "";
	call.agent = arguments_value(arguments, OPTION_AGENT, "");
	call.sandbox = arguments->operands.count > 0 ? arguments->operands.list[0] : "";
	call.operation_case = operation;
	call.inspect = &nothing;
	return call;
}

Call remote_tenant_call(const struct arguments *arguments, Call__OperationCase operation)
{
	Call call = remote_call(arguments, operation);

	call.sandbox = "";
	return call;
}

void remote_show(const Answer *answer)
{
	if (answer && *answer->notice)
		progress_notice(answer->notice);
	if (!answer || !answer->more)
		progress_clear();
	else if (answer->progress)
		progress_update(answer->progress->done, answer->progress->total);
}
