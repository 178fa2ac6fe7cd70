/*
 * inotify takes a path, and there is no /proc to name a descriptor by. So the thread makes the
 * folder its own working one for a moment, and watches ".".
 */
#include "policy/rules.h"
#include "supervisor/files/answer.h"
#include "supervisor/files/calls.h"
#include "supervisor/files/stage.h"
#include "supervisor/files/walker.h"

#include <sched.h>
#include <search.h>
#include <stdio.h>
#include <sys/inotify.h>

#define MAX_FOLDERS 65536
#define MAX_NAMES (16 * MIB)
#define GATHER_MS 20 /* After a batch, so that a busy writer makes few events. */
#define VERIFY_MS 1000
#define APPEARED (IN_CREATE | IN_MOVED_TO)
#define EVENTS                                                                           \
	(APPEARED | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVED_FROM | IN_DELETE_SELF | \
	 IN_MOVE_SELF | IN_ONLYDIR | IN_EXCL_UNLINK)

struct watched {
	int id;
	bool dropped; /* It has moved away, and the kernel has yet to confirm the end. */
	char full[];
};

struct watch {
	struct job *job;
	bool recursive, entries;
	int inotify, top_id;
	struct stat top_status;
	char top[PLACE_MAX];
	void *folders; /* Of struct watched. */
	size_t count, names;
	bool announcing; /* What a walk finds is new. */
	bool ended;
	uint32_t move;	     /* The cookie of the latest move from a watched name. */
	const char *leaving; /* For drop_if_beneath(). */
	struct answers answers;
};

static int compare_ids(const void *one, const void *other)
{
	return ((const struct watched *)one)->id - ((const struct watched *)other)->id;
}

static struct watched *find_folder(struct watch *watch, int id)
{
	struct watched **found = tfind(&(struct watched){ id }, &watch->folders, compare_ids);

	return found ? *found : NULL;
}

static void forget(struct watch *watch, struct watched *folder)
{
	(void)tdelete(folder, &watch->folders, compare_ids);
	watch->count--;
	watch->names -= strlen(folder->full);
	free(folder);
}

static void forget_all(struct watch *watch)
{
	close_owned(&watch->inotify);
	tdestroy(watch->folders, free);
	watch->folders = NULL;
	watch->count = watch->names = 0;
}

static void watch_done(struct watch *watch)
{
	forget_all(watch);
	answers_done(&watch->answers);
}

static int too_many(struct error *err)
{
	return fail(err, ERR_LIMIT_REACHED,
		    "one watch takes up to %d folders, within the sandbox's limits on inotify; "
		    "watch less",
		    MAX_FOLDERS);
}

static int remember(struct watch *watch, int id, const char *full, struct error *err)
{
	size_t length = strlen(full);
	struct watched *folder;

	if (watch->count == MAX_FOLDERS || watch->names + length > MAX_NAMES)
		return too_many(err);
	folder = calloc(1, sizeof *folder + length + 1);
	if (folder) {
		folder->id = id;
		memcpy(folder->full, full, length + 1);
	}
	if (!folder || !tsearch(folder, &watch->folders, compare_ids)) {
		free(folder);
		return fail(err, ERR_INTERNAL, "out of memory");
	}
	watch->count++;
	watch->names += length;
	return 0;
}

/* The kernel tells of a folder's removal only when nobody stands in it any more. */
static int add_watch(const struct watch *watch, int folder)
{
	int id = fchdir(folder) < 0 ? -1 : inotify_add_watch(watch->inotify, ".", EVENTS);

	return chdir("/") < 0 ? -1 : id;
}

/* Whether it is there now, and through no link. */
static bool find_again(const struct watch *watch, const char *full, struct place *place)
{
	struct error gone;

	return place_find(watch->job, full, PLACE_FOR_WATCHED, place, &gone) == 0 &&
	       place->fd >= 0 && streq(place->full, full);
}

static FileEventDetail *detail_of(const struct watch *watch, FileEvent__Kind kind, const char *full,
				  bool filled)
{
	auto_place struct place place = NO_PLACE;
	const bool there = watch->entries && kind != FILE_EVENT__KIND__REMOVED &&
			   kind != FILE_EVENT__KIND__MOVED_AWAY && find_again(watch, full, &place);

	return answer_event_detail(watch->job, full + strlen(watch->top) + 1, filled,
				   there ? &place : NULL);
}

static int announce(struct watch *watch, FileEvent__Kind kind, const char *full, bool is_folder,
		    bool filled, struct error *err)
{
	const char *path = roots_show(watch->job->roots, full);
	FileEventDetail *detail = NULL;

	if (stage_owns_name(strrchr(full, '/') + 1) || !job_may_read(watch->job, path))
		return 0;
	if (watch->job->detailed && !(detail = detail_of(watch, kind, full, filled)))
		return fail(err, ERR_INTERNAL, "out of memory");
	return answers_add_event(&watch->answers, kind, path, is_folder, detail, err);
}

/* What is in a folder this deep could take a walk past its limits. */
static bool too_deep(const struct found *found)
{
	return found->depth >= CALL_MAX_LIST_DEPTH ||
	       strlen(found->path) + 1 + NAME_MAX >= PATH_MAX;
}

/* A folder is watched before it is listed, so nothing falls between the two. */
static int watch_one(void *context, const struct found *found, struct error *err)
{
	struct watch *watch = context;
	bool is_top = streq(found->full, watch->top);
	struct watched *known;
	int id;

	if (watch->announcing && found->depth > 0 &&
	    announce(watch, FILE_EVENT__KIND__CREATED, found->full, S_ISDIR(found->status.st_mode),
		     S_ISREG(found->status.st_mode) && found->status.st_size > 0, err) < 0)
		return -1;
	errno = found->refusal;
	id = found->fd < 0 ? -1 : add_watch(watch, found->fd);
	if (id < 0 && errno == ENOSPC)
		return too_many(err);
	if (id < 0)
		return is_top ? place_fail(err, "watch", found->path) : WALKER_SKIP;
	known = find_folder(watch, id);
	if (known && (id == watch->top_id || streq(known->full, found->full)))
		return WALKER_SKIP;
	if (known)
		forget(watch, known);
	if (is_top) {
		watch->top_id = id;
		watch->top_status = found->status;
	}
	if (remember(watch, id, found->full, err) < 0)
		return -1;
	return watch->recursive && !too_deep(found) ? WALKER_ON : WALKER_SKIP;
}

static int watch_tree(struct watch *watch, const struct place *place, bool announcing,
		      struct error *err)
{
	struct walker walker = { watch->job, .enter = watch_one, .context = watch };

	watch->announcing = announcing;
	return walker_run(&walker, place, err);
}

static bool find_top(const struct watch *watch, struct place *place)
{
	return find_again(watch, watch->top, place) && S_ISDIR(place->status.st_mode) &&
	       place->status.st_ino == watch->top_status.st_ino &&
	       place->status.st_dev == watch->top_status.st_dev;
}

static int start(struct watch *watch, const struct place *top, struct error *err)
{
	forget_all(watch);
	watch->top_id = -1;
	watch->inotify = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
	return watch->inotify < 0 ? too_many(err) : watch_tree(watch, top, false, err);
}

/* New folders may be among what was lost, so all is set up again. */
static int overflow(struct watch *watch, struct error *err)
{
	auto_place struct place top = NO_PLACE;
	const char *path = roots_show(watch->job->roots, watch->top);

	watch->ended = !find_top(watch, &top);
	if (!watch->ended && start(watch, &top, err) < 0)
		return -1;
	return answers_add_event(&watch->answers, FILE_EVENT__KIND__OVERFLOW, path[0] ? path : ".",
				 true, NULL, err);
}

static void drop_if_beneath(const void *node, VISIT visit, void *context)
{
	struct watched *folder = *(struct watched *const *)node;
	const struct watch *watch = context;

	if ((visit == postorder || visit == leaf) &&
	    rule_path_within(folder->full, watch->leaving)) {
		folder->dropped = true;
		(void)inotify_rm_watch(watch->inotify, folder->id);
	}
}

static int follow_folder(struct watch *watch, uint32_t mask, const char *full, struct error *err)
{
	auto_place struct place place = NO_PLACE;

	if (job_check(watch->job, err) < 0)
		return -1;
	if (mask & IN_MOVED_FROM) {
		watch->leaving = full;
		twalk_r(watch->folders, drop_if_beneath, watch);
		watch->leaving = NULL;
	}
	if (!(mask & APPEARED) || !find_again(watch, full, &place) ||
	    !S_ISDIR(place.status.st_mode))
		return 0;
	return watch_tree(watch, &place, true, err);
}

static FileEvent__Kind kind_of(uint32_t mask)
{
	return mask & APPEARED	      ? FILE_EVENT__KIND__CREATED
	       : mask & IN_MODIFY     ? FILE_EVENT__KIND__WRITTEN
	       : mask & IN_DELETE     ? FILE_EVENT__KIND__REMOVED
	       : mask & IN_MOVED_FROM ? FILE_EVENT__KIND__MOVED_AWAY
				      : FILE_EVENT__KIND__CHANGED_MODE;
}

static int handle(struct watch *watch, const struct inotify_event *event, struct error *err)
{
	struct watched *folder = find_folder(watch, event->wd);
	bool is_folder = event->mask & IN_ISDIR;
	bool filled = !is_folder && (event->mask & IN_MOVED_TO) && event->cookie != watch->move;
	char full[PLACE_MAX + 1 + NAME_MAX];

	if (event->wd == watch->top_id && (event->mask & (IN_MOVE_SELF | IN_IGNORED)))
		watch->ended = true;
	if (folder && (event->mask & IN_IGNORED)) {
		forget(watch, folder);
		return 0;
	}
	if (!folder || folder->dropped || event->len == 0)
		return 0;
	(void)snprintf(full, sizeof full, "%s/%s", folder->full, event->name);
	if ((event->mask & IN_MOVED_FROM) && !stage_owns_name(event->name))
		watch->move = event->cookie;
	if (announce(watch, kind_of(event->mask), full, is_folder, filled, err) < 0)
		return -1;
	return is_folder && watch->recursive ? follow_folder(watch, event->mask, full, err) : 0;
}

/* Returns whether more may be waiting, or -1. */
static int read_events(struct watch *watch, struct error *err)
{
	_Alignas(struct inotify_event) char buffer[64 * KIB];
	ssize_t size = read(watch->inotify, buffer, sizeof buffer);

	if (size < 0 && errno != EAGAIN)
		return fail(err, ERR_INTERNAL, "cannot read the events: %m");
	for (ssize_t at = 0; at < size && !watch->ended;) {
		const struct inotify_event *event = (const void *)(buffer + at);

		if (event->mask & IN_Q_OVERFLOW)
			return overflow(watch, err);
		if (handle(watch, event, err) < 0)
			return -1;
		at += (ssize_t)(sizeof *event + event->len);
	}
	return size > (ssize_t)sizeof buffer / 2;
}

/* No event tells that a folder above has moved, so the path is also looked up now and then. */
static int next_batch(struct watch *watch, struct error *err)
{
	struct pollfd waiting[] = { { .fd = watch->job->channel }, { watch->inotify, POLLIN } };
	auto_place struct place top = NO_PLACE;
	bool there;
	int more;

	(void)poll(waiting, ARRAY_LEN(waiting), VERIFY_MS);
	there = find_top(watch, &top);
	place_done(&top);
	if (job_check(watch->job, err) < 0 || (more = read_events(watch, err)) < 0 ||
	    (watch->answers.n_events > 0 && answers_send(&watch->answers, err) < 0))
		return -1;
	if (!more && !there)
		watch->ended = true;
	if (!more && !watch->ended)
		(void)poll(waiting, 1, GATHER_MS);
	return 0;
}

int file_watch(struct job *job, const FileWatch *request, struct error *err)
{
	__attribute__((cleanup(watch_done))) struct watch watch = {
		job, request->recursive, request->entries, .inotify = -1, .answers = { job },
	};
	auto_place struct place top = NO_PLACE;

	if (place_find_readable(job, request->path, request->follow, S_IFDIR, &top, err) < 0)
		return -1;
	if (unshare(CLONE_FS) < 0)
		return fail(err, ERR_INTERNAL, "cannot start a watch: %m");
	memcpy(watch.top, top.full, sizeof watch.top);
	if (start(&watch, &top, err) < 0 || answers_send(&watch.answers, err) < 0)
		return -1;
	place_done(&top);
	while (!watch.ended)
		if (next_batch(&watch, err) < 0)
			return -1;
	return 0;
}
