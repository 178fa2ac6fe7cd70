#include "supervisor/files/input.h"

#define START_SIZE 512

static ssize_t read_more(struct input *input, struct error *err)
{
	uint8_t *end = input->buffer + input->available;
	size_t room = sizeof input->buffer - input->available;
	ssize_t n;

	do {
		if (!input->seekable && job_await(input->job, input->fd, POLLIN, err) < 0)
			return -1;
		n = input->seekable ? pread(input->fd, end, room, (off_t)input->position)
				    : read(input->fd, end, room);
	} while (n < 0 && (errno == EINTR || errno == EAGAIN));
	if (n < 0)
		return fail(err, ERR_INVALID_ARGUMENT, "cannot read the archive: %m");
	input->next = input->buffer;
	input->available += (size_t)n;
	input->position += (uint64_t)n;
	return n;
}

int input_start(struct input *input, const struct job *job, int fd, struct error *err)
{
	/* Not fstat(), which FUSE refuses to all but the user who mounted it. */
	off_t size = lseek(fd, 0, SEEK_END);
	ssize_t n = 1;

	input->job = job;
	input->fd = fd;
	input->seekable = size >= 0;
	input->size = size >= 0 ? (uint64_t)size : 0;
	input_seek(input, 0);
	while (n > 0 && input->available < START_SIZE)
		n = read_more(input, err);
	return n < 0 ? -1 : 0;
}

void input_seek(struct input *input, uint64_t position)
{
	input->position = position;
	input->available = 0;
}

int input_fill(struct input *input, struct error *err)
{
	return input->available == 0 && read_more(input, err) < 0 ? -1 : 0;
}

ssize_t input_take(struct input *input, const void **ret_data, struct error *err)
{
	size_t size;

	if (input_fill(input, err) < 0)
		return -1;
	*ret_data = input->next;
	size = input->available;
	input->available = 0;
	return (ssize_t)size;
}

bool input_has(const struct input *input, size_t offset, const char *magic)
{
	size_t length = strlen(magic);

	return input->available >= offset + length &&
	       memcmp(input->next + offset, magic, length) == 0;
}
