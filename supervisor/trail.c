#include "supervisor/trail.h"

#include "common/text.h"
#include "proto/frame.h"

#define MAX_ENTRY MIB

/* A power cut can leave zeroes, which read as empty frames, or a torn frame. */
AuditRecord *trail_next(FILE *log)
{
	uint8_t header[FRAME_HEADER];
	size_t unused;

	while ((unused = fread(header, 1, sizeof header, log)) == sizeof header) {
		size_t size = frame_length(header);
		auto_free uint8_t *packed = NULL;
		AuditRecord *record;

		if (size == 0)
			continue;
		if (size <= MAX_ENTRY) {
			packed = malloc(size);
			unused += packed ? fread(packed, 1, size, log) : 0;
			if (unused < sizeof header + size)
				break;
		}
		record = packed ? audit_record__unpack(NULL, size, packed) : NULL;
		if (record)
			return record;
		text_say("a damaged part of the audit trail was passed over");
		if (!packed)
			(void)fseeko(log, 0, SEEK_END);
	}
	(void)fseeko(log, -(off_t)unused, SEEK_CUR);
	return NULL;
}
