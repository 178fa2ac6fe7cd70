/* What there is to tell of one command. Its readers can outlast it, so the last user frees it. */
#pragma once

#include "common/error.h"
#include "launcher/init/backlog.h"

struct story {
	unsigned users;
	struct backlog backlog;
	bool complete; /* All the output is there, and one of the following. */
	bool failed;
	struct error err;
	Exit exit;
};

static inline struct story *story_share(struct story *story)
{
	if (story)
		story->users++;
	return story;
}

static inline void story_drop(struct story **story)
{
	if (*story && --(*story)->users == 0) {
		backlog_done(&(*story)->backlog);
		free(*story);
	}
	*story = NULL;
}
