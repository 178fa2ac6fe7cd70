/* Makes an archive of entries. */
#pragma once

#include "supervisor/files/content.h"

struct writer;

/* The caller keeps fd. */
int writer_open(const struct job *job, int fd, FilesFormat format, struct writer **ret,
		struct error *err) must_check;

/* Only a file's content is read. A zip takes no hard links. */
int writer_add(struct writer *writer, const struct files_entry *entry, struct content *content,
	       struct error *err) must_check;

/* Without this the archive gets no end, so that nobody takes it for a whole one. */
int writer_finish(struct writer *writer, struct error *err) must_check;

void writer_free(struct writer *writer);
