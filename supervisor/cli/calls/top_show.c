#include "supervisor/cli/calls/top.h"

#include "policy/units.h"
#include "supervisor/cli/table.h"
#include "supervisor/json.h"

#include <inttypes.h>

#define MAX_NAME 20

enum column { NAME, TENANT, TEMPLATE, AGENT, STATE, CPU, MEMORY, LIMIT, DISK, IN, OUT, COMMANDS };

static const struct {
	const char *title;
	int need; /* The lowest go first when the window is narrow. */
} columns[] = {
	{ "SANDBOX", 9 }, { "TENANT", 5 }, { "TEMPLATE", 0 }, { "AGENT", 1 },
	{ "STATE", 3 },	  { "CPU%", 9 },   { "MEMORY", 9 },   { "LIMIT", 4 },
	{ "DISK", 7 },	  { "IN/S", 6 },   { "OUT/S", 6 },    { "CMDS", 2 },
};
#define MOST_NEED 9

const char *const top_order_names[TOP_ORDERS] = { "cpu", "memory", "disk", "network" };

static double weight(const struct top_row *row, enum top_order order)
{
	return order == TOP_CPU	     ? row->cpu_percent
	       : order == TOP_MEMORY ? (double)row->usage.memory
	       : order == TOP_DISK   ? (double)row->usage.disk
				     : row->sent_per_second + row->received_per_second;
}

static int compare_rows(const void *left, const void *right, void *context)
{
	const struct top_layout *layout = context;
	const struct top_row *a = left, *b = right;
	const double one = weight(a, layout->order), other = weight(b, layout->order);
	const int order = (one < other) - (one > other) ?: strcmp(a->sandbox->id, b->sandbox->id);

	return layout->reversed ? -order : order;
}

void top_sort(struct top_sample *sample, const struct top_layout *layout)
{
	if (sample->count > 0)
		qsort_r(sample->rows, sample->count, sizeof *sample->rows, compare_rows,
			(void *)layout);
}

void top_print_summary(FILE *out, const struct top_sample *sample)
{
	char memory_text[UNITS_TEXT], disk_text[UNITS_TEXT];
	uint64_t memory = 0, disk = 0, commands = 0;
	size_t paused = 0;
	double cpu = 0;

	for (const struct top_row *row = sample->rows; row != sample->rows + sample->count; row++) {
		paused += row->sandbox->state == SANDBOX__STATE__PAUSED;
		commands += row->sandbox->commands;
		cpu += row->cpu_percent;
		memory += row->usage.memory;
		disk += row->usage.disk;
	}
	(void)fprintf(out,
		      "%zu running, %zu paused; commands %" PRIu64
		      ", CPU %.1f%%, memory %s, disk %s\n",
		      sample->count - paused, paused, commands, cpu,
		      units_format_size(memory, memory_text), units_format_size(disk, disk_text));
}

/* One long name must not push the figures out of the window. */
static void add_name(struct table *table, const char *name, const struct top_layout *layout)
{
	int length = MAX_NAME - 1;

	if (layout->columns == SIZE_MAX || strlen(name) <= MAX_NAME) {
		table_cell(table, "%s", name);
		return;
	}
	while (length > 0 && (name[length] & 0xc0) == 0x80)
		length--;
	table_cell(table, "%.*s+", length, name);
}

static void add_cell(struct table *table, const struct top_row *row, enum column column,
		     const struct top_layout *layout)
{
	const Sandbox *sandbox = row->sandbox;
	const char *const names[] = { *sandbox->shared ? sandbox->shared : sandbox->id,
				      sandbox->tenant, sandbox->template_,
				      sandbox->n_attached ? sandbox->attached[0] : sandbox->agent };
	const uint64_t sizes[] = { row->usage.memory, sandbox->spec->memory, row->usage.disk,
				   (uint64_t)row->received_per_second,
				   (uint64_t)row->sent_per_second };
	char state[ENUM_TEXT];

	if (column == AGENT && sandbox->n_attached > 1)
		table_cell(table, "(%zu)", sandbox->n_attached);
	else if (column <= AGENT)
		add_name(table, names[column], layout);
	else if (column == STATE)
		table_cell(table, "%s",
			   json_format_enum(&sandbox__state__descriptor, sandbox->state, state));
	else if (column == COMMANDS)
		table_cell(table, "%u", sandbox->commands);
	else if (!row->rated && (column == CPU || column == IN || column == OUT))
		table_cell(table, "-");
	else if (column == CPU)
		table_cell(table, "%.1f", row->cpu_percent);
	else
		table_size(table, sizes[column - MEMORY]);
}

static void fill(struct table *table, const struct top_sample *sample,
		 const struct top_layout *layout, int least_need)
{
	for (size_t line = 0; line <= sample->count && line < layout->rows; line++) {
		for (enum column column = NAME; column <= COMMANDS; column++) {
			if (columns[column].need < least_need ||
			    (column == TENANT && !layout->with_tenant))
				continue;
			if (line == 0)
				table_cell(table, "%s", columns[column].title);
			else
				add_cell(table, &sample->rows[line - 1], column, layout);
		}
		table_end_row(table);
	}
}

int top_print_table(FILE *out, const struct top_sample *sample, const struct top_layout *layout,
		    struct error *err)
{
	for (int need = 0;; need++) {
		auto_table struct table table = { 0 };

		fill(&table, sample, layout, need);
		if (need == MOST_NEED || table_width(&table) <= layout->columns)
			return table_write(&table, out, err);
	}
}

static void add_number(struct json_object *object, const char *key, uint64_t number)
{
	json_add_key(object, key);
	(void)fprintf(object->out, "%" PRIu64, number);
}

static void add_rate(struct json_object *object, const char *key, bool known, double rate)
{
	json_add_key(object, key);
	if (known)
		(void)fprintf(object->out, "%.1f", rate);
	else
		(void)fputs("null", object->out);
}

static void print_object(FILE *out, const struct top_row *row)
{
	static const char *const copied[] = { "id",    "shared",   "tenant", "template",
					      "agent", "attached", "state",  "commands" };
	struct json_object object = json_begin(out);

	for (size_t i = 0; i < ARRAY_LEN(copied); i++)
		json_add_field(&object, &row->sandbox->base,
			       protobuf_c_message_descriptor_get_field_by_name(&sandbox__descriptor,
									       copied[i]));
	add_rate(&object, "cpu_percent", row->rated, row->cpu_percent);
	add_number(&object, "memory", row->usage.memory);
	add_number(&object, "memory_limit", row->sandbox->spec->memory);
	add_number(&object, "disk", row->usage.disk);
	add_number(&object, "disk_limit", row->sandbox->spec->disk);
	add_rate(&object, "received_per_second", row->rated, row->received_per_second);
	add_rate(&object, "sent_per_second", row->rated, row->sent_per_second);
	json_end(&object);
}

void top_print_json(FILE *out, const struct top_sample *sample)
{
	(void)fputc('[', out);
	for (size_t i = 0; i < sample->count; i++) {
		(void)fputs(i ? ", " : "", out);
		print_object(out, &sample->rows[i]);
	}
	(void)fputs("]\n", out);
}
