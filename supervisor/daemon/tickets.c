#include "supervisor/daemon/calls.h"

int call_redeem(struct call *call, struct error *err)
{
	(void)call;
	return fail(err, ERR_UNAVAILABLE, "not built yet");
}
