#include "policy/compiler/tools.h"

#include "policy/compiler/hints.h"
#include "policy/compiler/values.h"

static bool read_tool(struct reading *reading, const struct key *key, const struct node *node,
		      union value *value)
{
	bool known = streq(node->text, key->or_word);
	const char *names = "\"*\"", *hint;

	for (enum tool tool = 0; tool < TOOL_COUNT; tool++)
		known |= streq(node->text, rule_tool_names[tool]);
	if (known)
		return values_text.read(reading, key, node, value);
	for (enum tool tool = 0; tool < TOOL_COUNT; tool++)
		names = arena_printf(reading->source->arena, "%s, %s", names,
				     rule_tool_names[tool]);
	hint = hints_for_value(reading, key, node);
	if (streq(node->text, "edit_file"))
		source_blame(
			reading->source, node->place,
			"edit_file reads a file and then writes it, so the rules for read_file and write_file bind it; name one of those");
	else if (*hint)
		source_blame(reading->source, node->place, "unknown tool " QUOTED "%s", node->text,
			     hint);
	else
		source_blame(reading->source, node->place,
			     "unknown tool " QUOTED "; the tools are %s", node->text, names);
	return true;
}

static bool read_wildcard(struct reading *reading, const struct key *key, const struct node *node,
			  union value *value)
{
	return *node->text && rule_wildcard_ok(node->text) &&
	       values_text.read(reading, key, node, value);
}

static bool read_program(struct reading *reading, const struct key *key, const struct node *node,
			 union value *value)
{
	return !strchr(node->text, ' ') && read_wildcard(reading, key, node, value);
}

static void finish_rule(struct reading *reading, const struct node *node, void *message)
{
	const struct node *match = tree_get(node, "match");
	const ToolRule *rule = message;

	/* A rule that has lost its arguments to a slip of the hand would match every call. */
	if (match && match->count == 0 && (match->kind == NODE_EMPTY || match->kind == NODE_MAP))
		source_blame(reading->source, match->key->place,
			     "'match' is empty; give it an argument, or leave it out");
	else if (match && *rule->tool && rule->action && !rule_tool_rule_ok(rule))
		source_blame(
			reading->source, match->place,
			"%s %s; exec has command, program and directory, the file tools have path, and open_port has port",
			streq(rule->tool, "*") ? "no tool" : rule->tool,
			streq(rule->tool, "*") ? "has all of these arguments"
					       : "lacks an argument here");
}

static const struct type tool = { "the name of a tool, such as exec", .read = read_tool,
				  ONE_OF(rule_tool_names) };

static const char *const actions[] = {
	[TOOL_RULE__ACTION__ALLOW - 1] = "allow",
	[TOOL_RULE__ACTION__ASK - 1] = "ask",
	[TOOL_RULE__ACTION__DENY - 1] = "deny",
};
static const struct type action = { "allow, deny or ask", ONE_OF(actions) };
static const struct type wildcard = {
	"words with one plain space between them, in which '*' stands for anything, of up to 1024 bytes and with no '?' or '['",
	.read = read_wildcard,
};
static const struct type program = {
	"one word such as git (arguments go in 'command'), in which '*' stands for anything, with no '?' or '['",
	.read = read_program,
};

static const struct key match_keys[] = {
	{ "path", &values_pattern, .about = "For the file tools: the file." },
	{ "command", &wildcard, .about = "For exec: the program and its arguments." },
	{ "program", &program, .about = "For exec: the program alone." },
	{ "directory", &wildcard, .about = "For exec: where the command starts." },
	{ "port", &values_count, NULL, 1, UINT16_MAX, .about = "For open_port: the port." },
	{ NULL },
};

static const struct type match = { "a map such as {path: \"config/**\"}", .keys = match_keys,
				   .called = "under a tool rule's 'match'" };

static const struct key rule_keys[] = {
	{ "tool", &tool, .or_word = "*", .required = true,
	  .about = "The calls that the rule is for. \"*\" is all but create_sandbox." },
	{ "match", &match,
	  .about = "Arguments, all of which must match. By default every call does." },
	{ "action", &action, .required = true,
	  .about = "What becomes of the call. With ask, it waits for an approver." },
	{ NULL },
};

const struct type tools_entry = { "a map such as {tool: exec, action: ask}", .keys = rule_keys,
				  .called = "in an entry of 'tools'", .finish = finish_rule };
