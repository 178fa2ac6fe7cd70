/*
 * One tar on its way into a layer: a cell decodes or packs it, this process hashes it, and another
 * cell unpacks it. The three overlap. And as neither cell has a say in the digest, a fault in one
 * cannot put an image's bytes under the digest of a layer that other images will share.
 */
#pragma once

#include "supervisor/image/stack.h"

struct pipeline {
	int source; /* A file or a pipe, or a folder from cell_mount(). */
	bool is_folder;
	const char *blob; /* The digest that the file must have, or "". */
	bool lax;	  /* As for reader_open_plain(). */
	const struct stack *lower;
	int folder;	/* The new layer, empty. */
	bool is_stored; /* The folder has it already, so it is only hashed. */
	uint64_t max_size;
	uint64_t done, total; /* Progress before this tar, and for all; or zeroes. */

	char digest[SHA256_TEXT]; /* These two are the result. */
	uint64_t size;
};

int pipeline_run(struct pipeline *pipeline, struct error *err) must_check;
