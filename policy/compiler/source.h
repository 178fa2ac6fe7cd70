/* A policy's text, and what is wrong with it. */
#pragma once

#include "common/error.h"
#include "policy/compiler/arena.h"

#include <stdio.h>

#define SOURCE_MAX_SIZE (8 * MIB)

/* For quoting the user's text in a message, which must stay readable however long that is. */
#define QUOTED "'%.100s'"

/* Both count from 1. */
struct place {
	unsigned line, column;
};

struct source {
	struct arena *arena; /* Holds this and all that is made from it. */
	const char *name;
	const char *text; /* Any bytes, with no terminator. */
	size_t size;
	struct problem *problems;
	size_t n_problems;
};

/* Reads a file or a pipe to its end. Leaves errno set on failure. */
int source_read(struct arena *arena, const char *path, struct source *ret, struct error *err)
	must_check;

void source_blame(struct source *source, struct place place, const char *format, ...)
	printf_like(3, 4);

/* For quoting text that may be a misplaced URL: all before its last '@' is left out. */
const char *source_without_secret(struct source *source, const char *text);

/* Writes "FILE:LINE:COLUMN: what is wrong" for each problem, in file order. */
void source_print_problems(struct source *source, FILE *out);
