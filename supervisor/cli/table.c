#include "supervisor/cli/table.h"

#include "common/text.h"
#include "policy/units.h"
#include "supervisor/json.h"

#include <stdarg.h>

#define MAX_COLUMNS 12
#define GAP 2

static bool is_open(struct table *table)
{
	if (!table->cells && !table->failed)
		table->cells = open_memstream(&table->text, &table->size);
	table->failed |= !table->cells;
	return !table->failed;
}

void table_words(struct table *table, char *const *words, size_t count)
{
	if (!is_open(table))
		return;
	for (size_t i = 0; i < count; i++) {
		(void)fputs(i ? " " : "", table->cells);
		text_print(table->cells, words[i]);
	}
	(void)fputs(count == 0 || (count == 1 && !*words[0]) ? "-\t" : "\t", table->cells);
}

void table_cell(struct table *table, const char *format, ...)
{
	va_list args;
	char *text;
	int length;

	va_start(args, format);
	length = vasprintf(&text, format, args);
	va_end(args);
	table->failed |= length < 0;
	if (length >= 0) {
		table_words(table, &text, 1);
		free(text);
	}
}

void table_size(struct table *table, uint64_t bytes)
{
	char text[UNITS_TEXT];

	table_cell(table, "%s", units_format_size(bytes, text));
}

/* Past ten seconds, nobody wants the milliseconds. */
void table_duration(struct table *table, uint64_t ms)
{
	char text[UNITS_TEXT];

	table_cell(table, "%s", units_format_duration(ms < 10000 ? ms : ms - ms % 1000, text));
}

void table_time(struct table *table, int64_t ns)
{
	char text[TIME_TEXT];

	table_cell(table, "%s", ns ? json_format_time(ns, false, text) : "");
}

void table_end_row(struct table *table)
{
	if (is_open(table))
		(void)fputc('\n', table->cells);
}

void table_header(struct table *table, const char *titles)
{
	while (*titles) {
		size_t length = strcspn(titles, " ");

		table_cell(table, "%.*s", (int)length, titles);
		titles += length + (titles[length] == ' ');
	}
	table_end_row(table);
}

/* Goes through all cells, to widen their columns or else to print them. */
static void walk(const char *text, size_t widths[MAX_COLUMNS], FILE *out)
{
	for (size_t column = 0; *text;) {
		const char *end = strchrnul(text, '\t');
		bool is_last = !*end || end[1] == '\n';
		size_t width = 0;

		for (const char *byte = text; byte < end; byte++)
			width += (*byte & 0xc0) != 0x80;
		if (width > widths[column])
			widths[column] = width;
		if (out)
			(void)fprintf(out, "%.*s%*s", (int)(end - text), text,
				      is_last ? 0 : (int)(widths[column] - width + GAP),
				      is_last ? "\n" : "");
		text = *end ? end + 1 + is_last : end;
		column = is_last ? 0 : (column + 1) % MAX_COLUMNS;
	}
}

static bool measure(struct table *table, size_t widths[MAX_COLUMNS])
{
	if (!is_open(table) || fflush(table->cells) == EOF || ferror(table->cells))
		return false;
	walk(table->text, widths, NULL);
	return true;
}

size_t table_width(struct table *table)
{
	size_t widths[MAX_COLUMNS] = { 0 }, total = 0;

	(void)measure(table, widths);
	for (size_t i = 0; i < MAX_COLUMNS && widths[i]; i++)
		total += widths[i] + (i ? GAP : 0);
	return total;
}

int table_write(struct table *table, FILE *out, struct error *err)
{
	size_t widths[MAX_COLUMNS] = { 0 };

	if (!measure(table, widths))
		return fail(err, ERR_UNAVAILABLE, "out of memory");
	walk(table->text, widths, out);
	return 0;
}

int table_print(struct table *table, struct error *err)
{
	return table_write(table, stdout, err);
}

void table_done(struct table *table)
{
	if (table->cells)
		(void)fclose(table->cells);
	free(table->text);
}
