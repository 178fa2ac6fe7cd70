#include "supervisor/files/hearing.h"

#include "policy/file_rules.h"
#include "supervisor/files/entry.h"

#include <stdio.h>

int hearing_land(struct hearing *hearing, bool is_target, const char *path, struct error *err)
{
	const FilesRuling *approved = hearing ? hearing->request->approved : NULL;

	if (hearing)
		(void)snprintf(hearing->landed[is_target], PATH_MAX, "%s", path);
	if (!approved || streq(path, is_target ? approved->to : approved->path))
		return 0;
	return fail(err, ERR_DENIED,
		    "the call was approved for " QUOTED
		    ", but a link now leads it elsewhere; ask again",
		    is_target ? approved->to : approved->path);
}

static enum tool reading_tool(const FilesRequest *request)
{
	switch (request->operation_case) {
	case FILES_REQUEST__OPERATION_LIST:
	case FILES_REQUEST__OPERATION_STAT:
	case FILES_REQUEST__OPERATION_WATCH:
		return TOOL_LIST_FILES;
	default:
		return TOOL_READ_FILE;
	}
}

struct ruling hearing_judge(const struct hearing *hearing, const char *path, unsigned rights)
{
	struct ruling ruling = { RULING_ALLOW };

	if (!hearing)
		return ruling;
	if (rights & ~MAY_READ)
		ruling = tool_rules_judge_path(&hearing->rules, TOOL_WRITE_FILE, path);
	if (rights & MAY_READ)
		ruling = tool_rules_stricter(
			ruling, tool_rules_judge_path(&hearing->rules,
						      reading_tool(hearing->request), path));
	if (ruling.action == RULING_ASK && hearing->request->approved)
		ruling.action = RULING_ALLOW;
	return ruling;
}

int hearing_permit(struct hearing *hearing, const char *path, unsigned rights, struct error *err)
{
	const struct ruling ruling = hearing_judge(hearing, path, rights);

	if (!hearing || ruling.action == RULING_ALLOW)
		return 0;
	hearing->stopped_by = ruling;
	return tool_rules_refuse(ruling, path, err);
}

FilesRuling *hearing_report(struct hearing *hearing, FilesRuling *ruling)
{
	if (!hearing || !hearing->stopped_by.rule)
		return NULL;
	files_ruling__init(ruling);
	ruling->rule = hearing->stopped_by.rule;
	ruling->tool = hearing->stopped_by.tool;
	ruling->path = hearing->landed[0];
	ruling->to = hearing->landed[1];
	return ruling;
}
