/* Entries and events as replies carry them. Their strings are UTF-8, whatever the names are. */
#pragma once

#include "supervisor/files/place.h"

#define ANSWER_MAX_BYTES (256 * KIB) /* Of a batch, or of the content in a reply. */
#define ANSWER_MAX_ITEMS 2048

/* Entries, or events, that have not been sent yet. */
struct answers {
	const struct job *job;
	size_t n_entries, n_events, bytes;
	FileEntry *entries[ANSWER_MAX_ITEMS];
	FileEvent *events[ANSWER_MAX_ITEMS];
};

/*
 * Describes the file `name` in `dir`, with room for its sha256. Any detail is a second allocation.
 * NULL if there is no memory.
 */
FileEntry *answer_entry(const struct job *job, const char *full, const struct stat *status, int dir,
			const char *name) must_check;

/* Makes the place, with its status as it stands, the entry of the job's last reply. */
int answer_with_place(struct job *job, const struct place *place, struct error *err) must_check;

/* For answers_add_event(). `place` is NULL for no entry. NULL if there is no memory. */
FileEventDetail *answer_event_detail(const struct job *job, const char *name, bool filled,
				     const struct place *place) must_check;

/*
 * These send the batch first if it is full. The entry is taken, and may be NULL for no memory. The
 * detail is taken too, and may be NULL for none.
 */
int answers_add_entry(struct answers *answers, FileEntry *entry, struct error *err) must_check;
int answers_add_event(struct answers *answers, FileEvent__Kind kind, const char *path,
		      bool is_folder, FileEventDetail *detail, struct error *err) must_check;

/* Sends the batch, even an empty one. */
int answers_send(struct answers *answers, struct error *err) must_check;

void answers_done(struct answers *answers);
