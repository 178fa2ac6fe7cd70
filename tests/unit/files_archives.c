/* Packing, unpacking and merging, in this process and so under the sanitizers. */
#include "common/clock.h"
#include "supervisor/files/decoder.h"
#include "supervisor/files/encoder.h"
#include "supervisor/files/merge.h"
#include "supervisor/files/pack.h"
#include "supervisor/files/roots.h"
#include "supervisor/files/unpack.h"
#include "supervisor/files/writer.h"
#include "tests/unit/files_support.h"

#include <pthread.h>
#include <stdatomic.h>

#define STREAM FILES_FORMAT__FILES_FORMAT_STREAM
#define TAR FILES_FORMAT__FILES_FORMAT_TAR
#define GZIP FILES_FORMAT__FILES_FORMAT_TAR_GZIP
#define ZIP FILES_FORMAT__FILES_FORMAT_ZIP

static const struct job unheard = { .channel = -1 };
static struct error err;

static int try_pack(int folder, FilesFormat format, int fd, int64_t since_ns)
{
	FilesPack request = FILES_PACK__INIT;
	struct root workspace = { "/workspace", folder };
	const struct roots roots = { &workspace, 1 };
	struct job job = new_job();

	job.roots = &roots;
	request.format = format;
	request.since_ns = since_ns;
	return pack_folder(&job, &request, fd, &err);
}

static int pack(int folder, FilesFormat format)
{
	int fd = memory_file("", 0);

	if (try_pack(folder, format, fd, 0) < 0)
		fail_msg("%s", err.message);
	return fd;
}

static int unpack(int fd, int folder)
{
	struct job job = new_job();

	return unpack_archive(&job, folder, fd, &err);
}

static uint8_t *bytes_of(int fd, size_t *ret_size)
{
	off_t size = lseek(fd, 0, SEEK_END);
	uint8_t *bytes = malloc((size_t)size + 1);

	assert_int_equal(pread(fd, bytes, (size_t)size, 0), size);
	*ret_size = (size_t)size;
	return bytes;
}

static void random_name(char *name)
{
	static const char *const parts[] = { "a",    "B", " ",	"\n",	     "\\",
					     "\xff", "é", "数", "e\xcc\x81", "PK\3\4" };

	for (unsigned n = 1 + roll(roll(4) ? 3 : 60); n > 0; n--)
		name = stpcpy(name, parts[roll(ARRAY_LEN(parts))]);
	if (name[-1] == '\\')
		memcpy(name, "x", 2); /* A zip with such a name is refused. */
}

static void random_file(int dir, const char *name)
{
	static const unsigned sizes[] = { 1, 600, 40000, 300000 };
	static uint8_t bytes[300000];
	auto_close int fd = openat(dir, name, O_WRONLY | O_CREAT | O_CLOEXEC, 0400 | roll(01000));
	size_t size = roll(sizes[roll(ARRAY_LEN(sizes))]);

	for (size_t i = 0, range = 1 + roll(256); i < size; i++)
		bytes[i] = (uint8_t)roll(range);
	assert_int_equal(fs_write_all(fd, bytes, size), 0);
}

static void random_tree(int dir, int depth, bool hard_links)
{
	char last_file[NAME_MAX + 1] = "";

	for (unsigned n = 2 + roll(8); n > 0; n--) {
		struct timespec times[] = { { 0 }, { 400000000 + roll(1500000000), roll(1000) } };
		char name[NAME_MAX + 1], target[NAME_MAX + 1];
		unsigned kind = roll(8);
		struct stat status;

		random_name(name);
		random_name(target);
		if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
			continue;
		if (kind < 2 && mkdirat(dir, name, 0700 | roll(0100)) == 0) {
			auto_close int inner = openat(dir, name, O_PATH | O_CLOEXEC);

			if (depth > 0)
				random_tree(inner, depth - 1, hard_links);
		} else if (kind == 2) {
			assert_int_equal(symlinkat(target, dir, name), 0);
		} else if (kind == 3 && hard_links && last_file[0]) {
			assert_int_equal(linkat(dir, last_file, dir, name, 0), 0);
		} else {
			random_file(dir, memcpy(last_file, name, sizeof name));
		}
		assert_int_equal(utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW), 0);
	}
}

static void assert_same_content(int one, int other, const char *name)
{
	auto_close int a = openat(one, name, O_RDONLY), b = openat(other, name, O_RDONLY);
	size_t size, other_size;
	auto_free uint8_t *bytes = bytes_of(a, &size), *other_bytes = bytes_of(b, &other_size);

	assert_int_equal(size, other_size);
	assert_int_equal(memcmp(bytes, other_bytes, size), 0);
}

/* All that is in `one` is in `other` too. */
static void assert_within(int one, int other, bool exact_times)
{
	auto_closedir DIR *listing = fs_list(one);

	for (struct dirent *found; (found = fs_next(listing));) {
		char targets[2][NAME_MAX + 1] = { "", "" };
		const char *name = found->d_name;
		struct stat a, b;

		assert_int_equal(fstatat(one, name, &a, AT_SYMLINK_NOFOLLOW), 0);
		assert_int_equal(fstatat(other, name, &b, AT_SYMLINK_NOFOLLOW), 0);
		assert_int_equal(a.st_mode, b.st_mode);
		assert_int_equal(a.st_nlink, b.st_nlink);
		assert_int_equal(a.st_mtim.tv_sec, b.st_mtim.tv_sec);
		assert_true(!exact_times || a.st_mtim.tv_nsec == b.st_mtim.tv_nsec);
		assert_int_equal(readlinkat(one, name, targets[0], NAME_MAX),
				 readlinkat(other, name, targets[1], NAME_MAX));
		assert_string_equal(targets[0], targets[1]);
		if (S_ISREG(a.st_mode))
			assert_same_content(one, other, name);
		if (S_ISDIR(a.st_mode)) {
			auto_close int x = openat(one, name, O_PATH),
				       y = openat(other, name, O_PATH);

			assert_within(x, y, exact_times);
		}
	}
}

static void round_trip(FilesFormat format)
{
	auto_close int before = new_folder("before"), after = new_folder("after"), archive = -1;

	random_tree(before, 3, format != ZIP);
	archive = pack(before, format);
	if (unpack(archive, after) < 0)
		fail_msg("%s", err.message);
	assert_within(before, after, format == STREAM);
	assert_within(after, before, format == STREAM);
}

static void every_format_keeps_random_trees(void **state)
{
	(void)state;
	for (int i = 0; i < 40; i++)
		round_trip(i % (ZIP + 1));
}

static void *do_nothing(void *argument)
{
	return argument;
}

static void all_works_without_threads(void **state)
{
	pthread_attr_t usual, impossible;
	pthread_t thread;

	(void)state;
	assert_int_equal(pthread_getattr_default_np(&usual), 0);
	assert_int_equal(pthread_attr_init(&impossible), 0);
	assert_int_equal(pthread_attr_setstacksize(&impossible, SIZE_MAX / 4), 0);
	assert_int_equal(pthread_setattr_default_np(&impossible), 0);
	assert_int_not_equal(pthread_create(&thread, NULL, do_nothing, NULL), 0);
	for (int i = 0; i < 10; i++)
		round_trip(i % (ZIP + 1));
	assert_int_equal(pthread_setattr_default_np(&usual), 0);
}

static void merging_keeps_random_trees_and_can_be_repeated(void **state)
{
	(void)state;
	for (int i = 0; i < 10; i++) {
		auto_close int before = new_folder("before"), after = new_folder("after"),
			       stream = -1;

		random_tree(before, 3, true);
		stream = pack(before, STREAM);
		for (int pass = 0; pass < 2; pass++) {
			struct job job = new_job();

			assert_int_equal(merge_stream(&job, after, stream, -1, 0, &err), 0);
			assert_int_equal(job.left_out, 0);
			assert_within(before, after, true);
			assert_within(after, before, true);
		}
	}
}

static void no_cut_archive_passes_for_whole(void **state)
{
	auto_close int folder = new_folder("tree"), scratch = new_folder("scratch");

	(void)state;
	put("tree/a", "first");
	put("tree/b", "second");
	for (FilesFormat format = TAR; format <= ZIP; format++) {
		auto_close int archive = pack(folder, format);
		/* Half of a tar's end mark is enough to show that nothing is missing. */
		off_t size = lseek(archive, 0, SEEK_END) - (format == TAR ? 512 : 0);

		assert_int_equal(unpack(archive, scratch), 0);
		for (off_t step = format == TAR ? 64 : 1; (size -= step) >= 0;) {
			assert_int_equal(ftruncate(archive, size), 0);
			assert_int_equal(unpack(archive, scratch), -1);
			assert_int_equal(err.code, ERR_INVALID_ARGUMENT);
		}
	}
}

/* Appends a gzip member whose header has an extra field, a name and a comment. */
static void add_member(int fd, const char *text)
{
	static const char header[] = "\x1f\x8b\x08\x1c\0\0\0\0\0\3\2\0xxname\0comment";
	auto_close int plain = memory_file("", 0);
	struct encoder *encoder = encoder_new(&unheard, plain, GZIP);
	auto_free uint8_t *bytes = NULL;
	size_t size;

	assert_int_equal(encoder_write(encoder, text, strlen(text), &err), 0);
	assert_int_equal(encoder_finish(encoder, &err), 0);
	encoder_free(encoder);
	bytes = bytes_of(plain, &size);
	assert_int_equal(fs_write_all(fd, header, sizeof header), 0);
	assert_int_equal(fs_write_all(fd, bytes + 10, size - 10), 0);
}

static void a_gzip_member_may_be_split_at_any_byte(void **state)
{
	static struct input input;

	(void)state;
	for (off_t back = 0; back < 200; back++) {
		auto_close int fd = memory_file("", 0);
		struct job job = new_job();
		const struct block *block;
		struct decoder *decoder;

		add_member(fd, "one ");
		assert_true(lseek(fd, (off_t)sizeof input.buffer - back, SEEK_SET) > 0);
		add_member(fd, "two ");
		add_member(fd, "");
		add_member(fd, "three");
		assert_int_equal(input_start(&input, &job, fd, &err), 0);
		assert_int_equal(decoder_open(&input, &decoder, &err), 0);
		block = decoder_next(decoder, &err);
		assert_non_null(block);
		assert_int_equal(block->size, 13);
		assert_memory_equal(block->data, "one two three", 13);
		decoder_free(decoder);
	}
}

static atomic_bool swapping;

/* Swaps a folder and a file with links to the canary, and another file with a FIFO. */
static void *swap_forever(void *argument)
{
	while (swapping) {
		(void)renameat2(AT_FDCWD, "tree/folder", AT_FDCWD, "to-outside", RENAME_EXCHANGE);
		(void)renameat2(AT_FDCWD, "tree/file", AT_FDCWD, "to-canary", RENAME_EXCHANGE);
		(void)renameat2(AT_FDCWD, "tree/other", AT_FDCWD, "fifo", RENAME_EXCHANGE);
	}
	return argument;
}

static void a_changing_tree_never_reaches_the_canary(void **state)
{
	auto_close int tree = new_folder("tree"), incoming = -1;
	pthread_t thread;

	(void)state;
	assert_int_equal(mkdir("tree/folder", 0755), 0);
	assert_int_equal(mkdir("tree-outside", 0755), 0);
	put("tree/folder/canary", "harmless");
	incoming = pack(tree, STREAM);
	put("tree/file", "harmless");
	put("tree/other", "harmless");
	put("tree-outside/canary", "SECRET");
	assert_int_equal(symlink("../tree-outside", "to-outside"), 0);
	assert_int_equal(symlink("../tree-outside/canary", "to-canary"), 0);
	assert_int_equal(mkfifo("fifo", 0600), 0);
	swapping = true;
	assert_int_equal(pthread_create(&thread, NULL, swap_forever, NULL), 0);
	for (int i = 0; i < 1000; i++) {
		auto_close int archive = memory_file("", 0);
		auto_free uint8_t *bytes = NULL;
		struct job job = new_job();
		size_t size;

		if (try_pack(tree, STREAM, archive, 0) < 0)
			assert_int_equal(err.code, ERR_UNAVAILABLE);
		bytes = bytes_of(archive, &size);
		assert_null(memmem(bytes, size, "SECRET", 6));
		assert_int_equal(merge_stream(&job, tree, incoming, -1, INT64_MAX, &err), 0);
	}
	swapping = false;
	assert_int_equal(pthread_join(thread, NULL), 0);
	assert_holds("tree-outside/canary", "SECRET");
	assert_int_equal(count_in("tree-outside"), 1);
}

static void an_edit_counts_from_the_moment_of_the_import(void **state)
{
	auto_close int tree = new_folder("tree");

	(void)state;
	for (int i = 0; i < 20; i++) {
		auto_close int stream = memory_file("", 0);
		int64_t since_ns;

		put("tree/file", "imported");
		since_ns = clock_ns(CLOCK_REALTIME);
		assert_int_equal(try_pack(tree, STREAM, stream, since_ns), 0);
		/* Whatever is edited from here on is stamped with this clock, or a later one. */
		assert_true(clock_ns(CLOCK_REALTIME_COARSE) > since_ns);
		put("tree/file", "edited");
		assert_int_equal(
			merge_stream((struct job[]){ new_job() }, tree, stream, -1, since_ns, &err),
			0);
		assert_holds("tree/file", "edited");
	}
}

/* What only a worker that has been taken over would send. */
static void a_merge_distrusts_its_stream(void **state)
{
	static const struct files_entry rows[] = {
		{ ENTRY_FILE, .path = "../escaped" },
		{ ENTRY_FILE, .path = "/escaped" },
		{ ENTRY_HARD_LINK, .path = "link", "own" },
		{ ENTRY_HARD_LINK, .path = "link", "../canary" },
		{ ENTRY_HARD_LINK, .path = "link", "missing" },
	};
	auto_close int folder = new_folder("folder");

	(void)state;
	put("canary", "canary");
	put("folder/own", "the host's");
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		auto_close int stream = memory_file("", 0);
		struct content nothing = { .fd = -1 };
		struct job job = new_job();
		struct writer *writer;

		assert_int_equal(writer_open(&unheard, stream, STREAM, &writer, &err), 0);
		assert_int_equal(writer_add(writer, &rows[i], &nothing, &err), 0);
		assert_int_equal(writer_finish(writer, &err), 0);
		writer_free(writer);
		assert_int_equal(merge_stream(&job, folder, stream, -1, INT64_MAX, &err), -1);
		assert_int_equal(count_in("folder") + count_in("."), 3);
	}
}

static void a_cut_stream_leaves_the_old_file_and_no_stray(void **state)
{
	auto_close int tree = new_folder("tree"), folder = new_folder("folder"), stream = -1;

	(void)state;
	put("tree/file", "");
	assert_int_equal(truncate("tree/file", MIB), 0);
	stream = pack(tree, STREAM);
	assert_int_equal(ftruncate(stream, MIB / 2), 0);
	for (size_t exists = 0; exists < 2; exists++) {
		struct job job = new_job();

		assert_int_equal(merge_stream(&job, folder, stream, -1, INT64_MAX, &err), -1);
		assert_int_equal(count_in("folder"), exists);
		if (!exists)
			put("folder/file", "old");
	}
	assert_holds("folder/file", "old");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scratch_test(every_format_keeps_random_trees),
		scratch_test(all_works_without_threads),
		scratch_test(merging_keeps_random_trees_and_can_be_repeated),
		scratch_test(no_cut_archive_passes_for_whole),
		scratch_test(a_gzip_member_may_be_split_at_any_byte),
		scratch_test(a_changing_tree_never_reaches_the_canary),
		scratch_test(an_edit_counts_from_the_moment_of_the_import),
		scratch_test(a_merge_distrusts_its_stream),
		scratch_test(a_cut_stream_leaves_the_old_file_and_no_stray),
	};

	return cmocka_run_group_tests(tests, load_charset, NULL);
}
