/* The envelopes of the Connect protocol: a byte of flags, a 32-bit big-endian length, a message. */
#pragma once

#include "supervisor/gateway/api/api.h"

#define ENVELOPE_HEADER 5
#define ENVELOPE_TYPE "application/connect+json"

enum envelope_flags { ENVELOPE_MESSAGE = 0, ENVELOPE_LAST = 2 };

struct envelope_reader {
	struct api_source source;
	const char *piece; /* What is left of the source's latest. */
	size_t piece_size;
};

/* Reads a header. Returns 1, or 0 if the source has ended between envelopes. */
int envelope_next(struct envelope_reader *reader, size_t max_size, size_t *ret_size,
		  struct error *err) must_check;

/* Reads the message that follows it. The source is not read past its end. */
int envelope_read(struct envelope_reader *reader, void *message, size_t size, struct error *err)
	must_check;

void envelope_write_header(char header[ENVELOPE_HEADER], enum envelope_flags flags, size_t size);
