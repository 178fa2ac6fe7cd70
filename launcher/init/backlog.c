#include "launcher/init/backlog.h"

#include <sys/mman.h>
#include <sys/param.h>

#define WORD 64

struct backlog_ring {
	uint8_t bytes[BACKLOG_SIZE];
	uint64_t is_error[BACKLOG_SIZE / WORD];
};

/* Only pages that output reaches take memory, and no spare inherits them. */
int backlog_open(struct backlog *backlog)
{
	void *ring = mmap(NULL, sizeof *backlog->ring, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (ring == MAP_FAILED)
		return -1;
	(void)madvise(ring, sizeof *backlog->ring, MADV_DONTFORK);
	*backlog = (struct backlog){ ring };
	return 0;
}

void backlog_done(struct backlog *backlog)
{
	if (backlog->ring)
		(void)munmap(backlog->ring, sizeof *backlog->ring);
	*backlog = (struct backlog){ 0 };
}

size_t backlog_room(const struct backlog *backlog, uint64_t keep)
{
	uint64_t kept = keep < backlog->end ? backlog->end - keep : 0;

	return BACKLOG_SIZE - MAX(backlog->end % BACKLOG_SIZE, MIN(kept, BACKLOG_SIZE));
}

uint8_t *backlog_next(const struct backlog *backlog)
{
	return backlog->ring->bytes + backlog->end % BACKLOG_SIZE;
}

void backlog_add(struct backlog *backlog, size_t size, bool is_error)
{
	while (size > 0) {
		size_t at = backlog->end % BACKLOG_SIZE, count = MIN(WORD - at % WORD, size);
		uint64_t mask = UINT64_MAX >> (WORD - count) << at % WORD;
		uint64_t *word = &backlog->ring->is_error[at / WORD];

		*word = is_error ? *word | mask : *word & ~mask;
		backlog->end += count;
		size -= count;
	}
}

/* Where the other stream next has a byte, or `stop`. */
static size_t end_of_run(const uint64_t *bits, size_t at, size_t stop, bool is_error)
{
	for (; at < stop; at += WORD - at % WORD) {
		uint64_t others = (is_error ? ~bits[at / WORD] : bits[at / WORD]) >> at % WORD;

		if (others)
			return MIN(stop, at + (size_t)__builtin_ctzll(others));
	}
	return stop;
}

bool backlog_piece(const struct backlog *backlog, uint64_t from, uint64_t until, Output *ret)
{
	size_t at, stop;

	from = MAX(from, backlog->end - MIN(backlog->end, BACKLOG_SIZE));
	until = MIN(until, backlog->end);
	if (from >= until)
		return false;
	at = from % BACKLOG_SIZE;
	stop = MIN(at + MIN(until - from, BACKLOG_PIECE), BACKLOG_SIZE);
	output__init(ret);
	ret->offset = from;
	ret->is_error = (backlog->ring->is_error[at / WORD] >> at % WORD & 1) != 0;
	ret->data.data = backlog->ring->bytes + at;
	ret->data.len = end_of_run(backlog->ring->is_error, at, stop, ret->is_error) - at;
	return true;
}
