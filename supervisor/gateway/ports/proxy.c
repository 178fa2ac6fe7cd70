#include "supervisor/gateway/site.h"

int ports_serve(struct exchange *exchange, const char *origin, const char *sandbox, unsigned port,
		struct error *err)
{
	(void)exchange, (void)err;
	(void)origin, (void)sandbox, (void)port;
	return fail(err, ERR_UNAVAILABLE, "this is being built");
}
