/* The two ways in which a cell writes an uncompressed tar to a pipe. */
#pragma once

#include "supervisor/files/digest.h"
#include "supervisor/files/job.h"
#include "supervisor/image/image.h"

/* From a file or a pipe, plain or compressed. A file must first have `digest`, unless that is "".
 */
int feed_archive(struct job *job, int fd, const char *digest, int out, struct error *err)
	must_check;

/* From a folder, with its owners and hard links. The same tree always gives the same bytes. */
int feed_folder(struct job *job, int folder, int out, struct error *err) must_check;

/* file_digest_finish(), in the form that images use. */
static inline int digest_as_text(struct file_digest *digest, char text[SHA256_TEXT],
				 struct error *err)
{
	return file_digest_finish(digest, stpcpy(text, SHA256), err);
}
