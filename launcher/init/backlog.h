/* The last of a command's output, and for each byte of it the stream that it came on. */
#pragma once

#include "common/base.h"
#include "proto/command.pb-c.h"

#define BACKLOG_SIZE MIB
#define BACKLOG_PIECE (32 * KIB)
#define BACKLOG_KEEP_NONE UINT64_MAX

struct backlog {
	struct backlog_ring *ring; /* A backlog that was never opened is empty. */
	uint64_t end;		   /* How much has ever been added. */
};

int backlog_open(struct backlog *backlog) must_check;
void backlog_done(struct backlog *backlog);

/* How much fits at backlog_next(), without overwriting anything from the offset `keep` on. */
size_t backlog_room(const struct backlog *backlog, uint64_t keep);
uint8_t *backlog_next(const struct backlog *backlog);
void backlog_add(struct backlog *backlog, size_t size, bool is_error);

/* The first retained bytes between two offsets, all of one stream. False if there are none. */
bool backlog_piece(const struct backlog *backlog, uint64_t from, uint64_t until, Output *ret);
