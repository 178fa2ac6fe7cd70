#include "policy/rules.h"

#include <ctype.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#include <cmocka.h>

#define TEXTS(...) ((const char *const[]){ __VA_ARGS__, NULL })

static void expect(bool (*rule)(const char *), bool verdict, const char *const *texts)
{
	for (; *texts; texts++)
		if (rule(*texts) != verdict)
			fail_msg("'%s' should give %s", *texts, verdict ? "true" : "false");
}

static void names(void **state)
{
	char longest[NAME_MAX_LENGTH + 2] = "";

	(void)state;
	expect(rule_name_ok, true, TEXTS("a", "9", "_x", "Py-3.12_b"));
	expect(rule_name_ok, false,
	       TEXTS("", ".", "..", ".a", "-a", "a/b", "a b", "a\n", "a:b", "é"));
	assert_true(rule_name_ok(memset(longest, 'a', NAME_MAX_LENGTH)));
	assert_false(rule_name_ok(memset(longest, 'a', NAME_MAX_LENGTH + 1)));
}

static void variables(void **state)
{
	(void)state;
	expect(rule_variable_ok, true, TEXTS("PATH", "_", "http_proxy", "A1", "java.home", "a-b"));
	expect(rule_variable_ok, false, TEXTS("", "1A", "A=B", "=", "A B", "A\n", "É"));
}

static void relative_paths(void **state)
{
	char longest[257] = "";

	(void)state;
	expect(rule_relative_ok, true, TEXTS("a", "a/b", ".a", "..a", "a..", "...", "数据 é/x"));
	expect(rule_relative_ok, false,
	       TEXTS("", "/", "/a", "a/", "a//b", ".", "..", "./a", "a/.", "../a", "a/../b",
		     "a/.."));
	assert_true(rule_relative_ok(memset(longest, 'a', 255)));
	assert_false(rule_relative_ok(memset(longest, 'a', 256)));
}

static void within_compares_whole_names(void **state)
{
	(void)state;
	assert_true(rule_path_within("/a", "/a"));
	assert_true(rule_path_within("/a/b", "/a"));
	assert_false(rule_path_within("/ab", "/a"));
	assert_false(rule_path_within("/a", "/a/b"));
}

static bool workdir_ok(const char *path)
{
	return !rule_workdir_fault(path, "/home/me");
}

static bool target_ok(const char *path)
{
	return !rule_target_fault(path,
				  &(Environment){ .home = "/home/me", .workdir = "/work/space" });
}

static bool bucket_target_ok(const char *path)
{
	return !rule_bucket_target_fault(
		path, &(Environment){ .home = "/home/me", .workdir = "/work/space" });
}

static bool bucket_name_ok(const char *name)
{
	return !rule_bucket_name_fault(name);
}

static bool prefix_ok(const char *prefix)
{
	return !rule_bucket_prefix_fault(prefix);
}

static void buckets(void **state)
{
	char longest[PREFIX_MAX_LENGTH + 2] = "";

	(void)state;
	expect(bucket_target_ok, true, TEXTS("/data", "/work/space/in", "/home/me/in", "/tmp/in"));
	expect(bucket_target_ok, false,
	       TEXTS("/work/space", "/home/me", "/work", "/tmp", "/etc/b"));
	expect(bucket_name_ok, true, TEXTS("reports", "1.example.com", "Old_Style-9"));
	expect(bucket_name_ok, false,
	       TEXTS("", "..", "-o", "_a", "a,b", "a:b", "a/b", "a%2fb", "a?b", "a b", "s3://a"));
	expect(prefix_ok, true, TEXTS("", "a/", "a/b/", ".a/b./", "-a/", "day=1, 10:30/é%?#/"));
	expect(prefix_ok, false,
	       TEXTS("a", "/", "/a/", "a//", "./", "a/./", "../", "a/../b/", "a..b/", "a\\b/",
		     "a\n/", "a\x7f/"));
	memset(longest, 'a', PREFIX_MAX_LENGTH + 1);
	longest[PREFIX_MAX_LENGTH] = '/';
	assert_true(prefix_ok(longest + 1));
	assert_false(prefix_ok(longest));
}

static void places(void **state)
{
	const char *const *good = TEXTS("/data", "/home/me", "/home/me/x", "/home/other", "/tmp/x",
					"/usrx", "/var/data", "/work/space", "/work/space/in");
	const char *const *bad =
		TEXTS("", "/", "data", "/data/", "//data", "/a/../etc", "/home", "/tmp", "/usr",
		      "/usr/local", "/etc/x", "/proc", "/sys/fs", "/dev/shm", "/run", "/skills",
		      "/skills/pdf", "/var", "/lib64");
	char longest[TARGET_MAX_LENGTH + 2] = "";

	(void)state;
	expect(workdir_ok, true, good);
	expect(target_ok, true, good);
	expect(workdir_ok, false, bad);
	expect(target_ok, false, bad);
	assert_true(workdir_ok("/work"));
	assert_false(target_ok("/work"));
	for (size_t i = 0; i < TARGET_MAX_LENGTH; i++)
		longest[i] = i % 2 ? 'a' : '/';
	assert_true(target_ok(longest));
	longest[TARGET_MAX_LENGTH] = 'a';
	assert_false(target_ok(longest));
}

static bool file_runs(const char *path)
{
	return rule_runs_unasked(path, false);
}

static bool folder_runs(const char *path)
{
	return rule_runs_unasked(path, true);
}

static void what_runs_unasked(void **state)
{
	(void)state;
	expect(file_runs, true,
	       TEXTS(".git", "sub/.git", ".git/config", ".git/config.worktree", ".git/commondir",
		     ".git/hooks/pre-commit", "a/b/.git/hooks/x/y", ".GIT/Hooks/post-merge",
		     ".git/modules/m/config", ".git/modules/a/b/hooks/x",
		     ".git/worktrees/w/commondir", ".bashrc", "home/.zshenv", ".profile",
		     ".gitconfig", ".config/git/config", ".config/fish/conf.d/x.fish"));
	expect(file_runs, false,
	       TEXTS("config", "hooks/pre-commit", ".git/HEAD", ".git/index", ".git/objects/ab/cd",
		     ".git/refs/heads/config", ".git/refs/heads/hooks/x", ".git/modules/m/HEAD",
		     ".git/configs", ".gitignore", ".github/config", "x.git/config", ".bashrc.bak",
		     "my.profile", ".config/other"));
	expect(folder_runs, true, TEXTS(".git/hooks", ".config/git"));
	expect(folder_runs, false, TEXTS(".git", "sub/.git", ".git/modules", ".config"));
}

/* No folder above such a file, letter case or path below it changes the verdict. */
static void unasked_wherever_it_lies(void **state)
{
	static const char *const parts[] = { ".git",	"hooks", "config", "modules",
					     ".config", "git",	 "src",	   ".bashrc" };
	unsigned short seed[3] = { 1, 2, 3 };
	int matched = 0;

	(void)state;
	for (int i = 0; i < 20000; i++) {
		char path[128] = "top";
		int used = 3;
		bool runs;

		for (long depth = nrand48(seed) % 5; depth >= 0; depth--)
			used += sprintf(path + used, "/%s",
					parts[(size_t)nrand48(seed) % ARRAY_LEN(parts)]);
		runs = folder_runs(path + 4);
		matched += runs;
		assert_int_equal(folder_runs(path), runs);
		for (char *c = path; *c; c++)
			*c = (char)(nrand48(seed) % 2 ? toupper(*c) : *c);
		assert_int_equal(folder_runs(path), runs);
		(void)sprintf(path + used, "/file");
		assert_int_equal(file_runs(path), runs);
	}
	assert_in_range(matched, 1000, 19000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names),
		cmocka_unit_test(variables),
		cmocka_unit_test(relative_paths),
		cmocka_unit_test(within_compares_whole_names),
		cmocka_unit_test(places),
		cmocka_unit_test(buckets),
		cmocka_unit_test(what_runs_unasked),
		cmocka_unit_test(unasked_wherever_it_lies),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
