/* Takes an archive's bytes, compresses them if its format says so, and writes them out. */
#pragma once

#include "supervisor/files/job.h"

struct encoder;

/* The caller keeps fd. NULL if there is no memory. */
struct encoder *encoder_new(const struct job *job, int fd, FilesFormat format) must_check;

int encoder_write(struct encoder *encoder, const void *data, size_t size, struct error *err)
	must_check;

/* Returns once all has been written. */
int encoder_finish(struct encoder *encoder, struct error *err) must_check;

void encoder_free(struct encoder *encoder);
