/* It needs no room on the disk, so that it works on a full one. */
#include "supervisor/image/shelf.h"

#include "common/fs.h"
#include "supervisor/files/descent.h"
#include "supervisor/image/catalog.h"

#include <sys/file.h>

static bool is_wanted(const struct edition *edition)
{
	return edition->named || edition->pinned;
}

static bool has_layer(const struct catalog *catalog, const char *folder)
{
	for (const struct edition *one = catalog->editions; one->id; one++)
		for (size_t i = 0; is_wanted(one) && i < one->image->n_layers; i++)
			if (streq(one->image->layers[i]->folder, folder))
				return true;
	return false;
}

/* Spares those that an import has locked, and any layer of the catalog's. */
static int remove_folders(int dir, const struct catalog *catalog, struct error *err)
{
	auto_closedir DIR *list = fs_list(dir);
	const struct dirent *found;

	while (list && (found = fs_next(list))) {
		auto_close int fd = -1;

		if (catalog && has_layer(catalog, found->d_name))
			continue;
		fd = fs_open_beneath(dir, found->d_name, O_RDONLY | O_DIRECTORY, 0);
		if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0)
			continue;
		if (descent_empty(fd, err) < 0)
			return -1;
		if (unlinkat(dir, found->d_name, AT_REMOVEDIR) < 0)
			break;
	}
	return errno ? fail(err, ERR_UNAVAILABLE, "%m") : 0;
}

static int check_certain(const struct catalog *catalog, struct error *err)
{
	if (catalog->unreadable)
		return fail(err, ERR_UNAVAILABLE, "%s cannot be read; remove it",
			    catalog->unreadable);
	for (const struct edition *one = catalog->editions; one->id; one++)
		if (one->pinned && !one->image)
			return fail(err, ERR_UNAVAILABLE,
				    "the image %s is in use, and cannot be read", one->id);
	return 0;
}

/* A process that was killed may have changed a name, and not synced that. */
static int drop_ids(const struct shelf *shelf, struct catalog *catalog, struct error *err)
{
	auto_close int hold = -1;
	bool all_named = true;

	for (size_t i = 0; i < catalog->count; i++)
		all_named &= catalog->editions[i].named;
	if (all_named)
		return check_certain(catalog, err);
	if (fsync(shelf->names) < 0)
		return fail(err, ERR_UNAVAILABLE, "%m");
	if ((hold = catalog_find_users(catalog, err)) < 0 || check_certain(catalog, err) < 0)
		return -1;
	for (const struct edition *one = catalog->editions; one->id; one++)
		if (!is_wanted(one) && unlinkat(shelf->ids, one->id, 0) < 0)
			return fail(err, ERR_UNAVAILABLE, "%m");
	return 0;
}

int shelf_sweep(const struct shelf *shelf, struct error *err)
{
	auto_catalog struct catalog catalog = { 0 };
	auto_close int lock = shelf_lock(shelf, err);

	if (lock < 0 || remove_folders(shelf->drafts, NULL, err) < 0 ||
	    catalog_load(&catalog, err) < 0 || drop_ids(shelf, &catalog, err) < 0)
		return -1;
	if (fsync(shelf->ids) < 0)
		return fail(err, ERR_UNAVAILABLE, "%m");
	return remove_folders(shelf->layers, &catalog, err);
}
