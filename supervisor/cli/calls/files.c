#include "supervisor/cli/calls/files.h"

#include "common/text.h"
#include "supervisor/cli/calls/approvals.h"

#include <inttypes.h>

static void add_members(struct json_object *object, const void *item)
{
	json_add_string(object, "id", ((const FileEntry *)item)->path);
	json_add_fields(object, item);
}

static void add_row(struct table *table, const void *item)
{
	const FileEntry *entry = item;
	char type[ENUM_TEXT];

	table_cell(table, "%s",
		   json_format_enum(&file_entry__type__descriptor, (int)entry->type, type));
	table_cell(table, "%04o", entry->mode);
	table_cell(table, "%" PRIu64, entry->size);
	table_time(table, entry->modified_ns);
	if (entry->raw_path.len > 0)
		table_cell(table, "%.*s%s%s", (int)entry->raw_path.len, entry->raw_path.data,
			   *entry->link_target ? " -> " : "", entry->link_target);
	else
		table_cell(table, "%s%s%s", entry->path, *entry->link_target ? " -> " : "",
			   entry->link_target);
}

static const struct view entries = { "entries", add_members, "TYPE MODE SIZE MODIFIED PATH",
				     add_row };

int cli_show_entry(const struct dialogue *remote, const struct arguments *arguments,
		   struct error *err)
{
	if (!arguments_has(arguments, OPTION_JSON))
		return 0;
	if (!remote->answer->entry)
		return dialogue_malformed(err);
	listing_print_json(&entries, remote->answer->entry);
	return 0;
}

/* The operands after the sandbox, or else the top of the workspace. */
static struct words paths_of(const struct arguments *arguments)
{
	static char *top = ".";
	const struct words *operands = &arguments->operands;

	return operands->count > 1 ? (struct words){ operands->list + 1, operands->count - 1 }
				   : (struct words){ &top, 1 };
}

int cli_files_list(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_LIST_FILES);
	FileList list = FILE_LIST__INIT;
	auto_listing struct listing listing = listing_begin(&entries, arguments, true);
	auto_dialogue struct dialogue remote = REMOTE_INIT;
	struct words paths = paths_of(arguments);

	list.depth = (uint32_t)arguments->numbers[OPTION_DEPTH];
	call.list_files = &list;
	for (size_t i = 0; i < paths.count; i++) {
		list.path = paths.list[i];
		if (dialogue_start(&remote, &call, NULL, err) < 0 ||
		    listing_receive(&listing, &remote, err) < 0)
			return -1;
	}
	return listing_end(&listing, err);
}

int cli_files_stat(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_STAT);
	auto_listing struct listing listing = listing_begin(&entries, arguments, false);
	auto_dialogue struct dialogue remote = REMOTE_INIT;

	for (size_t i = 1; i < arguments->operands.count; i++) {
		call.stat = arguments->operands.list[i];
		if (dialogue_ask(&remote, &call, err) < 0)
			return -1;
		if (!remote.answer->entry)
			return dialogue_malformed(err);
		listing_add(&listing, remote.answer->entry);
	}
	return listing_end(&listing, err);
}

static int change(const struct arguments *arguments, const Call *call, struct error *err)
{
	auto_dialogue struct dialogue remote = REMOTE_INIT;

	return dialogue_ask(&remote, call, err) < 0 ? -1 : cli_show_entry(&remote, arguments, err);
}

/* Makes the call for each path in turn, which is put in *path, until one fails. */
static int change_each(const struct arguments *arguments, const Call *call, char **path,
		       struct error *err)
{
	for (size_t i = 1; i < arguments->operands.count; i++) {
		*path = arguments->operands.list[i];
		if (change(arguments, call, err) < 0)
			return -1;
	}
	return 0;
}

int cli_files_mkdir(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_MKDIR);

	return change_each(arguments, &call, &call.mkdir, err);
}

int cli_files_remove(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_REMOVE);
	FileRemove remove = FILE_REMOVE__INIT;

	remove.recursive = arguments_has(arguments, OPTION_RECURSIVE);
	call.remove = &remove;
	return change_each(arguments, &call, &remove.path, err);
}

int cli_files_move(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_MOVE);
	FileMove move = FILE_MOVE__INIT;

	move.path = arguments->operands.list[1];
	move.to = arguments->operands.list[2];
	call.move = &move;
	return change(arguments, &call, err);
}

static void print_event(const void *item)
{
	const FileEvent *event = item;
	char kind[ENUM_TEXT];

	printf("%s ", json_format_enum(&file_event__kind__descriptor, (int)event->kind, kind));
	text_print(stdout, event->path);
	(void)puts(event->is_folder ? "/" : "");
}

static const struct view events = { "events", .print_line = print_event };

int cli_files_watch(const struct arguments *arguments, struct error *err)
{
	Call call = remote_call(arguments, CALL__OPERATION_WATCH);
	FileWatch watch = FILE_WATCH__INIT;
	auto_listing struct listing listing = listing_begin(&events, arguments, false);
	auto_dialogue struct dialogue remote = REMOTE_INIT;

	watch.path = paths_of(arguments).list[0];
	watch.recursive = arguments_has(arguments, OPTION_RECURSIVE);
	call.watch = &watch;
	if (dialogue_start(&remote, &call, NULL, err) < 0 || cli_await_approval(&remote, err) < 0)
		return -1;
	text_say("watching %s", watch.path);
	return listing_receive(&listing, &remote, err);
}
