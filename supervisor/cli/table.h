/* Columns of text on standard output, each as wide as its widest cell. */
#pragma once

#include "common/error.h"

#include <stdio.h>

struct table {
	FILE *cells; /* Printable text, with a tab after each cell and a newline after each row. */
	char *text;
	size_t size;
	bool failed;
};

/* Control characters are shown escaped, and an empty cell as "-". */
void table_cell(struct table *table, const char *format, ...) printf_like(2, 3);
void table_words(struct table *table, char *const *words, size_t count);
void table_size(struct table *table, uint64_t bytes);
void table_duration(struct table *table, uint64_t ms);
void table_time(struct table *table, int64_t ns);
void table_end_row(struct table *table);

/* A whole row, from titles with spaces between them. */
void table_header(struct table *table, const char *titles);

size_t table_width(struct table *table);
int table_write(struct table *table, FILE *out, struct error *err) must_check;
int table_print(struct table *table, struct error *err) must_check;
void table_done(struct table *table);
#define auto_table __attribute__((cleanup(table_done)))
