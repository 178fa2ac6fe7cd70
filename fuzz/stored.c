/* The end of a snapshot's or a named workspace's file, as a failing disk might leave it. */
#include "policy/stored.h"

#include "common/fs.h"

#include <assert.h>
#include <endian.h>
#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_close int fd = memfd_create("stored", MFD_CLOEXEC);
	struct stored_footer footer;
	Stored *stored;

	/* An odd size puts an image's worth of zeros before it. */
	if (lseek(fd, size % 2 ? (off_t)STORED_TRAILER : 0, SEEK_SET) < 0 ||
	    fs_write_all(fd, data, size) < 0)
		abort();
	stored = stored_read(fd, &footer);
	/* Any other cause would keep the file from being listed or removed. */
	assert(stored || errno == EBADMSG);
	if (stored) {
		assert(le32toh(footer.size) <= STORED_MAX_MESSAGE);
		assert(size < sizeof footer ||
		       memcmp(&footer, data + size - sizeof footer, sizeof footer) == 0);
		stored__free_unpacked(stored, NULL);
	}
	return 0;
}
