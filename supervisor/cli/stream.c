#include "supervisor/cli/stream.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#define COPY_STEP (256 * KIB)

/* After a call on fd failed: returns whether it is worth trying again. */
static bool retry(int fd, short event)
{
	struct pollfd ready = { fd, event };

	if (errno == EAGAIN)
		(void)poll(&ready, 1, -1);
	return errno == EAGAIN || errno == EINTR;
}

static ssize_t read_some(int fd, void *data, size_t size)
{
	ssize_t n;

	while ((n = read(fd, data, size)) < 0 && retry(fd, POLLIN))
		continue;
	return n;
}

ssize_t stream_read(int fd, void *data, size_t size)
{
	size_t done = 0;
	ssize_t n = 0;

	while (done < size && (n = read_some(fd, (char *)data + done, size - done)) > 0)
		done += (size_t)n;
	return n < 0 ? -1 : (ssize_t)done;
}

int stream_write(int fd, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t n = write(fd, (const char *)data + done, size - done);

		if (n < 0 && !retry(fd, POLLOUT))
			return -1;
		if (n > 0)
			done += (size_t)n;
	}
	return 0;
}

static bool is_regular(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
}

static int splice_all(int from, int to, bool from_file)
{
	ssize_t n;

	do
		n = splice(from, NULL, to, NULL, COPY_STEP, 0);
	while (n > 0 || (n < 0 && (from_file ? retry(to, POLLOUT) : retry(from, POLLIN))));
	return (int)n;
}

int stream_copy(int from, int to)
{
	bool from_file = is_regular(from);
	auto_free char *buffer = NULL;
	ssize_t n;

	if (from_file || is_regular(to)) {
		n = splice_all(from, to, from_file);
		/* Some files cannot be spliced: one that is open for appending, say. */
		if (n == 0 || errno != EINVAL)
			return (int)n;
	}
	buffer = malloc(COPY_STEP);
	if (!buffer)
		return -1;
	while ((n = read_some(from, buffer, COPY_STEP)) > 0)
		if (stream_write(to, buffer, (size_t)n) < 0)
			return -1;
	return (int)n;
}
