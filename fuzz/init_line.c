/* A link's bytes give a lane the same requests however they arrive. The first byte is the stride.
 */
#include "launcher/init/line.h"

#include <assert.h>
#include <sys/socket.h>

#define MAX_BYTES (4 * KIB)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Returns a sum over the requests and the error that ended them. */
static size_t digest(const uint8_t *data, size_t size, size_t stride)
{
	struct line line = { 0 };
	size_t sum = 0;
	int ends[2], cause = EAGAIN;

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
		abort();
	line.fd = ends[0];
	for (size_t at = 0; at < size && cause == EAGAIN; at += stride) {
		if (write(ends[1], data + at, MIN(stride, size - at)) < 0)
			abort();
		for (InitRequest *request; (request = line_receive(&line));) {
			sum = sum * 31 + init_request__get_packed_size(request) + 1;
			frame_message_free(&request);
		}
		cause = errno;
	}
	assert(cause == EAGAIN || cause == EMSGSIZE || cause == EBADMSG);
	line_close(&line);
	close_owned(&ends[1]);
	return sum * 31 + (size_t)cause;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size > 1 && size <= MAX_BYTES)
		assert(digest(data + 1, size - 1, data[0] + 1U) ==
		       digest(data + 1, size - 1, size));
	return 0;
}
