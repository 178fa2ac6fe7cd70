#include "supervisor/daemon/calls.h"

int call_pass(struct call *call, struct error *err)
{
	(void)call, (void)err;
	return fail(err, ERR_INVALID_ARGUMENT, "this daemon does not know that operation");
}
