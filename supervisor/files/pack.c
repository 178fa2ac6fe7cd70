#include "supervisor/files/pack.h"

#include "common/clock.h"
#include "common/fs.h"
#include "supervisor/files/writer.h"

#include <search.h>
#include <stdio.h>

struct walk {
	struct job *job;
	struct writer *writer; /* NULL while measuring. */
	bool keeps_links;
	void *linked; /* The first name of each file that has several. */
	size_t depth;
	char path[PATH_MAX + 1 + NAME_MAX];
};

struct first_name {
	dev_t device;
	ino_t inode;
	char path[];
};

struct child {
	unsigned char type;
	char name[];
};

struct children {
	struct child **items;
	size_t count;
};

static int visit(struct walk *walk, int dir, const char *name, unsigned char type,
		 struct error *err);

static int leave_out(struct walk *walk, const char *why)
{
	if (walk->writer)
		job_leave_out(walk->job, walk->path, why);
	return 0;
}

static int unreadable(struct walk *walk, struct error *err)
{
	if (errno == ENOENT)
		return 0; /* Removed since it was listed. */
	if (errno == EXDEV)
		return leave_out(walk, "another filesystem is mounted there");
	if (errno == ELOOP || errno == ENOTDIR || errno == ENXIO || errno == EINVAL)
		return fail(err, ERR_UNAVAILABLE,
			    QUOTED " was replaced while it was read; try again", walk->path);
	return entry_fail(err, "read", walk->path[0] ? walk->path : ".");
}

static int add(struct walk *walk, struct files_entry entry, const struct stat *status, int fd,
	       struct error *err)
{
	struct content content = { walk->job, walk->path, fd, entry.size };

	entry.path = walk->path;
	entry.permissions = status->st_mode & ACCESSPERMS;
	entry.mtime = status->st_mtim;
	if (job_count(walk->job, &entry, err) < 0)
		return -1;
	return walk->writer ? writer_add(walk->writer, &entry, &content, err) : 0;
}

static int compare_inodes(const void *one, const void *other)
{
	const struct first_name *a = one, *b = other;

	if (a->inode != b->inode)
		return a->inode < b->inode ? -1 : 1;
	return (a->device > b->device) - (a->device < b->device);
}

static int add_file(struct walk *walk, const struct stat *status, int fd, struct error *err)
{
	struct files_entry entry = { .kind = ENTRY_FILE, .size = (uint64_t)status->st_size };
	size_t size = strlen(walk->path) + 1;
	struct first_name *name, **first = NULL;

	if (status->st_nlink < 2 || !walk->keeps_links)
		return add(walk, entry, status, fd, err);
	name = malloc(sizeof *name + size);
	if (name) {
		*name = (struct first_name){ status->st_dev, status->st_ino };
		memcpy(name->path, walk->path, size);
		first = tsearch(name, &walk->linked, compare_inodes);
	}
	if (first && *first == name)
		return add(walk, entry, status, fd, err);
	free(name);
	if (!first)
		return fail(err, ERR_INTERNAL, "out of memory");
	entry = (struct files_entry){ .kind = ENTRY_HARD_LINK, .target = (*first)->path };
	return add(walk, entry, status, -1, err);
}

/* It may have become anything since it was listed, so only the open descriptor is believed. */
static int visit_file(struct walk *walk, int dir, const char *name, struct error *err)
{
	auto_close int fd = fs_open_beneath(dir, name, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return unreadable(walk, err);
	if (!S_ISREG(status.st_mode)) {
		errno = EINVAL;
		return unreadable(walk, err);
	}
	return add_file(walk, &status, fd, err);
}

static int visit_symlink(struct walk *walk, int dir, const char *name, const struct stat *status,
			 struct error *err)
{
	char target[PATH_MAX];
	ssize_t length = readlinkat(dir, name, target, sizeof target - 1);

	if (length < 0)
		return unreadable(walk, err);
	target[length] = '\0';
	return add(walk, (struct files_entry){ .kind = ENTRY_SYMLINK, .target = target }, status,
		   -1, err);
}

static void children_done(struct children *children)
{
	while (children->count > 0)
		free(children->items[--children->count]);
	free(children->items);
}

static int compare_children(const void *one, const void *other)
{
	return strcmp((*(struct child *const *)one)->name, (*(struct child *const *)other)->name);
}

/* Sorted, so that the same tree gives the same archive. */
static int list_children(int dir, struct children *children)
{
	auto_closedir DIR *listing = fs_list(dir);
	size_t capacity = 0;

	if (!listing)
		return -1;
	for (struct dirent *found; (found = fs_next(listing));) {
		size_t size = strlen(found->d_name) + 1;
		struct child *child, **grown = children->items;

		if (children->count == capacity)
			grown = reallocarray(grown, capacity += capacity + 16, sizeof *grown);
		if (!grown)
			return -1;
		children->items = grown;
		child = malloc(sizeof *child + size);
		if (!child)
			return -1;
		child->type = found->d_type;
		memcpy(child->name, found->d_name, size);
		children->items[children->count++] = child;
	}
	if (errno != 0)
		return -1;
	if (children->count > 0)
		qsort(children->items, children->count, sizeof *children->items, compare_children);
	return 0;
}

static int visit_children(struct walk *walk, int dir, struct error *err)
{
	__attribute__((cleanup(children_done))) struct children children = { 0 };
	size_t length = strlen(walk->path);

	if (list_children(dir, &children) < 0)
		return unreadable(walk, err);
	walk->depth++;
	for (size_t i = 0; i < children.count; i++) {
		const struct child *child = children.items[i];

		walk->path[length] = '/';
		/* NFS and FUSE may give a longer name than any that can be made. */
		(void)snprintf(walk->path + length + (length > 0), NAME_MAX + 1, "%s", child->name);
		if (strlen(child->name) > NAME_MAX)
			return fail(err, ERR_INVALID_PATH, QUOTED " has too long a name",
				    walk->path);
		if (visit(walk, dir, child->name, child->type, err) < 0)
			return -1;
	}
	walk->depth--;
	return 0;
}

static int visit_folder(struct walk *walk, int dir, const char *name, const struct stat *status,
			struct error *err)
{
	auto_close int fd = fs_open_beneath(dir, name, O_PATH | O_DIRECTORY, 0);

	if (fd < 0)
		return unreadable(walk, err);
	if (add(walk, (struct files_entry){ .kind = ENTRY_FOLDER }, status, -1, err) < 0)
		return -1;
	return visit_children(walk, fd, err);
}

/* walk->path names it already. `type` is what the listing said, which saves a call for a file. */
static int visit(struct walk *walk, int dir, const char *name, unsigned char type,
		 struct error *err)
{
	struct stat status = { .st_mode = S_IFREG };
	bool known = type == DT_REG && walk->writer;

	if (type != DT_UNKNOWN && job_excludes(walk->job, walk->path, type == DT_DIR))
		return 0;
	if (!known && fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return unreadable(walk, err);
	if (type == DT_UNKNOWN && job_excludes(walk->job, walk->path, S_ISDIR(status.st_mode)))
		return 0;
	if (walk->depth > ENTRY_MAX_DEPTH || strlen(walk->path) >= PATH_MAX)
		return fail(err, ERR_INVALID_PATH,
			    QUOTED
			    " goes deeper than %d levels or %d bytes; leave it out with --exclude",
			    walk->path, ENTRY_MAX_DEPTH, PATH_MAX - 1);
	if (S_ISDIR(status.st_mode))
		return visit_folder(walk, dir, name, &status, err);
	if (S_ISLNK(status.st_mode))
		return visit_symlink(walk, dir, name, &status, err);
	if (!S_ISREG(status.st_mode))
		return leave_out(walk, S_ISSOCK(status.st_mode)	  ? "it is a socket"
				       : S_ISFIFO(status.st_mode) ? "it is a FIFO"
								  : "it is a device");
	return walk->writer ? visit_file(walk, dir, name, err) : add_file(walk, &status, -1, err);
}

/* The caller chose this path, so a link among its folders is followed while it stays inside. */
static int visit_subpath(struct walk *walk, int root, struct error *err)
{
	char parent[PATH_MAX];
	const char *name = entry_split(walk->path, parent);
	auto_close int dir =
		fs_open(root, parent, O_PATH | O_DIRECTORY, 0, RESOLVE_BENEATH | RESOLVE_NO_XDEV);
	struct stat status;

	if (dir < 0 || fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT || errno == ENOTDIR
			       ? fail(err, ERR_FILE_NOT_FOUND, "the workspace has no " QUOTED,
				      walk->path)
			       : fail(err, ERR_INVALID_PATH, QUOTED " leads out of the workspace",
				      walk->path);
	if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
		return fail(err, ERR_INVALID_PATH, QUOTED " is a symbolic link or a special file",
			    walk->path);
	for (const char *part = walk->path; part; part = strchr(part + 1, '/'))
		walk->depth++;
	return visit(walk, dir, name, DT_UNKNOWN, err);
}

static int walk_tree(struct job *job, int root, const FilesPack *request, struct writer *writer,
		     struct error *err)
{
	struct walk walk = { job, writer, request->format != FILES_FORMAT__FILES_FORMAT_ZIP };
	const char *fault = entry_normalise(request->subpath, walk.path);
	int result;

	if (fault)
		return fail(err, ERR_INVALID_PATH, QUOTED " %s", request->subpath, fault);
	job->size = job->entries = job->names = 0;
	result = walk.path[0] ? visit_subpath(&walk, root, err) : visit_children(&walk, root, err);
	tdestroy(walk.linked, free);
	return result;
}

/*
 * The kernel stamps files from a clock that lags by up to a tick. Until that clock has passed
 * since_ns, an edit could follow our reading and still look older. A clock may be set back, too.
 */
static void await_clock(int64_t since_ns)
{
	for (int i = 0; i < 200 && clock_ns(CLOCK_REALTIME_COARSE) <= since_ns; i++)
		(void)usleep(200);
}

int pack_folder(struct job *job, int root, const FilesPack *request, int fd, struct error *err)
{
	struct writer *writer;
	int result;

	if (walk_tree(job, root, request, NULL, err) < 0 ||
	    writer_open(fd, request->format, &writer, err) < 0)
		return -1;
	job->total = job->size;
	await_clock(request->since_ns);
	result = walk_tree(job, root, request, writer, err) < 0 ? -1 : writer_finish(writer, err);
	writer_free(writer);
	return result;
}
