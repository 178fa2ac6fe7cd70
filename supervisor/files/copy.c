/*
 * The first thread makes every name. A second fills the files, which costs the kernel as much.
 *
 * A file with several names may lie deeper than any path can say. So until its last name is made,
 * its copy has one more in a folder of links at the top, which is the number of its old inode.
 */
#include "supervisor/files/copy.h"

#include "common/fs.h"
#include "supervisor/files/descent.h"
#include "supervisor/files/likeness.h"
#include "supervisor/files/relay.h"

#include <stdatomic.h>
#include <stdio.h>

#define FILES_PER_BLOCK 24 /* Each has two descriptors. */
#define LARGE_FILE ((off_t)MIB)
#define CHECK_EVERY 256

struct copy {
	const struct job *job;
	uint32_t old_user, new_user;
	int top; /* Of the destination. */
	int dir; /* There, where the descent is in the source. */
	int links;
	char links_name[FS_TEMPORARY_SIZE];
	size_t visited, large_files;

	struct relay *relay; /* Its blocks hold likenesses. */
	atomic_bool failed;
	struct error error;
};

/* The second thread */

/* It never fails the relay, which would stop with files still open. */
static int finish_block(void *context, struct block *block, struct error *err)
{
	struct copy *copy = context;
	struct likeness file;

	(void)err;
	for (size_t at = 0; at < block->size; at += sizeof file) {
		memcpy(&file, block->data + at, sizeof file);
		if (!copy->failed && likeness_finish(&file, &copy->error) < 0)
			copy->failed = true;
		close_owned(&file.from);
		close_owned(&file.to);
	}
	block->size = 0;
	return 0;
}

static int check(const struct copy *copy, struct error *err)
{
	if (!copy->failed)
		return 0;
	*err = copy->error;
	return -1;
}

static int copy_file(struct copy *copy, struct likeness *file, struct error *err)
{
	const bool large = file->status.st_size >= LARGE_FILE;
	auto_close int from = fs_open_beneath(file->from, file->name, O_RDONLY | O_NONBLOCK, 0);
	auto_close int to = -1;
	struct block *block = relay_block(copy->relay);

	if (from >= 0)
		to = fs_open_beneath(file->to, file->name, O_WRONLY | O_CREAT | O_EXCL, 0600);
	if (to < 0)
		return likeness_fail(err, file->name);
	/* Or each small file would be a wait for the disk. */
	(void)posix_fadvise(from, 0, LARGE_FILE, POSIX_FADV_WILLNEED);
	file->from = from;
	file->to = to;
	/* Large files are shared out, or this thread would only wait. */
	if (large && ++copy->large_files % 2 == 0)
		return likeness_finish(file, err);
	memcpy(block->data + block->size, file, sizeof *file);
	block->size += sizeof *file;
	from = to = -1;
	if ((large || block->size == FILES_PER_BLOCK * sizeof *file) &&
	    relay_pass(copy->relay, err) < 0)
		return -1;
	return check(copy, err);
}

/* Hard links */

static int open_links(struct copy *copy)
{
	if (copy->links >= 0)
		return 0;
	if (fs_draw_temporary(copy->links_name) < 0)
		return -1;
	if (mkdirat(copy->top, copy->links_name, 0700) == 0)
		copy->links =
			fs_open_beneath(copy->top, copy->links_name, O_RDONLY | O_DIRECTORY, 0);
	return copy->links < 0 ? -1 : 0;
}

/* Those that remain had names outside the tree. */
static int remove_links(const struct copy *copy, struct error *err)
{
	if (copy->links < 0)
		return 0;
	if (descent_empty(copy->links, err) < 0)
		return -1;
	return unlinkat(copy->top, copy->links_name, AT_REMOVEDIR) < 0 ? likeness_fail(err, ".")
								       : 0;
}

/* Past the destination's limit of names for a file, the next name gets a new copy. */
static int link_again(const struct copy *copy, const char *number, const char *name, bool last)
{
	if (!last && linkat(copy->links, number, copy->dir, name, 0) == 0)
		return 0;
	return last || errno == EMLINK ? renameat(copy->links, number, copy->dir, name) : -1;
}

static int copy_once(struct copy *copy, struct likeness *entry, struct error *err)
{
	return S_ISREG(entry->status.st_mode) ? copy_file(copy, entry, err)
					      : likeness_make_special(entry, err);
}

static int copy_linked(struct copy *copy, struct likeness *entry, struct error *err)
{
	struct stat made;
	char number[24];
	int result;

	(void)snprintf(number, sizeof number, "%ju", (uintmax_t)entry->status.st_ino);
	if (open_links(copy) < 0)
		result = -1;
	else if (fstatat(copy->links, number, &made, AT_SYMLINK_NOFOLLOW) == 0)
		result = link_again(copy, number, entry->name,
				    made.st_nlink == entry->status.st_nlink);
	else if (copy_once(copy, entry, err) == 0)
		result = linkat(copy->dir, entry->name, copy->links, number, 0);
	else
		return -1;
	return result < 0 ? likeness_fail(err, entry->name) : 0;
}

/* The descent */

/* Looks at `path` from the likeness's source. */
static int look(struct copy *copy, struct likeness *likeness, const char *path, const char *name,
		struct error *err)
{
	struct stat *status = &likeness->status;

	if (++copy->visited % CHECK_EVERY == 0 && job_check(copy->job, err) < 0)
		return -1;
	if (fstatat(likeness->from, path, status, AT_SYMLINK_NOFOLLOW) < 0)
		return likeness_fail(err, name);
	if (status->st_uid == copy->old_user)
		status->st_uid = copy->new_user;
	if (status->st_gid == copy->old_user)
		status->st_gid = copy->new_user;
	(void)memccpy(likeness->name, name, '\0', NAME_MAX);
	return 0;
}

static int visit(void *context, int dir, const char *name, struct error *err)
{
	struct copy *copy = context;
	struct likeness entry = { dir, copy->dir };

	if (look(copy, &entry, name, name, err) < 0)
		return -1;
	return (entry.status.st_nlink > 1 ? copy_linked : copy_once)(copy, &entry, err);
}

static int enter(void *context, const char *name, struct error *err)
{
	struct copy *copy = context;

	if (mkdirat(copy->dir, name, 0700) < 0 || descent_move(&copy->dir, name) < 0)
		return likeness_fail(err, name);
	return 0;
}

static int finish_folder(struct copy *copy, int from, int to, const char *name, struct error *err)
{
	struct likeness folder = { from, to };

	return look(copy, &folder, ".", name, err) < 0 ? -1 : likeness_finish(&folder, err);
}

static int leave(void *context, int dir, const char *name, int folder, struct error *err)
{
	struct copy *copy = context;

	(void)dir;
	if (finish_folder(copy, folder, copy->dir, name, err) < 0)
		return -1;
	return descent_move(&copy->dir, "..") < 0 ? likeness_fail(err, name) : 0;
}

static void copy_done(struct copy *copy)
{
	relay_free(copy->relay);
	close_owned(&copy->dir);
	close_owned(&copy->links);
}

static int copy_tree(struct copy *copy, int source, struct error *err)
{
	auto_close int top = fs_open_beneath(source, ".", O_RDONLY | O_DIRECTORY, 0);
	int result;

	copy->dir = fs_open_beneath(copy->top, ".", O_RDONLY | O_DIRECTORY, 0);
	if (top < 0 || copy->dir < 0)
		return likeness_fail(err, ".");
	copy->relay = relay_new(RELAY_WRITE_BEHIND, finish_block, copy);
	if (!copy->relay)
		return fail(err, ERR_INTERNAL, "out of memory");
	result = descent_run(&(struct descent){ visit, enter, leave, copy }, top, err);
	if (relay_pass(copy->relay, err) < 0 || relay_drain(copy->relay, err) < 0 || result < 0 ||
	    check(copy, err) < 0 || remove_links(copy, err) < 0)
		return -1;
	return finish_folder(copy, top, copy->dir, ".", err);
}

int copy_folders(const struct job *job, const FilesCopy *request, const struct frame_fds *folders,
		 struct error *err)
{
	/* Once threads share the table of descriptors, each growth of it takes milliseconds. */
	int highest =
		fcntl(folders->fd[0], F_DUPFD_CLOEXEC, 2 * RELAY_BLOCKS * FILES_PER_BLOCK + 64);

	close_owned(&highest);
	if (request->emptied > folders->count || (folders->count - request->emptied) % 2 != 0)
		return fail(err, ERR_INTERNAL, "cubby-files was not given its folders");
	for (size_t i = 0; i < request->emptied; i++)
		if (descent_empty(folders->fd[i], err) < 0)
			return -1;
	for (size_t i = request->emptied; i < folders->count; i += 2) {
		__attribute__((cleanup(copy_done))) struct copy copy = {
			job,
			.top = folders->fd[i + 1],
			.dir = -1,
			.links = -1,
		};

		if (i == request->emptied) {
			copy.old_user = request->old_user;
			copy.new_user = request->new_user;
		}
		if (copy_tree(&copy, folders->fd[i], err) < 0)
			return -1;
	}
	return 0;
}
