/*
 * Writes the content of small files on a second thread. Making a file costs the kernel about as
 * much as filling it, and only the making has to happen in the archive's order.
 */
#pragma once

#include "supervisor/files/content.h"

struct filler;

/* Call it before any other thread starts. NULL if there is no memory. */
struct filler *filler_new(int any_fd) must_check;

/* Like tree_fill(), but takes *fd, and may report a failure only in a later call. */
int filler_add(struct filler *filler, int *fd, const struct files_entry *entry,
	       struct content *content, struct error *err) must_check;

/* Waits until all is written and closed, and frees the filler. */
int filler_finish(struct filler *filler, struct error *err) must_check;
