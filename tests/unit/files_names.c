#include "policy/globs.h"
#include "policy/rules.h"
#include "tests/unit/files_support.h"

#include <fnmatch.h>

static void names_get_a_normal_form(void **state)
{
	static const char *const rows[][2] = {
		{ "a", "a" },	      { "./a//b/./", "a/b" }, { ".", "" },
		{ "", "" },	      { "...", "..." },	      { "..a/b..", "..a/b.." },
		{ "a\\..", "a\\.." }, { "/a", NULL },	      { "..", NULL },
		{ "a/../b", NULL },   { "a/..", NULL },	      { ".//../", NULL },
	};
	char path[PATH_MAX];

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		assert_int_equal(entry_normalise(rows[i][0], path) == NULL, rows[i][1] != NULL);
		if (rows[i][1])
			assert_string_equal(path, rows[i][1]);
	}
}

static bool accepts(size_t length, size_t part)
{
	char name[2 * PATH_MAX] = "", path[PATH_MAX];

	for (size_t i = 0; i < length; i++)
		name[i] = i % (part + 1) == part ? '/' : 'x';
	return entry_normalise(name, path) == NULL;
}

static void names_have_exact_limits(void **state)
{
	(void)state;
	assert_true(accepts(255, 999));
	assert_false(accepts(256, 999));
	assert_true(accepts(4095, 100));
	assert_false(accepts(4096, 100));
	assert_true(accepts(2 * 512, 1));
	assert_false(accepts(2 * 513, 1));
}

static void random_text(char *text, size_t size, const char *alphabet)
{
	size_t length = roll(size);

	for (size_t i = 0; i < length; i++)
		text[i] = alphabet[roll(strlen(alphabet))];
	text[length] = '\0';
}

static void every_accepted_name_stays_beneath_the_root(void **state)
{
	(void)state;
	for (int i = 0; i < 50000; i++) {
		char name[12], path[PATH_MAX], again[PATH_MAX];

		random_text(name, sizeof name, "a..//\xff");
		if (entry_normalise(name, path))
			continue;
		assert_true(!path[0] || rule_relative_ok(path));
		assert_null(entry_normalise(path, again));
		assert_string_equal(path, again);
	}
}

static bool excludes(const char *glob, const char *path, bool is_folder)
{
	return globs_exclude(glob, path, is_folder, charset_utf8());
}

static void globs_match_like_gitignore(void **state)
{
	enum { NO, YES, IF_FOLDER };
	static const struct {
		const char *glob, *path;
		int matches;
	} rows[] = {
		{ "*.o", "a.o", YES },
		{ "*.o", "src/deep/.a.o", YES },
		{ "*.o", "a.out", NO },
		{ "build", "src/build/x/y", YES },
		{ "build", "rebuild", NO },
		{ "build", "builder/x", NO },
		{ "build/", "src/build", IF_FOLDER },
		{ "build/", "src/build/x", YES },
		{ "/build", "build", YES },
		{ "/build", "src/build", NO },
		{ "./build", "build/x", YES },
		{ "./build/", "src/build", NO },
		{ "./.git", ".git/HEAD", YES },
		{ "src/*.c", "src/a.c", YES },
		{ "src/*.c", "src/lib/a.c", NO },
		{ "src/*.c", "old/src/a.c", NO },
		{ "src/**/*.c", "src/a.c", YES },
		{ "src/**/*.c", "src/x/y/a.c", YES },
		{ "src/**/a", "src/xa", NO },
		{ "src/**.c", "src/x/a.c", YES },
		{ "**/cache", "cache", YES },
		{ "**/cache", "a/b/cache/c", YES },
		{ "logs/**", "logs", NO },
		{ "logs/**", "logs/a/b", YES },
		{ "logs/**/", "logs/a", IF_FOLDER },
		{ "a?b", "a/b", NO },
		{ "?.txt", "数.txt", YES },
		{ "?", "\xff", YES },
		{ "[数据].txt", "据.txt", YES },
		{ "*.py[cod]", "a.pyc", YES },
		{ "[!a-c]", "b", NO },
		{ "[[:digit:]]x", "7x", YES },
		{ "[]]", "]", YES },
		{ "[", "[", YES },
		{ "\\*", "*", YES },
		{ "\\*", "a", NO },
		{ "", "a", NO },
		{ "/", "a", NO },
		{ "./", "a", NO },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		if (excludes(rows[i].glob, rows[i].path, false) != (rows[i].matches == YES) ||
		    excludes(rows[i].glob, rows[i].path, true) != (rows[i].matches != NO))
			fail_msg("'%s' on '%s'", rows[i].glob, rows[i].path);
}

static void anchored_globs_agree_with_fnmatch(void **state)
{
	int matched = 0;

	(void)state;
	for (int i = 0; i < 100000; i++) {
		char glob[9] = "/", name[8], path[PATH_MAX];
		bool expected;

		random_text(glob + 1, sizeof glob - 1, "ab*?/");
		random_text(name, sizeof name, "aab/");
		if (!rule_relative_ok(glob + 1) || strstr(glob, "**") ||
		    entry_normalise(name, path) || !path[0])
			continue;
		expected = fnmatch(glob + 1, path, FNM_PATHNAME | FNM_LEADING_DIR) == 0;
		if (excludes(glob, path, false) != expected)
			fail_msg("'%s' on '%s'", glob, path);
		matched += expected;
	}
	assert_true(matched > 1000);
}

/* A matcher that goes back would not return from this. */
static void a_glob_of_many_stars_ends(void **state)
{
	char path[PATH_MAX] = "";

	(void)state;
	memset(path, 'a', sizeof path - 1);
	assert_false(excludes("**a**a**a**a**a**a**a**a**a**a**a**a**b", path, false));
}

static void dos_names_become_utf8(void **state)
{
	char text[32];

	(void)state;
	charset_from_cp437("\x80 \x82\xe1\xff", text);
	assert_string_equal(text, "Ç éß\xc2\xa0");
	assert_true(charset_is_utf8(text));
	assert_false(charset_is_utf8("caf\xe9"));
}

static void entries_and_names_are_capped(void **state)
{
	struct files_entry entry = { ENTRY_SYMLINK, .path = "a", "b" };
	struct job job = new_job();
	struct error err;

	(void)state;
	job.entries = JOB_MAX_ENTRIES - 1;
	assert_int_equal(job_count(&job, &entry, &err), 0);
	assert_int_equal(job_count(&job, &entry, &err), -1);
	job = new_job();
	job.names = JOB_MAX_NAMES - 2;
	assert_int_equal(job_count(&job, &entry, &err), 0);
	assert_int_equal(job_count(&job, &entry, &err), -1);
	assert_int_equal(err.code, ERR_IMPORT_TOO_LARGE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_get_a_normal_form),
		cmocka_unit_test(names_have_exact_limits),
		cmocka_unit_test(every_accepted_name_stays_beneath_the_root),
		cmocka_unit_test(globs_match_like_gitignore),
		cmocka_unit_test(anchored_globs_agree_with_fnmatch),
		cmocka_unit_test(a_glob_of_many_stars_ends),
		cmocka_unit_test(dos_names_become_utf8),
		cmocka_unit_test(entries_and_names_are_capped),
	};

	return cmocka_run_group_tests(tests, load_charset, NULL);
}
