#include "supervisor/files/place.h"

#include "common/fs.h"
#include "policy/rules.h"

#include <stdio.h>

#define MAX_STEPS 2048 /* Parts of a path, with those of its links. */

/* A path on its way through links. */
struct trail {
	const struct roots *roots;
	enum place_purpose purpose;
	struct place *place; /* Its `full` is how far the path has come, and has no link in it. */
	bool broken;	     /* That is no folder. */
	unsigned links;
	char *next, rest[PLACE_MAX];
};

void place_error_set(struct error *err, const char *verb, const char *path)
{
	static const struct {
		int number;
		enum error_code code;
		const char *why;
	} reasons[] = {
		{ ENOENT, ERR_FILE_NOT_FOUND, "there is no such file or folder" },
		{ ENOTDIR, ERR_INVALID_PATH, "a file is where a folder would have to be" },
		{ EISDIR, ERR_INVALID_PATH, "it is a folder" },
		{ ENOTEMPTY, ERR_INVALID_PATH, "a folder that is not empty is in the way" },
		{ EEXIST, ERR_INVALID_PATH, "something else has that name" },
		{ EXDEV, ERR_INVALID_PATH,
		  "it lies on a mount that the file channel does not reach" },
		{ EBUSY, ERR_DENIED, "it is a mount" },
		{ ENAMETOOLONG, ERR_INVALID_PATH, "it is too long" },
		{ ELOOP, ERR_INVALID_PATH, "it became a symbolic link meanwhile" },
		{ ENXIO, ERR_INVALID_PATH, "it became a special file meanwhile" },
		{ EAGAIN, ERR_UNAVAILABLE, "a command holds a lease on it; try again" },
		{ ETXTBSY, ERR_IN_USE, "it is a program that is running" },
		{ EFBIG, ERR_DISK_FULL, "the filesystem takes no larger file" },
		{ EMFILE, ERR_LIMIT_REACHED, "too many file calls are under way; try again" },
		{ ENOMEM, ERR_LIMIT_REACHED, "too many file calls are under way; try again" },
	};

	path = path[0] ? path : ".";
	entry_error_set(err, verb, path);
	for (size_t i = 0; i < ARRAY_LEN(reasons); i++)
		if (errno == reasons[i].number)
			error_set(err, reasons[i].code, "cannot %s " QUOTED ": %s", verb, path,
				  reasons[i].why);
}

static int choose_root(struct trail *trail, struct error *err)
{
	struct place *place = trail->place;
	const struct root *root = place->root = roots_find(trail->roots, place->full);
	const char *asked = place->asked[0] ? place->asked : ".";

	if (!root)
		return fail(err, ERR_INVALID_PATH,
			    QUOTED " leads out of the workspace; use a command", asked);
	if (root->fd < 0)
		return fail(err, ERR_INVALID_PATH,
			    QUOTED " lies on a mount that the file channel does not reach; use a "
				   "command",
			    asked);
	if (root->archives_only && trail->purpose != PLACE_FOR_ARCHIVE)
		return fail(err, ERR_INVALID_PATH,
			    QUOTED " lies in the workspace, which is a mount or is not among the "
				   "template's file_roots; use a command",
			    asked);
	return 0;
}

static int too_long(const struct place *place, struct error *err)
{
	return fail(err, ERR_INVALID_PATH,
		    QUOTED " leads through more than %d symbolic links, or through too long ones",
		    place->asked, PLACE_MAX_LINKS);
}

static void go_up(char *full)
{
	char *slash = strrchr(full, '/');

	if (slash)
		*slash = '\0';
}

/* Puts the link's target in front of what remains. */
static int enter_link(struct trail *trail, int link, struct error *err)
{
	char target[PATH_MAX];
	ssize_t length = readlinkat(link, "", target, sizeof target);
	size_t remaining = strlen(trail->next) + 1;

	if (length <= 0)
		return place_fail(err, "follow", trail->place->asked);
	if (++trail->links > PLACE_MAX_LINKS || (size_t)length + 1 + remaining > sizeof trail->rest)
		return too_long(trail->place, err);
	memmove(trail->rest + length + 1, trail->next, remaining);
	trail->next = memcpy(trail->rest, target, (size_t)length);
	trail->rest[length] = '/';
	go_up(trail->place->full);
	if (target[0] == '/')
		trail->place->full[0] = '\0';
	return 0;
}

/* Looks at the part that was just added, which is not the last. */
static int inspect(struct trail *trail, struct error *err)
{
	struct place *place = trail->place;
	auto_close int fd = -1;
	struct stat status = { 0 };

	if (trail->broken || roots_lie_within(trail->roots, place->full))
		return 0;
	if (choose_root(trail, err) < 0)
		return -1;
	fd = fs_open_beneath(place->root->fd, roots_inner(place->root, place->full),
			     O_PATH | O_NOFOLLOW, 0);
	if (fd < 0 ? errno != ENOENT && errno != ENOTDIR : fstat(fd, &status) < 0)
		return place_fail(err, "follow", place->asked);
	if (S_ISLNK(status.st_mode))
		return enter_link(trail, fd, err);
	trail->broken = !S_ISDIR(status.st_mode);
	return 0;
}

static int take_step(struct trail *trail, struct error *err)
{
	struct place *place = trail->place;
	const char *part = strsep(&trail->next, "/");
	size_t used = strlen(place->full);

	if (!part[0] || streq(part, "."))
		return 0;
	if (streq(part, "..")) {
		go_up(place->full);
		errno = ENOENT;
		return trail->broken ? place_fail(err, "follow", place->asked) : 0;
	}
	if (strlen(part) > NAME_MAX || used + 1 + strlen(part) >= sizeof place->full)
		return too_long(place, err);
	(void)stpcpy(stpcpy(place->full + used, "/"), part);
	return trail->next ? inspect(trail, err) : 0;
}

static int follow_links(struct trail *trail, struct error *err)
{
	struct place *place = trail->place;
	const size_t length = strlen(place->full);

	trail->next = memcpy(trail->rest, place->full, length + 1);
	if (trail->purpose == PLACE_FOR_TARGET && length + 1 < sizeof trail->rest)
		(void)stpcpy(trail->rest + length, "/"); /* So that no part is the last. */
	place->full[0] = '\0';
	for (unsigned steps = 0; trail->next; steps++)
		if (steps == MAX_STEPS ? too_long(place, err) : take_step(trail, err))
			return -1;
	if (strlen(roots_show(trail->roots, place->full)) >= PATH_MAX)
		return too_long(place, err);
	return choose_root(trail, err);
}

/* Sets errno on failure. */
static int open_place(struct place *place)
{
	char parent[PATH_MAX];

	place->name = entry_split(roots_inner(place->root, place->full), parent);
	place->dir = fs_open_beneath(place->root->fd, parent, O_PATH | O_DIRECTORY, 0);
	if (place->dir >= 0)
		place->fd = fs_open_beneath(place->dir, place->name, O_PATH | O_NOFOLLOW, 0);
	if (place->fd >= 0)
		return fstat(place->fd, &place->status);
	place->absence = errno;
	return errno == ENOENT || errno == ENOTDIR ? 0 : -1;
}

static int spell_out(const struct roots *roots, const char *path, struct place *place,
		     struct error *err)
{
	char normal[PATH_MAX];
	const char *fault = entry_normalise(path + strspn(path, "/"), normal);

	if (fault)
		return fail(err, ERR_INVALID_PATH, QUOTED " %s", path, fault);
	(void)snprintf(place->full, sizeof place->full, "%s%s%s",
		       path[0] == '/' ? "" : roots->list->path,
		       normal[0] || path[0] == '/' ? "/" : "", normal);
	if (!memccpy(place->asked, roots_show(roots, place->full), '\0', sizeof place->asked))
		return fail(err, ERR_INVALID_PATH, QUOTED " is longer than 4095 bytes", path);
	return 0;
}

int place_find(const struct job *job, const char *path, enum place_purpose purpose,
	       struct place *place, struct error *err)
{
	struct trail trail = { job->roots, purpose, place };
	int result;

	if (spell_out(job->roots, path, place, err) < 0 || choose_root(&trail, err) < 0)
		return -1;
	result = open_place(place);
	if (result < 0 ? errno == ELOOP
		       : purpose == PLACE_FOR_TARGET && S_ISLNK(place->status.st_mode)) {
		place_done(place);
		if (follow_links(&trail, err) < 0)
			return -1;
		result = open_place(place);
	}
	place->path = roots_show(job->roots, place->full);
	if (result < 0)
		return place_fail(err, "reach", place->asked);
	if (purpose == PLACE_FOR_WATCHED)
		return 0;
	return hearing_land(job->hearing, purpose == PLACE_FOR_MOVE_TARGET, place->path, err);
}

static void unmake_folders(struct place *place)
{
	char parent[PATH_MAX];

	for (go_up(place->full); strlen(place->full) >= place->made; go_up(place->full)) {
		const char *name = entry_split(roots_inner(place->root, place->full), parent);
		auto_close int dir =
			fs_open_beneath(place->root->fd, parent, O_PATH | O_DIRECTORY, 0);

		(void)unlinkat(dir, name, AT_REMOVEDIR);
	}
}

void place_done(struct place *place)
{
	if (place->made > 0)
		unmake_folders(place);
	close_owned(&place->dir);
	close_owned(&place->fd);
}

int place_permit_path(const struct job *job, const struct root *root, const char *path,
		      unsigned rights, const struct stat *status, struct error *err)
{
	bool changes = rights & ~MAY_READ, sized = rights & (MAY_WRITE | MAY_APPEND);

	if (changes && !root->writable)
		return fail(err, ERR_DENIED,
			    QUOTED " lies on a read-only mount; lend the folder with :rw",
			    path[0] ? path : ".");
	if (changes && root->on_host && rule_runs_unasked(path, S_ISDIR(status->st_mode)))
		return fail(err, ERR_DENIED,
			    "programs on the host run or obey " QUOTED " unasked; change it there",
			    path);
	return job_permit(job, path, rights,
			  sized && S_ISREG(status->st_mode) ? (uint64_t)status->st_size : 0, err);
}

int place_permit(const struct job *job, const struct place *place, unsigned rights, uint64_t size,
		 struct error *err)
{
	const struct stat status = { .st_mode = S_IFREG, .st_size = (off_t)size };

	return place_permit_path(job, place->root, place->path, rights, &status, err);
}

int place_expect(const struct place *place, mode_t type, struct error *err)
{
	mode_t found = place->status.st_mode & S_IFMT;
	const char *asked = place->asked[0] ? place->asked : ".";

	if (place->fd < 0)
		return fail(err, ERR_FILE_NOT_FOUND, "the workspace has no " QUOTED, asked);
	if (type == 0 || found == type)
		return 0;
	return fail(err, ERR_INVALID_PATH, QUOTED " is %s", asked,
		    found == S_IFLNK   ? "a symbolic link; name what it points to"
		    : found == S_IFDIR ? "a folder, not a file"
		    : found == S_IFREG ? "a file, not a folder"
				       : "a special file");
}

int place_find_readable(const struct job *job, const char *path, bool follow, mode_t type,
			struct place *place, struct error *err)
{
	if (place_find(job, path, follow ? PLACE_FOR_TARGET : PLACE_FOR_CALL, place, err) < 0 ||
	    place_permit(job, place, MAY_READ, 0, err) < 0)
		return -1;
	return place_expect(place, type, err);
}

/* Without /proc a pinned file cannot be opened again, so only the new descriptor is believed. */
int place_open_file(struct place *place, int flags, struct error *err)
{
	auto_close int fd = -1;

	if (place_expect(place, S_IFREG, err) < 0)
		return -1;
	fd = fs_open_beneath(place->dir, place->name, flags | O_NONBLOCK | O_NOCTTY, 0);
	if (fd < 0 || fstat(fd, &place->status) < 0)
		return place_fail(err, "open", place->asked);
	return place_expect(place, S_IFREG, err) < 0 ? -1 : take_fd(&fd);
}

int place_make_folders(struct place *place, struct error *err)
{
	const char *part = roots_inner(place->root, place->full);

	if (place->dir >= 0)
		return 0;
	place->dir = fs_open_beneath(place->root->fd, ".", O_PATH, 0);
	for (const char *end; place->dir >= 0 && (end = strchr(part, '/')); part = end + 1) {
		auto_close int above = take_fd(&place->dir);
		char name[NAME_MAX + 1];
		bool made;

		(void)snprintf(name, sizeof name, "%.*s", (int)(end - part), part);
		made = mkdirat(above, name, 0755) == 0;
		if (made && place->made == 0)
			place->made = (size_t)(end - place->full);
		if (made || errno == EEXIST)
			place->dir = fs_open_beneath(above, name, O_PATH | O_DIRECTORY, 0);
	}
	return place->dir < 0 ? place_fail(err, "make the folder for", place->asked) : 0;
}

void place_keep_folders(struct place *place)
{
	place->made = 0;
}

int place_sync_folders(const struct place *place, struct error *err)
{
	char full[PLACE_MAX];

	memcpy(full, place->full, strlen(place->full) + 1);
	while (!streq(full, place->root->path)) {
		auto_close int dir = -1;

		go_up(full);
		dir = fs_open_beneath(place->root->fd, roots_inner(place->root, full),
				      O_RDONLY | O_DIRECTORY, 0);
		if (dir < 0 || fsync(dir) < 0)
			return place_fail(err, "flush the folders of", place->asked);
	}
	return 0;
}
