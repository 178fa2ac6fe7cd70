/* What the compiler packs, the launcher's reader gets back; and its blank volumes are sound. */
#include "common/fs.h"
#include "policy/compiler/model.h"
#include "policy/compiler/pack.h"
#include "proto/frame.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#undef fail /* cmocka has its own. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

static const char text[] = "version: 1\n"
			   "specs:\n"
			   "  a: {disk: 1MiB}\n"
			   "  a8: {disk: 8MiB}\n"
			   "  b: {disk: 16MiB}\n"
			   "  c: {disk: 129MiB}\n"
			   "  d: {}\n"
			   "  e: {disk: 200GB}\n"
			   "  memory: {storage: memory}\n"
			   "  same: {disk: 2GiB}\n"
			   "  tiny: {storage: memory, disk: 2MiB}\n";

static struct arena arena;
static ProtobufCBinaryData packed;

static int file_of(const void *data, size_t size)
{
	int fd = memfd_create("policy", MFD_CLOEXEC);

	assert_int_equal(fs_write_all(fd, data, size), 0);
	assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
	return fd;
}

static Policy *read_back(int fd, struct policy_file *file)
{
	struct error err;

	assert_int_equal(policy_file_read(fd, file, &err), 0);
	return file->policy;
}

static void the_policy_and_its_text_read_back(void **state)
{
	auto_close int fd = file_of(packed.data, packed.len);
	struct policy_file file;
	auto_message Policy *policy = read_back(fd, &file);
	struct source source = { &arena };
	struct error err;

	(void)state;
	assert_int_equal(policy_find(policy, specs, "b")->disk, 16 * MIB);
	assert_null(policy_find(policy, specs, "z"));
	assert_true(policy->filters->sandbox.len > policy->filters->command.len);
	assert_int_equal(pack_read_source(&file, &source, &err), 0);
	assert_int_equal(source.size, strlen(text));
	assert_memory_equal(source.text, text, source.size);
}

static void expect_refusal(const uint8_t *data, size_t size, const char *words)
{
	auto_close int fd = file_of(data, size);
	struct policy_file file;
	struct error err;

	assert_int_equal(policy_file_read(fd, &file, &err), -1);
	assert_non_null(strstr(err.message, words));
}

static void damage_is_noticed(void **state)
{
	uint8_t *copy = memcpy(arena_alloc(&arena, packed.len + 1), packed.data, packed.len);

	(void)state;
	for (size_t size = 0; size < packed.len; size += 1 + size / 4)
		expect_refusal(copy, size, "damaged");
	expect_refusal(copy, packed.len - 1, "damaged");
	expect_refusal(copy, packed.len + 1, "damaged");
	for (size_t i = 0; i < sizeof(struct policy_header); i++) {
		copy[i] ^= 0x80;
		expect_refusal(copy, packed.len, i >= 8 && i < 12 ? "another version" : "damaged");
		copy[i] ^= 0x80;
	}
}

static void check_filesystem(int image)
{
	char *argv[] = { "e2fsck", "-fn", "/proc/self/fd/0", NULL };
	posix_spawn_file_actions_t actions;
	int status = -1;
	pid_t child;

	(void)posix_spawn_file_actions_init(&actions);
	(void)posix_spawn_file_actions_adddup2(&actions, image, STDIN_FILENO);
	(void)posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	(void)posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
	assert_int_equal(posix_spawn(&child, "/sbin/e2fsck", &actions, NULL, argv, NULL), 0);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	(void)posix_spawn_file_actions_destroy(&actions);
}

static uint32_t superblock_word(int image, off_t offset)
{
	uint32_t word = 0;

	assert_int_equal(pread(image, &word, sizeof word, 1024 + offset), sizeof word);
	return word;
}

static void check_blank(const Blank *blank, const uint8_t *data, uint64_t journal_size)
{
	enum { INODES = 0, JOURNAL_SIZE = 0x14c };
	auto_close int image = memfd_create("image", MFD_CLOEXEC);
	bool small = blank->size <= 2 * GIB, staging = false;
	uint64_t stored = 0;

	assert_int_equal(blank->journalled, journal_size > 0);
	assert_in_range(blank->n_extents, 1, (small ? 3 : 16) + 2 * blank->journalled);
	assert_int_equal(ftruncate(image, (off_t)blank->size), 0);
	for (size_t j = 0; j < blank->n_extents; j++) {
		const Blank__Extent *extent = blank->extents[j];
		const uint8_t *blocks = data + extent->source;

		assert_in_range(extent->offset + extent->length, 4096, blank->size);
		assert_int_equal(pwrite(image, blocks, extent->length, (off_t)extent->offset),
				 extent->length);
		staging |= !!memmem(blocks, extent->length, VOLUME_STAGING, strlen(VOLUME_STAGING));
		stored += extent->length;
	}
	assert_int_equal(staging, blank->journalled);
	assert_in_range(stored, 1, small ? 256 * KIB : MIB);
	assert_in_range(superblock_word(image, INODES), blank->size / 8192,
			blank->size / 8000 + 1024);
	assert_int_equal(superblock_word(image, JOURNAL_SIZE), journal_size);
	check_filesystem(image);
}

static void sound_blanks_for_each_size(void **state)
{
	static const struct {
		uint64_t size, journal_size;
	} rows[] = {
		{ 8 * MIB, 4 * MIB }, { MIB },
		{ 8 * MIB },	      { 16 * MIB, 4 * MIB },
		{ 16 * MIB },	      { 129 * MIB, 16 * MIB },
		{ 129 * MIB },	      { 2 * GIB, 16 * MIB },
		{ 2 * GIB },	      { 200000000000, 16 * MIB },
		{ 200000000000 },     { 512 * MIB, 16 * MIB },
	};
	auto_close int fd = file_of(packed.data, packed.len);
	struct policy_file file;
	auto_message Policy *policy = read_back(fd, &file);

	(void)state;
	assert_int_equal(policy->n_blanks, ARRAY_LEN(rows));
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		assert_int_equal(policy->blanks[i]->size, rows[i].size);
		check_blank(policy->blanks[i], packed.data + file.data_offset,
			    rows[i].journal_size);
	}
}

static int compile(void **state)
{
	struct source source = { &arena, "p", text, strlen(text) };
	const Policy *policy = model_read(&source);
	struct error err;

	(void)state;
	return policy ? pack_policy(policy, &source, &packed, &err) : -1;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_policy_and_its_text_read_back),
		cmocka_unit_test(damage_is_noticed),
		cmocka_unit_test(sound_blanks_for_each_size),
	};
	int failed = cmocka_run_group_tests(tests, compile, NULL);

	arena_done(&arena);
	return failed;
}
