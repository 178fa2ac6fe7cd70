#include "supervisor/gateway/e2b/envelope.h"

#include <arpa/inet.h>
#include <sys/param.h>

/* Returns 0 at the source's end. */
static ssize_t refill(struct envelope_reader *reader, struct error *err)
{
	ssize_t n = (ssize_t)reader->piece_size;

	if (n == 0 && (n = reader->source.read(reader->source.context, &reader->piece, err)) > 0)
		reader->piece_size = (size_t)n;
	return n;
}

int envelope_read(struct envelope_reader *reader, void *message, size_t size, struct error *err)
{
	while (size > 0) {
		const ssize_t available = refill(reader, err);
		const size_t n = MIN(size, reader->piece_size);

		if (available < 0)
			return -1;
		if (available == 0)
			return fail(err, ERR_INVALID_ARGUMENT, "the body ends inside an envelope");
		message = mempcpy(message, reader->piece, n);
		reader->piece += n;
		reader->piece_size -= n;
		size -= n;
	}
	return 0;
}

int envelope_next(struct envelope_reader *reader, size_t max_size, size_t *ret_size,
		  struct error *err)
{
	const ssize_t available = refill(reader, err);
	uint8_t header[ENVELOPE_HEADER];

	if (available <= 0)
		return (int)available;
	if (envelope_read(reader, header, sizeof header, err) < 0)
		return -1;
	if (header[0] != ENVELOPE_MESSAGE)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "an envelope has the flags %#x; send plain ones, uncompressed",
			    header[0]);
	*ret_size = frame_length(header + 1);
	if (*ret_size > max_size)
		return fail(err, ERR_TRANSFER_TOO_LARGE,
			    "a message takes at most %zu KiB; send less at a time", max_size / KIB);
	return 1;
}

void envelope_write_header(char header[ENVELOPE_HEADER], enum envelope_flags flags, size_t size)
{
	const uint32_t length = htonl((uint32_t)size);

	header[0] = (char)flags;
	memcpy(header + 1, &length, sizeof length);
}
