#include "supervisor/files/content.h"

#include <sys/param.h>

static int read_piece(struct content *content, struct piece *ret, struct error *err)
{
	uint8_t *buffer = content->job->buffer;
	size_t wanted = MIN(CONTENT_BUFFER, content->size - content->offset);
	ssize_t n = pread(content->fd, buffer, wanted, (off_t)content->offset);

	if (n < 0)
		return entry_fail(err, "read", content->path);
	if (n == 0)
		return fail(err, ERR_UNAVAILABLE, QUOTED " shrank while it was read; try again",
			    content->path);
	*ret = (struct piece){ buffer, (size_t)n, content->offset };
	content->offset += (uint64_t)n;
	content->job->done += (uint64_t)n;
	return job_tick(content->job, err) < 0 ? -1 : 1;
}

int content_next(struct content *content, struct piece *ret, struct error *err)
{
	if (content->offset < content->size)
		return read_piece(content, ret, err);
	if (content->put_back.size > 0) {
		*ret = content->put_back;
		content->put_back.size = 0;
		return 1;
	}
	return content->rest ? reader_piece(content->rest, ret, err) : 0;
}

static bool file_holds(int fd, const struct piece *piece)
{
	uint8_t buffer[64 * KIB];

	for (size_t done = 0; done < piece->size;) {
		ssize_t n = pread(fd, buffer, MIN(sizeof buffer, piece->size - done),
				  (off_t)(piece->offset + done));

		if (n <= 0 || memcmp(buffer, (const uint8_t *)piece->data + done, (size_t)n) != 0)
			return false;
		done += (size_t)n;
	}
	return true;
}

int content_equals(struct content *content, int fd, struct error *err)
{
	struct piece piece;
	int more;

	do
		more = content_next(content, &piece, err);
	while (more > 0 && file_holds(fd, &piece));
	if (more <= 0)
		return more < 0 ? -1 : 1;
	content->offset = 0;
	if (content->rest) {
		content->fd = fd;
		content->size = piece.offset;
		content->put_back = piece;
	}
	return 0;
}
