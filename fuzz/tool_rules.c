/*
 * A pattern, a NUL and shell text. Whatever a rule would allow is one command, and the same rule
 * with `deny` would catch it.
 */
#include "policy/tool_rules.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool matches(ToolRule__Match *match, ToolRule__Action action, const Exec *exec)
{
	ToolRule rule = TOOL_RULE__INIT, *list[] = { &rule };
	Template template = TEMPLATE__INIT;

	rule.tool = "exec";
	rule.match = match;
	rule.action = action;
	template.tools = list;
	template.n_tools = 1;
	return tool_rules_judge_exec(&template, exec, NULL, 0).rule == 1;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_free char *pattern = memcpy(calloc(1, size + 2), data, size);
	char *text = pattern + strlen(pattern) + 1, *argv[] = { "bash", "-c", text };
	ToolRule__Match match = TOOL_RULE__MATCH__INIT, any_program = TOOL_RULE__MATCH__INIT;
	Exec exec = EXEC__INIT;
	bool denied;

	match.command = any_program.program = pattern;
	exec.argv = argv;
	exec.n_argv = ARRAY_LEN(argv);
	denied = matches(&match, RULING_DENY, &exec);
	if (strchr(pattern, '*') && matches(&match, RULING_ALLOW, &exec)) {
		assert(denied && !strchr(text, '`') && !strstr(text, "$("));
		assert(strpbrk(text, "'\"") || !strpbrk(text, ";&|<>$\\*?"));
	}
	exec.argv += 2;
	exec.n_argv = 1;
	denied = matches(&any_program, RULING_DENY, &exec);
	assert(denied || !matches(&any_program, RULING_ALLOW, &exec));
	return 0;
}
