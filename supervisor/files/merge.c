#include "supervisor/files/merge.h"

#include "common/fs.h"
#include "policy/rules.h"
#include "supervisor/files/tree.h"
#include "supervisor/files/writer.h"

#include <search.h>
#include <stdatomic.h>
#include <stdio.h>

#define CHANGED "it changed on the host while the sandbox ran"
#define UNASKED "programs on the host would run or obey it unasked"
#define CLASH "the host has another kind of file there"

struct merge {
	struct job *job;
	struct tree tree;
	int64_t since_ns;
	int skipped_fd;
	struct writer *skipped;
	void *files;	 /* Of struct earlier_file: all that a hard link may name. */
	void *disturbed; /* Of struct stat: host files whose ctime this merge itself has moved. */
	char temporary[FS_TEMPORARY_SIZE];
};

struct earlier_file {
	char *path;
	char *saved_as; /* A name of its content in the archive of what is skipped, or NULL. */
	bool in_folder;
	uint64_t size;
};

/* One entry, and what the host has in its place. */
struct item {
	struct files_entry entry;
	struct content content;
	struct earlier_file *file; /* Its own record, or its target's. */
	int dir;
	const char *name;
	bool exists;
	struct stat old, target;
	int old_fd, target_fd;
};

static int partial_dir;
static const char *_Atomic partial_name;

void merge_remove_partial(void)
{
	const char *name = atomic_exchange(&partial_name, NULL);

	if (name)
		(void)unlinkat(partial_dir, name, 0);
}

static bool same_time(struct timespec a, struct timespec b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static int compare_inodes(const void *one, const void *other)
{
	const struct stat *a = one, *b = other;

	if (a->st_ino != b->st_ino)
		return a->st_ino < b->st_ino ? -1 : 1;
	return (a->st_dev > b->st_dev) - (a->st_dev < b->st_dev);
}

static bool changed_on_host(const struct merge *merge, const struct stat *status)
{
	struct stat **before = tfind(status, &merge->disturbed, compare_inodes);
	struct timespec since = { merge->since_ns / 1000000000, merge->since_ns % 1000000000 };

	if (before)
		return !same_time((*before)->st_mtim, status->st_mtim);
	if (status->st_ctim.tv_sec != since.tv_sec)
		return status->st_ctim.tv_sec > since.tv_sec;
	/* Where only whole seconds are kept, the doubt goes to the host's file. */
	return status->st_ctim.tv_nsec > since.tv_nsec || status->st_ctim.tv_nsec == 0;
}

/* Adding or replacing one name of a file moves the ctime of its others, which is no conflict. */
static void note_disturbed(struct merge *merge, const struct stat *status)
{
	struct stat *copy, **kept;

	if (status->st_nlink < 2 || changed_on_host(merge, status) ||
	    !(copy = malloc(sizeof *copy)))
		return;
	*copy = *status;
	kept = tsearch(copy, &merge->disturbed, compare_inodes);
	if (!kept || *kept != copy)
		free(copy);
}

static int save(struct merge *merge, struct item *item, struct error *err)
{
	struct earlier_file *file = item->file;
	struct files_entry entry = item->entry;

	if (!merge->skipped &&
	    writer_open(merge->job, merge->skipped_fd, FILES_FORMAT__FILES_FORMAT_TAR_GZIP,
			&merge->skipped, err) < 0)
		return -1;
	/* However many names a file has, its content is saved once. */
	if (file && file->saved_as) {
		entry.target = file->saved_as;
	} else if (file) {
		entry.kind = ENTRY_FILE;
		entry.size = file->size;
		file->saved_as = strdup(entry.path);
		if (!file->saved_as)
			return fail(err, ERR_INTERNAL, "out of memory");
	}
	return writer_add(merge->skipped, &entry, &item->content, err);
}

static int skip(struct merge *merge, struct item *item, const char *why, struct error *err)
{
	bool borrowed = item->old_fd >= 0 && item->content.fd == item->old_fd;
	struct stat now;

	job_leave_out(merge->job, item->entry.path, why);
	if (item->entry.kind == ENTRY_FILE)
		item->file->in_folder = false;
	if (merge->skipped_fd >= 0 && save(merge, item, err) < 0)
		return -1;
	/* The start of the content was read back from the host's file, after comparing the two. */
	if (borrowed && item->content.size > 0 &&
	    (fstat(item->old_fd, &now) < 0 || !same_time(now.st_mtim, item->old.st_mtim)))
		return fail(err, ERR_UNAVAILABLE, QUOTED " is being written on the host; try again",
			    item->entry.path);
	return 0;
}

/* After a call failed. A fault of one name skips it; a fault of the disk ends the merge. */
static int skip_or_fail(struct merge *merge, struct item *item, struct error *err)
{
	static const int fatal[] = { ENOSPC, EDQUOT, EROFS, EIO, ESTALE, ENOMEM, EMFILE, ENFILE };

	for (size_t i = 0; i < ARRAY_LEN(fatal); i++)
		if (errno == fatal[i])
			return entry_fail(err, "write", item->entry.path);
	if (errno == ENOTDIR || errno == ELOOP)
		return skip(merge, item, "on the host it lies beneath a file or a symbolic link",
			    err);
	if (errno == EXDEV)
		return skip(merge, item, "on the host it lies on another filesystem", err);
	return skip(merge, item, errno == EEXIST ? CHANGED : strerror(errno), err);
}

static bool same_symlink(const struct item *item)
{
	char target[PATH_MAX];
	ssize_t length = readlinkat(item->dir, item->name, target, sizeof target);

	return length == (ssize_t)strlen(item->entry.target) &&
	       memcmp(target, item->entry.target, (size_t)length) == 0;
}

static int open_regular(int dir, const char *path)
{
	auto_close int fd = fs_open_beneath(dir, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
	struct stat status;

	return fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ? -1 : take_fd(&fd);
}

/* Returns whether the host has this entry already, or -1. */
static int already_there(struct item *item, struct error *err)
{
	const struct stat *old = &item->old;

	if (item->entry.kind == ENTRY_FOLDER)
		return S_ISDIR(old->st_mode);
	if (item->entry.kind == ENTRY_SYMLINK)
		return same_symlink(item);
	if (item->entry.kind == ENTRY_HARD_LINK && compare_inodes(old, &item->target) == 0)
		return 1;
	if (!S_ISREG(old->st_mode) || (uint64_t)old->st_size != item->file->size ||
	    (old->st_mode & ACCESSPERMS) != item->entry.permissions ||
	    (item->entry.kind == ENTRY_HARD_LINK && item->target_fd < 0))
		return 0;
	item->old_fd = open_regular(item->dir, item->name);
	return item->old_fd < 0 ? 0 : content_equals(&item->content, item->old_fd, err);
}

/* Why the entry must not take the place of what is there, or NULL. */
static const char *objection(const struct merge *merge, const struct item *item)
{
	if (item->entry.kind == ENTRY_HARD_LINK && !item->file->in_folder)
		return "it is a hard link to a file that was skipped";
	if (!item->exists)
		return NULL;
	if (item->entry.kind == ENTRY_FOLDER ||
	    (!S_ISREG(item->old.st_mode) && !S_ISLNK(item->old.st_mode)))
		return CLASH;
	return changed_on_host(merge, &item->old) ? CHANGED : NULL;
}

/* Looks again first, as writing the new file may have taken a while. Sets errno on failure. */
static int replace(struct merge *merge, const struct item *item, int fd)
{
	struct stat now;

	if (fstatat(item->dir, item->name, &now, AT_SYMLINK_NOFOLLOW) == 0 &&
	    (compare_inodes(&now, &item->old) != 0 || changed_on_host(merge, &now))) {
		errno = EEXIST;
		return -1;
	}
	/* Keeps a user's file theirs under sudo. Any other caller can keep at most the group. */
	if (fd >= 0 && fchown(fd, item->old.st_uid, item->old.st_gid) < 0 && errno == EDQUOT)
		return -1;
	note_disturbed(merge, &item->old);
	return renameat(item->dir, merge->temporary, item->dir, item->name);
}

/* A network filesystem reports a failed write only when a descriptor is closed. */
static int flush(int fd)
{
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

	return copy < 0 ? -1 : close(copy);
}

static int write_item(struct merge *merge, struct item *item, struct error *err)
{
	const char *name = item->exists ? merge->temporary : item->name;
	auto_close int fd = -1;

	partial_dir = item->dir;
	partial_name = name;
	if (tree_make(&merge->tree, &item->entry, item->dir, name, &fd) < 0) {
		partial_name = NULL;
		return skip_or_fail(merge, item, err);
	}
	if (fd >= 0 && tree_fill(fd, &item->entry, &item->content, err) < 0)
		return -1;
	if (fd >= 0 && flush(fd) < 0)
		return entry_fail(err, "write", item->entry.path);
	if (!item->exists || replace(merge, item, fd) == 0) {
		partial_name = NULL;
		return 0;
	}
	if (fd >= 0)
		item->content =
			(struct content){ merge->job, item->entry.path, fd, item->entry.size };
	return skip_or_fail(merge, item, err);
}

/* A link named like a folder of such files would give that meaning to files of any name. */
static bool runs_unasked(const struct files_entry *entry)
{
	return rule_runs_unasked(entry->path, entry->kind == ENTRY_FOLDER) ||
	       (entry->kind == ENTRY_SYMLINK && rule_leads_to_unasked(entry->path));
}

static int place(struct merge *merge, struct item *item, struct error *err)
{
	bool unasked = runs_unasked(&item->entry);
	const char *why;
	int there;

	item->dir = tree_parent(&merge->tree, item->entry.path, !unasked, &item->name);
	item->exists = item->dir >= 0 &&
		       fstatat(item->dir, item->name, &item->old, AT_SYMLINK_NOFOLLOW) == 0;
	if (!item->exists && !unasked && (item->dir < 0 || errno != ENOENT))
		return skip_or_fail(merge, item, err);
	there = item->exists ? already_there(item, err) : 0;
	if (there != 0)
		return there < 0 ? -1 : 0;
	why = unasked ? UNASKED : objection(merge, item);
	return why ? skip(merge, item, why, err) : write_item(merge, item, err);
}

static int compare_paths(const void *one, const void *other)
{
	return strcmp(((const struct earlier_file *)one)->path,
		      ((const struct earlier_file *)other)->path);
}

static void earlier_file_free(void *owned)
{
	struct earlier_file *file = owned;

	if (!file)
		return;
	free(file->path);
	free(file->saved_as);
	free(file);
}

static int record_file(struct merge *merge, struct item *item, struct error *err)
{
	struct earlier_file *file = calloc(1, sizeof *file), **kept = NULL;

	if (file) {
		*file = (struct earlier_file){ strdup(item->entry.path), NULL, true,
					       item->entry.size };
		kept = file->path ? tsearch(file, &merge->files, compare_paths) : NULL;
	}
	if (kept && *kept == file) {
		item->file = file;
		return 0;
	}
	earlier_file_free(file);
	return kept ? fail(err, ERR_INVALID_ARGUMENT, QUOTED " came twice", item->entry.path)
		    : fail(err, ERR_INTERNAL, "out of memory");
}

/* A hard link brings no content. To compare it or to save it, its target's is read back. */
static int find_target(struct merge *merge, struct item *item, struct error *err)
{
	struct earlier_file key = { (char *)item->entry.target };
	struct earlier_file **found = tfind(&key, &merge->files, compare_paths);
	auto_close int pinned = -1;

	if (!found)
		return fail(err, ERR_INVALID_ARGUMENT, QUOTED " is a hard link to no earlier file",
			    item->entry.path);
	item->file = *found;
	if (item->file->in_folder)
		pinned = fs_open_beneath(merge->tree.root, key.path, O_PATH, 0);
	if (pinned >= 0 && fstat(pinned, &item->target) == 0) {
		note_disturbed(merge, &item->target);
		item->target_fd = open_regular(merge->tree.root, key.path);
	}
	item->content = (struct content){ merge->job, key.path, item->target_fd, item->file->size };
	return 0;
}

static void item_done(struct item *item)
{
	merge_remove_partial();
	close_owned(&item->old_fd);
	close_owned(&item->target_fd);
}

/* Returns 1 if there was an entry, 0 at the end, or -1. */
static int merge_next(struct merge *merge, struct reader *reader, struct error *err)
{
	__attribute__((cleanup(item_done))) struct item item = { .old_fd = -1, .target_fd = -1 };
	int more = reader_next(reader, &item.entry, err);

	if (more <= 0)
		return more;
	item.content = (struct content){ merge->job, item.entry.path, .fd = -1, .rest = reader };
	if ((item.entry.kind == ENTRY_FILE && record_file(merge, &item, err) < 0) ||
	    (item.entry.kind == ENTRY_HARD_LINK && find_target(merge, &item, err) < 0))
		return -1;
	return place(merge, &item, err) < 0 ? -1 : 1;
}

static void merge_done(struct merge *merge)
{
	tree_done(&merge->tree);
	writer_free(merge->skipped);
	tdestroy(merge->files, earlier_file_free);
	tdestroy(merge->disturbed, free);
}

int merge_stream(struct job *job, int root, int fd, int skipped_fd, int64_t since_ns,
		 struct error *err)
{
	__attribute__((cleanup(merge_done))) struct merge merge = {
		job,
		TREE_INIT(root),
		since_ns,
		skipped_fd,
	};
	auto_free uint8_t *buffer = job->buffer = malloc(CONTENT_BUFFER);
	struct reader *reader;
	int more;

	if (!buffer)
		return fail(err, ERR_INTERNAL, "out of memory");
	if (fs_draw_temporary(merge.temporary) < 0)
		return fail(err, ERR_INTERNAL, "cannot get random bytes: %m");
	if (reader_open_stream(job, fd, &reader, err) < 0)
		return -1;
	do
		more = merge_next(&merge, reader, err);
	while (more > 0);
	reader_free(reader);
	if (more < 0 || tree_finish(&merge.tree, err) < 0)
		return -1;
	return merge.skipped ? writer_finish(merge.skipped, err) : 0;
}
