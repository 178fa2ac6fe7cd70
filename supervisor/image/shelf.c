#include "supervisor/image/shelf.h"

#include "common/fs.h"
#include "common/hex.h"
#include "common/paths.h"
#include "policy/compiler/holdings.h"
#include "proto/frame.h"
#include "supervisor/files/descent.h"
#include "supervisor/image/catalog.h"

#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#define STAGED "image"
#define NAME_DIGITS 16

static int open_folder(const char *path, int *ret, struct error *err)
{
	if ((mkdir(path, 0700) < 0 && errno != EEXIST) ||
	    (*ret = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)) < 0)
		return fail(err, errno == ENOSPC ? ERR_DISK_FULL : ERR_UNAVAILABLE, "open %s: %m%s",
			    path, errno == ENOENT ? "; run " LIBEXEC_DIR "/setup" : "");
	return 0;
}

int shelf_open(struct shelf *shelf, struct error *err)
{
	if (open_folder(IMAGES_DIR, &shelf->top, err) < 0 ||
	    open_folder(IMAGE_NAMES_DIR, &shelf->names, err) < 0 ||
	    open_folder(IMAGE_IDS_DIR, &shelf->ids, err) < 0 ||
	    open_folder(LAYERS_DIR, &shelf->layers, err) < 0)
		return -1;
	return open_folder(IMAGE_DRAFTS_DIR, &shelf->drafts, err);
}

void shelf_done(struct shelf *shelf)
{
	close_owned(&shelf->top);
	close_owned(&shelf->names);
	close_owned(&shelf->ids);
	close_owned(&shelf->layers);
	close_owned(&shelf->drafts);
}

static int open_locked(int dir, const char *name, int how)
{
	auto_close int fd = fs_open_beneath(dir, name, O_RDONLY | O_DIRECTORY, 0);

	return fd < 0 || flock(fd, how) < 0 ? -1 : take_fd(&fd);
}

int shelf_lock(const struct shelf *shelf, struct error *err)
{
	int lock = open_locked(shelf->top, ".", LOCK_EX);

	return lock < 0 ? fail(err, ERR_UNAVAILABLE, "lock " IMAGES_DIR ": %m") : lock;
}

char *shelf_draw_name(struct arena *arena)
{
	char *name = arena_alloc(arena, NAME_DIGITS + 1);

	return hex_draw(name, NAME_DIGITS) < 0 ? NULL : name;
}

int shelf_begin(const struct shelf *shelf, struct draft *draft, struct error *err)
{
	auto_close int lock = shelf_lock(shelf, err);
	char *id = shelf_draw_name(&draft->arena);

	if (lock < 0)
		return -1;
	if (!id || mkdirat(shelf->drafts, id, 0700) < 0 ||
	    (draft->folder = open_locked(shelf->drafts, id, LOCK_SH)) < 0)
		return fail_to_store(err, "make a folder in " IMAGES_DIR);
	draft->image.version = IMAGE_VERSION;
	draft->image.id = id;
	return 0;
}

/* A layer's folder depends on those beneath it too: on their links, and their folders' modes. */
static int share_with(const struct shelf *shelf, struct draft *draft, const Image *stored)
{
	for (size_t i = 0; i < draft->image.n_layers && i < stored->n_layers; i++) {
		Layer *ours = draft->image.layers[i];
		const Layer *theirs = stored->layers[i];

		if (!streq(ours->digest, theirs->digest))
			break;
		if (i < draft->n_shared)
			continue;
		draft->shared[i] = open_locked(shelf->layers, theirs->folder, LOCK_SH);
		if (draft->shared[i] < 0)
			return errno == ENOENT ? 0 : -1; /* Importing again mends a lost layer. */
		draft->n_shared++;
		ours->folder = arena_printf(&draft->arena, "%s", theirs->folder);
		ours->size = theirs->size;
	}
	return 0;
}

static int share(const struct shelf *shelf, struct draft *draft, struct error *err)
{
	auto_catalog struct catalog catalog = { 0 };

	if (catalog_load(&catalog, err) < 0)
		return -1;
	for (const struct edition *one = catalog.editions; one->id; one++)
		if (one->image && share_with(shelf, draft, one->image) < 0)
			return fail(err, ERR_UNAVAILABLE, "open a stored layer: %m");
	return 0;
}

int shelf_share(const struct shelf *shelf, struct draft *draft, struct error *err)
{
	auto_close int lock = shelf_lock(shelf, err);

	return lock < 0 ? -1 : share(shelf, draft, err);
}

/* What is left, such as a download, goes now, so that it need never reach the disk. */
static int store_layers(const struct shelf *shelf, const struct draft *draft)
{
	struct error ignored; /* The caller goes by errno. */

	for (size_t i = draft->n_shared; i < draft->image.n_layers; i++) {
		const char *name = draft->image.layers[i]->folder;

		if (renameat2(draft->folder, name, shelf->layers, name, RENAME_NOREPLACE) < 0)
			return -1;
	}
	return descent_empty(draft->folder, &ignored);
}

/* The draft's folder was opened before any layer was written, so its sync hears of every error. */
static int store_id(const struct shelf *shelf, const struct draft *draft)
{
	auto_close int fd =
		fs_open_beneath(draft->folder, STAGED, O_WRONLY | O_CREAT | O_EXCL, 0600);

	if (fd < 0 || frame_write_file(fd, &draft->image.base) < 0 || syncfs(draft->folder) < 0 ||
	    linkat(draft->folder, STAGED, shelf->ids, draft->image.id, 0) < 0)
		return -1;
	return fsync(shelf->ids);
}

static int move_name(const struct shelf *shelf, const struct draft *draft, struct error *err)
{
	auto_close int hold = holdings_hold(err);

	if (hold >= 0 && renameat(draft->folder, STAGED, shelf->names, draft->image.name) < 0)
		return fail_to_store(err, "name the image");
	return hold < 0 ? -1 : 0;
}

static int sync_names(const struct shelf *shelf, struct error *err)
{
	if (fsync(shelf->names) < 0)
		return fail(err, ERR_UNAVAILABLE, "it is done, but may not be on the disk: %m");
	return 0;
}

/* Another import may have stored the same layers meanwhile. */
int shelf_publish(const struct shelf *shelf, struct draft *draft, struct error *err)
{
	auto_close int lock = shelf_lock(shelf, err);

	if (lock < 0 || share(shelf, draft, err) < 0)
		return -1;
	draft->image.created_ns = clock_ns(CLOCK_REALTIME);
	if (store_layers(shelf, draft) < 0 || store_id(shelf, draft) < 0)
		return fail_to_store(err, "store the image");
	return move_name(shelf, draft, err) < 0 ? -1 : sync_names(shelf, err);
}

void draft_done(struct draft *draft)
{
	while (draft->n_shared > 0)
		close_owned(&draft->shared[--draft->n_shared]);
	close_owned(&draft->folder);
	arena_done(&draft->arena);
}

static int drop_name(const struct shelf *shelf, const char *name, struct error *err)
{
	auto_catalog struct catalog catalog = { 0 };
	auto_close int hold =
		catalog_load(&catalog, err) < 0 ? -1 : catalog_find_users(&catalog, err);

	if (hold < 0)
		return -1;
	for (const struct edition *one = catalog.editions; one->id; one++)
		if (one->user && one->image && streq(one->image->name, name))
			return fail(err, ERR_IN_USE, "%s uses the image '%s'; remove that first",
				    one->user, name);
	if (unlinkat(shelf->names, name, 0) == 0)
		return 0;
	if (errno == ENOENT)
		return fail(err, ERR_NOT_FOUND, "there is no image '%s'; see `cubby image ls`",
			    name);
	return fail_to_store(err, "remove the image");
}

int shelf_remove(const struct shelf *shelf, const char *name, struct error *err)
{
	auto_close int lock = shelf_lock(shelf, err);

	return lock < 0 || drop_name(shelf, name, err) < 0 ? -1 : sync_names(shelf, err);
}
