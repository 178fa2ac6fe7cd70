/*
 * A lane: one loop over its links and its command. It waits for nothing but the next event, because
 * the workload may be frozen or hostile, and whoever holds a link may have stopped reading.
 */
#include "launcher/init/course.h"
#include "launcher/init/hearer.h"

#include <sys/socket.h>

#define MAX_GUESTS 16	       /* Attached links, besides the owner's. */
#define REQUESTS_AT_ONCE 64    /* From one link. Then the lane's other work has a turn. */
#define STALLED_GUEST_MS 30000 /* Once nothing else needs its command's story. */

enum {
	WATCH_CONTROL = COURSE_WATCHES,
	WATCH_INPUT,
	WATCH_OWNER,
	WATCH_GUESTS,
	WATCHES = WATCH_GUESTS + MAX_GUESTS
};

struct lane {
	bool lasting;
	int control;
	uint64_t command;
	struct course course;
	struct hearer owner, guests[MAX_GUESTS]; /* Oldest first. */
	size_t n_guests;
	bool owner_sent_exec;
	bool retired; /* An owner has been told that it takes no other command. */
};

static void drop_link(const struct lane *lane, struct hearer *hearer)
{
	if (!lane->lasting)
		init_fail("read the command");
	hearer_close(hearer);
}

static bool start(struct lane *lane, const InitRequest *request)
{
	if (lane->retired || lane->course.story || !course_is_clear(&lane->course) ||
	    course_start(&lane->course, request->exec, request->framed && lane->lasting) < 0)
		return false;
	lane->command = request->command;
	lane->owner_sent_exec = true;
	lane->owner.story = story_share(lane->course.story);
	lane->owner.offset = 0;
	lane->owner.live = !request->exec->background ||
			   request->operation_case == INIT_REQUEST__OPERATION_FOLLOW;
	for (size_t i = 0; i < lane->n_guests; i++) {
		lane->guests[i].stale = true;
		if (!hearer_is_owed(&lane->guests[i]))
			hearer_close(&lane->guests[i]);
	}
	return true;
}

static void forget(struct lane *lane)
{
	if (!lane->course.story || !lane->course.story->complete)
		return;
	story_drop(&lane->course.story);
	story_drop(&lane->owner.story);
	for (size_t i = 0; i < lane->n_guests; i++)
		lane->guests[i].last_progress = deadline_in(0);
}

/* Returns whether this link may ask for that. It may keep *request. */
static bool obey(struct lane *lane, struct hearer *from, InitRequest **request)
{
	switch ((*request)->operation_case) {
	case INIT_REQUEST__OPERATION_EXEC:
	case INIT_REQUEST__OPERATION_FOLLOW:
		return from == &lane->owner && start(lane, *request);
	case INIT_REQUEST__OPERATION_FORGET:
		if (from == &lane->owner)
			forget(lane);
		return from == &lane->owner;
	case INIT_REQUEST__OPERATION_SIGNAL:
		if (!from->stale)
			course_signal(&lane->course, (*request)->signal);
		return true;
	case INIT_REQUEST__OPERATION_WINDOW:
		if (!from->stale)
			pumps_resize(&lane->course.pumps, (*request)->window);
		return true;
	case INIT_REQUEST__OPERATION_PING:
		from->pongs++;
		return true;
	case INIT_REQUEST__OPERATION_INPUT:
	case INIT_REQUEST__OPERATION_END_INPUT:
		if (from->role != ATTACH__ROLE__WRITER || from->stale)
			return false;
		from->input = *request;
		from->input_done = 0;
		*request = NULL;
		return true;
	default:
		return false;
	}
}

/* Returns whether the link can be read again. An older link's input goes first. */
static bool feed(struct lane *lane, struct hearer *from)
{
	if (!from->input)
		return true;
	for (const struct hearer *older = lane->guests; older < from; older++)
		if (older->input)
			return false;
	if (pumps_feed(&lane->course.pumps, from->input, &from->input_done))
		frame_message_free(&from->input);
	return !from->input;
}

static void hear(struct lane *lane, struct hearer *from)
{
	for (int i = 0; from->line.fd >= 0 && feed(lane, from) && i < REQUESTS_AT_ONCE; i++) {
		auto_message InitRequest *request = line_receive(&from->line);

		if (!request && errno == EAGAIN)
			return;
		if (!request || !obey(lane, from, &request))
			drop_link(lane, from);
	}
}

/* A command that has been forgotten can still be reached, to kill what it left. */
static void attach(struct lane *lane, Attach *asked, int *fd)
{
	struct story *story = lane->course.story;

	if (asked->command != lane->command || (!story && !course_has_processes(&lane->course)) ||
	    (unsigned)asked->role > ATTACH__ROLE__LISTENER)
		return;
	if (asked->role == ATTACH__ROLE__OWNER && !story)
		asked->role = ATTACH__ROLE__READER;
	if (asked->role == ATTACH__ROLE__OWNER) {
		hearer_close(&lane->owner);
		hearer_open(&lane->owner, take_fd(fd), asked, story);
		lane->owner_sent_exec = false;
	} else if (lane->n_guests < MAX_GUESTS) {
		hearer_open(&lane->guests[lane->n_guests++], take_fd(fd), asked, story);
	}
}

static void hear_init(struct lane *lane)
{
	auto_fds struct frame_fds fds = { 0 };
	auto_message InitRequest *request = frame_receive(lane->control, &init_request__descriptor,
							  MAX_NOTICE, &fds, deadline_in(0));

	if (!request)
		return;
	if (request->operation_case == INIT_REQUEST__OPERATION_ATTACH && fds.count == 1)
		attach(lane, request->attach, &fds.fd[0]);
	if (request->operation_case == INIT_REQUEST__OPERATION_RELEASE && lane->owner.line.fd < 0)
		forget(lane);
}

/* The offset from which the backlog must not be overwritten. */
static uint64_t unheard(const struct lane *lane)
{
	uint64_t from =
		lane->owner.story && lane->owner.live ? lane->owner.offset : BACKLOG_KEEP_NONE;

	for (size_t i = 0; i < lane->n_guests; i++)
		if (lane->guests[i].role == ATTACH__ROLE__LISTENER && !lane->guests[i].stale)
			from = MIN(from, lane->guests[i].offset);
	return from;
}

/* Nothing of the command comes before this, so only an owner that never reads has no room. */
static void announce(struct lane *lane, const struct frame_fds *streams)
{
	struct line *line = &lane->owner.line;
	InitEvent event = INIT_EVENT__INIT;

	event.event_case = INIT_EVENT__EVENT_STARTED;
	event.started = true;
	event.pid = (uint32_t)lane->course.pid;
	if (line->fd >= 0 && lane->owner_sent_exec &&
	    (!line_flush(line) || frame_send(line->fd, &event.base, streams, deadline_in(0)) < 0))
		(void)shutdown(line->fd, SHUT_RDWR);
}

static int64_t patience_with(const struct lane *lane, const struct hearer *guest)
{
	return hearer_is_owed(guest) && (guest->stale || !lane->course.story)
		       ? guest->last_progress + STALLED_GUEST_MS
		       : NO_DEADLINE;
}

static void attend_guests(struct lane *lane, const struct pollfd *events)
{
	size_t kept = 0;

	for (size_t i = 0; i < lane->n_guests; i++)
		if (events[i].revents || lane->guests[i].input)
			hear(lane, &lane->guests[i]);
	for (size_t i = 0; i < lane->n_guests; i++) {
		if (deadline_left_ms(patience_with(lane, &lane->guests[i])) == 0)
			hearer_close(&lane->guests[i]);
		if (lane->guests[i].line.fd >= 0)
			lane->guests[kept++] = lane->guests[i];
	}
	lane->n_guests = kept;
}

/* Returns whether the lane is of no more use. */
static bool speak(struct lane *lane)
{
	bool spent = course_is_clear(&lane->course), reusable;

	for (size_t i = 0; i < lane->n_guests; i++) {
		(void)hearer_speak(&lane->guests[i], false);
		spent &= !hearer_is_owed(&lane->guests[i]);
	}
	reusable = spent && lane->lasting && !lane->retired;
	if (hearer_speak(&lane->owner, reusable))
		lane->retired = !reusable;
	if (!lane->lasting)
		return lane->retired && !hearer_is_owed(&lane->owner);
	return spent && !lane->course.story && (lane->retired || lane->owner.line.fd < 0);
}

static void await_events(const struct lane *lane, struct pollfd events[WATCHES])
{
	int64_t wake = course_watch(&lane->course, unheard(lane), events);

	events[WATCH_CONTROL] = (struct pollfd){ lane->control, POLLIN };
	events[WATCH_INPUT] = (struct pollfd){ -1, POLLOUT };
	events[WATCH_OWNER] = hearer_watch(&lane->owner);
	for (size_t i = 0; i < lane->n_guests; i++) {
		events[WATCH_GUESTS + i] = hearer_watch(&lane->guests[i]);
		wake = MIN(wake, patience_with(lane, &lane->guests[i]));
		if (lane->guests[i].input)
			events[WATCH_INPUT].fd = lane->course.pumps.input;
	}
	(void)poll(events, WATCH_GUESTS + lane->n_guests,
		   wake == NO_DEADLINE ? -1 : deadline_left_ms(wake));
}

static void take_turn(struct lane *lane)
{
	auto_fds struct frame_fds streams = { 0 };
	struct pollfd events[WATCHES];

	await_events(lane, events);
	/* What the owner did first comes first: exec before attach, or going before release. */
	if (events[WATCH_OWNER].revents || events[WATCH_CONTROL].revents)
		hear(lane, &lane->owner);
	if (course_attend(&lane->course, unheard(lane), events, &streams))
		announce(lane, &streams);
	attend_guests(lane, events + WATCH_GUESTS);
	if (events[WATCH_CONTROL].revents)
		hear_init(lane);
}

void init_run_lane(const struct init *init, int control)
{
	static struct lane lane;

	lane.lasting = init->setup->lasting;
	lane.control = control;
	hearer_open(&lane.owner, CHANNEL_FD, &(Attach)ATTACH__INIT, NULL);
	course_init(&lane.course, init);
	do {
		/* Once the owner has heard how the last command ended. */
		if (lane.course.stage != COURSE_PREPARED && course_is_clear(&lane.course) &&
		    !lane.retired && lane.owner.line.fd >= 0 && !lane.owner.story)
			course_prepare(&lane.course);
		take_turn(&lane);
	} while (!speak(&lane));
	_exit(0);
}
