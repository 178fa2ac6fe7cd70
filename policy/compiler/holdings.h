/* Going through what sandboxes and tenants hold, before taking away something that they may need.
 */
#pragma once

#include "common/error.h"
#include "proto/record.pb-c.h"

/* Returns a descriptor. No sandbox starts until that is closed. */
int holdings_hold(struct error *err) must_check;

enum standing {
	STANDING_OVER,	    /* It will never run again. */
	STANDING_UNCLAIMED, /* Warm, with no tenant yet. */
	STANDING_CLAIMED,
};

/* Only during a hold. The record is NULL if it is damaged, and may be of a sandbox that lives. */
typedef int record_visitor(void *context, const Record *record, enum standing standing,
			   struct error *err);
int holdings_visit_records(record_visitor *visit, void *context, struct error *err) must_check;

struct held_file {
	const char *folder, *name;
	int fd; /* Negative if it cannot be opened. */
};

typedef int file_visitor(void *context, const struct held_file *file, struct error *err);

/* Each PATH/NAME, and each PATH/TENANT/NAME. A folder that does not exist is empty. */
int holdings_visit_files(const char *path, file_visitor *visit, void *context, struct error *err)
	must_check;
int holdings_visit_tenants(const char *path, file_visitor *visit, void *context, struct error *err)
	must_check;

/* A file of one message, of at most 1 MiB. NULL if it is damaged. */
void *holdings_read(int fd, const ProtobufCMessageDescriptor *type);
