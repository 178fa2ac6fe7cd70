/* The calls on single files, and the lines that carry them. */
#include "supervisor/files/calls.h"
#include "supervisor/files/digest.h"
#include "tests/unit/files_client.h"

#include <sys/ioctl.h>
#include <sys/resource.h>

#define SHA_OF_ABC "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"

static uint8_t noise[MAX_TRANSFER + 1], received[MAX_TRANSFER + 1];

static int prepare(void **state)
{
	for (size_t i = 0; i < sizeof noise; i++)
		noise[i] = (uint8_t)roll(256);
	return load_charset(state);
}

static void assert_moved(const void *data, size_t size)
{
	auto_file_digest struct file_digest digest = { 0 };
	char text[DIGEST_TEXT];
	struct error err;

	assert_int_equal(file_digest_start(&digest, data, size, &err), 0);
	assert_int_equal(file_digest_finish(&digest, text, &err), 0);
	assert_string_equal(DONE->entry->sha256, text);
	assert_int_equal(DONE->size, size);
}

static mode_t mode_of(const char *path)
{
	struct stat status;

	assert_int_equal(lstat(path, &status), 0);
	return status.st_mode & ALLPERMS;
}

/* Returns the pipe, once the worker has read from it and so has begun. */
static int begin_put(int line, const FilesRequest *request, size_t size)
{
	int ends[2], unread = 1;

	assert_int_equal(pipe(ends), 0);
	send_on(line, request, ends[0]);
	close_owned(&ends[0]);
	assert_int_equal(fs_write_all(ends[1], noise, size), 0);
	while (size > 0 && unread > 0 && poll(&(struct pollfd){ ends[1] }, 1, 1) == 0)
		assert_int_equal(ioctl(ends[1], FIONREAD, &unread), 0);
	return ends[1];
}

static const char *commit(int line, int pipe)
{
	close_owned(&pipe);
	send_on(line, COMMIT, -1);
	return outcome(line);
}

static void a_put_makes_the_file_and_its_folders(void **state)
{
	(void)state;
	expect("ok", PUT("./a//b/c/", TEXT("abc"), .sync = true));
	assert_string_equal(DONE->entry->path, "a/b/c");
	assert_string_equal(DONE->entry->name, "c");
	assert_string_equal(DONE->entry->sha256, SHA_OF_ABC);
	assert_int_equal(DONE->entry->size, 3);
	assert_holds("work/a/b/c", "abc");
	assert_int_equal(mode_of("work/a/b/c"), 0644);
	expect("ok", PUT("/workspace/empty", .mode = 06750));
	assert_int_equal(mode_of("work/empty"), 0750);
	assert_int_equal(count_in("staging"), 0);
}

static void a_put_replaces_and_keeps_the_mode(void **state)
{
	(void)state;
	shell("echo -n old >work/f; chmod 4711 work/f; ln work/f work/other");
	expect("ok", PUT("f", TEXT("new"), .mode = 0600));
	assert_holds("work/f", "new");
	assert_holds("work/other", "old");
	assert_int_equal(mode_of("work/f"), 0711);
}

static void only_regular_files_are_read_and_written(void **state)
{
	static char *const refused[] = { "",	     "/workspace", "folder",	   "link",
					 "dangling", "fifo",	   "../f",	   "folder/../f",
					 "/",	     "/tmp/f",	   "/workspace2/f" };

	(void)state;
	shell("cd work; mkdir folder; mkfifo fifo; touch f; ln -s f link; ln -s no dangling");
	for (size_t i = 0; i < ARRAY_LEN(refused); i++) {
		expect("invalid_path", PUT(refused[i]));
		expect("invalid_path", PUT(refused[i], .append = true));
		expect("invalid_path", GET(refused[i]));
	}
	expect("invalid_path", PUT("f/x"));
	expect("file_not_found", GET("f/x"));
	expect("file_not_found", GET("missing/x"));
	assert_int_equal(count_in("work"), 5);
}

static void a_long_put_is_published_only_by_its_commit(void **state)
{
	int line = usual_line(), pipe = begin_put(line, PUT("a/f", .more = true), MAX_TRANSFER);

	(void)state;
	assert_int_equal(count_in("work"), 0);
	assert_string_equal(commit(line, pipe), "ok");
	assert_moved(noise, MAX_TRANSFER);

	pipe = begin_put(line, PUT("a/f", TEXT("ab"), .more = true), 0);
	assert_int_equal(write(pipe, "c", 1), 1);
	assert_string_equal(commit(line, pipe), "ok");
	assert_string_equal(DONE->entry->sha256, SHA_OF_ABC);

	pipe = begin_put(line, PUT("a/f", .more = true), 10);
	close_owned(&pipe);
	expect("unavailable", PING);
	assert_holds("work/a/f", "abc");
	expect("invalid_argument", PUT("a/f", .more = true));
}

static void a_put_goes_where_its_path_leads_at_the_end(void **state)
{
	int line, pipe;

	(void)state;
	add_rule("locked/**", "r", 0);
	shell("mkdir work/a");
	line = usual_line();
	pipe = begin_put(line, PUT("a/f", .more = true), 10);
	shell("cd work; mv a locked; ln -s locked a");
	assert_string_equal(commit(line, pipe), "denied");
	assert_int_equal(count_in("work/locked"), 0);
}

static void a_closed_line_cancels_and_leaves_nothing(void **state)
{
	(void)state;
	put("work/f", "old");
	for (int round = 0; round < 4; round++) {
		int line = new_line();
		char *path = round < 2 ? "new/f" : "f";
		auto_close int pipe =
			begin_put(line, PUT(path, .more = true, .append = round == 3), 9);

		if (round == 1)
			close_owned(&pipe);
		assert_int_equal(count_in("staging"), 1);
		close_owned(&line);
		for (int64_t end = PATIENCE; count_in("staging") > 0; (void)usleep(500))
			assert_true(deadline_left_ms(end) > 0);
	}
	assert_int_equal(count_in("work"), 1);
	assert_holds("work/f", "old");
}

static void the_end_of_the_service_cancels_every_wait(void **state)
{
	auto_close int putting = new_line(), getting = new_line(), packing = new_line();
	auto_close int watching = new_line();
	auto_close int content = begin_put(putting, PUT("f", .more = true), 9);
	auto_fds struct frame_fds archive = { 2 };

	(void)state;
	shell("truncate -s 3M work/big");
	assert_int_equal(pipe(archive.fd), 0);
	send_on(packing, REQUEST(PACK, .pack = PART(FilesPack, files_pack, 1, "")), archive.fd[1]);
	assert_int_equal(read(archive.fd[0], received, 1), 1);
	send_on(watching, WATCH(""), -1);
	assert_int_equal(hear(watching), FILES_REPLY__KIND_BATCH);
	send_on(getting, GET("big"), -1);
	assert_int_equal(hear(getting), FILES_REPLY__KIND_OPENED);
	stop_service();
	close_owned(&heard.pipe);
	assert_int_equal(count_in("staging"), 0);
}

static void a_stalled_pipe_is_given_up(void **state)
{
	auto_close int content = -1, unread = -1;

	(void)state;
	rig.service.patience_ms = 20;
	content = begin_put(usual_line(), PUT("f", .more = true), 0);
	assert_string_equal(outcome(usual_line()), "unavailable");
	shell("truncate -s 3M work/big");
	send_on(usual_line(), GET("big"), -1);
	assert_int_equal(hear(usual_line()), FILES_REPLY__KIND_OPENED);
	unread = heard.pipe;
	assert_string_equal(outcome(usual_line()), "unavailable");
}

static void max_transfer_holds_both_ways(void **state)
{
	int line = usual_line();

	(void)state;
	expect("transfer_too_large", PUT("a/f", .size = MAX_TRANSFER + 1));
	assert_non_null(strstr(heard.last->failure->message, "ranges"));
	assert_string_equal(commit(line, begin_put(line, PUT("a/f", .more = true), sizeof noise)),
			    "transfer_too_large");
	expect("ok", PING); /* The late commit got no reply. */
	assert_int_equal(count_in("work") + count_in("staging"), 0);
	shell("truncate -s 1G work/big");
	expect("transfer_too_large", GET("big"));
	expect("transfer_too_large", GET("big", .length = MAX_TRANSFER + 1));
	expect("ok", GET("big", GIB - 5, UINT64_MAX));
	assert_int_equal(DONE->size, 5);
}

static void ranges_are_cut_to_the_file(void **state)
{
	static const struct {
		uint64_t offset, length;
		const char *text;
	} rows[] = { { 0, 0, "abcdef" }, { 2, 0, "cdef" }, { 1, 2, "bc" },	 { 4, 9, "ef" },
		     { 6, 0, "" },	 { 7, 1, "" },	   { UINT64_MAX, 2, "" } };

	(void)state;
	put("work/f", "abcdef");
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		expect("ok", GET("f", rows[i].offset, rows[i].length));
		assert_moved(rows[i].text, strlen(rows[i].text));
		assert_int_equal(DONE->data.len, DONE->size);
		assert_memory_equal(DONE->data.data, rows[i].text, DONE->size);
		assert_int_equal(DONE->entry->size, 6);
	}
}

static void a_long_get_reports_what_it_sent(void **state)
{
	static const off_t sizes[] = { MAX_TRANSFER, 2 * MAX_TRANSFER, 2 * MIB };

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(sizes); i++) {
		auto_close int fd = open("work/f", O_WRONLY | O_CREAT | O_TRUNC, 0644);
		ssize_t n;

		assert_int_equal(fs_write_all(fd, noise, MAX_TRANSFER), 0);
		send_on(usual_line(), GET("f"), -1);
		assert_int_equal(hear(usual_line()), FILES_REPLY__KIND_OPENED);
		assert_int_equal(ftruncate(fd, sizes[i]), 0);
		n = fs_read_full(heard.pipe, received, sizeof received);
		close_owned(&heard.pipe);
		assert_int_equal(n, i < 2 ? MAX_TRANSFER : 2 * MIB);
		assert_memory_equal(received, noise, n);
		assert_string_equal(outcome(usual_line()), "ok");
		assert_moved(noise, (size_t)n);
	}
}

static void appends_keep_apart(void **state)
{
	int lines[8], pipes[8];
	auto_close int fd = -1;

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(lines); i++) {
		lines[i] = new_line();
		pipes[i] = begin_put(lines[i], PUT("a/log", .more = true, .append = true), 300000);
	}
	for (size_t i = 0; i < ARRAY_LEN(lines); i++) {
		close_owned(&pipes[i]);
		send_on(lines[i], COMMIT, -1);
	}
	for (size_t i = 0; i < ARRAY_LEN(lines); close_owned(&lines[i++])) {
		assert_string_equal(outcome(lines[i]), "ok");
		assert_moved(noise, 300000);
	}
	fd = open("work/a/log", O_RDONLY);
	for (size_t i = 0; i < ARRAY_LEN(lines); i++) {
		assert_int_equal(fs_read_full(fd, received, 300000), 300000);
		assert_memory_equal(received, noise, 300000);
	}
}

static void an_append_that_does_not_fit_leaves_the_old_bytes(void **state)
{
	struct rlimit before;
	const char *code;

	(void)state;
	put("work/f", "123456");
	assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
	(void)signal(SIGXFSZ, SIG_IGN);
	assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 8, before.rlim_max }), 0);
	code = ask_with(PUT("f", TEXT("abcd"), .append = true), -1);
	assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
	assert_string_equal(code, "disk_full");
	assert_holds("work/f", "123456");
}

static void a_list_is_sorted_and_as_deep_as_asked(void **state)
{
	(void)state;
	shell("cd work; mkdir -p b/c/d; touch z a b/e; ln -s b link; mkfifo fifo");
	expect("ok", LIST(""));
	assert_string_equal(heard.text, "a\nb\nfifo\nlink\nz\n");
	expect("ok", LIST("/workspace/", 2));
	assert_string_equal(heard.text, "a\nb\nb/c\nb/e\nfifo\nlink\nz\n");
	expect("ok", LIST("link/c", 256));
	assert_string_equal(heard.text, "b/c/d\n");
	expect("invalid_argument", LIST(".", 257));
	expect("invalid_path", LIST("link"));
	expect("invalid_path", LIST("a"));
	expect("file_not_found", LIST("missing"));
}

static void a_long_list_comes_in_batches(void **state)
{
	(void)state;
	shell("cd work; seq -f %0200g 3000 | xargs touch");
	expect("ok", LIST("."));
	assert_int_equal(heard.items, 3000);
	assert_true(heard.batches > 4);
}

static void stat_describes_the_link_itself_and_any_name(void **state)
{
	(void)state;
	shell("cd work; ln -s /etc/passwd link; touch -d @5 \"$(printf 'caf\\351')\"");
	expect("ok", STAT("link"));
	assert_int_equal(DONE->entry->type, FILE_ENTRY__TYPE__LINK);
	assert_string_equal(DONE->entry->link_target, "/etc/passwd");
	assert_int_equal(DONE->entry->raw_path.len, 0);
	expect("ok", STAT("caf\xe9"));
	assert_string_equal(DONE->entry->path, "caf\ufffd");
	assert_memory_equal(DONE->entry->raw_path.data, "caf\xe9", 4);
	assert_int_equal(DONE->entry->modified_ns, 5000000000);
	expect("ok", STAT(""));
	assert_string_equal(DONE->entry->path, ".");
	assert_int_equal(DONE->entry->type, FILE_ENTRY__TYPE__FOLDER);
	expect("file_not_found", STAT("missing"));
}

static void folders_are_made_moved_and_removed(void **state)
{
	(void)state;
	shell("mkdir outside; touch outside/canary work/f; ln -s \"$PWD/outside\" work/link");
	expect("ok", MKDIR("a/b/c"));
	expect("ok", MKDIR("a/b"));
	expect("invalid_path", MKDIR("f"));
	expect("invalid_path", MKDIR("f/x"));
	expect("invalid_path", MKDIR("link"));
	expect("invalid_argument", MOVE("a", "a/b/new/a"));
	expect("invalid_path", MOVE("f", "a"));
	expect("file_not_found", MOVE("missing", "new/x"));
	expect("ok", MOVE("link", "a/new/link"));
	assert_int_equal(DONE->entry->type, FILE_ENTRY__TYPE__LINK);
	expect("invalid_path", REMOVE("a"));
	expect("ok", REMOVE("a/b/c"));
	expect("ok", REMOVE("a", true));
	expect("file_not_found", REMOVE("a", true));
	expect("ok", REMOVE("f"));
	expect("denied", REMOVE(".", true));
	assert_int_equal(count_in("work"), 0);
	assert_true(exists("outside/canary"));
}

static void folders_made_for_a_failure_are_removed(void **state)
{
	struct root workspace = { "/workspace", rig.fds.fd[0] };
	const struct roots roots = { &workspace, 1 };
	const struct job job = { .roots = &roots };
	struct place place = NO_PLACE;
	struct error err;

	(void)state;
	shell("mkdir work/a");
	assert_int_equal(place_find(&job, "a/b/c/f", PLACE_FOR_CALL, &place, &err), 0);
	assert_int_equal(place_make_folders(&place, &err), 0);
	assert_true(exists("work/a/b/c"));
	place_done(&place);
	assert_true(exists("work/a") && !exists("work/a/b"));
}

static void the_deepest_tree_is_served_and_a_deeper_one_refused(void **state)
{
	auto_close int archive = memory_file("", 0);

	(void)state;
	shell("mkdir -p work/$(printf d/%.0s $(seq 513))");
	assert_string_equal(
		ask_with(REQUEST(PACK, .pack = PART(FilesPack, files_pack, 1, "")), archive),
		"invalid_path");
	expect("ok", MOVE("d", "e/d"));
	expect("invalid_path", REMOVE("e", true));
	expect("ok", REMOVE("e/d", true));
}

static void a_reader_changes_nothing(void **state)
{
	auto_close int archive = memory_file("", 0);

	(void)state;
	rig.setup.max_import = 0;
	put("work/f", "old");
	expect("invalid_state", PUT("f"));
	expect("invalid_state", MKDIR("a"));
	expect("invalid_state", MOVE("f", "g"));
	expect("invalid_state", REMOVE("f"));
	assert_string_equal(
		ask_with(REQUEST(UNPACK, .unpack = PART(FilesUnpack, files_unpack, 0)), archive),
		"invalid_state");
	expect("ok", GET("f"));
}

static void the_staging_folder_is_emptied_at_the_start(void **state)
{
	(void)state;
	put("staging/left", "");
	expect("ok", PING);
	assert_int_equal(count_in("staging"), 0);
}

static void lines_are_limited(void **state)
{
	int lines[FILES_MAX_LINES + 1];
	char byte;

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(lines); i++)
		lines[i] = new_line();
	assert_string_equal(outcome(lines[FILES_MAX_LINES]), "limit_reached");
	assert_int_equal(read(lines[FILES_MAX_LINES], &byte, 1), 0);
	send_on(lines[FILES_MAX_LINES - 1], PING, -1);
	assert_string_equal(outcome(lines[FILES_MAX_LINES - 1]), "ok");
	for (size_t i = 0; i < ARRAY_LEN(lines); i++)
		close_owned(&lines[i]);
}

static void start_watch(const FilesRequest *request, int *ret_line)
{
	*ret_line = new_line();
	forget_heard();
	send_on(*ret_line, request, -1);
	assert_int_equal(hear(*ret_line), FILES_REPLY__KIND_BATCH);
	assert_int_equal(heard.items, 0);
}

/* Returns all that was heard until then. */
static const char *events_until(int line, const char *event)
{
	forget_heard();
	while (!strstr(heard.text, event))
		assert_int_equal(hear(line), FILES_REPLY__KIND_BATCH);
	return heard.text;
}

static void a_watch_names_each_change(void **state)
{
	auto_close int line = -1;

	(void)state;
	add_rule("a/*.key", "", 0);
	shell("mkdir -p work/a/inner");
	start_watch(WATCH("a"), &line);
	expect("ok", PUT("a/put", TEXT("abc")));
	shell("cd work/a; : >inner/x; : >x.key; echo >f; chmod 600 f; mv f g; rm g");
	assert_string_equal(events_until(line, "-a/g\n"),
			    "+a/put\n+a/f\nw a/f\nm a/f\n<a/f\n+a/g\n-a/g\n");
	shell("rm -r work/a");
	assert_string_equal(outcome(line), "ok");
	expect("file_not_found", WATCH("a"));
}

static void a_watch_shows_no_temporary_name_on_the_host(void **state)
{
	auto_close int line = -1;

	(void)state;
	add_root("/workspace", "host", true, true);
	start_watch(WATCH(""), &line);
	expect("ok", PUT("f", TEXT("abc")));
	expect("ok", PUT("f", TEXT("def")));
	expect("ok", MKDIR("end"));
	assert_string_equal(events_until(line, "+end\n"), "+f\n+f\n+end\n");
}

static void a_recursive_watch_follows_folders(void **state)
{
	auto_close int line = -1;

	(void)state;
	shell("mkdir -p work/top/old made/x; : >made/x/f; ln -s .. made/link");
	start_watch(WATCH("top", true), &line);
	shell("mv made work/top/old/new");
	assert_string_equal(events_until(line, "/f\n"), "+top/old/new\n+top/old/new/link\n"
							"+top/old/new/x\n+top/old/new/x/f\n");
	shell("cd work; mv top/old/new/x top/y; mv top/old away; : >away/unseen; : >top/end");
	assert_null(strstr(events_until(line, "+top/end\n"), "unseen"));
	shell("rm work/top/y/f");
	assert_string_equal(events_until(line, "/f\n"), "-top/y/f\n");
	shell("mv work/top work/gone");
	assert_string_equal(outcome(line), "ok");
}

static void a_watch_ends_when_a_folder_above_moves(void **state)
{
	auto_close int line = -1;

	(void)state;
	shell("mkdir -p work/a/b");
	start_watch(WATCH("a/b"), &line);
	shell("cd work; mv a c; : >c/b/wake");
	assert_string_equal(outcome(line), "ok");
}

static void write_in_turns(long count)
{
	auto_close int one = open("work/1", O_WRONLY | O_CREAT, 0644);
	auto_close int other = open("work/2", O_WRONLY | O_CREAT, 0644);

	for (long i = 0; i < count; i++)
		assert_int_equal(pwrite(i % 2 ? one : other, "x", 1, 0), 1);
}

static void repeated_writes_are_gathered(void **state)
{
	auto_close int line = -1;

	(void)state;
	start_watch(WATCH(""), &line);
	write_in_turns(2000);
	shell(": >work/end");
	(void)events_until(line, "+end\n");
	assert_true(heard.items <= 3 + 2 * heard.batches);
}

/* Nobody reads the line meanwhile, so the worker stops reading the kernel's queue. */
static void a_watch_says_when_it_lost_events_and_goes_on(void **state)
{
	auto_close int line = -1;
	char limit[32], name[256] = "work/";

	(void)state;
	assert_int_equal(
		fs_read_text(open("/proc/sys/fs/inotify", O_PATH), "max_queued_events", limit, 32),
		0);
	start_watch(WATCH("", true), &line);
	memset(name + 5, 'x', 240);
	for (long i = 0; i < strtol(limit, NULL, 10) / 2 + 4000; i++)
		assert_true(mknod(name, S_IFREG, 0) == 0 && unlink(name) == 0);
	shell("mkdir work/lost");
	do {
		forget_heard();
		assert_int_equal(hear(line), FILES_REPLY__KIND_BATCH);
	} while (heard.last->batch->events[heard.items - 1]->kind != FILE_EVENT__KIND__OVERFLOW);
	shell(": >work/lost/f");
	(void)events_until(line, "+lost/f\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		served_test(a_put_makes_the_file_and_its_folders),
		served_test(a_put_replaces_and_keeps_the_mode),
		served_test(only_regular_files_are_read_and_written),
		served_test(a_long_put_is_published_only_by_its_commit),
		served_test(a_put_goes_where_its_path_leads_at_the_end),
		served_test(a_closed_line_cancels_and_leaves_nothing),
		served_test(the_end_of_the_service_cancels_every_wait),
		served_test(a_stalled_pipe_is_given_up),
		served_test(max_transfer_holds_both_ways),
		served_test(ranges_are_cut_to_the_file),
		served_test(a_long_get_reports_what_it_sent),
		served_test(appends_keep_apart),
		served_test(an_append_that_does_not_fit_leaves_the_old_bytes),
		served_test(a_list_is_sorted_and_as_deep_as_asked),
		served_test(a_long_list_comes_in_batches),
		served_test(stat_describes_the_link_itself_and_any_name),
		served_test(folders_are_made_moved_and_removed),
		served_test(folders_made_for_a_failure_are_removed),
		served_test(the_deepest_tree_is_served_and_a_deeper_one_refused),
		served_test(a_reader_changes_nothing),
		served_test(the_staging_folder_is_emptied_at_the_start),
		served_test(lines_are_limited),
		served_test(a_watch_names_each_change),
		served_test(a_watch_shows_no_temporary_name_on_the_host),
		served_test(a_recursive_watch_follows_folders),
		served_test(a_watch_ends_when_a_folder_above_moves),
		served_test(repeated_writes_are_gathered),
		served_test(a_watch_says_when_it_lost_events_and_goes_on),
	};

	return cmocka_run_group_tests(tests, prepare, NULL);
}
