/* Where a path lands, and what the rules and the roots let a call or an archive do there. */
#include "tests/unit/files_client.h"

#include <stdatomic.h>

#define PACK(path) REQUEST(PACK, .pack = PART(FilesPack, files_pack, 1, path))
#define UNPACK REQUEST(UNPACK, .unpack = PART(FilesUnpack, files_unpack, false))

static void globs_name_whole_paths(void **state)
{
	static const struct {
		char *glob;
		const char *path;
		bool covered;
	} rows[] = {
		{ "logs/**", "logs/a/b", true }, { "logs/**", "logs", true },
		{ "logs/**", "logs2", false },	 { "logs/**", "a/logs/b", false },
		{ "logs", "logs/a", false },	 { "*.key", "a.key", true },
		{ "*.key", "a/b.key", false },	 { "*", ".hidden", true },
		{ "**/*.key", "b.key", true },	 { "**/.git/**", "a/.git", true },
		{ "?/[数据]", "é/据", true },	 { "**", "", false },
		{ "**", "/tmp/a", false },	 { "/tmp/**", "/tmp", true },
		{ "/tmp/*", "tmp/a", false },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		FileRule *rule = PART(FileRule, file_rule, rows[i].glob);
		const struct file_rules rules = { &rule, 1, charset_utf8() };

		if (file_rules_judge(&rules, rows[i].path).allowed !=
		    (rows[i].covered ? 0 : MAY_ALL))
			fail_msg("'%s' on '%s'", rows[i].glob, rows[i].path);
	}
}

static void each_call_needs_its_right(void **state)
{
	static const char *const globs[] = { "r/**", "w/**", "a/**", "d/**" };

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(globs); i++)
		add_rule(globs[i], globs[i], 0);
	shell("cd work; mkdir r w a d; touch r/f w/f a/f d/f");
	for (const char *right = "rwad"; *right; right++) {
		char folder[] = { *right, 0 }, file[] = { *right, '/', 'f', 0 };
		const char *reading = *right == 'r' ? "ok" : "denied";
		const char *appending = strchr("wa", *right) ? "ok" : "denied";

		expect(reading, GET(file));
		expect(reading, STAT(file));
		expect(reading, LIST(folder));
		expect(*right == 'w' ? "ok" : "denied", PUT(file));
		expect(appending, PUT(file, .append = true));
		expect(appending, MKDIR(folder));
		expect("denied", MOVE(file, "free"));
		expect(*right == 'd' ? "ok" : "denied", REMOVE(file));
	}
	expect("denied", WATCH("w"));
	expect("denied", GET("w/missing"));
	expect("denied", REMOVE("w/missing"));
}

static void max_size_is_of_the_resulting_file(void **state)
{
	(void)state;
	add_rule("small/**", "rwd", 4);
	expect("denied", PUT("small/f", TEXT("12345")));
	expect("ok", PUT("small/f", TEXT("123")));
	expect("denied", PUT("small/f", TEXT("45"), .append = true));
	expect("ok", PUT("small/f", TEXT("4"), .append = true));
	assert_holds("work/small/f", "1234");
	expect("ok", PUT("a/f", TEXT("12345")));
	expect("denied", MOVE("a/f", "small/g"));
	expect("denied", MOVE("a", "small/a"));
}

static void no_move_or_removal_gets_round_a_rule(void **state)
{
	(void)state;
	add_rule("a/b/*.key", "wd", 0);
	add_rule("c/kept", "rw", 0);
	add_rule("logs/*", "rad", 0);
	shell("cd work; mkdir -p a/b c logs free; touch a/b/x.key c/first c/kept logs/f free/f");
	expect("denied", MOVE("a", "open"));
	assert_null(strstr(heard.last->failure->message, "x.key"));
	expect("denied", MOVE("c", "open"));
	expect("denied", REMOVE("c", true));
	assert_true(exists("work/c/first"));
	expect("denied", MOVE("free/f", "logs/f"));
	expect("ok", REMOVE("logs", true));
	expect("denied", MOVE("free", "logs"));
	expect("ok", MOVE("free", "open"));
}

static void rules_judge_where_a_link_lands(void **state)
{
	(void)state;
	add_rule("secret/**", "", 0);
	add_root("/tmp", "tmp", true, false);
	shell("cd work; mkdir secret open; touch secret/f; ln -s ../secret open/relative;"
	      "ln -s /workspace/secret ../tmp/absolute; ln -s /tmp temporary; ln -s /etc out;"
	      "ln -s .. up; ln -s loop loop; ln -s open/new dangling");
	expect("denied", GET("open/relative/f"));
	expect("denied", GET("temporary/absolute/f"));
	expect("invalid_path", GET("out/passwd"));
	expect("invalid_path", PUT("up/f"));
	expect("invalid_path", GET("loop/f"));
	expect("ok", PUT("temporary/f"));
	assert_string_equal(DONE->entry->path, "/tmp/f");
	expect("ok", PUT("up/workspace/dangling/f"));
	assert_string_equal(DONE->entry->path, "open/new/f");
	assert_true(exists("tmp/f") && exists("work/open/new/f"));
}

/* Returns the archive's names, and after them the notices. */
static const char *packed(char *subpath)
{
	static char text[1024];
	auto_close int fd = open("out.tar", O_WRONLY | O_CREAT | O_TRUNC, 0600);

	assert_string_equal(ask_with(PACK(subpath), fd), "ok");
	shell("tar tf out.tar >names");
	assert_int_equal(fs_read_text(AT_FDCWD, "names", text, sizeof text), 0);
	return strncat(text, heard.text, sizeof text - strlen(text) - 1);
}

static void lists_and_exports_leave_out_what_cannot_be_read(void **state)
{
	auto_close int fd = memory_file("", 0);

	(void)state;
	add_rule("a/secret/open", "r", 0);
	add_rule("a/secret/**", "w", 0);
	shell("cd work; mkdir -p a/secret; touch a/secret/open a/secret/key; ln -s . here");
	expect("ok", LIST("a", 9));
	assert_string_equal(heard.text, "a/secret/open\n");
	assert_string_equal(packed("here/a"),
			    "here/a/\nhere/a/secret/open\nskipped 'here/a/secret': "
			    "the template's file_rules forbid reading it\n");
	assert_null(strstr(packed(""), "key"));
	assert_string_equal(ask_with(PACK("here/a/secret/key"), fd), "denied");
}

static const char *unpacked(const char *names)
{
	char command[128];
	auto_close int fd = -1;

	(void)snprintf(command, sizeof command, "rm -rf work/*; tar cf in.tar -C source %s", names);
	shell(command);
	fd = open("in.tar", O_RDONLY);
	return ask_with(UNPACK, fd);
}

static void an_import_obeys_the_rules(void **state)
{
	(void)state;
	add_rule("locked", "r", 0);
	add_rule("log*", "a", 4);
	shell("mkdir source; cd source; touch locked log1; echo 1234 | tee log2 >big;"
	      "ln big log3; ln log1 free; ln log1 log4");
	assert_string_equal(unpacked("big log1 log4"), "ok");
	assert_string_equal(unpacked("big locked"), "denied");
	assert_string_equal(unpacked("log2"), "denied");
	assert_string_equal(unpacked("big log3"), "denied");
	assert_string_equal(unpacked("log1 free"), "denied");
}

static void the_longest_root_wins(void **state)
{
	char *pinned[] = { "input" };

	(void)state;
	add_root("/workspace/a/lent", "host", false, true);
	add_root("/workspace/bucket", NULL, false, false);
	add_root("/tmp", "tmp", true, false);
	rig.setup.pinned = pinned;
	rig.setup.n_pinned = 1;
	shell("cd work; mkdir -p a/lent bucket input; touch a/lent/hidden bucket/hidden ../host/f");
	expect("ok", GET("a/lent/f"));
	expect("file_not_found", GET("a/lent/hidden"));
	expect("denied", PUT("a/lent/f"));
	expect("denied", REMOVE("a/lent/f"));
	expect("invalid_path", GET("bucket/hidden"));
	assert_non_null(strstr(heard.last->failure->message, "mount"));
	expect("ok", LIST("", 9));
	assert_string_equal(heard.text, "a\na/lent\na/lent/f\nbucket\ninput\n");
	assert_string_equal(packed(""), "a/\ninput/\nskipped 'a/lent': it is a mount\n"
					"skipped 'bucket': it is a mount\n");
	assert_string_equal(packed("a/lent"), "a/lent/\na/lent/f\n");

	expect("ok", PUT("/tmp/f"));
	assert_string_equal(packed("/tmp"), "tmp/\ntmp/f\n");
	expect("invalid_argument", MOVE("/tmp/f", "f"));
	expect("denied", REMOVE("/tmp", true));
	expect("denied", REMOVE("a", true));
	expect("denied", MOVE("a", "b"));
	expect("denied", REMOVE("input"));
	expect("ok", MKDIR("empty"));
	expect("denied", MOVE("empty", "input"));
	expect("ok", PUT("input/f"));
}

static void a_workspace_that_is_no_file_root_still_moves_in_archives(void **state)
{
	(void)state;
	add_root("/workspace", NULL, false, false);
	shell("mkdir -p source/a; touch source/a/f");
	assert_string_equal(unpacked("a"), "ok");
	expect("invalid_path", GET("a/f"));
	expect("invalid_path", LIST(""));
	assert_string_equal(packed("a"), "a/\na/f\n");
}

static void what_the_host_runs_unasked_is_left_alone(void **state)
{
	(void)state;
	add_root("/workspace", "host", true, true);
	shell("mkdir source; cd host; mkdir -p a/.git/hooks b/hooks c; touch a/.git/config c/.bashrc;"
	      "ln -s a/.git git; ln -s b link");
	expect("denied", PUT("a/.git/config", .append = true));
	expect("denied", PUT("git/hooks/pre-commit"));
	expect("denied", PUT("b/.git"));
	expect("denied", MKDIR("b/.git/hooks"));
	expect("denied", REMOVE("a/.git/config"));
	expect("denied", REMOVE("c", true));
	expect("denied", MOVE("a", "z"));
	expect("denied", MOVE("b", ".git"));
	expect("denied", MOVE("link", ".config"));
	assert_string_equal(unpacked("."), "denied");
	expect("ok", PUT("a/.git/HEAD", TEXT("x")));
	expect("ok", GET("a/.git/config"));
	expect("ok", MOVE("b", "z"));
	assert_holds("host/a/.git/HEAD", "x");
	assert_string_equal(packed("c"), "c/\nc/.bashrc\n");
}

static void random_path(char *path, size_t size, bool for_link)
{
	static const char *const starts[] = { "", "", "", "", "/workspace/", "/tmp/", "/etc/" };
	static const char *const parts[] = { "a", "b", "c", "a", "b", "c", ".", "..", "workspace" };
	int used = snprintf(path, size, "%s", starts[roll(ARRAY_LEN(starts))]);

	for (unsigned n = roll(for_link ? 2 : 3); n > 0; n--)
		used += snprintf(path + used, size - (size_t)used, "%s/",
				 parts[roll(for_link ? 9 : 7)]);
	(void)snprintf(path + used, size - (size_t)used, "%s", parts[roll(for_link ? 8 : 6)]);
}

/* As a command whose root is `top` would open it. */
static int open_inside(int top, const char *path)
{
	char full[128];
	int fd;

	(void)snprintf(full, sizeof full, "%s%s", path[0] == '/' ? "" : "/workspace/", path);
	do
		fd = fs_open(top, full, O_PATH | O_NOFOLLOW, 0, RESOLVE_IN_ROOT);
	while (fd < 0 && errno == EAGAIN);
	return fd;
}

static void grow(const char *folder, unsigned depth)
{
	assert_int_equal(mkdir(folder, 0755), 0);
	for (const char *name = "abc"; *name; name++) {
		char path[64], target[64];
		unsigned kind = roll(5);

		(void)snprintf(path, sizeof path, "%s/%c", folder, *name);
		random_path(target, sizeof target, true);
		if (kind < 2 && depth > 0)
			grow(path, depth - 1);
		else if (kind < 4)
			assert_int_equal(symlink(target, path), 0);
		else
			put(path, "");
	}
}

/* Returns where the descriptor's file is beneath the folder "top". */
static const char *location_of(int fd, char text[PATH_MAX])
{
	char link[32];
	ssize_t length;

	(void)snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
	length = readlink(link, text, PATH_MAX - 1);
	assert_true(length > 0);
	text[length] = '\0';
	return strstr(text, "/top/") + strlen("/top");
}

/* Returns whether it was found by way of a link. */
static bool compare_with_kernel(const struct job *job, int top, const char *path)
{
	auto_close int fd = open_inside(top, path);
	auto_place struct place place = NO_PLACE;
	char ours[PATH_MAX], theirs[PATH_MAX];
	struct error err;
	bool found = place_find(job, path, PLACE_FOR_CALL, &place, &err) == 0 && place.fd >= 0;
	const char *real = fd < 0 ? "" : location_of(fd, theirs);
	bool inside = starts_with(real, "/workspace") || starts_with(real, "/tmp");

	if (found != inside)
		fail_msg("'%s' is at '%s'", path, real);
	if (!found)
		return false;
	assert_string_equal(place.full, real);
	assert_string_equal(location_of(place.fd, ours), real);
	assert_int_equal(place_permit(job, &place, MAY_READ, 0, &err) < 0,
			 starts_with(real, "/workspace/b"));
	return !streq(place.asked, place.path);
}

static void paths_land_where_the_kernel_takes_a_command(void **state)
{
	unsigned through_links = 0;

	(void)state;
	add_rule("b/**", "", 0);
	for (int round = 0; round < 150; round++) {
		auto_close int top = new_folder("top"), workspace = -1, tmp = -1;
		struct root list[] = { { "/workspace" }, { "/tmp" } };
		const struct job job = { .roots = &(struct roots){ list, 2 },
					 .rules = { rig.rule_list, 1 } };
		char path[64];

		grow("top/workspace", 2);
		grow("top/tmp", 1);
		assert_int_equal(mkdir("top/etc", 0755), 0);
		put("top/etc/a", "");
		list[0].fd = workspace = open("top/workspace", O_PATH);
		list[1].fd = tmp = open("top/tmp", O_PATH);
		for (int i = 0; i < 200; i++) {
			random_path(path, sizeof path, false);
			through_links += compare_with_kernel(&job, top, path);
		}
	}
	assert_true(through_links > 300);
}

static void *swap_until(void *stop)
{
	while (!*(atomic_bool *)stop)
		(void)renameat2(AT_FDCWD, "work/open", AT_FDCWD, "work/link", RENAME_EXCHANGE);
	return NULL;
}

static void swapping_a_folder_for_a_link_gets_round_no_rule(void **state)
{
	static atomic_bool stop;
	bool leaked = false;
	pthread_t swapper;

	(void)state;
	add_rule("secret/**", "", 0);
	shell("cd work; mkdir open secret; : >open/f; echo canary >secret/f; ln -s secret link");
	assert_int_equal(pthread_create(&swapper, NULL, swap_until, &stop), 0);
	for (int i = 0; i < 1000; i++) {
		(void)ask_with(PUT("open/new"), -1);
		leaked |= streq(ask_with(GET("open/f"), -1), "ok") && DONE->size > 0;
	}
	stop = true;
	assert_int_equal(pthread_join(swapper, NULL), 0);
	assert_false(leaked || exists("work/secret/new"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(globs_name_whole_paths),
		served_test(each_call_needs_its_right),
		served_test(max_size_is_of_the_resulting_file),
		served_test(no_move_or_removal_gets_round_a_rule),
		served_test(rules_judge_where_a_link_lands),
		served_test(lists_and_exports_leave_out_what_cannot_be_read),
		served_test(an_import_obeys_the_rules),
		served_test(the_longest_root_wins),
		served_test(a_workspace_that_is_no_file_root_still_moves_in_archives),
		served_test(what_the_host_runs_unasked_is_left_alone),
		served_test(paths_land_where_the_kernel_takes_a_command),
		served_test(swapping_a_folder_for_a_link_gets_round_no_rule),
	};

	return cmocka_run_group_tests(tests, load_charset, NULL);
}
