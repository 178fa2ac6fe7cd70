#include "policy/compiler/tools.h"

#include "policy/compiler/values.h"
#include "policy/rules.h"

static bool read_tool(struct reading *reading, const struct key *key, const struct node *node,
		      union value *value)
{
	const char *names = "\"*\"";
	bool known = streq(node->text, "*");

	for (enum tool tool = 0; tool < TOOL_COUNT; tool++) {
		known |= streq(node->text, rule_tool_names[tool]);
		names = arena_printf(reading->source->arena, "%s, %s", names,
				     rule_tool_names[tool]);
	}
	if (known)
		return values_text.read(reading, key, node, value);
	if (streq(node->text, "edit_file"))
		source_blame(
			reading->source, node->place,
			"edit_file reads a file and then writes it, so the rules for read_file and write_file bind it; name one of those");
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

static bool parse_action(const char *text, uint64_t *ret)
{
	*ret = streq(text, "allow")  ? TOOL_RULE__ACTION__ALLOW
	       : streq(text, "ask")  ? TOOL_RULE__ACTION__ASK
	       : streq(text, "deny") ? TOOL_RULE__ACTION__DENY
				     : TOOL_RULE__ACTION__UNSET;
	return *ret != TOOL_RULE__ACTION__UNSET;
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

static const struct type tool = { "the name of a tool, such as exec", .read = read_tool };
static const struct type action = { "allow, deny or ask", parse_action };
static const struct type wildcard = {
	"words with one plain space between them, in which '*' stands for anything, of up to 1024 bytes and with no '?' or '['",
	.read = read_wildcard,
};
static const struct type program = {
	"one word such as git (arguments go in 'command'), in which '*' stands for anything, with no '?' or '['",
	.read = read_program,
};

static const struct key match_keys[] = {
	{ "path", &values_pattern },
	{ "command", &wildcard },
	{ "program", &program },
	{ "directory", &wildcard },
	{ "port", &values_count, NULL, 1, UINT16_MAX },
	{ NULL },
};

static const struct type match = { "a map such as {path: \"config/**\"}", .keys = match_keys };

static const struct key rule_keys[] = {
	{ "tool", &tool, .required = true },
	{ "match", &match },
	{ "action", &action, .required = true },
	{ NULL },
};

const struct type tools_entry = { "a map such as {tool: exec, action: ask}", .keys = rule_keys,
				  .finish = finish_rule };
