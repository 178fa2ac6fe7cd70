#include "supervisor/files/zipname.h"

#include "supervisor/files/charset.h"

#include <endian.h>
#include <isa-l/crc.h>
#include <stddef.h>
#include <sys/param.h>

#define FLAG_UTF8 0x0800
#define METHOD_DEFLATE 8
#define METHOD_LZMA 14

/* Little-endian, and followed by the name and then the extra fields. */
struct __attribute__((packed)) local_header {
	char magic[4];
	uint16_t version, flags, method, time, date;
	uint32_t crc, packed_size, size;
	uint16_t name_length, extra_length;
};

/* Little-endian too. `length` counts what follows it; the last three are of a Unicode path. */
struct __attribute__((packed)) extra_field {
	char id[2];
	uint16_t length;
	uint8_t version;
	uint32_t name_crc;
	char name[];
};

#define FIELD_HEAD offsetof(struct extra_field, version)

/* Whether this header, and then a link's content, take up exactly `size` bytes. */
static bool fits(const struct local_header *header, size_t size, size_t link_size)
{
	size_t length =
		sizeof *header + le16toh(header->name_length) + le16toh(header->extra_length);
	unsigned method = le16toh(header->method);

	/* A name may hold the magic too, but not the zero byte that a method has. */
	if (header->name_length == 0 || method > UINT8_MAX)
		return false;
	if (link_size > 0 && (method == METHOD_DEFLATE || method == METHOD_LZMA))
		return length < size; /* The compressed size may be recorded only elsewhere. */
	return length + link_size == size;
}

static const struct local_header *find_header(const uint8_t *bytes, size_t size, size_t link_size)
{
	for (size_t back = sizeof(struct local_header); back <= size; back++) {
		const struct local_header *header = (const void *)(bytes + size - back);

		if (memcmp(header->magic, "PK\3\4", 4) == 0 && fits(header, back, link_size))
			return header;
	}
	return NULL;
}

static const struct extra_field *find_field(const struct local_header *header, const char *id)
{
	const uint8_t *next = (const uint8_t *)(header + 1) + le16toh(header->name_length);

	for (size_t left = le16toh(header->extra_length); left >= FIELD_HEAD;) {
		const struct extra_field *field = (const void *)next;
		size_t length = FIELD_HEAD + le16toh(field->length);

		if (length > left)
			break;
		if (memcmp(field->id, id, 2) == 0)
			return field;
		next += length;
		left -= length;
	}
	return NULL;
}

static void copy_name(char *name, const void *bytes, size_t length)
{
	memcpy(name, bytes, length);
	name[length] = '\0';
}

static void decode_name(const struct local_header *header, char name[ZIPNAME_SIZE])
{
	/* Tools for Unix record an owner, and store names as the bytes that they are. */
	bool from_unix =
		find_field(header, "ux") || find_field(header, "Ux") || find_field(header, "UX");
	const struct extra_field *unicode = find_field(header, "up");
	size_t field_length = unicode ? FIELD_HEAD + le16toh(unicode->length) : 0;
	size_t length = le16toh(header->name_length);
	const uint8_t *stored = (const uint8_t *)(header + 1);
	char raw[UINT16_MAX + 1];

	copy_name(raw, stored, length);
	if (field_length > sizeof *unicode &&
	    le32toh(unicode->name_crc) == crc32_gzip_refl(0, stored, length))
		copy_name(name, unicode->name, field_length - sizeof *unicode);
	else if (from_unix || (le16toh(header->flags) & FLAG_UTF8) || charset_is_utf8(raw))
		copy_name(name, stored, length);
	else
		charset_from_cp437(raw, name);
	for (char *slash = name; !from_unix && (slash = strchr(slash, '\\'));)
		*slash = '/';
}

bool zipname_read(int fd, uint64_t position, size_t link_size, char name[ZIPNAME_SIZE])
{
	/* A name, the extra fields and a link's content take up to 64 KiB each. */
	for (size_t window = 256; window <= 256 * KIB; window *= 4) {
		auto_free uint8_t *bytes = malloc(window);
		size_t size = MIN(window, position);
		const struct local_header *header;

		if (!bytes || pread(fd, bytes, size, (off_t)(position - size)) != (ssize_t)size)
			return false;
		header = find_header(bytes, size, link_size);
		if (header) {
			decode_name(header, name);
			return true;
		}
	}
	return false;
}
