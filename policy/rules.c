#include "policy/rules.h"

#include <ctype.h>
#include <fnmatch.h>
#include <limits.h>

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* Cubby fills these itself. */
static const char *const reserved[] = {
	"/bin",	 "/dev", "/etc",  "/lib", "/lib32", "/lib64",	"/libx32",
	"/proc", "/run", "/sbin", "/sys", "/usr",   SKILLS_DIR, "/var/tmp",
};

bool rule_is_id(const char *text)
{
	return strlen(text) == ID_LENGTH && !text[strspn(text, "0123456789abcdef")];
}

bool rule_name_ok(const char *name)
{
	size_t length = strspn(name, WORD ".-");

	return strspn(name, WORD) > 0 && length <= NAME_MAX_LENGTH && name[length] == '\0';
}

bool rule_variable_ok(const char *name)
{
	return name[0] != '\0' && (name[0] < '0' || name[0] > '9') &&
	       name[strspn(name, WORD ".-")] == '\0';
}

bool rule_relative_ok(const char *path)
{
	for (;;) {
		size_t length = strcspn(path, "/");

		if (length > NAME_MAX || (length <= 2 && strspn(path, ".") == length))
			return false;
		if (path[length] == '\0')
			return true;
		path += length + 1;
	}
}

bool rule_pattern_ok(const char *pattern)
{
	return strlen(pattern) <= TARGET_MAX_LENGTH &&
	       rule_relative_ok(pattern + starts_with(pattern, "/tmp/"));
}

const char *const rule_tool_names[TOOL_COUNT] = {
	[TOOL_CREATE_SANDBOX] = "create_sandbox",
	[TOOL_EXEC] = "exec",
	[TOOL_READ_FILE] = "read_file",
	[TOOL_WRITE_FILE] = "write_file",
	[TOOL_LIST_FILES] = "list_files",
	[TOOL_COMMAND_OUTPUT] = "command_output",
	[TOOL_KILL_COMMAND] = "kill_command",
	[TOOL_EXTEND_SANDBOX] = "extend_sandbox",
	[TOOL_DESTROY_SANDBOX] = "destroy_sandbox",
	[TOOL_RESET_SANDBOX] = "reset_sandbox",
	[TOOL_OPEN_PORT] = "open_port",
	[TOOL_CREATE_SNAPSHOT] = "create_snapshot",
	[TOOL_USE_SNAPSHOT] = "use_snapshot",
	[TOOL_USE_WORKSPACE] = "use_workspace",
};

bool rule_is_for_tool(const ToolRule *rule, enum tool tool)
{
	const ToolRule__Match *match = rule->match;
	const bool has_path =
		tool == TOOL_READ_FILE || tool == TOOL_WRITE_FILE || tool == TOOL_LIST_FILES;

	/* Otherwise a last rule that denies the rest would leave no sandbox for the others. */
	if (streq(rule->tool, "*") ? tool == TOOL_CREATE_SANDBOX
				   : !streq(rule->tool, rule_tool_names[tool]))
		return false;
	return !match ||
	       ((has_path || !*match->path) && (tool == TOOL_OPEN_PORT || !match->port) &&
		(tool == TOOL_EXEC || !(*match->command || *match->program || *match->directory)));
}

bool rule_wildcard_ok(const char *pattern)
{
	const size_t length = strlen(pattern);

	/* With one of these, as pasted text may have, a rule would silently match nothing. */
	if (strpbrk(pattern, "\t\r\n") || strstr(pattern, "\xc2\xa0") || strstr(pattern, "  ") ||
	    (length > 0 && (pattern[0] == ' ' || pattern[length - 1] == ' ')))
		return false;
	return length <= TARGET_MAX_LENGTH && !strpbrk(pattern, "?[");
}

bool rule_tool_rule_ok(const ToolRule *rule)
{
	const ToolRule__Match *match = rule->match;

	if (rule->action < TOOL_RULE__ACTION__ALLOW || rule->action > TOOL_RULE__ACTION__DENY ||
	    (match && ((*match->path && !rule_pattern_ok(match->path)) ||
		       !rule_wildcard_ok(match->command) || !rule_wildcard_ok(match->program) ||
		       strchr(match->program, ' ') || !rule_wildcard_ok(match->directory) ||
		       match->port > UINT16_MAX)))
		return false;
	for (enum tool tool = 0; tool < TOOL_COUNT; tool++)
		if (rule_is_for_tool(rule, tool))
			return true;
	return false;
}

bool rule_app_command_ok(const App *app)
{
	size_t size = 0;

	for (size_t i = 0; i < app->n_command; i++)
		size += strlen(app->command[i]) + 1;
	return app->n_command > 0 && app->n_command <= APP_MAX_WORDS && *app->command[0] &&
	       size <= APP_MAX_SIZE;
}

bool rule_path_within(const char *path, const char *folder)
{
	size_t length = strlen(folder);

	return strncmp(path, folder, length) == 0 && (path[length] == '\0' || path[length] == '/');
}

bool rule_paths_overlap(const char *one, const char *other)
{
	return rule_path_within(one, other) || rule_path_within(other, one);
}

static const char *place_fault(const char *path)
{
	if (path[0] != '/' || !rule_relative_ok(path + 1))
		return "must be an absolute path below /, with no '.', '..' or doubled '/'";
	if (strlen(path) > TARGET_MAX_LENGTH)
		return "is longer than 1024 bytes";
	for (size_t i = 0; i < ARRAY_LEN(reserved); i++)
		if (rule_paths_overlap(path, reserved[i]))
			return "is reserved for the sandbox's system; choose a path such as /data";
	return streq(path, "/tmp") ? "is the sandbox's own; choose a folder inside it" : NULL;
}

static bool covers(const char *path, const char *other)
{
	return rule_path_within(other, path) && !streq(other, path);
}

const char *rule_workdir_fault(const char *workdir, const char *home)
{
	return covers(workdir, home) ? "would hide the home folder" : place_fault(workdir);
}

const char *rule_target_fault(const char *target, const Environment *environment)
{
	const char *fault = rule_workdir_fault(target, environment->home);

	return !fault && covers(target, environment->workdir) ? "would hide the workspace" : fault;
}

const char *rule_bucket_target_fault(const char *target, const Environment *environment)
{
	const char *fault = rule_target_fault(target, environment);

	if (!fault && (streq(target, environment->workdir) || streq(target, environment->home)))
		return "is the workspace or the home folder, which no bucket can be; choose a path such as /data";
	return fault;
}

const char *rule_bucket_name_fault(const char *name)
{
	if (strstr(name, "://") || starts_with(name, "arn:"))
		return "is a URL or an ARN; write only the bucket's name, with its folders under 'prefix' and its server as the credential's --endpoint";
	if (strchr(name, '/'))
		return "has a '/'; write only the bucket's name, with its folders under 'prefix'";
	if (!rule_name_ok(name) || name[0] == '_')
		return "must be up to 63 letters, digits, '.', '_' and '-', starting with a letter or digit";
	return NULL;
}

const char *rule_bucket_prefix_fault(const char *prefix)
{
	const size_t length = strlen(prefix);

	if (length > PREFIX_MAX_LENGTH)
		return "is longer than 512 bytes";
	/* Some servers take a backslash for a slash. */
	for (size_t i = 0; i < length; i++)
		if (iscntrl((unsigned char)prefix[i]) || prefix[i] == '\\')
			return "has a control character or a backslash; write folders such as reports/2026/";
	if (prefix[0] == '/' || starts_with(prefix, "./") || strstr(prefix, "/./") ||
	    strstr(prefix, "..") || strstr(prefix, "//") ||
	    (length > 0 && prefix[length - 1] != '/'))
		return "must be folders such as reports/2026/, with no '..', '//' or folder named '.'";
	return NULL;
}

static bool matches_any(const char *text, const char *const *patterns, int flags)
{
	/* A host filesystem may fold case. */
	for (; *patterns; patterns++)
		if (fnmatch(*patterns, text, flags | FNM_CASEFOLD) == 0)
			return true;
	return false;
}

/* For a path inside a .git folder. A submodule's name may itself have slashes. */
static bool git_obeys(const char *path)
{
	static const char *const nested[] = { "modules/*", "worktrees/*", NULL };
	static const char *const obeyed[] = { "hooks", "config", "config.worktree", "commondir",
					      NULL };
	bool any_depth = matches_any(path, nested, 0);

	for (const char *part = path;; part++) {
		if (matches_any(part, obeyed, FNM_LEADING_DIR))
			return true;
		part = strchr(part, '/');
		if (!part || !any_depth)
			return false;
	}
}

bool rule_runs_unasked(const char *path, bool is_folder)
{
	static const char *const anywhere[] = {
		".bashrc",	 ".bash_profile", ".bash_login", ".bash_logout", ".profile",
		".bash_aliases", ".zshrc",	  ".zshenv",	 ".zprofile",	 ".zlogin",
		".zlogout",	 ".gitconfig",	  ".config/git", ".config/fish", NULL,
	};

	for (const char *part = path;; part++) {
		/* A .git that is no folder points git at another, with that one's hooks. */
		if (part[0] == '.' && (matches_any(part, anywhere, FNM_LEADING_DIR) ||
				       (strcasecmp(part, ".git") == 0 && !is_folder) ||
				       (strncasecmp(part, ".git/", 5) == 0 && git_obeys(part + 5))))
			return true;
		part = strchr(part, '/');
		if (!part)
			return false;
	}
}

bool rule_leads_to_unasked(const char *folder)
{
	static const char *const holders[] = { ".git",
					       ".git/modules",
					       ".git/modules/*",
					       ".git/worktrees",
					       ".git/worktrees/*",
					       ".config",
					       NULL };

	for (const char *part = folder;; part++) {
		if (part[0] == '.' && matches_any(part, holders, FNM_PATHNAME))
			return true;
		part = strchr(part, '/');
		if (!part)
			return false;
	}
}
