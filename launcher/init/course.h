/* The course of a lane's command: from a spare, against the clock, to how it ended. */
#pragma once

#include "launcher/init/family.h"
#include "launcher/init/line.h"
#include "launcher/init/pumps.h"
#include "launcher/init/story.h"

enum { WATCH_CHILDREN = PUMPS_WATCHES, WATCH_SPARE, COURSE_WATCHES };

struct course {
	const struct init *init;
	enum { COURSE_UNPREPARED, COURSE_PREPARED, COURSE_RUNNING, COURSE_ENDED } stage;
	struct family family; /* While prepared, the spare if there is one. */
	struct line spare;    /* Until it has answered. */
	struct pumps pumps;
	struct story *story; /* From the start until it is forgotten. */
	pid_t pid;	     /* The command's, also once it has been reaped. */
	bool started, timed_out;
	int64_t started_ns, deadline;
	int pids_events;
	uint64_t oom_kills, refused_forks, lost_traffic; /* The sandbox's, before this command. */
};

void course_init(struct course *course, const struct init *init);

/* These two need course_is_clear(); the second also that the last story has been dropped. */
void course_prepare(struct course *course);
int course_start(struct course *course, const Exec *exec, bool framed) must_check;

void course_signal(struct course *course, uint32_t number);

/* `keep` is as for backlog_room(). Returns when to attend, even with no event. */
int64_t course_watch(const struct course *course, uint64_t keep,
		     struct pollfd events[COURSE_WATCHES]);

/* Returns true once: when the command has started, with any descriptors for its owner. */
bool course_attend(struct course *course, uint64_t keep, const struct pollfd events[COURSE_WATCHES],
		   struct frame_fds *ret_streams);

/* Whether the command, or anything that it started, is still there. */
bool course_has_processes(const struct course *course);

/* Whether nothing is left of the last command but its story. */
bool course_is_clear(const struct course *course);
