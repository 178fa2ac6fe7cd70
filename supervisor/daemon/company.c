/* Between a command and the call that started it: input one way, and output the other. */
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/tools.h"

#include <sys/param.h>

/* The client's input on its way to the command. While some is left, the client is not read. */
struct feed {
	int link;
	struct received received;
	ProtobufCBinaryData rest;
	bool ending;
};

static void feed_done(struct feed *feed)
{
	close_owned(&feed->link);
	client_received_done(&feed->received);
}

static void feed_more(struct feed *feed)
{
	ProtobufCBinaryData piece = { MIN(feed->rest.len, INPUT_PIECE), feed->rest.data };

	if (lanes_tell(feed->link, piece.len ? INIT_REQUEST(INPUT, input, piece)
					     : INIT_REQUEST(END_INPUT, end_input, true)) < 0) {
		if (errno == ETIMEDOUT)
			return;
		piece.len = feed->rest.len; /* The command has ended. */
	}
	feed->ending &= piece.len > 0;
	feed->rest.data += piece.len;
	feed->rest.len -= piece.len;
}

static int hear_client(struct call *call, struct job *job, struct feed *feed, struct error *err)
{
	const Chunk *chunk;

	client_received_done(&feed->received);
	chunk = call_receive(call, &feed->received, err);
	if (!chunk)
		return -1;
	if (chunk->signal)
		jobs_signal(job, chunk->signal);
	if (chunk->window)
		jobs_resize(job, chunk->window);
	if (chunk->data.len == 0 && (!chunk->end || job->command->background))
		return 0;
	if (job->command->background)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a background command takes no chunks of input; use the call `input`");
	if (chunk->data.len > 0 && (!call->request->exec->open_input || call->request->descriptors))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "input in chunks needs open_input, and no descriptors");
	if (feed->link < 0)
		feed->link =
			lanes_attach(job->instance, job->stored, ATTACH__ROLE__WRITER, 0, NULL);
	if (feed->link < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot pass on the input: %m; try again");
	feed->rest = chunk->data;
	feed->ending = chunk->end;
	return 0;
}

/* A client gets only pipes and terminals from init, never a way into the sandbox's files. */
static bool are_streams(const struct frame_fds *fds)
{
	struct stat status;

	for (size_t i = 0; i < fds->count; i++)
		if (fstat(fds->fd[i], &status) < 0 ||
		    (!S_ISFIFO(status.st_mode) && !S_ISCHR(status.st_mode)))
			return false;
	return true;
}

static bool is_heard(const struct job *job)
{
	return !job->command->background || job->followed;
}

static int hear_lane(struct call *call, struct job *job, bool readable, struct error *err)
{
	auto_fds struct frame_fds fds = { 0 };
	auto_message InitEvent *event =
		jobs_hear(job, readable, call->request->descriptors && !job->started ? &fds : NULL);
	Answer answer = ANSWER__INIT;
	int result;

	if (!event || !is_heard(job))
		return 0;
	if (!are_streams(&fds))
		return fail(err, ERR_INTERNAL, "the sandbox's init sent a malformed event");
	if (tools_withhold_input(call, &fds, err) < 0)
		return -1;
	if (event->event_case == INIT_EVENT__EVENT_OUTPUT) {
		answer.output = event->output;
	} else {
		answer.command = job->command;
		answer.sandbox = instance_view(job->instance);
	}
	result = call_send(call, &answer, &fds, err);
	jobs_expect(job);
	return result;
}

int jobs_accompany(struct call *call, struct job *job, struct error *err)
{
	__attribute__((cleanup(feed_done))) struct feed feed = { -1 };

	while (!job->command->exit && (is_heard(job) || !job->started)) {
		const bool feeding = feed.rest.len > 0 || feed.ending;
		struct pollfd events[] = {
			{ job->lane.link, POLLIN },
			feeding ? (struct pollfd){ feed.link, POLLOUT }
				: (struct pollfd){ call->client->fd, POLLIN },
		};

		(void)fiber_wait(&job->follower, events, ARRAY_LEN(events),
				 feeding ? MIN(job->quiet_until, deadline_in(250))
					 : job->quiet_until);
		if (hear_lane(call, job, events[0].revents, err) < 0 ||
		    (feeding && !events[1].revents && call_check_client(call, err) < 0))
			return -1;
		if (feeding && events[1].revents)
			feed_more(&feed);
		else if (events[1].revents && !job->command->exit &&
			 hear_client(call, job, &feed, err) < 0)
			return -1;
	}
	return 0;
}
