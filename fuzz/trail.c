/* An audit log as a power cut may leave it. Reading ends, and can go on from where it ended. */
#include "supervisor/trail.h"

#include "proto/frame.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static size_t count_records(const uint8_t *data, size_t size, off_t *position)
{
	FILE *log = fmemopen((void *)data, size, "r");
	size_t count = 0;

	if (!log || fseeko(log, *position, SEEK_SET) < 0)
		abort();
	for (AuditRecord *record; (record = trail_next(log)); count++)
		frame_message_free(&record);
	assert(ftello(log) >= *position && ftello(log) <= (off_t)size);
	*position = ftello(log);
	(void)fclose(log);
	return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	off_t end = 0, middle = 0;
	size_t whole, parts;

	if (size < 2)
		return 0;
	whole = count_records(data, size, &end);
	assert(count_records(data, size, &end) == 0);
	/* As if half had been written. Past a length that is absurd, no frame can be found. */
	parts = count_records(data, size / 2, &middle);
	if (middle < (off_t)size / 2)
		assert(parts + count_records(data, size, &middle) == whole && middle == end);
	return 0;
}
