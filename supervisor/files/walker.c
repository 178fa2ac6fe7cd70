#include "supervisor/files/walker.h"

#include "common/fs.h"
#include "supervisor/files/children.h"

#include <inttypes.h>
#include <stdio.h>

#define CHECK_EVERY 256

static int visit(struct walker *walker, int dir, const char *name, unsigned depth,
		 struct error *err);

static int cannot_list(const struct found *folder, struct error *err)
{
	if (errno == ENOENT)
		return 0;
	if (errno != E2BIG)
		return place_fail(err, "list", folder->path);
	return fail(err, ERR_LIMIT_REACHED,
		    QUOTED " holds more than %" PRIu64 " MiB of names; use a command",
		    folder->path[0] ? folder->path : ".", WALKER_MAX_MEMORY / MIB);
}

static int visit_children(struct walker *walker, const struct found *folder, struct error *err)
{
	auto_children struct children children = { 0 };
	char *end = walker->full + strlen(walker->full);

	if (children_list(folder->fd, WALKER_MAX_MEMORY - walker->memory, &children) < 0)
		return cannot_list(folder, err);
	walker->memory += children.memory;
	for (size_t i = 0; i < children.count; i++) {
		const char *name = children.items[i]->name;

		(void)snprintf(end, 1 + NAME_MAX + 1, "/%s", name);
		if (folder->depth == ENTRY_MAX_DEPTH || strlen(name) > NAME_MAX ||
		    strlen(roots_show(walker->job->roots, walker->full)) >= PATH_MAX)
			return fail(err, ERR_INVALID_PATH,
				    QUOTED " goes deeper than %d levels or %d bytes; use a command",
				    folder->path, ENTRY_MAX_DEPTH, PATH_MAX - 1);
		if (visit(walker, folder->fd, name, folder->depth + 1, err) < 0)
			return -1;
	}
	*end = '\0';
	walker->memory -= children.memory;
	return 0;
}

/* Returns false if it has gone, or cannot even be looked at. */
static bool look(const struct walker *walker, struct found *found)
{
	const struct root *root = roots_find(walker->job->roots, found->full);
	bool is_root = streq(root->path, found->full);
	bool hidden = root->fd < 0 || root->archives_only;

	if (is_root && !hidden) {
		found->dir = root->fd;
		found->name = ".";
	}
	if (fstatat(found->dir, found->name, &found->status, AT_SYMLINK_NOFOLLOW) < 0)
		return false;
	if (!S_ISDIR(found->status.st_mode) ||
	    (walker->max_depth > 0 && found->depth == walker->max_depth))
		return true;
	if (!hidden)
		found->fd = fs_open_beneath(found->dir, found->name, O_RDONLY | O_DIRECTORY, 0);
	if (found->fd < 0)
		found->refusal = hidden ? EXDEV : errno;
	return found->refusal != ENOENT;
}

static void found_done(struct found *found)
{
	close_owned(&found->fd);
}

static int visit(struct walker *walker, int dir, const char *name, unsigned depth,
		 struct error *err)
{
	__attribute__((cleanup(found_done))) struct found found = {
		dir,
		name,
		walker->full,
		roots_show(walker->job->roots, walker->full),
		.depth = depth,
		.fd = -1,
	};
	int next;

	if (++walker->visited % CHECK_EVERY == 0 && job_check(walker->job, err) < 0)
		return -1;
	if (!look(walker, &found))
		return 0;
	errno = found.refusal;
	if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == EIO)
		return place_fail(err, "open", found.path);
	next = walker->enter(walker->context, &found, err);
	if (next != WALKER_ON)
		return next < 0 ? -1 : 0;
	if (found.fd >= 0 && visit_children(walker, &found, err) < 0)
		return -1;
	return walker->leave ? walker->leave(walker->context, &found, err) : 0;
}

int walker_run(struct walker *walker, const struct place *top, struct error *err)
{
	memcpy(walker->full, top->full, strlen(top->full) + 1);
	return visit(walker, top->dir, top->name, 0, err);
}
