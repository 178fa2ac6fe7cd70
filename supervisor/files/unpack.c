#include "supervisor/files/unpack.h"

#include "supervisor/files/filler.h"
#include "supervisor/files/tree.h"

#include <fcntl.h>

static int refuse(const struct files_entry *entry, struct error *err)
{
	const char *fault;

	if (errno == ENOTDIR || errno == ELOOP)
		fault = "lies beneath a file or a symbolic link";
	else if (errno == EXDEV)
		fault = "lies beneath a mount point";
	else if (errno == EISDIR)
		fault = "has the name of a folder, but is not one";
	else if (errno == ENOLINK)
		fault = "is a hard link to something other than a file imported before it";
	else
		return entry_fail(err, "create", entry->path);
	return fail(err, ERR_INVALID_ARGUMENT, "the entry " QUOTED " %s", entry->path, fault);
}

/* Of two entries with one name the later wins, except that no folder is ever removed. */
static int make_again(struct tree *tree, const struct files_entry *entry, int dir, const char *name,
		      int *ret_fd)
{
	/* GNU tar stores a file that it is given twice as a link to itself. */
	if (entry->kind == ENTRY_HARD_LINK && streq(entry->path, entry->target))
		return 0;
	if (unlinkat(dir, name, 0) == 0)
		return tree_make(tree, entry, dir, name, ret_fd);
	return errno == EISDIR && entry->kind == ENTRY_FOLDER ? tree_note_folder(tree, entry) : -1;
}

static bool tools_differ(const struct job *job, const struct files_entry *entry, unsigned rights)
{
	return hearing_judge(job->hearing, entry->path, rights).action !=
	       hearing_judge(job->hearing, entry->target, rights).action;
}

/* Under different rules, either name of a file would be a way round the other's. */
static int permit(const struct job *job, const struct files_entry *entry, struct error *err)
{
	struct file_rights own, target;

	if (job_permit(job, entry->path, MAY_APPEND, entry->size, err) < 0)
		return -1;
	if (entry->kind != ENTRY_HARD_LINK)
		return 0;
	own = file_rules_judge(&job->rules, entry->path);
	target = file_rules_judge(&job->rules, entry->target);
	if (own.allowed == target.allowed && own.max_size == target.max_size &&
	    !tools_differ(job, entry, MAY_READ) && !tools_differ(job, entry, MAY_WRITE))
		return 0;
	return fail(err, ERR_DENIED,
		    QUOTED " is a hard link to " QUOTED
			   ", for which the template's %s differ; store a copy instead",
		    entry->path, entry->target, job->hearing ? "rules" : "file_rules");
}

static int place(struct tree *tree, struct filler *filler, const struct files_entry *entry,
		 struct content *content, struct error *err)
{
	const char *name;
	int dir = tree_parent(tree, entry->path, true, &name);
	auto_close int fd = -1;

	if (dir < 0 || (tree_make(tree, entry, dir, name, &fd) < 0 &&
			(errno != EEXIST || make_again(tree, entry, dir, name, &fd) < 0)))
		return refuse(entry, err);
	return fd < 0 ? 0 : filler_add(filler, &fd, entry, content, err);
}

static int place_all(struct job *job, struct tree *tree, struct filler *filler, int fd,
		     struct error *err)
{
	struct files_entry entry;
	struct reader *reader;
	int result;

	if (reader_open(job, fd, tree->root, &reader, err) < 0)
		return -1;
	while ((result = reader_next(reader, &entry, err)) > 0) {
		struct content content = { job, entry.path, .fd = -1, .rest = reader };

		if ((result = permit(job, &entry, err)) < 0 ||
		    (result = place(tree, filler, &entry, &content, err)) < 0)
			break;
	}
	reader_free(reader);
	return result;
}

int unpack_archive(struct job *job, int root, int fd, struct error *err)
{
	auto_tree struct tree tree = TREE_INIT(root);
	struct filler *filler = filler_new(root);
	int result;

	if (!filler)
		return fail(err, ERR_INTERNAL, "out of memory");
	result = place_all(job, &tree, filler, fd, err);
	return filler_finish(filler, err) < 0 || result < 0 ? -1 : tree_finish(&tree, err);
}
