/* A command as the JSON interfaces see it: shell text going in, and bounded text coming out. */
#pragma once

#include "proto/command.pb-c.h"
#include "proto/frame.h"

#include <stdio.h>

/* Runs `text` as `bash -c TEXT`, or where there is no bash as `sh -c TEXT`. exec points to argv. */
void output_shell_command(Exec *exec, char *argv[3], const char *text);

/* One stream. Past `limit` bytes its first and last halves are kept, in 1.5 times that memory. */
struct output {
	size_t limit; /* The only member to set. At least 8. */
	char *data;
	size_t size, capacity;
	uint64_t cut;  /* How many bytes are missing, */
	size_t cut_at; /* and from where in data. */
};

void output_done(struct output *output);
#define auto_output __attribute__((cleanup(output_done)))

int output_add(struct output *output, const void *data, size_t size, struct error *err) must_check;

/* After the last piece: makes the members final. For text, the cut splits no character. */
void output_finish(struct output *output, bool text);

/* After that: as a JSON string, with a line at the cut that says how much is missing. */
void output_print(FILE *out, const struct output *output);

/* How many bytes at the end are the start of a character, and not all of it. */
size_t output_unfinished(const char *data, size_t size);

/* The start of a character that a stream's last piece left unfinished. */
struct output_carry {
	char bytes[4];
	size_t size;
};

/* A stream's next piece as a JSON string. An empty one ends it, and writes what is carried. */
void output_print_piece(FILE *out, struct output_carry *carry, const void *data, size_t size);
