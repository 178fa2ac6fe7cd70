#include "supervisor/files/answer.h"
#include "supervisor/files/calls.h"
#include "supervisor/files/walker.h"

#include <sys/param.h>

int file_stat(struct job *job, const char *path, struct error *err)
{
	auto_place struct place place = NO_PLACE;

	if (place_find_readable(job, path, false, 0, &place, err) < 0)
		return -1;
	return answer_with_place(job, &place, err);
}

/* A folder that may not be read is still entered: an earlier rule may open something in it. */
static int list_one(void *context, const struct found *found, struct error *err)
{
	struct answers *answers = context;

	errno = found->refusal;
	if (found->depth == 0)
		return errno ? place_fail(err, "list", found->path) : WALKER_ON;
	if (!job_may_read(answers->job, found->path))
		return WALKER_ON;
	return answers_add_entry(
		answers,
		answer_entry(answers->job, found->full, &found->status, found->dir, found->name),
		err);
}

int file_list(struct job *job, const FileList *request, struct error *err)
{
	__attribute__((cleanup(answers_done))) struct answers answers = { job };
	struct walker walker = { job, MAX(request->depth, 1), list_one, .context = &answers };
	auto_place struct place place = NO_PLACE;

	if (request->depth > CALL_MAX_LIST_DEPTH)
		return fail(err, ERR_INVALID_ARGUMENT, "a list goes at most %d levels deep",
			    CALL_MAX_LIST_DEPTH);
	if (place_find_readable(job, request->path, request->follow, S_IFDIR, &place, err) < 0 ||
	    walker_run(&walker, &place, err) < 0 ||
	    (answers.n_entries > 0 && answers_send(&answers, err) < 0))
		return -1;
	return answer_with_place(job, &place, err);
}
