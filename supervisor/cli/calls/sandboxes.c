#include "supervisor/cli/calls/sandboxes.h"

#include "policy/units.h"
#include "supervisor/cli/listing.h"
#include "supervisor/cli/values.h"

static void add_state(struct table *table, const Sandbox *sandbox)
{
	char state[ENUM_TEXT];

	table_cell(table, "%s",
		   json_format_enum(&sandbox__state__descriptor, (int)sandbox->state, state));
}

static void add_row(struct table *table, const void *item)
{
	const Sandbox *sandbox = item;

	table_cell(table, "%s", sandbox->id);
	add_state(table, sandbox);
	table_cell(table, "%s", sandbox->tenant);
	table_cell(table, "%s", sandbox->template_);
	table_time(table, sandbox->expires_ns);
	table_cell(table, "%s", sandbox->shared);
	if (*sandbox->agent)
		table_cell(table, "%s", sandbox->agent);
	else
		table_words(table, sandbox->attached, sandbox->n_attached);
}

static const struct view sandboxes = {
	"sandboxes",
	.header = "ID STATE TENANT TEMPLATE EXPIRES SHARED AGENTS",
	.add_row = add_row,
};

int cli_list(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_LIST);
	ListCall all = LIST_CALL__INIT;

	call.list = &all;
	return listing_show(&sandboxes, arguments, &call, err);
}

static void describe_words(struct table *table, const char *label, char *const *words, size_t count)
{
	if (count == 0 || !*words[0])
		return;
	table_cell(table, "%s", label);
	table_words(table, words, count);
	table_end_row(table);
}

static void describe_time(struct table *table, const char *label, int64_t ns)
{
	char text[TIME_TEXT], *word = text;

	(void)json_format_time(ns, false, text);
	describe_words(table, label, &word, ns != 0);
}

static void describe_limits(struct table *table, const Spec *spec, const Environment *environment)
{
	char memory[UNITS_TEXT], disk[UNITS_TEXT];

	table_cell(table, "spec");
	table_cell(table, "%s (cpu %g, memory %s, disk %s%s, pids %u)", spec->name,
		   spec->cpu_millis / 1000.0, units_format_size(spec->memory, memory),
		   units_format_size(spec->disk, disk), spec->in_memory ? " of that" : "",
		   spec->pids);
	table_end_row(table);
	table_cell(table, "environment");
	table_cell(table, "%s (user %s, workspace %s)", environment->name, environment->user,
		   environment->workdir);
	table_end_row(table);
	table_cell(table, "image");
	table_cell(table, "%s (%s)", *environment->image ? environment->image : "host",
		   environment->writable_root ? "writable root" : "read-only");
	table_end_row(table);
}

static void describe_storage(struct table *table, const Sandbox *sandbox)
{
	for (size_t i = 0; i < sandbox->n_buckets; i++) {
		const Bucket *bucket = sandbox->buckets[i];

		table_cell(table, "bucket");
		table_cell(table, "%s/%s at %s (%s, credential %s)", bucket->name, bucket->prefix,
			   bucket->target, bucket->writable ? "writable" : "read-only",
			   bucket->credential);
		table_end_row(table);
	}
	for (size_t i = 0; i < sandbox->n_workspaces; i++) {
		const NamedWorkspace *named = sandbox->workspaces[i];

		table_cell(table, "workspace");
		table_cell(table, "%s%s%s", named->name, *named->target ? " at " : "",
			   named->target);
		table_end_row(table);
	}
	describe_words(table, "from snapshot", &sandbox->snapshot, 1);
}

static int describe(const Sandbox *sandbox, struct error *err)
{
	auto_table struct table table = { 0 };

	describe_words(&table, "id", &sandbox->id, 1);
	table_cell(&table, "state");
	add_state(&table, sandbox);
	table_end_row(&table);
	table_cell(&table, "commands");
	table_cell(&table, "%u running%s", sandbox->commands, sandbox->busy ? "; it is busy" : "");
	table_end_row(&table);
	describe_words(&table, "tenant", &sandbox->tenant, 1);
	describe_words(&table, "shared", &sandbox->shared, 1);
	describe_words(&table, "agent", &sandbox->agent, 1);
	describe_words(&table, "attached", sandbox->attached, sandbox->n_attached);
	describe_words(&table, "template", &sandbox->template_, 1);
	if (sandbox->spec && sandbox->environment)
		describe_limits(&table, sandbox->spec, sandbox->environment);
	describe_words(&table, "variables", sandbox->variables, sandbox->n_variables);
	for (size_t i = 0; i < sandbox->n_labels; i++) {
		table_cell(&table, "label");
		table_cell(&table, "%s=%s", sandbox->labels[i]->key, sandbox->labels[i]->value);
		table_end_row(&table);
	}
	describe_words(&table, "mounts", sandbox->mounts, sandbox->n_mounts);
	describe_words(&table, "skills", sandbox->skills, sandbox->n_skills);
	if (sandbox->app_port) {
		table_cell(&table, "app");
		table_cell(&table, "port %u", sandbox->app_port);
		table_end_row(&table);
	}
	describe_storage(&table, sandbox);
	describe_time(&table, "created", sandbox->created_ns);
	describe_time(&table,
		      sandbox->ending == ENDING__ENDING_DOZE   ? "dozes"
		      : sandbox->ending == ENDING__ENDING_HALT ? "halts"
							       : "pauses",
		      sandbox->pauses_ns);
	describe_time(&table, "expires", sandbox->expires_ns);
	describe_time(&table, "kept until", sandbox->kept_until_ns);
	return table_print(&table, err);
}

int cli_finish_change(struct dialogue *remote, const struct arguments *arguments, struct error *err)
{
	if (dialogue_finish(remote, err) < 0)
		return -1;
	if (!remote->answer->sandbox)
		return dialogue_malformed(err);
	if (arguments_has(arguments, OPTION_JSON))
		listing_print_json(&sandboxes, remote->answer->sandbox);
	return 0;
}

static int change(const struct arguments *arguments, Call call, struct error *err)
{
	auto_dialogue struct dialogue remote = REMOTE_INIT;

	if (dialogue_start(&remote, &call, NULL, err) < 0 ||
	    cli_finish_change(&remote, arguments, err) < 0)
		return -1;
	if (call.operation_case == CALL__OPERATION_INSPECT &&
	    !arguments_has(arguments, OPTION_JSON))
		return describe(remote.answer->sandbox, err);
	return 0;
}

int cli_inspect(const struct arguments *arguments, struct error *err)
{
	return change(arguments, remote_call(arguments, CALL__OPERATION_INSPECT), err);
}

int cli_stop(const struct arguments *arguments, struct error *err)
{
	return change(arguments, remote_call(arguments, CALL__OPERATION_STOP), err);
}

int cli_pause(const struct arguments *arguments, struct error *err)
{
	return change(arguments, remote_call(arguments, CALL__OPERATION_PAUSE), err);
}

int cli_resume(const struct arguments *arguments, struct error *err)
{
	return change(arguments, remote_call(arguments, CALL__OPERATION_RESUME), err);
}

int cli_reset(const struct arguments *arguments, struct error *err)
{
	return change(arguments, remote_call(arguments, CALL__OPERATION_RESET), err);
}

int cli_detach(const struct arguments *arguments, struct error *err)
{
	if (!arguments_has(arguments, OPTION_AGENT))
		return misuse(err, "say which agent, with --agent KEY");
	return change(arguments, remote_call(arguments, CALL__OPERATION_DETACH), err);
}

int cli_extend(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_EXTEND);
	ExtendCall extend = EXTEND_CALL__INIT;
	const char *duration = arguments->operands.list[1];

	if (!value_duration.parse(duration, &extend.by_ms))
		return misuse(err, "%s: write %s", duration, value_duration.advice);
	call.extend = &extend;
	return change(arguments, call, err);
}
