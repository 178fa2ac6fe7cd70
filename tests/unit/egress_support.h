/* For the tests of the broker's parsers: messages built by hand. */
#pragma once

#include "policy/addresses.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

/* A string literal's bytes and their number, NULs included. */
#define BYTES(literal) literal, sizeof(literal) - 1

struct message {
	size_t size;
	uint8_t bytes[80 * KIB];
};

static inline void add(struct message *message, const void *bytes, size_t size)
{
	assert_true(size <= sizeof message->bytes - message->size);
	memcpy(message->bytes + message->size, bytes, size);
	message->size += size;
}

static inline void add_text(struct message *message, const char *text)
{
	add(message, text, strlen(text));
}

static inline void add_repeated(struct message *message, uint8_t byte, size_t count)
{
	while (count--)
		add(message, &byte, 1);
}

static inline void add_number(struct message *message, size_t value, int width)
{
	while (width--)
		add_repeated(message, value >> 8 * width & 0xff, 1);
}

/* A copy with no room after it, so that the sanitizer sees any read past the end. */
static inline uint8_t *exact_copy(const void *bytes, size_t size)
{
	return memcpy(malloc(size ? size : 1), bytes, size);
}

static inline struct address address_of(const char *text)
{
	struct address address;

	assert_true(address_parse(text, strlen(text), &address));
	return address;
}

static inline void assert_address(const struct address *address, const char *expected)
{
	char text[ADDRESS_TEXT];

	assert_string_equal(address_format(address, text), expected);
}
