/* A proxy's reply to CONNECT: its head ends at the first blank line, however it arrives. */
#include "supervisor/egress/tunnel.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int status = -1, again = -1;
	size_t head = tunnel_reply_size(data, size, &status);

	assert(head <= size && status >= 0 && status <= 999);
	assert(status == 0 || (head > 0 && memcmp(data, "HTTP/1.", 7) == 0));
	if (head > 0) {
		assert(tunnel_reply_size(data, head, &again) == head && again == status);
		assert(tunnel_reply_size(data, head - 1, &again) == 0 && again == 0);
	}
	return 0;
}
