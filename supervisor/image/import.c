/*
 * A tar is first unpacked as if it were a root filesystem, since its last entry may be what tells.
 * From there on every source is a folder: a root filesystem, or one that holds layers.
 */
#include "supervisor/image/import.h"

#include "common/fs.h"
#include "common/paths.h"
#include "supervisor/cli/progress.h"
#include "supervisor/image/pipeline.h"
#include "supervisor/image/pull.h"
#include "supervisor/image/survey.h"

#include <stdio.h>

struct import {
	const struct shelf *shelf;
	struct draft draft;
	struct blobs blobs;
	struct stack stack; /* The layers so far, as a reader sees them. */
	uint64_t size;
};

static int make_folder(struct import *import, char **ret_name, struct error *err)
{
	struct draft *draft = &import->draft;
	char *name = shelf_draw_name(&draft->arena);
	int fd = -1;

	if (!name || mkdirat(draft->folder, name, 0755) < 0 ||
	    (fd = fs_open_beneath(draft->folder, name, O_RDONLY | O_DIRECTORY, 0)) < 0)
		return fail_to_store(err, "make a folder in " IMAGES_DIR);
	*ret_name = name;
	return fd;
}

/* Puts a layer on the stack. Of a new one it fills in the folder and the size. */
static int unpack(struct import *import, struct pipeline *pipeline, Layer *layer, struct error *err)
{
	struct stack *stack = &import->stack;
	auto_close int made = -1;

	pipeline->lower = stack;
	pipeline->max_size = IMAGE_MAX_SIZE - import->size;
	pipeline->is_stored = (size_t)stack->count < import->draft.n_shared;
	pipeline->folder = pipeline->is_stored ? import->draft.shared[stack->count]
					       : (made = make_folder(import, &layer->folder, err));
	if (pipeline->folder < 0 || pipeline_run(pipeline, err) < 0)
		return -1;
	if (!pipeline->is_stored)
		layer->size = pipeline->size;
	import->size += layer->size;
	stack->roots[stack->count] = cell_mount(pipeline->folder, CELL_READER);
	if (stack->roots[stack->count++] < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot mount a layer: %m");
	return 0;
}

static int add_layer(struct import *import, size_t index, uint64_t done, uint64_t total,
		     struct error *err)
{
	Layer *layer = import->draft.image.layers[index];
	const char *blob = import->blobs.digests[index];
	struct pipeline pipeline = {
		import->blobs.fds[index],
		.blob = streq(blob, layer->digest) ? ""
						   : blob, /* One check then serves for both. */
		.lax = true,
		.done = done,
		.total = total,
	};

	if (unpack(import, &pipeline, layer, err) < 0)
		return -1;
	if (!streq(pipeline.digest, layer->digest))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "it is corrupt: its tar has the digest %s, and its diff_id is %s",
			    pipeline.digest, layer->digest);
	return 0;
}

static int add_layers(struct import *import, struct error *err)
{
	const struct blobs *blobs = &import->blobs;
	uint64_t done = 0, total = 0;

	if (shelf_share(import->shelf, &import->draft, err) < 0)
		return -1;
	for (size_t i = 0; i < blobs->count; i++)
		total += blobs->sizes[i];
	progress_begin("Unpacking");
	for (size_t i = 0; i < blobs->count; done += blobs->sizes[i++])
		if (add_layer(import, i, done, total, err) < 0)
			return fail(err, err->code, "layer %zu (%s): %s", i + 1,
				    blobs->digests[i][0] ? blobs->digests[i]
							 : import->draft.image.layers[i]->digest,
				    err->message);
	return 0;
}

static void add_root(struct import *import, const struct pipeline *pipeline, const Layer *unpacked)
{
	Layer *layer = draft_add_layer(&import->draft, pipeline->digest);

	layer->folder = unpacked->folder;
	layer->size = unpacked->size;
}

static int from_folder(struct import *import, int folder, struct error *err)
{
	auto_close int mount = cell_mount(folder, CELL_SOURCE);
	struct pipeline pipeline = { mount, .is_folder = true };
	Layer root = LAYER__INIT;

	if (mount < 0)
		return fail(err, ERR_UNAVAILABLE,
			    "cannot mount the folder: %m; import a tar of it");
	if (image_survey_source(mount, CELL_SOURCE, &import->draft, &import->blobs, err) < 0)
		return -1;
	if (import->blobs.count > 0)
		return add_layers(import, err);
	progress_begin("Copying");
	if (unpack(import, &pipeline, &root, err) < 0)
		return -1;
	add_root(import, &pipeline, &root);
	return 0;
}

static int from_archive(struct import *import, int fd, struct error *err)
{
	struct pipeline pipeline = { fd, .blob = "" };
	Layer root = LAYER__INIT;

	progress_begin("Reading");
	if (unpack(import, &pipeline, &root, err) < 0 ||
	    image_survey_source(import->stack.roots[0], CELL_READER, &import->draft, &import->blobs,
				err) < 0)
		return -1;
	if (import->blobs.count == 0) {
		add_root(import, &pipeline, &root);
		return 0;
	}
	close_owned(&import->stack.roots[--import->stack.count]);
	import->size = 0;
	return add_layers(import, err);
}

static int from_registry(struct import *import, const char *reference, struct error *err)
{
	char *name;
	auto_close int folder = make_folder(import, &name, err);

	progress_begin("Downloading");
	if (folder < 0 || pull_image(reference, folder, err) < 0)
		return -1;
	return from_folder(import, folder, err);
}

static int from_source(struct import *import, const char *source, struct error *err)
{
	auto_close int fd = -1;
	struct stat status;

	if (starts_with(source, REGISTRY_SCHEME))
		return from_registry(import, source, err);
	/* Opening a FIFO would wait for its writer, deaf to Ctrl-C. Polling waits for it as well.
	 */
	fd = streq(source, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
				: open(source, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (fd < 0 && errno == ENOENT && lstat(source, &status) < 0 && pull_is_reference(source))
		return from_registry(import, source, err);
	if (fd < 0 || fstat(fd, &status) < 0)
		return fail(err, errno == ENOENT ? ERR_FILE_NOT_FOUND : ERR_INVALID_ARGUMENT, "%m");
	if (S_ISDIR(status.st_mode))
		return from_folder(import, fd, err);
	if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "it is a device; give a file, a folder or a pipe");
	return from_archive(import, fd, err);
}

static int check_and_publish(struct import *import, struct error *err)
{
	struct draft *draft = &import->draft;

	blobs_done(&import->blobs); /* An open file could not be thrown away before the sync. */
	if (import->size == 0)
		return fail(err, ERR_INVALID_ARGUMENT, "it holds no files");
	if (image_survey_layers(&import->stack, !import->blobs.names_architecture, draft, err) < 0)
		return -1;
	return shelf_publish(import->shelf, draft, err);
}

static void import_done(struct import *import)
{
	progress_clear();
	while (import->stack.count > 0)
		close_owned(&import->stack.roots[--import->stack.count]);
	blobs_done(&import->blobs);
	draft_done(&import->draft);
}

int image_import(const struct shelf *shelf, const char *name, const char *source, struct error *err)
{
	__attribute__((cleanup(import_done))) struct import import = {
		shelf,
		{ .image = IMAGE__INIT, .folder = -1 },
	};

	import.draft.image.name = (char *)name;
	if (cell_prepare(err) < 0 || shelf_begin(shelf, &import.draft, err) < 0 ||
	    from_source(&import, source, err) < 0 || check_and_publish(&import, err) < 0)
		return fail(err, err->code, "cannot import " QUOTED ": %s", source, err->message);
	progress_clear();
	(void)puts(import.draft.image.id);
	return 0;
}
