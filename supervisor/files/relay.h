/*
 * A ring of blocks that a second thread fills or empties, so that compression overlaps with work on
 * files. Where no thread can be had, the caller does that work itself, one block at a time.
 */
#pragma once

#include "common/error.h"

#define RELAY_BLOCKS 8
#define BLOCK_CAPACITY (128 * KIB)

struct block {
	size_t size;
	bool last;	   /* When writing: nothing follows. */
	uint64_t position; /* When reading: how much of the input it took to get here. */
	uint8_t data[BLOCK_CAPACITY];
};

typedef int relay_work(void *context, struct block *block, struct error *err);

enum relay_kind {
	RELAY_INLINE,
	RELAY_READ_AHEAD,
	RELAY_WRITE_BEHIND,
};

struct relay;

/* NULL if there is no memory. */
struct relay *relay_new(enum relay_kind kind, relay_work *work, void *context) must_check;

/* The block that the caller may use until the next relay_pass(). It is empty at first. */
struct block *relay_block(struct relay *relay);

/* Gives that block to the work, and takes the oldest that the work is done with. */
int relay_pass(struct relay *relay, struct error *err) must_check;

/* Waits for all the work that has been passed. Only relay_free() may follow. */
int relay_drain(struct relay *relay, struct error *err) must_check;

void relay_free(struct relay *relay);
