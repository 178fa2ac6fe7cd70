/* The calls about commands that have been started: ps, wait and kill. */
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/store.h"

#include <inttypes.h>
#include <signal.h>

#define MAX_REFUSALS 21 /* One more than the command line shows. */
#define KILL_MS 3000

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

int jobs_answer_with(struct call *call, uint64_t id, struct error *err)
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

int jobs_await_end(struct call *call, uint64_t id, int64_t deadline, struct error *err)
{
	for (const struct job *job; (job = jobs_find(call->instance, id)) && !job->command->exit &&
				    deadline_left_ms(deadline) > 0;) {
		if (call_wait(call, &call->instance->job_ended, NO_EVENT, deadline, err) < 0)
			return -1;
	}
	return 0;
}

/* Whatever ends a sandbox kills its commands first, and has the lock throughout. */
int jobs_check_end(struct call *call, const Exit *exit, struct error *err)
{
	auto_locked struct instance *locked = NULL;

	if (exit->signal != SIGKILL && exit->reason != EXIT__REASON__LOST)
		return 0;
	locked = instance_lock(call->instance, call, err);
	return locked ? 0 : -1;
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

	if (jobs_await_end(call, id, NO_DEADLINE, err) < 0 || jobs_answer_with(call, id, err) < 0)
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
	if (number == SIGKILL &&
	    jobs_await_end(call, request->command, deadline_in(KILL_MS), err) < 0)
		return -1;
	return jobs_answer_with(call, request->command, err);
}
