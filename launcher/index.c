/*
 * A table of the held sandboxes by slot, so that a start need not read thousands of records. It is
 * only a cache: its first row says which state of LASTING_DIR it matches, and the census reads the
 * records themselves if that is not the present one. All of this is under the records' lock.
 */
#include "launcher/launcher.h"

#define INDEX_PATH KEEPERS_DIR "/index"

struct stamp {
	uint64_t row_size, device, inode;
	struct timespec changed;
	char boot[40]; /* Where /run is on a disk, a power cut can leave any part of the table. */
};

static struct stamp stamp_of(const struct sandbox *sandbox)
{
	struct stat status = { 0 };
	struct stamp stamp;

	(void)fstat(sandbox->lasting, &status);
	stamp = (struct stamp){ sizeof(struct holding), status.st_dev, status.st_ino,
				status.st_ctim };
	(void)!fs_read_text(sandbox->proc, "sys/kernel/random/boot_id", stamp.boot,
			    sizeof stamp.boot);
	return stamp;
}

/* Returns the table if it is up to date, or else -1. */
int index_open(const struct sandbox *sandbox)
{
	auto_close int index = open(INDEX_PATH, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
	struct stamp stored, present = stamp_of(sandbox);
	struct stat status;

	if (index < 0 || fstat(index, &status) < 0 || status.st_uid != 0 ||
	    read(index, &stored, sizeof stored) != sizeof stored ||
	    memcmp(&stored, &present, sizeof stored) != 0)
		return -1;
	return take_fd(&index);
}

/* Returns an empty table, which is out of date until index_seal(), or -1. */
int index_begin(void)
{
	(void)close(trust_open_folder(KEEPERS_DIR, true));
	return open(INDEX_PATH, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
}

/* A table that cannot be written is closed, and so stays out of date. */
void index_set(int *index, uint32_t slot, const struct holding *holding)
{
	off_t at = (off_t)(sizeof(struct stamp) + slot * sizeof *holding);

	if (slot >= MAX_SANDBOXES ||
	    pwrite(*index, holding, sizeof *holding, at) != sizeof *holding)
		close_owned(index);
}

void index_seal(const struct sandbox *sandbox, int index)
{
	struct stamp present = stamp_of(sandbox);

	(void)!pwrite(index, &present, sizeof present, 0);
}

/* Moves `name` in `from` to LASTING_DIR as this record; or with -1, the record back from there. */
int index_rename(const struct sandbox *sandbox, const Record *record, int from, const char *name)
{
	auto_close int index = index_open(sandbox);
	const struct holding holding = from < 0 ? (struct holding){ 0 } : census_holding(record);

	/* The folder's time may not show a change that follows another at once. */
	if (index >= 0 && pwrite(index, &(struct stamp){ 0 }, sizeof(struct stamp), 0) < 0)
		return -1;
	if ((from < 0 ? renameat(sandbox->lasting, name, sandbox->records, name)
		      : renameat(from, name, sandbox->lasting, record->id)) < 0)
		return -1;
	index_set(&index, record->slot, &holding);
	index_seal(sandbox, index);
	return 0;
}
