#include "launcher/init/hearer.h"

#include <sys/socket.h>

#define FRAMES_AT_ONCE 64 /* Then the lane's other work has a turn. */

void hearer_open(struct hearer *hearer, int fd, const Attach *attach, struct story *story)
{
	*hearer = (struct hearer){
		.line.fd = fd,
		.role = attach->role,
		.story = attach->role == ATTACH__ROLE__WRITER ? NULL : story_share(story),
		.offset = story && attach->role == ATTACH__ROLE__LISTENER ? story->backlog.end
									  : attach->offset,
		.until = story && attach->role == ATTACH__ROLE__READER ? story->backlog.end
								       : UINT64_MAX,
		.live = attach->role != ATTACH__ROLE__OWNER,
		.last_progress = deadline_in(0),
	};
}

void hearer_close(struct hearer *hearer)
{
	line_close(&hearer->line);
	story_drop(&hearer->story);
	frame_message_free(&hearer->input);
	*hearer = (struct hearer){ .line.fd = -1 };
}

static void say_end(struct hearer *hearer, bool reusable)
{
	Failure failure = failure_from_error(&hearer->story->err);
	InitEvent event = INIT_EVENT__INIT;

	event.reusable = reusable;
	if (hearer->story->failed) {
		event.event_case = INIT_EVENT__EVENT_FAILURE;
		event.failure = &failure;
	} else {
		event.event_case = INIT_EVENT__EVENT_EXIT;
		event.exit = &hearer->story->exit;
	}
	line_send(&hearer->line, &event.base);
}

/* Returns what it said. */
static InitEvent__EventCase say_next(struct hearer *hearer, bool reusable)
{
	const struct story *story = hearer->story;
	InitEvent event = INIT_EVENT__INIT;
	Output piece;

	if (hearer->pongs > 0) {
		hearer->pongs--;
		event.event_case = INIT_EVENT__EVENT_PONG;
		event.pong = true;
		line_send(&hearer->line, &event.base);
	} else if (!story || (!hearer->live && !story->complete)) {
		return INIT_EVENT__EVENT__NOT_SET;
	} else if (backlog_piece(&story->backlog, hearer->offset, hearer->until, &piece)) {
		hearer->offset = piece.offset + piece.data.len;
		hearer->last_progress = deadline_in(0);
		event.event_case = INIT_EVENT__EVENT_OUTPUT;
		event.output = &piece;
		line_send(&hearer->line, &event.base);
	} else if (hearer->role == ATTACH__ROLE__READER) {
		story_drop(&hearer->story);
	} else if (story->complete) {
		say_end(hearer, reusable);
		story_drop(&hearer->story);
		return INIT_EVENT__EVENT_EXIT;
	}
	return event.event_case;
}

bool hearer_speak(struct hearer *hearer, bool reusable)
{
	InitEvent__EventCase said = INIT_EVENT__EVENT_PONG;
	bool ended = false;

	for (int i = 0; said && i < FRAMES_AT_ONCE && line_flush(&hearer->line); i++) {
		said = say_next(hearer, reusable);
		ended |= said == INIT_EVENT__EVENT_EXIT;
	}
	hearer->behind = said != INIT_EVENT__EVENT__NOT_SET;
	/* Only this half, because a signal may still be on its way. */
	if (hearer->role != ATTACH__ROLE__OWNER && hearer->role != ATTACH__ROLE__WRITER &&
	    !hearer->hushed && !hearer_is_owed(hearer)) {
		(void)shutdown(hearer->line.fd, SHUT_WR);
		hearer->hushed = true;
	}
	return ended;
}

bool hearer_is_owed(const struct hearer *hearer)
{
	return hearer->story || hearer->line.frame;
}

struct pollfd hearer_watch(const struct hearer *hearer)
{
	return (struct pollfd){ hearer->input ? -1 : hearer->line.fd,
				hearer->behind ? POLLIN | POLLOUT : POLLIN };
}
