#include "supervisor/egress/tunnel.h"

#include <ctype.h>

#define STATUS_AT (sizeof "HTTP/1.1 " - 1)

size_t tunnel_reply_size(const uint8_t *bytes, size_t size, int *ret_status)
{
	const uint8_t *status = bytes + (size > STATUS_AT ? STATUS_AT : 0);
	size_t end = 0;

	for (size_t i = 2; i < size && end == 0; i++)
		if (bytes[i] == '\n' &&
		    (bytes[i - 1] == '\n' || (bytes[i - 1] == '\r' && bytes[i - 2] == '\n')))
			end = i + 1;
	*ret_status = 0;
	if (end > STATUS_AT + 3 && memcmp(bytes, "HTTP/1.", 7) == 0 && status[-1] == ' ' &&
	    isdigit(status[0]) && isdigit(status[1]) && isdigit(status[2]) && isspace(status[3]))
		*ret_status = (status[0] - '0') * 100 + (status[1] - '0') * 10 + status[2] - '0';
	return end;
}
