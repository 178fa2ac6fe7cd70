/*
 * The workspace's own folders cannot be replaced, since some are mount points. So each gets a twin
 * in the staging folder first. The archive then meets what it would have met in the workspace, and
 * the twins are all that stays behind when the rest is moved.
 */
#include "supervisor/files/landing.h"

#include "common/fs.h"
#include "supervisor/files/children.h"
#include "supervisor/files/descent.h"
#include "supervisor/files/unpack.h"

#include <stdio.h>

#define PARTIAL "import.partial"
#define WHOLE "import.whole"
#define MAX_TWIN_DEPTH 256 /* Moving takes two descriptors for each level. */

static int open_folder(int dir, const char *name)
{
	return fs_open_beneath(dir, name, O_RDONLY | O_DIRECTORY, 0);
}

/* Twins */

struct twins {
	int dir;
	unsigned depth;
};

static int refuse_file(void *context, int dir, const char *name, struct error *err)
{
	/* The name is not shown: the file rules may hide it. */
	(void)context, (void)dir, (void)name;
	return fail(
		err, ERR_INVALID_ARGUMENT,
		"the named workspace already holds files, which an import would mix with or "
		"replace; leave out --in, choose a new name, or run `cubby workspace rm` first");
}

static int enter_twin(void *context, const char *name, struct error *err)
{
	struct twins *twins = context;

	if (++twins->depth > MAX_TWIN_DEPTH)
		return refuse_file(context, -1, name, err);
	if (mkdirat(twins->dir, name, 0700) < 0 || descent_move(&twins->dir, name) < 0)
		return entry_fail(err, "prepare", name);
	return 0;
}

static int take_after(int folder, const struct stat *status)
{
	if (fchmod(folder, status->st_mode & ACCESSPERMS) < 0)
		return -1;
	return futimens(folder, (struct timespec[]){ status->st_atim, status->st_mtim });
}

static int leave_twin(void *context, int dir, const char *name, int folder, struct error *err)
{
	struct twins *twins = context;
	struct stat status;

	(void)dir;
	twins->depth--;
	if (fstat(folder, &status) < 0 || take_after(twins->dir, &status) < 0 ||
	    descent_move(&twins->dir, "..") < 0)
		return entry_fail(err, "prepare", name);
	return 0;
}

static int make_twins(int workspace, int stage, struct error *err)
{
	struct twins twins = { open_folder(stage, ".") };
	const struct descent descent = { refuse_file, enter_twin, leave_twin, &twins };
	int result = descent_run(&descent, workspace, err);

	close_owned(&twins.dir);
	return result;
}

/* Moving */

static int move_all(int from, int to, bool with_modes);

static int move_twin(int from_dir, int to_dir, const char *name, bool with_modes)
{
	auto_close int from = open_folder(from_dir, name);
	auto_close int to = from < 0 ? -1 : open_folder(to_dir, name);
	struct stat status;

	/* After a kill, commands may have taken the name. What they made stays. */
	if (to < 0)
		return errno == ENOTDIR || errno == ELOOP ? 0 : -1;
	if (fstat(from, &status) < 0 || move_all(from, to, with_modes) < 0)
		return -1;
	return take_after(with_modes ? to : from, &status);
}

/*
 * Moves all whose name is free. With `with_modes`, a folder that both have takes the mode and times
 * of the one in `from`; without, that keeps them for a later call. Sets errno on failure.
 */
static int move_all(int from, int to, bool with_modes)
{
	auto_children struct children children = { 0 };

	if (children_list(from, SIZE_MAX, &children) < 0)
		return -1;
	for (size_t i = 0; i < children.count; i++) {
		const char *name = children.items[i]->name;

		if (renameat2(from, name, to, name, RENAME_NOREPLACE) < 0 &&
		    (errno != EEXIST || move_twin(from, to, name, with_modes) < 0))
			return -1;
	}
	return 0;
}

/* The bytes reach the disk before the name that says that they are whole. */
static int commit(const struct job *job, const struct root *workspace, int stage, struct error *err)
{
	if (syncfs(stage) < 0)
		return entry_fail(err, "flush", ".");
	if (job_check(job, err) < 0)
		return -1;
	if (renameat(workspace->staging, PARTIAL, workspace->staging, WHOLE) == 0 &&
	    move_all(stage, workspace->fd, false) == 0 && move_all(stage, workspace->fd, true) == 0)
		return 0;
	/* Names take room too. No command has run, so what has no twin is the archive's. */
	entry_error_set(err, "move the files into", ".");
	(void)move_all(workspace->fd, stage, false);
	(void)renameat(workspace->staging, WHOLE, workspace->staging, PARTIAL);
	return -1;
}

int landing_import(struct job *job, const struct root *workspace, int fd, struct error *err)
{
	const int staging = workspace->staging;
	auto_close int stage = -1;
	struct error later;
	bool failed;

	if (mkdirat(staging, PARTIAL, 0700) < 0 || (stage = open_folder(staging, PARTIAL)) < 0)
		return entry_fail(err, "prepare", ".");
	failed = make_twins(workspace->fd, stage, err) < 0 ||
		 unpack_archive(job, stage, fd, err) < 0 || commit(job, workspace, stage, err) < 0;
	/* What cannot be removed now is left to the next worker. */
	if (descent_empty(stage, &later) == 0)
		(void)unlinkat(staging, failed ? PARTIAL : WHOLE, AT_REMOVEDIR);
	return failed ? -1 : 0;
}

/* Failures are passed over: if a volume has turned read-only, its files can still be read. */
void landing_recover(const struct roots *roots)
{
	for (const struct root *root = roots->list; root < roots->list + roots->count; root++) {
		auto_close int whole = -1;
		struct error ignored;

		if (root->staging < 0 || !root->writable)
			continue;
		whole = open_folder(root->staging, WHOLE);
		if (whole >= 0)
			(void)move_all(whole, root->fd, true);
		(void)descent_empty(root->staging, &ignored);
	}
}
