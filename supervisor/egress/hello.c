#include "supervisor/egress/hello.h"

enum record_type { CHANGE_CIPHER = 0x14, ALERT, HANDSHAKE, APPLICATION_DATA };

#define MAX_RECORD (16 * KIB)
#define CLIENT_HELLO 1
#define WARNING 1
#define SERVER_NAME 0 /* The extension. */
#define HOST_NAME 0   /* The one kind of entry in it. */

static bool is_record_type(uint32_t type)
{
	return type >= CHANGE_CIPHER && type <= APPLICATION_DATA;
}

/*
 * Whether this is TLS: PARTIAL if so. Servers hardly look at the first record's version, and some
 * pass over a warning or an empty record. But protocols that begin with a little-endian length,
 * such as MySQL's and MongoDB's, can begin like a record, so an odd version needs more evidence.
 */
static enum greeting recognise(struct cursor bytes)
{
	const uint32_t type = cursor_number(&bytes, 1), major = cursor_number(&bytes, 1);
	const uint32_t minor = cursor_number(&bytes, 1), length = cursor_number(&bytes, 2);
	const uint32_t first = cursor_number(&bytes, 1);
	const bool hello = first == CLIENT_HELLO && (type == HANDSHAKE || (major == 3 && !minor));
	const bool warning = first == WARNING && type == ALERT && length == 2;
	const bool empty = major == 3 && length == 0 && is_record_type(first);

	if (!is_record_type(type) || major >= 0x10)
		return GREETING_OTHER;
	if (major == 3 && minor >= 1 && minor <= 4)
		return GREETING_PARTIAL;
	if (!bytes.failed && !hello && !warning && !empty)
		return GREETING_OTHER;

	/* In TLS these hold a length or part of the next record's header. MongoDB has zeroes. */
	if (cursor_number(&bytes, 3) != 0)
		return GREETING_PARTIAL;
	return bytes.failed ? GREETING_POSSIBLE : GREETING_OTHER;
}

/* Servers still take a hello in SSL 2's framing, which has no room for a name. */
static enum greeting read_ssl2(struct cursor bytes)
{
	cursor_take(&bytes, 2);
	const uint32_t type = cursor_number(&bytes, 1), version = cursor_number(&bytes, 2);

	if (bytes.failed)
		return GREETING_UNLIKELY;
	if (type == CLIENT_HELLO && version >= 0x300 && version <= 0x304)
		return GREETING_NAMELESS;
	return GREETING_OTHER;
}

static bool read_server_name(struct cursor extension, struct host *ret)
{
	struct cursor list = cursor_vector(&extension, 2);
	const uint32_t kind = cursor_number(&list, 1);
	const struct cursor name = cursor_vector(&list, 2);

	if (!cursor_finished(&extension) || !cursor_finished(&list) || kind != HOST_NAME)
		return false;
	*ret = (struct host){ 0 };
	return address_parse((const char *)name.at, name.left, &ret->address) ||
	       name_parse((const char *)name.at, name.left, ret->name);
}

static enum greeting read_body(struct cursor body, struct host *ret)
{
	enum greeting greeting = GREETING_NAMELESS;

	cursor_take(&body, 2 + 32); /* Version and random. */
	cursor_vector(&body, 1);    /* Session. */
	cursor_vector(&body, 2);    /* Ciphers. */
	cursor_vector(&body, 1);    /* Compression. */
	if (cursor_finished(&body))
		return GREETING_NAMELESS;

	struct cursor extensions = cursor_vector(&body, 2);

	while (extensions.left) {
		const uint32_t type = cursor_number(&extensions, 2);
		const struct cursor extension = cursor_vector(&extensions, 2);

		if (type != SERVER_NAME)
			continue;
		if (greeting == GREETING_NAMED || !read_server_name(extension, ret))
			return GREETING_MALFORMED;
		greeting = GREETING_NAMED;
	}
	return cursor_finished(&body) && !extensions.failed ? greeting : GREETING_MALFORMED;
}

/* Not inlined, so that only TLS connections touch this much stack. */
__attribute__((noinline)) static enum greeting read_records(struct cursor bytes, struct host *ret)
{
	uint8_t joined[GREETING_MAX];
	size_t size = 0;

	for (;;) {
		const uint32_t type = cursor_number(&bytes, 1);

		cursor_take(&bytes, 2);
		const uint32_t length = cursor_number(&bytes, 2);

		if (bytes.failed)
			return GREETING_PARTIAL;
		if (type != HANDSHAKE || length == 0 || length > MAX_RECORD ||
		    length > sizeof joined - size)
			return GREETING_MALFORMED;
		if (length > bytes.left)
			return GREETING_PARTIAL;
		cursor_copy(&bytes, joined + size, length);
		size += length;

		struct cursor message = { joined, size };
		const uint32_t kind = cursor_number(&message, 1);
		const uint32_t body_size = cursor_number(&message, 3);

		if (kind != CLIENT_HELLO || body_size > GREETING_MAX || message.left > body_size)
			return GREETING_MALFORMED;
		if (!message.failed && message.left == body_size)
			return read_body(message, ret);
	}
}

enum greeting hello_read(struct cursor bytes, struct host *ret)
{
	struct cursor first = bytes;

	if (cursor_number(&first, 1) & 0x80)
		return read_ssl2(bytes);

	const enum greeting greeting = recognise(bytes);

	return greeting == GREETING_PARTIAL ? read_records(bytes, ret) : greeting;
}
