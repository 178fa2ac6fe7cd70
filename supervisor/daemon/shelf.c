#include "supervisor/daemon/shelf.h"

#include "common/fs.h"

#include <stdio.h>

#define STAGED ".new"

static struct lock changing;

static int open_folder(const struct shelf *shelf, const char *tenant)
{
	char path[PATH_MAX];

	(void)snprintf(path, sizeof path, "%s/%s", shelf->folder, tenant);
	return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int shelf_load(const struct shelf *shelf, const char *tenant, const char *name, void *ret,
	       struct error *err)
{
	auto_close int folder =
		rule_name_ok(name) ? open_folder(shelf, tenant) : (errno = ENOENT, -1);
	auto_close int fd = folder < 0 ? -1 : fs_open_beneath(folder, name, O_RDONLY, 0);
	void **message = ret;

	*message = fd < 0 ? NULL : frame_read_file(fd, shelf->type, shelf->max_size);
	if (*message ? shelf->is_sound(*message) : fd < 0 && errno == ENOENT)
		return 0;
	frame_message_free(message);
	return fail(err, ERR_UNAVAILABLE, "cannot read the %s %s; try again, or add it again",
		    shelf->noun, name);
}

struct change {
	const struct shelf *shelf;
	const char *tenant, *name;
	const ProtobufCMessage *message;
	struct error *err;
	int result;
};

static size_t count_others(int folder, const char *name)
{
	auto_closedir DIR *dir = fs_list(folder);
	size_t count = 0;

	for (const struct dirent *entry; dir && (entry = fs_next(dir));)
		count += entry->d_name[0] != '.' && !streq(entry->d_name, name);
	return count;
}

/* Returns it open, once its name is on the disk. */
static int make_folder(int above, const char *path)
{
	auto_close int folder = -1, parent = -1;

	if (mkdirat(above, path, 0700) < 0 && errno != EEXIST)
		return -1;
	folder = openat(above, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	parent = folder < 0 ? -1 : openat(folder, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return parent < 0 || fsync(parent) < 0 ? -1 : take_fd(&folder);
}

static int save(const struct change *change, struct error *err)
{
	const struct shelf *shelf = change->shelf;
	auto_close int top = make_folder(AT_FDCWD, shelf->folder), fd = -1;
	auto_close int folder = top < 0 ? -1 : make_folder(top, change->tenant);

	if (folder >= 0 && count_others(folder, change->name) >= shelf->max_count)
		return fail(err, ERR_LIMIT_REACHED, "a tenant may have %zu %ss; remove one",
			    shelf->max_count, shelf->noun);
	if (folder >= 0)
		fd = fs_open_beneath(folder, STAGED, O_WRONLY | O_CREAT | O_TRUNC, 0600);
	if (fd < 0 || frame_write_file(fd, change->message) < 0 || fsync(fd) < 0 ||
	    renameat(folder, STAGED, folder, change->name) < 0 || fsync(folder) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot store the %s: %m; try again",
			    shelf->noun);
	return 0;
}

static int erase(const struct change *change, struct error *err)
{
	const char *noun = change->shelf->noun;
	auto_close int folder = open_folder(change->shelf, change->tenant);

	if (folder >= 0 && unlinkat(folder, change->name, 0) == 0 && fsync(folder) == 0)
		return 0;
	if (errno != ENOENT)
		return fail(err, ERR_UNAVAILABLE, "cannot remove the %s: %m; try again", noun);
	return fail(err, ERR_NOT_FOUND, "you have no %s %s; `cubby %s ls` lists them", noun,
		    change->name, noun);
}

static void change_on_disk(void *context)
{
	struct change *change = context;

	change->result = (change->message ? save : erase)(change, change->err);
}

int shelf_change(const struct shelf *shelf, const char *tenant, const char *name,
		 const ProtobufCMessage *message, struct error *err)
{
	struct change change = { shelf, tenant, name, message, err };

	fiber_lock(&changing);
	fiber_offload(change_on_disk, &change);
	fiber_unlock(&changing);
	return change.result;
}

static int visit_one(const struct shelf *shelf, const char *tenant, const char *name,
		     shelf_visitor *visit, struct call *call, struct error *err)
{
	auto_message void *message = NULL;

	fiber_sleep(0);
	if (shelf_load(shelf, tenant, name, &message, err) < 0)
		return -1;
	return message ? visit(call, tenant, message, err) : 0;
}

int shelf_each(const struct shelf *shelf, const char *tenant, shelf_visitor *visit,
	       struct call *call, struct error *err)
{
	auto_close int folder = open_folder(shelf, tenant ? tenant : "");
	auto_free struct dirent **entries = NULL;
	int count = folder < 0 ? 0 : scandirat(folder, ".", &entries, NULL, alphasort), result = 0;

	for (int i = 0; i < count; i++) {
		const char *name = entries[i]->d_name;

		if (result == 0 && rule_name_ok(name))
			result = tenant ? visit_one(shelf, tenant, name, visit, call, err)
					: shelf_each(shelf, name, visit, call, err);
		free(entries[i]);
	}
	return count < 0 ? no_memory(err) : result;
}
