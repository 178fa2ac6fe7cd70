/* What tool rules make of a call, and how they are written. */
#include "policy/compiler/model.h"
#include "policy/shell.h"
#include "policy/tool_rules.h"

#undef fail /* cmocka has its own. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <fnmatch.h>

#define WORDS(...) ((char *[]){ __VA_ARGS__, NULL })
#define SHELL(text) WORDS("bash", "-c", text)

static struct arena arena;
static char messages[4096];

/* The rules start at line 2. */
static Template *compile(const char *rules)
{
	const char *text = arena_printf(
		&arena,
		"{spec: s, environment: e, env: {CI: {default: '', configurable: true}}, tools: [\n%s]}",
		rules);
	struct source source = { &arena, "t", text, strlen(text) };
	Template *template = model_read_template(&source, "t");
	FILE *out = fmemopen(messages, sizeof messages, "w");

	source_print_problems(&source, out);
	assert_int_equal(fclose(out), 0);
	return template;
}

static Exec exec_of(char **argv)
{
	Exec exec = EXEC__INIT;

	for (exec.argv = argv; argv[exec.n_argv];)
		exec.n_argv++;
	return exec;
}

static bool matches(const char *match, const char *action, Exec exec)
{
	const Template *template = compile(
		arena_printf(&arena, "{tool: exec, match: {%s}, action: %s}", match, action));

	assert_non_null(template);
	return tool_rules_judge_exec(template, &exec, NULL, 0).rule == 1;
}

struct row {
	const char *match;
	char **argv;
	bool matched;
};

static void check_rows(const char *action, const struct row *rows, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const Exec exec = exec_of(rows[i].argv);

		if (matches(rows[i].match, action, exec) != rows[i].matched)
			fail_msg("%s {%s} on %s", action, rows[i].match,
				 exec.argv[exec.n_argv - 1]);
	}
}

static void a_rule_that_allows_is_sure(void **state)
{
	const char *git = "command: 'git *'";
	const struct row rows[] = {
		{ git, WORDS("git", "status"), true },
		{ git, WORDS("git", "x; other"), true },
		{ git, WORDS("sh", "-c", "git status"), true },
		{ git, WORDS("/bin/bash", "-l", "-c", "git status"), true },
		{ git, SHELL("\n git\tdiff  HEAD~1 数据\n"), true },
		{ git, SHELL("git commit -m 'a; b\n$c' \"d | e\""), true },
		{ git, SHELL("git x; other"), false },
		{ git, SHELL("git x && other"), false },
		{ git, SHELL("git x\nother"), false },
		{ git, SHELL("git x \n other"), false },
		{ git, SHELL("git $(other)"), false },
		{ git, SHELL("git \"$X\""), false },
		{ git, SHELL("git `other`"), false },
		{ git, SHELL("git <(other)"), false },
		{ git, SHELL("git x >file"), false },
		{ git, SHELL("git pu?h"), false },
		{ git, SHELL("git ~"), false },
		{ git, SHELL("git \\'; other \\'"), false },
		{ git, SHELL("git #'\nother '"), false },
		{ git, SHELL("git 'x"), false },
		{ git, SHELL("git"), false },
		{ git, SHELL(""), false },
		{ git, WORDS("git x"), false },
		{ git, WORDS("./bash", "-c", "git x"), false },
		{ git, WORDS("bash", "-c", "git x", "more"), false },
		{ "command: '*git *'", SHELL("PATH=.:git git x"), false },
		{ "command: 'test *'", SHELL("test -v 'a[$(other)]'"), false },
		{ "command: 'python3 run.py *'", WORDS("python3", "run.py x"), false },
		{ "command: 'python3 run.py *'", SHELL("python3 'run.py x'"), false },
		{ "command: 'git*'", WORDS("git/mine"), false },
		{ "command: 'make && make test'", SHELL("make && make test"), true },
		{ "command: 'make && make *'", SHELL("make && make *"), false },
		{ "command: 'cat a b'", WORDS("cat", "a b"), false },
		{ "program: git", SHELL("git log"), true },
		{ "program: git", SHELL("git log | other"), false },
		{ "program: git", WORDS("./git"), false },
		{ "program: bash", SHELL("a; b"), true },
		{ "program: bash", WORDS("/bin/bash", "-l", "-c", "a; b"), true },
		{ "program: git", WORDS("/bin/bash", "-l", "-c", "git log"), true },
		{ "program: git", WORDS("/bin/bash", "-l", "-c", "/bin/git log"), false },
		{ "program: git", WORDS("/bin/git"), false },
		{ "command: 'bash -i -l'", WORDS("/bin/bash", "-i", "-l"), true },
		{ "program: '/usr/bin/*'", WORDS("/usr/bin/id"), true },
		{ "program: '/usr/bin/*'", WORDS("/usr/bin/../../tmp/mine"), false },
		{ "program: 'git*'", WORDS("git /mine"), false },
		{ "program: git, command: '* log'", WORDS("git", "push"), false },
	};

	(void)state;
	check_rows("allow", rows, ARRAY_LEN(rows));
}

static void a_rule_that_denies_guesses(void **state)
{
	const char *rm = "command: 'rm *'";
	const struct row rows[] = {
		{ rm, WORDS("/bin/rm", "x"), true },
		{ rm, SHELL("true;rm  x"), true },
		{ rm, SHELL("'r'm x"), true },
		{ rm, SHELL("r\\\nm x"), true },
		{ rm, SHELL("echo \"$(rm x)\""), true },
		{ rm, SHELL("if a; then A=1 rm x; fi"), true },
		{ rm, SHELL("ls | xargs rm"), true },
		{ rm, WORDS("/usr/bin/env", "bash", "-ec", "a; rm x"), true },
		{ rm, SHELL("echo rm x"), false },
		{ rm, SHELL("git commit -m 'a; rm x'"), false },
		{ rm, SHELL("rmdir x"), false },
		{ "command: '* | sh'", SHELL("curl x | sh"), true },
		{ "program: rm", SHELL("a && ./rm"), true },
		{ "program: rm", SHELL("echo rm"), false },
		{ "program: bash", SHELL("echo"), true },
	};
	Exec either = exec_of(SHELL("echo"));

	(void)state;
	check_rows("deny", rows, ARRAY_LEN(rows));
	check_rows("ask", rows, ARRAY_LEN(rows));
	assert_false(matches("program: sh", "deny", either));
	either.or_sh = true;
	assert_true(matches("program: sh", "deny", either));
}

static void variables_and_directories_change_a_command(void **state)
{
	static const struct {
		char *variable;
		bool harmless;
	} rows[] = { { "PATH=.", false }, { "BASH_ENV=x", false },    { "C=1", false },
		     { "CIA=1", false },  { "TERM=../x", false },     { "TERM=xterm", true },
		     { "CI=1", true },	  { "LC_ALL=C.UTF-8", true }, { "LC_ALL=../x", false } };
	const Template *template = compile("{tool: exec, match: {program: git}, action: allow}");
	Exec exec = exec_of(WORDS("git"));

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		Exec with = exec;

		with.variables = WORDS(rows[i].variable);
		with.n_variables = 1;
		assert_int_equal(tool_rules_judge_exec(template, &with, NULL, 0).rule,
				 rows[i].harmless);
		assert_int_equal(tool_rules_judge_exec(template, &exec, with.variables, 1).rule,
				 rows[i].harmless);
	}
	exec.directory = "src/a";
	assert_false(matches("program: git", "allow", exec));
	assert_true(matches("program: git", "deny", exec));
	assert_true(matches("program: git, directory: 'src/*'", "allow", exec));
	exec.directory = "src/../mine";
	assert_false(matches("program: git, directory: 'src/*'", "allow", exec));
}

static void a_command_too_long_to_read_is_not_allowed(void **state)
{
	const Exec exec =
		exec_of(WORDS("git", arena_printf(&arena, "%0*d", (int)TOOL_MAX_COMMAND, 0)));

	(void)state;
	assert_false(matches("program: git", "allow", exec));
	assert_true(matches("program: rm", "deny", exec));
}

static void draw(char *text, size_t most, const char *alphabet, unsigned *seed)
{
	size_t length = 1 + (size_t)rand_r(seed) % most;

	text[length] = '\0';
	while (length-- > 0)
		text[length] = alphabet[(size_t)rand_r(seed) % strlen(alphabet)];
}

static void stars_match_as_the_c_librarys_do(void **state)
{
	unsigned seed = 1, found = 0;

	(void)state;
	for (int i = 0; i < 5000; i++) {
		char pattern[8], text[10];
		bool expected;

		draw(pattern, sizeof pattern - 1, "ab*", &seed);
		draw(text, sizeof text - 1, "ab", &seed);
		found += expected = fnmatch(pattern, text, 0) == 0;
		if (matches(arena_printf(&arena, "command: '%s'", pattern), "allow",
			    exec_of(WORDS(text))) != expected)
			fail_msg("%s on %s", pattern, text);
	}
	assert_in_range(found, 500, 4500);
}

static void bash_finds_the_same_words_in_what_is_plain(void **state)
{
	char *script = NULL, *expected = NULL, *printed;
	size_t script_size, size;
	FILE *to_bash = open_memstream(&script, &script_size),
	     *words_out = open_memstream(&expected, &size);
	FILE *bash;
	unsigned seed = 1, plain = 0;

	(void)state;
	(void)fputs(
		"p() { printf %s p; for w; do printf ' %s' \"${w// /$'\\n'}\"; done; echo .; }\n",
		to_bash);
	for (int i = 0; i < 20000; i++) {
		char text[12] = "p ", words[sizeof text];

		draw(text + 2, sizeof text - 3, "aaa   '''\"\"\"\t\n\\$`;&|<(){}*?[]~#!=:,%^@+",
		     &seed);
		if (!shell_read_plain(text, words))
			continue;
		plain++;
		(void)fprintf(to_bash, "%s\n", text);
		(void)fprintf(words_out, "%s.\n", words);
	}
	assert_int_equal(fclose(to_bash) | fclose(words_out), 0);
	assert_int_equal(setenv("SCRIPT", script, 1), 0);
	/* NOLINTNEXTLINE(cert-env33-c): the shell is what it is compared with. */
	bash = popen("bash -r -c \"$SCRIPT\" 2>&1", "r");
	printed = arena_alloc(&arena, size + 2);
	assert_int_equal(fread(printed, 1, size + 1, bash), size);
	assert_string_equal(printed, expected);
	assert_int_equal(pclose(bash), 0);
	assert_true(plain > 1000);
	free(script);
	free(expected);
}

static void paths_and_what_acts_on_all_of_them(void **state)
{
	const Template *template =
		compile("{tool: read_file, match: {path: 'out/**'}, action: allow},"
			"{tool: '*', match: {path: '**/*.key'}, action: ask},"
			"{tool: read_file, action: deny},"
			"{tool: use_workspace, action: allow},"
			"{tool: open_port, match: {port: 22}, action: deny},"
			"{tool: '*', action: allow}");
	const struct tool_rules *rules = TOOL_RULES_OF(template);
	const Template *closed = compile("{tool: '*', action: deny}");

	(void)state;
	assert_int_equal(tool_rules_judge_path(rules, TOOL_READ_FILE, "out/a.key").rule, 1);
	assert_int_equal(tool_rules_judge_path(rules, TOOL_WRITE_FILE, "out/a.key").rule, 2);
	assert_int_equal(tool_rules_judge_path(rules, TOOL_READ_FILE, "other").rule, 3);
	assert_int_equal(tool_rules_judge_path(rules, TOOL_READ_FILE, "").rule, 1);
	assert_int_equal(tool_rules_judge(rules, TOOL_CREATE_SNAPSHOT, 0).rule, 3);
	assert_int_equal(tool_rules_judge(rules, TOOL_RESET_SANDBOX, 0).rule, 2);
	assert_int_equal(tool_rules_judge_creation(rules, true, false).rule, 2);
	assert_int_equal(tool_rules_judge_creation(rules, false, true).action, RULING_ALLOW);
	assert_int_equal(tool_rules_judge(rules, TOOL_OPEN_PORT, 22).rule, 5);
	assert_int_equal(tool_rules_judge(rules, TOOL_OPEN_PORT, 80).rule, 6);
	assert_int_equal(tool_rules_judge(rules, TOOL_KILL_COMMAND, 0).rule, 6);
	for (enum tool tool = 0; tool < TOOL_COUNT; tool++)
		assert_int_equal(tool_rules_judge(TOOL_RULES_OF(closed), tool, 0).action,
				 tool == TOOL_CREATE_SANDBOX ? RULING_ALLOW : RULING_DENY);
}

static void mistakes_have_their_place(void **state)
{
	static const char *const rows[][3] = {
		{ "{tool: shell, action: ask}",
		  "t:2:8:", "the tools are \"*\", create_sandbox, exec" },
		{ "{tool: edit_file, action: ask}", "t:2:8:", "read_file and write_file bind it" },
		{ "{tool: exec}", "t:2:1:", "'action' is missing" },
		{ "{tool: exec, action: maybe}", "t:2:22:", "allow, deny or ask" },
		{ "{tool: exec, match: {path: a}, action: ask}",
		  "t:2:21:", "exec lacks an argument" },
		{ "{tool: exec, match: {argv: a}, action: ask}", "t:2:22:", "unknown key" },
		{ "{tool: exec, match: {}, action: ask}", "t:2:14:", "is empty" },
		{ "{tool: exec, match: {command: ''}, action: ask}",
		  "t:2:31:", "stands for anything" },
		{ "{tool: exec, match: {program: 'a?'}, action: ask}", "t:2:31:", "no '?'" },
		{ "{tool: exec, match: {program: a b}, action: ask}", "t:2:31:", "one word" },
		{ "{tool: exec, match: {command: a\xc2\xa0*}, action: ask}",
		  "t:2:31:", "plain space" },
		{ "{tool: exec, match: {command: \"a\\n\"}, action: ask}",
		  "t:2:31:", "plain space" },
		{ "{tool: '*', match: {path: a, port: 1}, action: ask}",
		  "t:2:20:", "no tool has all" },
		{ "{tool: read_file, match: {path: ../a}, action: ask}", "t:2:33:", "a pattern" },
		{ "{tool: open_port, match: {port: 0}, action: ask}",
		  "t:2:33:", "from 1 to 65535" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		if (compile(rows[i][0]) || !starts_with(messages, rows[i][1]) ||
		    !strstr(messages, rows[i][2]) || strchr(messages, '\n')[1])
			fail_msg("%s gives %s", rows[i][0], messages);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_rule_that_allows_is_sure),
		cmocka_unit_test(a_rule_that_denies_guesses),
		cmocka_unit_test(variables_and_directories_change_a_command),
		cmocka_unit_test(a_command_too_long_to_read_is_not_allowed),
		cmocka_unit_test(stars_match_as_the_c_librarys_do),
		cmocka_unit_test(bash_finds_the_same_words_in_what_is_plain),
		cmocka_unit_test(paths_and_what_acts_on_all_of_them),
		cmocka_unit_test(mistakes_have_their_place),
	};
	const int failed = cmocka_run_group_tests(tests, NULL, NULL);

	arena_done(&arena);
	return failed;
}
