#include "supervisor/daemon/calls.h"

int call_approvals(struct call *call, struct error *err)
{
	(void)call, (void)err;
	return fail(err, ERR_UNAVAILABLE, "this is being built");
}

int call_decide(struct call *call, struct error *err)
{
	(void)call, (void)err;
	return fail(err, ERR_UNAVAILABLE, "this is being built");
}
