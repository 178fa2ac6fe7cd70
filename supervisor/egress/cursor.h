/*
 * The one way in which the broker reads untrusted bytes. A read past the end gives zeroes or
 * nothing and marks the cursor for good, so a parser may check once, after a run of reads.
 */
#pragma once

#include "common/base.h"

struct cursor {
	const uint8_t *at;
	size_t left;
	bool failed;
};

/* Splits off the next `size` bytes. If there are fewer, both cursors are empty and failed. */
static inline struct cursor cursor_take(struct cursor *from, size_t size)
{
	struct cursor part = { from->at, size };

	if (from->failed || size > from->left) {
		*from = (struct cursor){ from->at, 0, true };
		return *from;
	}
	from->at += size;
	from->left -= size;
	return part;
}

static inline void cursor_copy(struct cursor *from, void *to, size_t size)
{
	struct cursor part = cursor_take(from, size);

	if (part.failed)
		memset(to, 0, size);
	else
		memcpy(to, part.at, size);
}

/* Big-endian, of one to four bytes. */
static inline uint32_t cursor_number(struct cursor *from, size_t width)
{
	struct cursor part = cursor_take(from, width);
	uint32_t value = 0;

	for (size_t i = 0; i < part.left; i++)
		value = value << 8 | part.at[i];
	return value;
}

/* A length of `width` bytes, then that many bytes. */
static inline struct cursor cursor_vector(struct cursor *from, size_t width)
{
	return cursor_take(from, cursor_number(from, width));
}

/* As many bytes as pass the test, which may be none. */
static inline struct cursor cursor_span(struct cursor *from, bool (*passes)(uint8_t byte))
{
	size_t size = 0;

	while (size < from->left && passes(from->at[size]))
		size++;
	return cursor_take(from, size);
}

/* Splits off a line, without its LF. Returns false if it ran to the end and found none. */
static inline bool cursor_line(struct cursor *from, struct cursor *ret)
{
	const uint8_t *end = from->left ? memchr(from->at, '\n', from->left) : NULL;

	*ret = cursor_take(from, end ? (size_t)(end - from->at) : from->left);
	cursor_take(from, end ? 1 : 0);
	return end;
}

/* Steps over `text` if it comes next. */
static inline bool cursor_skip(struct cursor *from, const char *text)
{
	size_t size = strlen(text);

	if (size > from->left || memcmp(from->at, text, size) != 0)
		return false;
	cursor_take(from, size);
	return true;
}

/* Whether every read succeeded, and nothing is left over. */
static inline bool cursor_finished(const struct cursor *cursor)
{
	return !cursor->failed && cursor->left == 0;
}

/* For the replies. Returns the place after the number. */
static inline uint8_t *cursor_put16(uint8_t *to, uint16_t value)
{
	to[0] = value >> 8;
	to[1] = value & 0xff;
	return to + 2;
}
