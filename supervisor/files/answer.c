#include "supervisor/files/answer.h"

#include "supervisor/files/attributes.h"
#include "supervisor/files/charset.h"
#include "supervisor/files/digest.h"

#include <sys/param.h>

#define FRAMING 8    /* For an item's tag and length. */
#define LOOK_BACK 64 /* For an event that a new one repeats. */

static FileEntry__Type type_of(mode_t mode)
{
	return S_ISREG(mode)   ? FILE_ENTRY__TYPE__FILE
	       : S_ISDIR(mode) ? FILE_ENTRY__TYPE__FOLDER
	       : S_ISLNK(mode) ? FILE_ENTRY__TYPE__LINK
			       : FILE_ENTRY__TYPE__OTHER;
}

/* A workload can set any time. */
static int64_t nanoseconds(struct timespec time)
{
	const int64_t billion = 1000000000, limit = INT64_MAX / billion - 1;

	return MAX(-limit, MIN(limit, time.tv_sec)) * billion + time.tv_nsec;
}

static FileEntry *plain_entry(const struct job *job, const char *full, const struct stat *status,
			      int dir, const char *name)
{
	const char *shown = roots_show(job->roots, full), *path = shown[0] ? shown : ".";
	const char *last = strrchr(full, '/') + 1;
	char target[PATH_MAX], *next;
	ssize_t length = S_ISLNK(status->st_mode) ? readlinkat(dir, name, target, PATH_MAX - 1) : 0;
	FileEntry *entry;

	target[MAX(length, 0)] = '\0';
	entry = malloc(sizeof *entry + DIGEST_TEXT +
		       4 * (strlen(path) + strlen(last) + strlen(target) + 1));
	if (!entry)
		return NULL;
	file_entry__init(entry);
	entry->sha256 = memset(entry + 1, 0, DIGEST_TEXT);
	entry->path = entry->sha256 + DIGEST_TEXT;
	entry->name = charset_mend(path, entry->path);
	entry->link_target = charset_mend(last, entry->name);
	next = charset_mend(target, entry->link_target);
	if (!streq(entry->path, path))
		entry->raw_path =
			(ProtobufCBinaryData){ strlen(path), memcpy(next, path, strlen(path)) };
	entry->type = type_of(status->st_mode);
	entry->size = S_ISDIR(status->st_mode) ? 0 : (uint64_t)status->st_size;
	entry->mode = status->st_mode & ALLPERMS;
	entry->modified_ns = nanoseconds(status->st_mtim);
	return entry;
}

/* A mkdir needs no right to read the folder, but its attributes do. */
FileEntry *answer_entry(const struct job *job, const char *full, const struct stat *status, int dir,
			const char *name)
{
	FileEntry *entry = plain_entry(job, full, status, dir, name);

	if (!entry || !job->detailed)
		return entry;
	entry->described_case = FILE_ENTRY__DESCRIBED_DETAIL;
	entry->detail = attributes_describe(
		status, job_may_read(job, roots_show(job->roots, full)) ? dir : -1, name);
	if (entry->detail)
		return entry;
	free(entry);
	return NULL;
}

int answer_with_place(struct job *job, const struct place *place, struct error *err)
{
	job->entry = answer_entry(job, place->full, &place->status, place->dir, place->name);
	return job->entry ? 0 : fail(err, ERR_INTERNAL, "out of memory");
}

FileEventDetail *answer_event_detail(const struct job *job, const char *name, bool filled,
				     const struct place *place)
{
	FileEventDetail *detail = malloc(sizeof *detail + 3 * strlen(name) + 1);

	if (!detail)
		return NULL;
	file_event_detail__init(detail);
	detail->name = (char *)(detail + 1);
	(void)charset_mend(name, detail->name);
	detail->filled = filled;
	if (place)
		detail->entry =
			answer_entry(job, place->full, &place->status, place->dir, place->name);
	return detail;
}

static void free_entry(FileEntry *entry)
{
	if (entry)
		free(entry->detail);
	free(entry);
}

static void free_detail(FileEventDetail *detail)
{
	if (detail)
		free_entry(detail->entry);
	free(detail);
}

static void free_event(FileEvent *event)
{
	free_detail(event->detail);
	free(event);
}

void answers_done(struct answers *answers)
{
	while (answers->n_entries > 0)
		free_entry(answers->entries[--answers->n_entries]);
	while (answers->n_events > 0)
		free_event(answers->events[--answers->n_events]);
	answers->bytes = 0;
}

int answers_send(struct answers *answers, struct error *err)
{
	FilesReply reply = FILES_REPLY__INIT;
	FilesBatch batch = FILES_BATCH__INIT;
	int result;

	batch.entries = answers->entries;
	batch.n_entries = answers->n_entries;
	batch.events = answers->events;
	batch.n_events = answers->n_events;
	reply.kind_case = FILES_REPLY__KIND_BATCH;
	reply.batch = &batch;
	result = job_reply(answers->job, &reply, -1, err);
	answers_done(answers);
	return result;
}

static int make_room(struct answers *answers, void *item, struct error *err)
{
	size_t size = item ? FRAMING + protobuf_c_message_get_packed_size(item) : 0;

	if (!item)
		return fail(err, ERR_INTERNAL, "out of memory");
	if ((answers->n_entries + answers->n_events == ANSWER_MAX_ITEMS ||
	     answers->bytes + size > ANSWER_MAX_BYTES) &&
	    answers_send(answers, err) < 0)
		return -1;
	answers->bytes += size;
	return 0;
}

int answers_add_entry(struct answers *answers, FileEntry *entry, struct error *err)
{
	if (make_room(answers, entry, err) < 0) {
		free_entry(entry);
		return -1;
	}
	answers->entries[answers->n_entries++] = entry;
	return 0;
}

static bool repeats(const struct answers *answers, const FileEvent *event)
{
	for (size_t back = 1; back <= MIN(LOOK_BACK, answers->n_events); back++) {
		const FileEvent *earlier = answers->events[answers->n_events - back];

		if (streq(earlier->path, event->path))
			return earlier->kind == event->kind;
	}
	return false;
}

int answers_add_event(struct answers *answers, FileEvent__Kind kind, const char *path,
		      bool is_folder, FileEventDetail *detail, struct error *err)
{
	FileEvent *event = malloc(sizeof *event + 3 * strlen(path) + 1);

	if (!event) {
		free_detail(detail);
		return fail(err, ERR_INTERNAL, "out of memory");
	}
	file_event__init(event);
	event->kind = kind;
	event->is_folder = is_folder;
	event->path = (char *)(event + 1);
	(void)charset_mend(path, event->path);
	if ((event->detail = detail))
		event->described_case = FILE_EVENT__DESCRIBED_DETAIL;
	if (kind == FILE_EVENT__KIND__WRITTEN && repeats(answers, event)) {
		free_event(event);
		return 0;
	}
	if (make_room(answers, event, err) < 0) {
		free_event(event);
		return -1;
	}
	answers->events[answers->n_events++] = event;
	return 0;
}
