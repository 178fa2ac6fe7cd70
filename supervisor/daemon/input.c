#include "supervisor/daemon/calls.h"

int jobs_resolve_pid(struct call *call, struct error *err)
{
	(void)call, (void)err;
	return 0;
}

int call_input(struct call *call, struct error *err)
{
	(void)call, (void)err;
	return fail(err, ERR_INVALID_ARGUMENT, "this daemon does not know that operation");
}
