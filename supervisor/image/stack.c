#include "supervisor/image/stack.h"

#include "common/fs.h"

#include <stdio.h>
#include <sys/xattr.h>

#define MAX_LINKS 40 /* As in the kernel. */

static int fail_with(int reason)
{
	errno = reason;
	return -1;
}

void spot_done(struct spot *spot)
{
	while (spot->count > 0)
		close_owned(&spot->dirs[--spot->count]);
}

int spot_reset(struct spot *spot)
{
	spot_done(spot);
	spot->path[0] = '\0';
	for (; spot->count < spot->stack->count; spot->count++) {
		int dir = fs_open_beneath(spot->stack->roots[spot->count], ".", O_RDONLY, 0);

		if (dir < 0)
			return -1;
		spot->dirs[spot->count] = dir;
	}
	return 0;
}

int spot_enter(struct spot *spot, const char *name)
{
	size_t used = strlen(spot->path);
	bool hidden = false;
	char mark;

	if (used + 1 + strlen(name) >= PATH_MAX)
		return fail_with(ENAMETOOLONG);
	(void)snprintf(spot->path + used, PATH_MAX - used, "%s%s", used ? "/" : "", name);
	for (int i = spot->count - 1; i >= 0; i--) {
		auto_close int above = take_fd(&spot->dirs[i]);

		if (above < 0 || hidden)
			continue;
		spot->dirs[i] = fs_open_beneath(above, name, O_RDONLY | O_DIRECTORY, 0);
		if (spot->dirs[i] >= 0)
			hidden = i > 0 && fgetxattr(spot->dirs[i], OPAQUE_ATTRIBUTE, &mark, 1) == 1;
		else if (errno == ENOTDIR || errno == ELOOP)
			hidden = true;
		else if (errno != ENOENT)
			return -1;
	}
	return 0;
}

int spot_look(const struct spot *spot, const char *name, int count, struct stat *ret)
{
	for (int i = count - 1; i >= 0; i--) {
		if (spot->dirs[i] < 0)
			continue;
		if (fstatat(spot->dirs[i], name, ret, AT_SYMLINK_NOFOLLOW) == 0)
			return is_whiteout(ret) ? fail_with(ENOENT) : i;
		if (errno != ENOENT)
			return -1;
	}
	return fail_with(ENOENT);
}

struct walk {
	char rest[PATH_MAX];
	size_t own; /* How much of its end is the caller's path, and no link's text. */
	unsigned links;
};

/* Puts a path before the rest. */
static int prepend(struct walk *walk, const char *path, size_t length)
{
	size_t size = strlen(walk->rest) + 1;

	if (length + 1 + size > PATH_MAX)
		return fail_with(ENAMETOOLONG);
	memmove(walk->rest + length + 1, walk->rest, size);
	memcpy(walk->rest, path, length);
	walk->rest[length] = '/';
	return 0;
}

static int go_up(struct spot *spot, struct walk *walk)
{
	const char *slash = strrchr(spot->path, '/');

	if (!spot->path[0])
		return fail_with(EXDEV);
	return prepend(walk, spot->path, slash ? (size_t)(slash - spot->path) : 0) < 0
		       ? -1
		       : spot_reset(spot);
}

static int follow(struct spot *spot, struct walk *walk, int layer, const char *name)
{
	char target[PATH_MAX];
	ssize_t length = readlinkat(spot->dirs[layer], name, target, sizeof target);

	if (++walk->links > MAX_LINKS)
		return fail_with(ELOOP);
	if (length <= 0 || prepend(walk, target, (size_t)length) < 0)
		return -1;
	spot->through_top |= layer == spot->count - 1;
	return target[0] == '/' ? spot_reset(spot) : 0;
}

/* Returns 1 if it has used up the first part of the rest, and 0 if the walk ends before that. */
static int step(struct spot *spot, struct walk *walk)
{
	size_t left = strlen(walk->rest), length = strcspn(walk->rest, "/");
	bool is_dots = length <= 2 && strspn(walk->rest, ".") == length;
	struct stat status = { 0 };
	char name[NAME_MAX + 1];
	int layer = 0;

	if (length > NAME_MAX)
		return fail_with(ENAMETOOLONG);
	*(char *)mempcpy(name, walk->rest, length) = '\0';
	if (!is_dots && (layer = spot_look(spot, name, spot->count, &status)) < 0)
		return errno != ENOENT ? -1 : left > walk->own ? fail_with(ENOLINK) : 0;
	if (!is_dots && !S_ISDIR(status.st_mode) && !S_ISLNK(status.st_mode))
		return 0;
	length += walk->rest[length] == '/';
	memmove(walk->rest, walk->rest + length, left - length + 1);
	if (walk->own > left - length)
		walk->own = left - length;
	if (is_dots)
		return streq(name, "..") && go_up(spot, walk) < 0 ? -1 : 1;
	if (S_ISDIR(status.st_mode))
		return spot_enter(spot, name) < 0 ? -1 : 1;
	return follow(spot, walk, layer, name) < 0 ? -1 : 1;
}

int spot_walk(struct spot *spot, const char *path, char ret_rest[PATH_MAX])
{
	struct walk walk;
	int result = spot_reset(spot) < 0 ? -1 : 1;

	walk.own = (size_t)snprintf(walk.rest, sizeof walk.rest, "%s", path);
	walk.links = 0;
	spot->through_top = false;
	while (result > 0 && walk.rest[0])
		result = step(spot, &walk);
	memcpy(ret_rest, walk.rest, strlen(walk.rest) + 1);
	return result < 0 ? -1 : 0;
}

int stack_open(const struct stack *stack, const char *path)
{
	auto_spot struct spot spot = { stack };
	char rest[PATH_MAX], *end;
	struct stat status;
	int layer;

	if (spot_walk(&spot, path, rest) < 0)
		return -1;
	end = strchrnul(rest, '/');
	if (end == rest || end[strspn(end, "/")])
		return fail_with(ENOENT);
	*end = '\0';
	layer = spot_look(&spot, rest, spot.count, &status);
	return layer < 0 ? -1 : fs_open_beneath(spot.dirs[layer], rest, O_RDONLY, 0);
}

bool stack_missed(void)
{
	return errno == ENOENT || errno == ENOTDIR || errno == ENOLINK || errno == EXDEV ||
	       errno == ELOOP || errno == ENAMETOOLONG;
}
