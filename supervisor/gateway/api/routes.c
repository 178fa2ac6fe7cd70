#include "supervisor/gateway/site.h"

int api_serve(struct exchange *exchange, struct error *err)
{
	(void)exchange, (void)err;
	return fail(err, ERR_UNAVAILABLE, "this is being built");
}
