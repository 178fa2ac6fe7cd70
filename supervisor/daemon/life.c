#include "supervisor/daemon/calls.h"

int life_rouse(struct call *call, struct error *err)
{
	(void)call, (void)err;
	return 0;
}
