#include "supervisor/daemon/calls.h"

int tools_admit(struct call *call, struct error *err)
{
	(void)call, (void)err;
	return 0;
}
