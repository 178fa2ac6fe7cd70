/* One event, as the journal or a reader of lines gets it. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

struct log_entry {
	int level;
	const char *event, *const *fields, *message;
	bool announced;
};

void log_format_journal(FILE *out, const struct log_entry *entry);
void log_format_line(FILE *out, const struct log_entry *entry);
