/* A background command's output: from its lane while it runs, and then from the database. */
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/store.h"

#define MAX_READERS 12 /* A lane takes 16 links, and input needs one. */
#define PAUSE_MS 200
#define WINDOW (2 * MAX_INIT_EVENT)

/* Sends the part that lies past *offset, and moves that on. */
static int send_output(struct call *call, const Output *output, uint64_t *offset, struct error *err)
{
	uint64_t seen = *offset > output->offset ? *offset - output->offset : 0;
	Answer answer = ANSWER__INIT;
	Output part = OUTPUT__INIT;

	if (seen >= output->data.len)
		return 0;
	part.data = (ProtobufCBinaryData){ output->data.len - seen, output->data.data + seen };
	part.is_error = output->is_error;
	part.offset = output->offset + seen;
	*offset = part.offset + part.data.len;
	answer.output = &part;
	return call_send(call, &answer, NULL, err);
}

static int not_answering(struct error *err)
{
	return fail(
		err, ERR_UNAVAILABLE,
		"the sandbox's init does not answer; try again, or kill the command to restart it");
}

/* One client's place in a command's output. */
struct reading {
	uint64_t offset;
	bool begun, ended; /* The lane has said something; it has said how the command ended. */
};

/* For a live reader, whose lane now keeps all that is to come. */
static int announce(struct call *call, struct error *err)
{
	Answer answer = ANSWER__INIT;

	if (jobs_answer_with(call, call->request->logs->command, err) < 0)
		return -1;
	answer.command = call->answer.command;
	return call_send(call, &answer, NULL, err);
}

static int pass_on(struct call *call, const InitEvent *event, struct reading *reading,
		   struct error *err)
{
	if (call->request->logs->live && !reading->begun && announce(call, err) < 0)
		return -1;
	reading->begun = true;
	reading->ended |= event->event_case == INIT_EVENT__EVENT_EXIT ||
			  event->event_case == INIT_EVENT__EVENT_FAILURE;
	return event->event_case == INIT_EVENT__EVENT_OUTPUT
		       ? send_output(call, event->output, &reading->offset, err)
		       : 0;
}

/* For as long as the lane has more. A follower's pong shows that its silence is the command's. */
static int send_live(struct call *call, int link, struct reading *reading, struct error *err)
{
	for (int64_t deadline = deadline_in(2 * SILENCE_MS); link >= 0;) {
		int ready = call_wait(call, NULL, (struct pollfd){ link, POLLIN }, deadline, err);
		auto_message InitEvent *event = NULL;

		if (ready < 0)
			return -1;
		if (!ready && deadline_left_ms(deadline) > 0)
			continue;
		event = frame_receive(link, &init_event__descriptor, MAX_INIT_EVENT, NULL,
				      deadline_in(ready ? SILENCE_MS : 0));
		if (!event)
			return errno == ECONNRESET ? 0 : not_answering(err);
		if (pass_on(call, event, reading, err) < 0)
			return -1;
		deadline = call->request->logs->follow ? NO_DEADLINE : deadline_in(2 * SILENCE_MS);
	}
	return 0;
}

static int read_lane(struct call *call, struct job *job, struct reading *reading, struct error *err)
{
	const LogsCall *request = call->request->logs;
	const Attach__Role role = request->live	    ? ATTACH__ROLE__LISTENER
				  : request->follow ? ATTACH__ROLE__FOLLOWER
						    : ATTACH__ROLE__READER;
	auto_close int link = -1;
	int result;

	if (job->readers == MAX_READERS)
		return fail(err, ERR_LIMIT_REACHED,
			    "%d clients are reading this command's output; wait for one",
			    MAX_READERS);
	link = lanes_attach(call->instance, job->stored, role, reading->offset,
			    request->follow ? INIT_REQUEST(PING, ping, true) : NULL);
	job->readers++;
	result = send_live(call, link, reading, err);
	job = jobs_find(call->instance, request->command);
	if (job)
		job->readers--;
	return result;
}

/* Returns how much it has put in the window. */
static size_t load_output(const struct call *call, size_t from, uint8_t *window)
{
	auto_rows sqlite3_stmt *rows = store_query(
		"SELECT substr(frames, ?, ?) FROM outputs WHERE sandbox = ? AND command = ?",
		SQL_VALUES(SQL_NUMBER(from + 1), SQL_NUMBER(WINDOW),
			   SQL_TEXT(call->instance->view->id),
			   SQL_NUMBER(call->request->logs->command)));
	const void *stored = store_next(rows) ? sqlite3_column_blob(rows, 0) : NULL;
	size_t size = stored ? (size_t)sqlite3_column_bytes(rows, 0) : 0;

	if (stored)
		memcpy(window, stored, size);
	return size;
}

/* Sends the frames that are whole, and returns their size. */
static ssize_t send_frames(struct call *call, const uint8_t *frames, size_t size, uint64_t *offset,
			   struct error *err)
{
	size_t at = 0;

	while (size - at >= FRAME_HEADER && frame_length(frames + at) <= size - at - FRAME_HEADER) {
		const size_t length = frame_length(frames + at);
		auto_message Output *output =
			output__unpack(NULL, length, frames + at + FRAME_HEADER);

		if (!output)
			break;
		if (send_output(call, output, offset, err) < 0)
			return -1;
		at += FRAME_HEADER + length;
	}
	return at == 0 && size > 0
		       ? fail(err, ERR_INTERNAL, "the command's stored output is damaged")
		       : (ssize_t)at;
}

/* A window at a time, so that a client that does not read costs little. */
static int send_stored(struct call *call, uint64_t offset, struct error *err)
{
	auto_free uint8_t *window = malloc(WINDOW);

	for (size_t from = 0; window; fiber_sleep(0)) {
		ssize_t sent =
			send_frames(call, window, load_output(call, from, window), &offset, err);

		if (sent <= 0)
			return (int)sent;
		from += (size_t)sent;
	}
	return no_memory(err);
}

/* A second link would miss what came in between, so there is only one. */
static int listen_to(struct call *call, struct error *err)
{
	const uint64_t id = call->request->logs->command;
	struct job *job = jobs_find(call->instance, id);
	struct reading reading = { 0 };

	if (!call->request->logs->follow || call->request->logs->offset)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "`live` goes with `follow`, and no `offset`");
	if (job && !job->command->exit && read_lane(call, job, &reading, err) < 0)
		return -1;
	if (jobs_await_end(call, id, reading.ended ? NO_DEADLINE : deadline_in(PAUSE_MS), err) <
		    0 ||
	    jobs_answer_with(call, id, err) < 0)
		return -1;
	if (!call->answer.command->exit)
		return fail(
			err, ERR_UNAVAILABLE,
			"the sandbox's init passes on no live output; try again, or if it has been "
			"running since release 0.4, stop the sandbox");
	if (jobs_check_end(call, call->answer.command->exit, err) < 0)
		return -1;
	if (reading.begun && !reading.ended)
		return fail(
			err, ERR_UNAVAILABLE,
			"the command has ended, and the last of its output was not read in time");
	return 0;
}

int call_logs(struct call *call, struct error *err)
{
	const LogsCall *request = call->request->logs;
	const int64_t pause_ms = request->follow ? PAUSE_MS : 0;
	struct reading reading = { request->offset };
	struct job *job;

	if (request->live)
		return listen_to(call, err);
	/* Again if the job has yet to be adopted, or its lane dropped a slow reader. */
	while ((job = jobs_find(call->instance, request->command)) && !job->command->exit) {
		if (read_lane(call, job, &reading, err) < 0 ||
		    jobs_await_end(call, request->command, deadline_in(pause_ms), err) < 0)
			return -1;
		if (!request->follow)
			break;
	}
	return jobs_answer_with(call, request->command, err) < 0
		       ? -1
		       : send_stored(call, reading.offset, err);
}
