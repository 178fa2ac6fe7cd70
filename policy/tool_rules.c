#include "policy/tool_rules.h"

#include "policy/file_rules.h"
#include "policy/globs.h"
#include "policy/shell.h"

#include <stdio.h>

#define MAX_LEADERS 8 /* Words that are passed over in search of a program. */

typedef bool matcher(const ToolRule *rule, const void *call);

static struct ruling first_match(const struct tool_rules *rules, enum tool tool, matcher *matches,
				 const void *call)
{
	for (unsigned i = 0; i < rules->count; i++) {
		const ToolRule *rule = rules->list[i];

		if (rule_is_for_tool(rule, tool) && (!rule->match || matches(rule, call)))
			return (struct ruling){ rule->action, tool, i + 1 };
	}
	return (struct ruling){ RULING_ALLOW, tool };
}

struct ruling tool_rules_stricter(struct ruling one, struct ruling other)
{
	return other.action > one.action ? other : one;
}

/* Paths */

struct path {
	const char *text;
	locale_t locale;
};

static bool matches_path(const ToolRule *rule, const void *call)
{
	const struct path *path = call;
	const char *glob = rule->match->path;

	if (!*glob || !*path->text)
		return !*glob || streq(glob, "**");
	return strlen(path->text) < GLOBS_MAX_PATH
		       ? file_rules_cover(glob, path->text, path->locale)
		       : rule->action != RULING_ALLOW;
}

/* The strictest or the mildest ruling that any path in the workspace could get. */
static struct ruling extreme(const struct tool_rules *rules, enum tool tool, bool strictest)
{
	struct ruling found = first_match(rules, tool, matches_path, &(struct path){ "" });
	const size_t before = found.rule ? found.rule : rules->count;

	for (unsigned i = 0; i < before; i++) {
		const ToolRule *rule = rules->list[i];

		if (rule_is_for_tool(rule, tool) &&
		    (strictest ? rule->action > found.action : rule->action < found.action))
			found = (struct ruling){ rule->action, tool, i + 1 };
	}
	return found;
}

struct ruling tool_rules_judge_path(const struct tool_rules *rules, enum tool tool,
				    const char *path)
{
	if (!*path)
		return extreme(rules, tool, false);
	return first_match(rules, tool, matches_path, &(struct path){ path, rules->locale });
}

bool tool_rules_may_ask(const struct tool_rules *rules, enum tool tool)
{
	for (size_t i = 0; i < rules->count; i++)
		if (rules->list[i]->action == RULING_ASK && rule_is_for_tool(rules->list[i], tool))
			return true;
	return false;
}

/* Other tools */

static bool matches_port(const ToolRule *rule, const void *port)
{
	return !rule->match->port || rule->match->port == *(const uint32_t *)port;
}

struct ruling tool_rules_judge(const struct tool_rules *rules, enum tool tool, uint32_t port)
{
	struct ruling ruling = first_match(rules, tool, matches_port, &port);

	if (ruling.rule && !streq(rules->list[ruling.rule - 1]->tool, "*"))
		return ruling;
	if (tool == TOOL_CREATE_SNAPSHOT || tool == TOOL_USE_WORKSPACE)
		ruling = tool_rules_stricter(ruling, extreme(rules, TOOL_READ_FILE, true));
	if (tool == TOOL_RESET_SANDBOX)
		ruling = tool_rules_stricter(ruling,
					     tool_rules_judge(rules, TOOL_DESTROY_SANDBOX, 0));
	if (tool == TOOL_USE_SNAPSHOT || tool == TOOL_USE_WORKSPACE || tool == TOOL_RESET_SANDBOX)
		ruling = tool_rules_stricter(ruling, extreme(rules, TOOL_WRITE_FILE, true));
	ruling.tool = tool;
	return ruling;
}

struct ruling tool_rules_judge_creation(const struct tool_rules *rules, bool from_snapshot,
					bool with_workspace)
{
	struct ruling ruling = tool_rules_judge(rules, TOOL_CREATE_SANDBOX, 0);

	if (from_snapshot)
		ruling = tool_rules_stricter(ruling, tool_rules_judge(rules, TOOL_USE_SNAPSHOT, 0));
	if (with_workspace)
		ruling =
			tool_rules_stricter(ruling, tool_rules_judge(rules, TOOL_USE_WORKSPACE, 0));
	return ruling;
}

/* Commands. A rule that allows must be sure of what will run, and one that does not may guess. */

struct run {
	const Exec *exec;
	const char *directory;
	const char *text;  /* As it was written. NULL if it is too long to read. */
	const char *words; /* NULL unless it is one plain command. */
	const char *parts;
	size_t parts_size;
	bool has_variables; /* Of the caller's, which may change what any word means. */
};

/* The leftmost place for each piece between stars is as good as any, so it never goes back. */
static bool wildcard_matches(const char *pattern, size_t pattern_length, const char *text,
			     size_t length)
{
	const char *pattern_end = pattern + pattern_length, *end = text + length;
	const char *star = memchr(pattern, '*', pattern_length);
	size_t piece = (size_t)((star ? star : pattern_end) - pattern);

	if ((star ? piece > length : piece != length) || memcmp(pattern, text, piece) != 0)
		return false;
	while (star) {
		text += piece;
		pattern = star + strspn(star, "*");
		star = memchr(pattern, '*', (size_t)(pattern_end - pattern));
		piece = (size_t)((star ? star : pattern_end) - pattern);
		if (piece > (size_t)(end - text))
			return false;
		if (!star)
			return memcmp(pattern, end - piece, piece) == 0;
		text = memmem(text, (size_t)(end - text), pattern, piece);
		if (!text)
			return false;
	}
	return true;
}

/* An argument that the rule does not give matches. */
static bool fits(const char *pattern, const char *text, size_t length)
{
	return !*pattern || wildcard_matches(pattern, strlen(pattern), text, length);
}

static size_t slashes_in_first_word(const char *text)
{
	size_t count = 0;

	for (; *text && *text != ' '; text++)
		count += *text == '/';
	return count;
}

/* `git*` is not to allow git/mine, nor a star after /usr/bin/ a path that climbs out again. */
static bool fits_strictly(const char *pattern, const char *words, size_t length)
{
	return !*pattern || (slashes_in_first_word(pattern) == slashes_in_first_word(words) &&
			     fits(pattern, words, length));
}

/* `skipped` is how much of the first argument to leave off. */
static bool is_surely(const ToolRule__Match *match, const struct run *run, size_t skipped)
{
	const char *program = run->exec->argv[0] + skipped;
	const char *words =
		run->words && !shell_text_of(run->exec) ? run->words + skipped : run->words;

	if (!*match->command && !*match->program && !*match->directory)
		return true;
	if (!run->text || run->has_variables || strstr(run->directory, "..") ||
	    !fits(*match->directory ? match->directory : ".", run->directory,
		  strlen(run->directory)))
		return false;
	if (*match->command && !(words && fits_strictly(match->command, words, strlen(words))) &&
	    !(shell_text_of(run->exec) && !strchr(match->command, '*') &&
	      streq(match->command, run->text)))
		return false;
	return !*match->program ||
	       (!strchr(program, ' ') && fits_strictly(match->program, program, strlen(program))) ||
	       (words && fits_strictly(match->program, words, strcspn(words, " ")));
}

/* What follows the folders in the first word. */
static const char *base_of(const char *words)
{
	const char *slash = memrchr(words, '/', strcspn(words, " "));

	return slash ? slash + 1 : words;
}

static bool starts_as(const char *pattern, const char *words, bool program_only)
{
	const size_t length = program_only ? strcspn(words, " ") : strlen(words);
	const size_t size = strlen(pattern);

	/* `rm *` is meant for `rm` too, whose arguments may come from elsewhere. */
	return wildcard_matches(pattern, size, words, length) ||
	       (size > 2 && streq(pattern + size - 2, " *") &&
		wildcard_matches(pattern, size - 2, words, length));
}

static bool might_start_as(const char *pattern, const char *words, bool program_only)
{
	for (int i = 0; i <= MAX_LEADERS; i++) {
		const char *base = base_of(words), *space = strchr(words, ' ');

		if (starts_as(pattern, words, program_only) ||
		    (base != words && starts_as(pattern, base, program_only)))
			return true;
		if (!space || !(shell_leads_in(words, (size_t)(space - words)) ||
				shell_leads_in(base, (size_t)(space - base))))
			break;
		words = space + 1;
	}
	return false;
}

static bool might_hold(const char *pattern, const struct run *run, bool program_only)
{
	if (!*pattern || !run->text)
		return true;
	if (program_only ? might_start_as(pattern, run->exec->argv[0], true) ||
				   (run->exec->or_sh && fits(pattern, "sh", 2))
			 : starts_as(pattern, run->text, false))
		return true;
	if (run->words && starts_as(pattern, run->words, program_only))
		return true;
	for (const char *part = run->parts; part < run->parts + run->parts_size;
	     part += strlen(part) + 1)
		if (might_start_as(pattern, part, program_only))
			return true;
	return false;
}

static bool matches_run(const ToolRule *rule, const void *call)
{
	const ToolRule__Match *match = rule->match;
	const struct run *run = call;

	/* E2B's SDKs name the shell so, where every other client says `bash`. */
	if (rule->action == RULING_ALLOW)
		return is_surely(match, run, 0) || (streq(run->exec->argv[0], "/bin/bash") &&
						    is_surely(match, run, strlen("/bin/")));
	return (!run->text || fits(match->directory, run->directory, strlen(run->directory))) &&
	       might_hold(match->command, run, false) && might_hold(match->program, run, true);
}

/*
 * Those that the template declares are its author's choice. A terminal's name is no path, and
 * C.UTF-8 is the default anyway.
 */
static bool has_foreign(const Template *template, char *const *given, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const size_t length = strcspn(given[i], "=");
		bool known = (starts_with(given[i], "TERM=") && !strpbrk(given[i], "/$`")) ||
			     streq(given[i], "LC_ALL=C.UTF-8");

		for (size_t j = 0; j < template->n_variables && !known; j++)
			known = strncmp(template->variables[j]->name, given[i], length) == 0 &&
				!template->variables[j]->name[length];
		if (!known)
			return true;
	}
	return false;
}

static void join(const Exec *exec, char *out, char inner_space)
{
	for (size_t i = 0; i < exec->n_argv; i++) {
		for (const char *next = exec->argv[i]; *next; next++)
			*out++ = *next == ' ' ? inner_space : *next;
		*out++ = i + 1 < exec->n_argv ? ' ' : '\0';
	}
}

/* `room` is three times `size`, which is what the arguments take. */
static void read_run(struct run *run, char *room, size_t size)
{
	char *words = room + size, *parts = room + 2 * size;
	bool plain = true;

	run->text = shell_text_of(run->exec);
	if (run->text) {
		plain = shell_read_plain(run->text, words);
	} else {
		join(run->exec, room, ' ');
		join(run->exec, words, SHELL_INNER_SPACE);
		run->text = room;
	}
	run->words = plain && !memchr(words, SHELL_INNER_SPACE, strcspn(words, " ")) ? words : NULL;
	/* The quoted arguments of a plain command are only text, unless it is one that runs them.
	 */
	if (plain && !shell_leads_in(base_of(words), strcspn(base_of(words), " "))) {
		run->parts = words;
		run->parts_size = strlen(words) + 1;
	} else {
		run->parts = parts;
		run->parts_size = shell_split(run->text, parts);
	}
}

struct ruling tool_rules_judge_exec(const Template *template, const Exec *exec, char *const *given,
				    size_t n_given)
{
	struct run run = { exec, *exec->directory ? exec->directory : "." };
	auto_free char *room = NULL;
	size_t size = 0;

	if (template->n_tools == 0)
		return (struct ruling){ RULING_ALLOW, TOOL_EXEC };
	for (size_t i = 0; i < exec->n_argv; i++)
		size += strlen(exec->argv[i]) + 1;
	if (size > 0 && size + strlen(run.directory) <= TOOL_MAX_COMMAND &&
	    (room = malloc(3 * size)))
		read_run(&run, room, size);
	run.has_variables = has_foreign(template, given, n_given) ||
			    has_foreign(template, exec->variables, exec->n_variables);
	return first_match(TOOL_RULES_OF(template), TOOL_EXEC, matches_run, &run);
}

/* Wording */

int tool_rules_refuse(struct ruling ruling, const char *path, struct error *err)
{
	char what[300];

	(void)snprintf(what, sizeof what, path ? "%s for '%.200s'" : "%s",
		       rule_tool_names[ruling.tool], path && *path ? path : ".");
	if (ruling.action == RULING_ASK)
		return fail(
			err, ERR_DENIED,
			"the template's tool rule %u wants approval of %s, and nobody can be asked "
			"here; make it a call of its own on a long-lived sandbox",
			ruling.rule, what);
	return fail(
		err, ERR_DENIED, "the template's tool rule %u denies %s; %s", ruling.rule, what,
		ruling.tool == TOOL_EXEC
			? "if the rules allow some commands, give one at a time, with no variables "
			  "or shell operators"
			: "do without it, or ask the template's owner");
}

void tool_rules_cite(struct ruling ruling, AuditRecord *entry)
{
	static char reasons[MAX_TOOL_RULES + 1][sizeof "tool rule 4294967295"];

	entry->tool = (char *)rule_tool_names[ruling.tool];
	entry->reason = reasons[ruling.rule];
	(void)snprintf(entry->reason, sizeof *reasons, "tool rule %u", ruling.rule);
}
