/* What a template's `tools` say of a call. For cubbyd, `cubby run` and the worker. */
#pragma once

#include "common/error.h"
#include "policy/rules.h"
#include "proto/audit.pb-c.h"
#include "proto/command.pb-c.h"

#include <locale.h>

#define RULING_ALLOW TOOL_RULE__ACTION__ALLOW
#define RULING_ASK TOOL_RULE__ACTION__ASK
#define RULING_DENY TOOL_RULE__ACTION__DENY

/* A longer command is not read: it matches every rule that denies or asks. */
#define TOOL_MAX_COMMAND (128 * KIB)

struct tool_rules {
	ToolRule *const *list;
	size_t count;
	locale_t locale; /* For the globs. */
};

#define TOOL_RULES_OF(template) (&(struct tool_rules){ (template)->tools, (template)->n_tools })

struct ruling {
	ToolRule__Action action;
	enum tool tool;
	unsigned rule; /* Counting from 1. 0 if none matched. */
};

/* The first, unless the second is stricter. */
struct ruling tool_rules_stricter(struct ruling one, struct ruling other);

/*
 * For a tool with no argument, or with a port. Snapshots, named workspaces and resets act on all
 * files at once, so unless a rule names their tool they get the strictest of the rules on paths.
 */
struct ruling tool_rules_judge(const struct tool_rules *rules, enum tool tool, uint32_t port);

struct ruling tool_rules_judge_creation(const struct tool_rules *rules, bool from_snapshot,
					bool with_workspace);

/*
 * The path is as for file_rules_judge(). The workspace's top, "", gets the mildest ruling of all
 * that could be in it, each of which is then judged.
 */
struct ruling tool_rules_judge_path(const struct tool_rules *rules, enum tool tool,
				    const char *path);

/* `given` are the NAME=value that the sandbox was created with. The command has a program. */
struct ruling tool_rules_judge_exec(const Template *template, const Exec *exec, char *const *given,
				    size_t n_given);

/* Whether any call of this tool might have to wait. */
bool tool_rules_may_ask(const struct tool_rules *rules, enum tool tool);

/* Fails for a ruling that denies, or that asks where nobody can be asked. `path` may be NULL. */
int tool_rules_refuse(struct ruling ruling, const char *path, struct error *err);

/* Names the tool and the rule in a record, with text that lasts. For one thread. */
void tool_rules_cite(struct ruling ruling, AuditRecord *entry);
