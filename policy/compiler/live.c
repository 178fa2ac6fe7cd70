#include "policy/compiler/live.h"

#include "common/fs.h"
#include "common/paths.h"
#include "policy/file.h"
#include "proto/frame.h"
#include "proto/record.pb-c.h"

#include <sys/file.h>

#define RECORD_MAX_SIZE (64 * KIB)

/* The record, if its keeper still holds it. NULL also for one that went since it was listed. */
static Record *read_held(int records, const char *name)
{
	auto_close int fd = fs_open_beneath(records, name, O_RDONLY | O_NONBLOCK, 0);
	uint8_t packed[RECORD_MAX_SIZE];
	ssize_t size;

	if (fd < 0 || flock(fd, LOCK_SH | LOCK_NB) == 0)
		return NULL;
	size = fs_read_full(fd, packed, sizeof packed);
	return size > 0 ? record__unpack(NULL, (size_t)size, packed) : NULL;
}

static int check_record(const Policy *policy, const Record *record, struct error *err)
{
	bool has_spec = policy_find(policy, specs, record->spec);

	if (has_spec && policy_find(policy, environments, record->environment))
		return 0;
	return fail(
		err, ERR_IN_USE,
		"sandbox %s of the tenant %s uses the %s '%s'; keep that in the policy until the sandbox ends",
		record->id, record->tenant, has_spec ? "environment" : "spec",
		has_spec ? record->environment : record->spec);
}

int live_check_and_hold(const Policy *policy, struct error *err)
{
	auto_close int records = open(RECORDS_DIR, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	auto_closedir DIR *list = NULL;
	const struct dirent *entry;

	if (records < 0 || flock(records, LOCK_EX) < 0 || !(list = fs_list(records)))
		return fail(err, ERR_UNAVAILABLE, "open " RECORDS_DIR ": %m");
	while ((entry = fs_next(list))) {
		auto_message Record *record = read_held(records, entry->d_name);

		if (record && record->state == RECORD__STATE__LIVE &&
		    check_record(policy, record, err) < 0)
			return -1;
	}
	return errno ? fail(err, ERR_INTERNAL, "list " RECORDS_DIR ": %m") : take_fd(&records);
}
