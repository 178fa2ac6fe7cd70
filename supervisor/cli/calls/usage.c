/* `cubby usage`. */
#include "supervisor/cli/listing.h"

static void add_members(struct json_object *object, const void *item)
{
	const UsageLine *line = item;

	json_add_string(object, "id", *line->sandbox ? line->sandbox : line->tenant);
	json_add_fields(object, item);
}

static void add_row(struct table *table, const void *item)
{
	static const Usage nothing = USAGE__INIT;
	const UsageLine *line = item;
	const Usage *usage = line->usage ? line->usage : &nothing;

	table_cell(table, "%s", line->tenant);
	table_cell(table, "%s", *line->sandbox ? line->sandbox : "(all)");
	table_duration(table, usage->run_us / 1000);
	table_duration(table, usage->cpu_us / 1000);
	table_size(table, usage->memory);
	table_size(table, usage->peak_memory);
	table_size(table, usage->disk);
	table_size(table, usage->sent);
	table_size(table, usage->received);
	if (*line->sandbox)
		table_cell(table, "-");
	else
		table_size(table, line->stored);
}

static const struct view lines = { "usage", add_members,
				   "TENANT SANDBOX RAN CPU MEMORY PEAK DISK SENT RECEIVED STORED",
				   add_row };

int cli_usage(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_USAGE);
	UsageCall usage = USAGE_CALL__INIT;

	call.usage = &usage;
	return listing_show(&lines, arguments, &call, err);
}
