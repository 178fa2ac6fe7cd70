/* Undoes a tar's compression: gzip, zstd, xz or bzip2, and no other. */
#pragma once

#include "supervisor/files/input.h"
#include "supervisor/files/relay.h"

struct decoder;

/* Tells the compression from the input's first bytes. *ret is NULL if there is none. */
int decoder_open(struct input *input, struct decoder **ret, struct error *err) must_check;

/* The next block, valid until the one after it, or NULL. An empty one is the checked end. */
const struct block *decoder_next(struct decoder *decoder, struct error *err) must_check;

void decoder_free(struct decoder *decoder);
