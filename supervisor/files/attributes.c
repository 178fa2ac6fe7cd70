#include "supervisor/files/attributes.h"

#include "common/fs.h"
#include "supervisor/files/charset.h"
#include "supervisor/files/place.h"

#include <sys/param.h>
#include <sys/xattr.h>

#define NAMESPACE "user."
#define MAX_SHOWN (64 * KIB)

/* ext4 keeps a file's attributes in one block, and spends up to this much more on each. */
#define MAX_PUT 4000
#define OVERHEAD 20

static bool is_users(const char *key)
{
	return starts_with(key, NAMESPACE) && key[strlen(NAMESPACE)] &&
	       strlen(key) <= XATTR_NAME_MAX && charset_is_utf8(key);
}

int attributes_check(const FilePut *put, struct error *err)
{
	size_t size = 0;

	if (put->n_attributes > 0 && put->append)
		return fail(err, ERR_INVALID_ARGUMENT, "an append takes no attributes; use a put");
	for (size_t i = 0; i < put->n_attributes; i++) {
		if (!is_users(put->attributes[i]->key))
			return fail(err, ERR_INVALID_ARGUMENT,
				    "an attribute's key is \"" NAMESPACE
				    "\" and a name, in up to %d bytes of UTF-8",
				    XATTR_NAME_MAX);
		size += OVERHEAD + strlen(put->attributes[i]->key) + put->attributes[i]->value.len;
	}
	if (size > MAX_PUT)
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"a file's attributes (metadata) take at most %d bytes, counting %d more "
			"for each; keep the rest in a file",
			MAX_PUT, OVERHEAD);
	return 0;
}

int attributes_set(int fd, const FilePut *put, const char *path, struct error *err)
{
	for (size_t i = 0; i < put->n_attributes; i++) {
		const FileAttribute *given = put->attributes[i];

		if (fsetxattr(fd, given->key, given->value.data, given->value.len, 0) == 0)
			continue;
		if (errno != EOPNOTSUPP)
			return place_fail(err, "set the attributes of", path);
		return fail(err, ERR_INVALID_ARGUMENT,
			    "the filesystem of " QUOTED " keeps no attributes (metadata); "
			    "`storage: memory` does so only from Linux 6.6",
			    path);
	}
	return 0;
}

/* The keys that a file has, each with its NUL, and the room that showing them takes. */
struct keys {
	char *text;
	size_t size, count, room;
};

static void keys_done(struct keys *keys)
{
	free(keys->text);
}

/* Returns false if there is no memory. Few files have any, so the size is asked for first. */
static bool list_keys(int fd, struct keys *keys)
{
	ssize_t size;

	if (fd < 0 || flistxattr(fd, NULL, 0) <= 0)
		return true;
	if (!(keys->text = malloc(XATTR_LIST_MAX)))
		return false;
	size = flistxattr(fd, keys->text, XATTR_LIST_MAX);
	keys->size = (size_t)MAX(size, 0);
	for (const char *key = keys->text; key < keys->text + keys->size; key += strlen(key) + 1) {
		const ssize_t length = is_users(key) ? fgetxattr(fd, key, NULL, 0) : -1;

		keys->count += length >= 0;
		keys->room += length >= 0 ? strlen(key) + 1 + (size_t)length : 0;
	}
	keys->room = MIN(keys->room, MAX_SHOWN);
	return true;
}

/* A command may change them meanwhile, so nothing here relies on the sizes that were seen. */
static void read_values(int fd, const struct keys *keys, FileDetail *detail)
{
	FileAttribute *items = (FileAttribute *)(detail->attributes + keys->count);
	char *next = (char *)(items + keys->count), *const end = next + keys->room;

	for (const char *key = keys->text;
	     detail->n_attributes < keys->count && key < keys->text + keys->size;
	     key += strlen(key) + 1) {
		FileAttribute *item = &items[detail->n_attributes];
		char *value;
		ssize_t length;

		if (!is_users(key) || strlen(key) >= (size_t)(end - next))
			continue;
		value = stpcpy(next, key) + 1;
		length = fgetxattr(fd, key, value, (size_t)(end - value));
		if (length < 0 || length > end - value)
			continue;
		file_attribute__init(item);
		item->key = next;
		item->value = (ProtobufCBinaryData){ (size_t)length, (uint8_t *)value };
		detail->attributes[detail->n_attributes++] = item;
		next = value + length;
	}
}

FileDetail *attributes_describe(const struct stat *status, int dir, const char *name)
{
	const bool may_have = dir >= 0 && (S_ISREG(status->st_mode) || S_ISDIR(status->st_mode));
	auto_close int fd =
		may_have ? fs_open_beneath(dir, name, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0) : -1;
	__attribute__((cleanup(keys_done))) struct keys keys = { 0 };
	FileDetail *detail;

	if (!list_keys(fd, &keys))
		return NULL;
	detail = malloc(sizeof *detail + keys.count * (sizeof(void *) + sizeof(FileAttribute)) +
			keys.room);
	if (!detail)
		return NULL;
	file_detail__init(detail);
	detail->uid = status->st_uid;
	detail->gid = status->st_gid;
	detail->attributes = (FileAttribute **)(detail + 1);
	read_values(fd, &keys, detail);
	return detail;
}
