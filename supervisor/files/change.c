/* mkdir, move and remove. */
#include "common/fs.h"
#include "policy/rules.h"
#include "supervisor/files/answer.h"
#include "supervisor/files/calls.h"
#include "supervisor/files/walker.h"

#include <pthread.h>
#include <stdio.h>

#define LOCK_CHECK_NS 50000000

/* A tree that is to leave its place. */
struct change {
	struct job *job;
	struct place from, to; /* `to` has no path if it is to be removed. */
};

static pthread_mutex_t changes = PTHREAD_MUTEX_INITIALIZER;

int file_changes_lock(const struct job *job, struct error *err)
{
	while (job_check(job, err) == 0) {
		int64_t until = clock_ns(CLOCK_REALTIME) + LOCK_CHECK_NS;

		if (pthread_mutex_timedlock(&changes, &(struct timespec){ until / 1000000000,
									  until % 1000000000 }) ==
		    0)
			return 0;
	}
	return -1;
}

void file_changes_unlock(void)
{
	(void)pthread_mutex_unlock(&changes);
}

static void change_done(struct change *change)
{
	place_done(&change->from);
	place_done(&change->to);
}

/* Answers with what has come to be at the place. */
static int answer_anew(struct job *job, struct place *place, mode_t type, struct error *err)
{
	place_keep_folders(place);
	close_owned(&place->fd);
	place->fd = fs_open_beneath(place->dir, place->name, O_PATH | O_NOFOLLOW, 0);
	if (place->fd < 0 || fstat(place->fd, &place->status) < 0)
		return place_fail(err, "find", place->asked);
	return place_expect(place, type, err) < 0 ? -1 : answer_with_place(job, place, err);
}

static int make_folder(struct job *job, const char *path, struct error *err)
{
	const struct stat folder = { .st_mode = S_IFDIR };
	auto_place struct place place = NO_PLACE;
	bool existed;

	if (place_find(job, path, PLACE_FOR_CALL, &place, err) < 0 ||
	    place_permit_path(job, place.root, place.path, MAY_APPEND, &folder, err) < 0)
		return -1;
	if (job->only_judge)
		return 0;
	if (place_make_folders(&place, err) < 0)
		return -1;
	existed = mkdirat(place.dir, place.name, 0755) < 0;
	if (existed && errno != EEXIST)
		return place_fail(err, "make", place.asked);
	if (answer_anew(job, &place, S_IFDIR, err) < 0)
		return -1;
	if (job->entry->detail)
		job->entry->detail->existed = existed;
	return 0;
}

int file_mkdir(struct job *job, const char *path, struct error *err)
{
	int result;

	if (file_changes_lock(job, err) < 0)
		return -1;
	result = make_folder(job, path, err);
	file_changes_unlock();
	return result;
}

/* For a name that is to go, or to be given to something that exists. */
static int permit_name(const struct change *change, const char *path, unsigned rights,
		       const struct stat *status, struct error *err)
{
	const struct root *root = change->from.root;

	if (place_permit_path(change->job, root, path, rights, status, err) < 0)
		return -1;
	if (root->on_host && rule_leads_to_unasked(path))
		return fail(err, ERR_DENIED,
			    "programs on the host run or obey what is in " QUOTED
			    " unasked; change it there",
			    path);
	return 0;
}

/* `rest` is "" for the top of the tree, and otherwise starts with a slash. */
static int permit_entry(const struct change *change, const char *rest, const struct stat *status,
			struct error *err)
{
	bool moves = change->to.path;
	char path[2 * PATH_MAX];

	(void)snprintf(path, sizeof path, "%s%s", change->from.path, rest);
	if (permit_name(change, path, MAY_REMOVE | (moves ? MAY_READ : 0), status, err) < 0)
		return -1;
	if (!moves)
		return 0;
	(void)snprintf(path, sizeof path, "%s%s", change->to.path, rest);
	return permit_name(change, path, MAY_WRITE, status, err);
}

static int check_one(void *context, const struct found *found, struct error *err)
{
	const struct change *change = context;

	if (permit_entry(change, found->full + strlen(change->from.full), &found->status, err) <
	    0) {
		const struct job *job = change->job;

		/* Its name is not for a caller that may not list it. */
		if (job->hearing || !job_may_read(job, found->path))
			error_set(err, ERR_DENIED, "the template's %s protect something in " QUOTED,
				  job->hearing && job->hearing->stopped_by.rule ? "tool rules"
										: "file_rules",
				  change->from.asked);
		return -1;
	}
	errno = found->refusal;
	return errno ? place_fail(err, "look into", found->path) : WALKER_ON;
}

static int find_unpinned(const struct job *job, const char *path, enum place_purpose purpose,
			 struct place *place, struct error *err)
{
	if (place_find(job, path, purpose, place, err) < 0)
		return -1;
	if (roots_pin(job->roots, place->full))
		return fail(err, ERR_DENIED,
			    QUOTED " is a mount or holds one, and must stay; name what is in it",
			    place->asked[0] ? place->asked : ".");
	return 0;
}

/* The rules come first, so that a refusal does not tell what exists. */
static int permit_tree(struct change *change, bool whole, struct error *err)
{
	struct walker walker = { change->job, .enter = check_one, .context = change };

	if (permit_entry(change, "", &change->from.status, err) < 0 ||
	    place_expect(&change->from, 0, err) < 0)
		return -1;
	return whole ? walker_run(&walker, &change->from, err) : 0;
}

/* As the workspace and /tmp are. One with a staging folder is not on the host. */
static bool are_alike(const struct root *one, const struct root *other)
{
	return one->staging >= 0 && one->staging == other->staging &&
	       one->writable == other->writable;
}

static int move(struct job *job, const FileMove *request, struct error *err)
{
	__attribute__((cleanup(change_done))) struct change change = { job, NO_PLACE, NO_PLACE };
	struct place *from = &change.from, *to = &change.to;

	if (find_unpinned(job, request->path, PLACE_FOR_CALL, from, err) < 0 ||
	    find_unpinned(job, request->to, PLACE_FOR_MOVE_TARGET, to, err) < 0)
		return -1;
	if (from->root != to->root && !(request->across && are_alike(from->root, to->root)))
		return fail(err, ERR_INVALID_ARGUMENT,
			    QUOTED " and " QUOTED " lie on different mounts; get it and put it",
			    from->asked, to->asked);
	if (rule_path_within(to->full, from->full) && !streq(to->full, from->full))
		return fail(err, ERR_INVALID_ARGUMENT, "cannot move " QUOTED " into itself",
			    from->asked);
	if (permit_tree(&change, job->rules.count > 0 || job->hearing || from->root->on_host, err) <
	    0)
		return -1;
	if (job->only_judge)
		return 0;
	if (place_make_folders(to, err) < 0)
		return -1;
	if (renameat(from->dir, from->name, to->dir, to->name) < 0)
		return place_fail(err, "move it to", to->asked);
	return answer_anew(job, to, 0, err);
}

int file_move(struct job *job, const FileMove *request, struct error *err)
{
	int result;

	if (file_changes_lock(job, err) < 0)
		return -1;
	result = move(job, request, err);
	file_changes_unlock();
	return result;
}

static int remove_one(void *context, const struct found *found, struct error *err)
{
	int flags = S_ISDIR(found->status.st_mode) ? AT_REMOVEDIR : 0;

	(void)context;
	if (unlinkat(found->dir, found->name, flags) == 0 || errno == ENOENT)
		return 0;
	if (errno == ENOTEMPTY)
		return fail(err, ERR_INVALID_PATH, QUOTED " is not empty; remove it recursively",
			    found->path);
	return place_fail(err, "remove", found->path);
}

/* It may be long, so it takes no lock, and judges each entry again as it comes to it. */
int file_remove(struct job *job, const FileRemove *request, struct error *err)
{
	__attribute__((cleanup(change_done))) struct change change = { job, NO_PLACE, NO_PLACE };
	struct walker walker = { job, 0, check_one, remove_one, &change };
	const struct place *top = &change.from;

	if (find_unpinned(job, request->path, PLACE_FOR_CALL, &change.from, err) < 0 ||
	    permit_tree(&change, request->recursive, err) < 0 ||
	    answer_with_place(job, top, err) < 0)
		return -1;
	if (job->only_judge)
		return 0;
	if (request->recursive)
		return walker_run(&walker, top, err);
	return remove_one(NULL,
			  &(struct found){ top->dir, top->name, top->full, top->path, top->status },
			  err);
}
