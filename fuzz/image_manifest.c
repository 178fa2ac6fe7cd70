/*
 * Any JSON, as a layout or a saved image. Each line is a file, in which '@' stands for the digest
 * of the line before. The last is index.json, or manifest.json if it is an array.
 */
#include "common/fs.h"
#include "supervisor/image/feed.h"
#include "supervisor/image/manifest.h"

#include <stdio.h>

#define MAX_FILES 8

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char scratch[] = "/tmp/cubby-fuzz-XXXXXX";
static int top = -1;

static void require(bool condition)
{
	if (!condition)
		abort();
}

static void remove_scratch(void)
{
	(void)unlinkat(top, "blobs/sha256", AT_REMOVEDIR);
	(void)unlinkat(top, "blobs", AT_REMOVEDIR);
	(void)rmdir(scratch);
}

static void set_up(void)
{
	file_digest_prepare();
	require(mkdtemp(scratch));
	top = open(scratch, O_PATH | O_CLOEXEC);
	require(mkdirat(top, "blobs", 0700) == 0 && mkdirat(top, "blobs/sha256", 0700) == 0);
	require(atexit(remove_scratch) == 0);
}

/* Returns its path, and replaces `hex` with its digest. */
static char *add_file(struct arena *arena, const char *line, bool is_last, char hex[DIGEST_TEXT])
{
	char *text = arena_alloc(arena, strlen(line) * DIGEST_TEXT + 1), *end = text, *path;
	auto_file_digest struct file_digest digest = { 0 };
	auto_close int fd = -1;
	struct error err;

	for (; *line; line++)
		end = *line == '@' ? stpcpy(end, hex) : mempcpy(end, line, 1);
	require(file_digest_start(&digest, text, strlen(text), &err) == 0 &&
		file_digest_finish(&digest, hex, &err) == 0);
	path = !is_last	      ? arena_printf(arena, "blobs/sha256/%s", hex)
	       : *text == '[' ? "manifest.json"
			      : "index.json";
	fd = fs_open_beneath(top, path, O_WRONLY | O_CREAT, 0600);
	require(fs_write_all(fd, text, strlen(text)) == 0);
	return path;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_arena struct arena arena = { 0 };
	auto_manifest struct manifest manifest = { 0 };
	char *rest = memcpy(arena_alloc(&arena, size + 1), data, size), *paths[MAX_FILES];
	char hex[DIGEST_TEXT] = "";
	struct error err = { 0 };
	size_t count = 0;

	if (top < 0)
		set_up();
	while (rest && count < MAX_FILES) {
		const char *line = strsep(&rest, "\n");

		paths[count++] = add_file(&arena, line, !rest, hex);
	}
	if (manifest_read(&(struct job){ .channel = -1 }, top, &manifest, &err) == 0) {
		const Image *image = manifest.survey.image;

		require(image->n_layers > 0 && is_sha256(image->digest));
		for (size_t i = 0; i < image->n_layers; i++)
			require(is_sha256(image->layers[i]->digest));
	} else {
		require(err.message[0]);
	}
	while (count > 0)
		(void)unlinkat(top, paths[--count], 0);
	return 0;
}
