/* Reading only what has been written, in whole blocks, so that direct I/O can do it. */
#include "supervisor/backup/backup.h"

#include <sys/mman.h>
#include <sys/param.h>

#define BLOCK 4096
#define PIECE (4 * MIB)

bool extent_next(int fd, off_t size, struct extent *extent)
{
	off_t start = extent->end < size ? lseek(fd, extent->end, SEEK_DATA) : size, end;

	if (start >= size || (start < 0 && errno == ENXIO))
		return false;
	end = step_must(start < 0 ? -1 : lseek(fd, start, SEEK_HOLE), "read the state");
	start -= start % BLOCK;
	/* Never empty, though a volume that is put to rest can lose the block meanwhile. */
	*extent = (struct extent){ start, MIN(roundup(MAX(end, start + 1), BLOCK), size) };
	return true;
}

const void *extent_read(int fd, struct extent *extent, size_t *ret_size)
{
	static void *piece;
	const size_t size = MIN((size_t)(extent->end - extent->start), PIECE);

	if (!piece) {
		if (!(piece = aligned_alloc(PIECE, PIECE)))
			arena_exhausted();
		(void)madvise(piece, PIECE, MADV_HUGEPAGE);
	}
	errno = EIO;
	if (pread(fd, piece, roundup(size, BLOCK), extent->start) < (ssize_t)size)
		step_must(-1, "read the state");
	extent->start += (off_t)size;
	*ret_size = size;
	return piece;
}
