#include "policy/file.h"

#include "common/fs.h"
#include "proto/frame.h"

#include <endian.h>
#include <stddef.h>
#include <sys/stat.h>

#define APPLY_AGAIN "as root, run `cubby policy apply` on the policy again"

int policy_file_read(int fd, struct policy_file *ret, struct error *err)
{
	auto_free uint8_t *packed = NULL;
	struct policy_header header;
	struct stat status;
	Policy *policy = NULL;
	size_t size;

	if (fstat(fd, &status) < 0 || fs_read_full(fd, &header, sizeof header) != sizeof header ||
	    memcmp(header.magic, POLICY_MAGIC, sizeof header.magic) != 0)
		return fail(err, ERR_UNAVAILABLE, "the compiled policy is damaged; " APPLY_AGAIN);
	if (le32toh(header.format) != POLICY_FORMAT)
		return fail(err, ERR_UNAVAILABLE,
			    "another version of Cubby compiled the policy; " APPLY_AGAIN);
	size = le32toh(header.message_size);
	if (size <= POLICY_MAX_MESSAGE &&
	    (uint64_t)status.st_size - sizeof header - size == le64toh(header.data_size))
		packed = malloc(size + 1);
	if (packed && fs_read_full(fd, packed, size) == (ssize_t)size)
		policy = policy__unpack(NULL, size, packed);
	if (!policy || !policy->filters) {
		frame_message_free(&policy);
		return fail(err, ERR_UNAVAILABLE, "the compiled policy is damaged; " APPLY_AGAIN);
	}
	*ret = (struct policy_file){ policy, fd, (off_t)(sizeof header + size) };
	return 0;
}

/* Every listed message has its name as field 1, and descriptors are sorted by field number. */
const char *policy_name(const void *entry)
{
	const ProtobufCMessage *message = entry;

	return *(char *const *)((const char *)message + message->descriptor->fields[0].offset);
}

void *policy_find_in(const void *list, size_t count, const char *name)
{
	void *const *entries = list;

	for (size_t i = 0; i < count; i++)
		if (streq(policy_name(entries[i]), name))
			return entries[i];
	return NULL;
}
