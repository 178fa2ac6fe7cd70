/* The calls about commands that have been started: ps, logs, wait and kill. */
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/store.h"

#include <inttypes.h>
#include <signal.h>

#define MAX_REFUSALS 21 /* One more than the command line shows. */
#define KILL_MS 3000
#define MAX_READERS 12 /* A lane takes 16 links, and input needs one. */
#define WINDOW (2 * MAX_INIT_EVENT)

static StoredCommand *load_after(const struct instance *instance, uint64_t id)
{
	auto_rows sqlite3_stmt *rows = store_query(
		"SELECT stored FROM commands WHERE sandbox = ? AND id > ? ORDER BY id LIMIT 1",
		SQL_VALUES(SQL_TEXT(instance->view->id), SQL_NUMBER(id)));

	return store_next(rows) ? store_message(rows, 0, &stored_command__descriptor) : NULL;
}

/* As it is at this moment. */
static StoredCommand *load(const struct instance *instance, uint64_t id, struct error *err)
{
	const struct job *job = jobs_find(instance, id);
	StoredCommand *stored =
		job ? message_copy(&job->stored->base) : load_after(instance, id - 1);

	if (stored && stored->command->id == id)
		return stored;
	frame_message_free(&stored);
	error_set(err, ERR_NOT_FOUND,
		  "sandbox %s has no command %" PRIu64 ", or no longer; `cubby ps` lists them",
		  instance->view->id, id);
	return NULL;
}

static int answer_with(struct call *call, uint64_t id, struct error *err)
{
	StoredCommand *stored = call_own(call, load(call->instance, id, err));

	call->answer.command = stored ? stored->command : NULL;
	return stored ? 0 : -1;
}

int call_commands(struct call *call, struct error *err)
{
	for (uint64_t id = 0;;) {
		auto_message StoredCommand *stored = load_after(call->instance, id);
		Answer answer = ANSWER__INIT;

		if (!stored)
			return 0;
		id = stored->command->id;
		answer.commands = &stored->command;
		answer.n_commands = 1;
		if (call_send(call, &answer, NULL, err) < 0)
			return -1;
	}
}

static int await_end(struct call *call, uint64_t id, int64_t deadline, struct error *err)
{
	for (const struct job *job; (job = jobs_find(call->instance, id)) && !job->command->exit &&
				    deadline_left_ms(deadline) > 0;) {
		if (call_wait(call, &call->instance->job_ended, NO_EVENT, deadline, err) < 0)
			return -1;
	}
	return 0;
}

static bool is_news(const Answer *holder, const AuditRecord *record)
{
	for (size_t i = 0; i < holder->n_records; i++)
		if (streq(holder->records[i]->destination, record->destination))
			return false;
	return true;
}

void jobs_add_refusals(struct call *call, const Command *command)
{
	const Sandbox *view = call->instance->view;
	auto_rows sqlite3_stmt *rows = NULL;
	Answer *holder;

	if (call->instance->stored->rules.len == 0)
		return;
	trails_take_in(view->tenant);
	holder = call_own(call, message_copy(&((Answer)ANSWER__INIT).base));
	if (!holder || !(holder->records = calloc(MAX_REFUSALS, sizeof(AuditRecord *))))
		return;
	holder->n_records = 0;
	rows = store_query(
		"SELECT record FROM audit INDEXED BY audit_by_sandbox WHERE sandbox = ? AND"
		" time BETWEEN ? AND ? AND outcome != 'ok' AND"
		" operation IN ('resolve', 'connect', 'send') LIMIT 1000",
		SQL_VALUES(SQL_TEXT(view->id), SQL_NUMBER(command->started_ns),
			   SQL_NUMBER(command->started_ns + 1000 * NS_PER_MS +
				      (int64_t)(command->exit->wall_us & UINT64_C(0xffffffffffff)) *
					      1000)));
	while (holder->n_records < MAX_REFUSALS && store_next(rows)) {
		AuditRecord *record = store_message(rows, 0, &audit_record__descriptor);

		if (record && *record->reason && record->count <= 1 && is_news(holder, record))
			holder->records[holder->n_records++] = record;
		else
			frame_message_free(&record);
	}
	call->answer.records = holder->records;
	call->answer.n_records = holder->n_records;
}

int call_wait_for(struct call *call, struct error *err)
{
	uint64_t id = call->request->wait->command;

	if (await_end(call, id, NO_DEADLINE, err) < 0 || answer_with(call, id, err) < 0)
		return -1;
	if (call->answer.command->exit)
		jobs_add_refusals(call, call->answer.command);
	return 0;
}

int call_kill(struct call *call, struct error *err)
{
	const KillCall *request = call->request->kill;
	const uint32_t number = request->signal ? request->signal : SIGKILL;
	auto_message StoredCommand *stored = load(call->instance, request->command, err);
	struct job *job = jobs_find(call->instance, request->command);

	call->entry.command = request->command;
	if (!stored)
		return -1;
	if (number >= (uint32_t)NSIG)
		return fail(err, ERR_INVALID_ARGUMENT, "there is no signal %" PRIu32, number);
	if (job && job->orphaned)
		return fail(err, ERR_UNAVAILABLE,
			    "the sandbox's keeper has not answered yet; try again");
	if (job && !stored->command->exit)
		jobs_signal(job, number);
	else if (stored->command->exit && stored->command->exit->left_processes)
		(void)close(lanes_attach(call->instance, stored, ATTACH__ROLE__WRITER, 0,
					 INIT_REQUEST(SIGNAL, signal, number)));
	/* So that the next command does not find the sandbox busy. */
	if (number == SIGKILL && await_end(call, request->command, deadline_in(KILL_MS), err) < 0)
		return -1;
	return answer_with(call, request->command, err);
}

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

/* For as long as the lane has more. A follower's pong shows that its silence is the command's. */
static int send_live(struct call *call, int link, uint64_t *offset, struct error *err)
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
		if (event->event_case == INIT_EVENT__EVENT_OUTPUT &&
		    send_output(call, event->output, offset, err) < 0)
			return -1;
		deadline = call->request->logs->follow ? NO_DEADLINE : deadline_in(2 * SILENCE_MS);
	}
	return 0;
}

static int read_lane(struct call *call, struct job *job, uint64_t *offset, struct error *err)
{
	const LogsCall *request = call->request->logs;
	auto_close int link = -1;
	int result;

	if (job->readers == MAX_READERS)
		return fail(err, ERR_LIMIT_REACHED,
			    "%d clients are reading this command's output; wait for one",
			    MAX_READERS);
	link = request->follow ? lanes_attach(call->instance, job->stored, ATTACH__ROLE__FOLLOWER,
					      *offset, INIT_REQUEST(PING, ping, true))
			       : lanes_attach(call->instance, job->stored, ATTACH__ROLE__READER,
					      *offset, NULL);
	job->readers++;
	result = send_live(call, link, offset, err);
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

int call_logs(struct call *call, struct error *err)
{
	const LogsCall *request = call->request->logs;
	const int64_t pause_ms = request->follow ? 200 : 0;
	uint64_t offset = request->offset;
	struct job *job;

	/* Again if the job has yet to be adopted, or its lane dropped a slow reader. */
	while ((job = jobs_find(call->instance, request->command)) && !job->command->exit) {
		if (read_lane(call, job, &offset, err) < 0 ||
		    await_end(call, request->command, deadline_in(pause_ms), err) < 0)
			return -1;
		if (!request->follow)
			break;
	}
	return answer_with(call, request->command, err) < 0 ? -1 : send_stored(call, offset, err);
}
