#include "supervisor/egress/greeting.h"

#include "supervisor/egress/hello.h"
#include "supervisor/egress/request.h"

enum greeting greeting_read(const uint8_t *bytes, size_t size, struct host *ret)
{
	/* Bytes past the limit count for nothing, or the verdict would depend on how they came. */
	const struct cursor start = { bytes, size < GREETING_MAX ? size : GREETING_MAX };
	enum greeting greeting = size ? hello_read(start, ret) : GREETING_POSSIBLE;

	if (greeting == GREETING_OTHER)
		greeting = request_read(start, ret);
	if (size < GREETING_MAX || greeting >= GREETING_OTHER)
		return greeting;
	return greeting == GREETING_UNLIKELY ? GREETING_OTHER : GREETING_MALFORMED;
}
