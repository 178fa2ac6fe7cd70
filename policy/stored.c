#include "policy/stored.h"

#include <endian.h>

Stored *stored_read(int fd, struct stored_footer *ret_footer)
{
	off_t end = lseek(fd, -(off_t)sizeof *ret_footer, SEEK_END);
	auto_free uint8_t *packed = NULL;
	size_t size;

	errno = EBADMSG;
	if (end < 0 || pread(fd, ret_footer, sizeof *ret_footer, end) != sizeof *ret_footer)
		return NULL;
	size = le32toh(ret_footer->size);
	if (size == 0 || size > STORED_MAX_MESSAGE || (off_t)size > end)
		return NULL;
	packed = malloc(size);
	return packed && pread(fd, packed, size, end - (off_t)size) == (ssize_t)size
		       ? stored__unpack(NULL, size, packed)
		       : NULL;
}
