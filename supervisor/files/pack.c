#include "supervisor/files/pack.h"

#include "common/clock.h"
#include "common/fs.h"
#include "supervisor/files/children.h"
#include "supervisor/files/place.h"
#include "supervisor/files/writer.h"

#include <search.h>
#include <stdio.h>

struct walk {
	struct job *job;
	const struct place *start;
	struct writer *writer; /* NULL while measuring. */
	bool keeps_links;
	void *linked;  /* The first name of each file that has several. */
	bool withheld; /* Inside a folder that the rules keep from being read. */
	size_t depth, start_length;
	char path[PATH_MAX + 1 + NAME_MAX];
};

struct first_name {
	dev_t device;
	ino_t inode;
	char path[];
};

static int visit(struct walk *walk, int dir, const char *name, unsigned char type,
		 struct error *err);

static int leave_out(struct walk *walk, const char *why)
{
	if (walk->writer && !walk->withheld)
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

/* Inlined, its buffer would be on the stack once for each level. */
__attribute__((noinline)) static int visit_symlink(struct walk *walk, int dir, const char *name,
						   const struct stat *status, struct error *err)
{
	char target[PATH_MAX];
	ssize_t length = readlinkat(dir, name, target, sizeof target - 1);

	if (length < 0)
		return unreadable(walk, err);
	target[length] = '\0';
	return add(walk, (struct files_entry){ .kind = ENTRY_SYMLINK, .target = target }, status,
		   -1, err);
}

static int visit_children(struct walk *walk, int dir, struct error *err)
{
	auto_children struct children children = { 0 };
	size_t length = strlen(walk->path);

	if (children_list(dir, SIZE_MAX, &children) < 0)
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

/* Even if it may not be read itself, an earlier rule may open something in it. */
static int visit_folder(struct walk *walk, int dir, const char *name, const struct stat *status,
			bool readable, struct error *err)
{
	auto_close int fd = fs_open_beneath(dir, name, O_PATH | O_DIRECTORY, 0);
	bool withheld = walk->withheld;
	int result;

	if (fd < 0)
		return unreadable(walk, err);
	if (readable &&
	    add(walk, (struct files_entry){ .kind = ENTRY_FOLDER }, status, -1, err) < 0)
		return -1;
	walk->withheld = !readable;
	result = visit_children(walk, fd, err);
	walk->withheld = withheld;
	return result;
}

enum standing { READABLE, FORBIDDEN, RULED_OUT, MUST_ASK, MOUNTED };

/* Rules and mounts go by where the entry really is. Not inlined, like visit_symlink(). */
__attribute__((noinline)) static enum standing judge(const struct walk *walk, struct error *err)
{
	const struct job *job = walk->job;
	char full[PLACE_MAX + PATH_MAX];
	const char *path;

	if (job->rules.count == 0 && !job->hearing && job->roots->count == 1)
		return READABLE;
	(void)snprintf(full, sizeof full, "%s%s%s", walk->start->full,
		       walk->start_length > 0 ? "" : "/", walk->path + walk->start_length);
	if (roots_find(job->roots, full) != walk->start->root)
		return MOUNTED;
	path = roots_show(job->roots, full);
	if (job_may_read(job, path))
		return READABLE;
	if (!job->hearing || !(file_rules_judge(&job->rules, path).allowed & MAY_READ))
		return FORBIDDEN;
	if (job->hearing->request->can_ask &&
	    hearing_judge(job->hearing, path, MAY_READ).action == RULING_ASK &&
	    hearing_permit(job->hearing, path, MAY_READ, err) < 0)
		return MUST_ASK;
	return RULED_OUT;
}

/* walk->path names it already. `type` is what the listing said, which saves a call for a file. */
static int visit(struct walk *walk, int dir, const char *name, unsigned char type,
		 struct error *err)
{
	struct stat status = { .st_mode = S_IFREG };
	bool known = type == DT_REG && walk->writer;
	enum standing standing;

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
	standing = judge(walk, err);
	if (standing == MUST_ASK)
		return -1;
	if (standing == MOUNTED)
		return leave_out(walk, "it is a mount");
	if (standing == FORBIDDEN)
		(void)leave_out(walk, "the template's file_rules forbid reading it");
	if (standing == RULED_OUT)
		(void)leave_out(walk, "the template's tool rules do not allow reading it");
	if (S_ISDIR(status.st_mode))
		return visit_folder(walk, dir, name, &status, standing == READABLE, err);
	if (standing != READABLE)
		return job_tick(walk->job, err);
	if (S_ISLNK(status.st_mode))
		return visit_symlink(walk, dir, name, &status, err);
	if (!S_ISREG(status.st_mode))
		return leave_out(walk, S_ISSOCK(status.st_mode)	  ? "it is a socket"
				       : S_ISFIFO(status.st_mode) ? "it is a FIFO"
								  : "it is a device");
	return walk->writer ? visit_file(walk, dir, name, err) : add_file(walk, &status, -1, err);
}

static int walk_tree(struct job *job, const struct place *start, FilesFormat format,
		     struct writer *writer, struct error *err)
{
	struct walk walk = { job, start, writer, format != FILES_FORMAT__FILES_FORMAT_ZIP };
	int result;

	/* Entries are named as the caller named their folder, wherever its links lead. */
	walk.start_length = (size_t)snprintf(walk.path, sizeof walk.path, "%s",
					     start->asked + (start->asked[0] == '/'));
	for (const char *part = walk.path; part && *part; part = strchr(part + 1, '/'))
		walk.depth++;
	job->size = job->entries = job->names = 0;
	result = walk.path[0] ? visit(&walk, start->dir, start->name, DT_UNKNOWN, err)
			      : visit_children(&walk, start->fd, err);
	tdestroy(walk.linked, free);
	return result;
}

static int find_start(const struct job *job, const char *path, struct place *start,
		      struct error *err)
{
	if (place_find(job, path, PLACE_FOR_ARCHIVE, start, err) < 0 ||
	    place_permit(job, start, MAY_READ, 0, err) < 0)
		return -1;
	return place_expect(start, S_ISDIR(start->status.st_mode) ? S_IFDIR : S_IFREG, err);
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

int pack_judge(struct job *job, const FilesRequest *request, struct error *err)
{
	auto_place struct place start = NO_PLACE;

	job->excludes = request->excludes;
	job->n_excludes = request->n_excludes;
	job->max_size = UINT64_MAX;
	job->too_large = ERR_EXPORT_TOO_LARGE;
	if (find_start(job, request->pack->subpath, &start, err) < 0)
		return -1;
	return walk_tree(job, &start, request->pack->format, NULL, err);
}

int pack_folder(struct job *job, const FilesPack *request, int fd, struct error *err)
{
	auto_free uint8_t *buffer = job->buffer = malloc(CONTENT_BUFFER);
	auto_place struct place start = NO_PLACE;
	struct writer *writer;
	int result;

	if (!buffer)
		return fail(err, ERR_INTERNAL, "out of memory");
	if (find_start(job, request->subpath, &start, err) < 0 ||
	    walk_tree(job, &start, request->format, NULL, err) < 0 ||
	    writer_open(job, fd, request->format, &writer, err) < 0)
		return -1;
	job->total = job->size;
	await_clock(request->since_ns);
	result = walk_tree(job, &start, request->format, writer, err);
	if (result == 0)
		result = writer_finish(writer, err);
	writer_free(writer);
	return result;
}
