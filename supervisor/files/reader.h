/* An archive as a series of checked entries. All of it is hostile. */
#pragma once

#include "supervisor/files/job.h"

/* Part of a file's content. What lies between two pieces is a hole. */
struct piece {
	const void *data;
	size_t size;
	uint64_t offset;
};

struct reader;

/* Reads a tar or a zip. A zip that comes down a pipe is first copied to a file in spool_dir. */
int reader_open(struct job *job, int fd, int spool_dir, struct reader **ret, struct error *err)
	must_check;

/* Reads only what FILES_FORMAT_STREAM can be: no compression, no zip, and no holes. */
int reader_open_stream(struct job *job, int fd, struct reader **ret, struct error *err) must_check;

/*
 * Returns 1 and the next entry that the job does not exclude, counted against its limits; 0 at the
 * end of an archive that proved whole; or -1. The entry is valid until the next call.
 */
int reader_next(struct reader *reader, struct files_entry *ret, struct error *err) must_check;

/* Likewise for the entry's content. The pieces come in order, and stay within its size. */
int reader_piece(struct reader *reader, struct piece *ret, struct error *err) must_check;

/*
 * For an image: an uncompressed tar. One that is `lax` may lack its end mark and have absolute
 * names, as some builders' layers do. Its caller must have another way to know that it is whole.
 */
int reader_open_plain(struct job *job, int fd, bool lax, struct reader **ret, struct error *err)
	must_check;

/* Like reader_next(), but counts nothing, and gives the root and special files too. */
struct archive_entry;
int reader_next_any(struct reader *reader, struct files_entry *ret,
		    struct archive_entry **ret_header, struct error *err) must_check;

void reader_free(struct reader *reader);
