/*
 * Following a command. It is stored before init hears of it, and its lane keeps its end until that
 * is stored too, so a daemon that dies in between loses neither.
 */
#include "supervisor/daemon/jobs.h"

#include "supervisor/daemon/app.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/counters.h"
#include "supervisor/daemon/store.h"

#include <signal.h>
#include <sys/param.h>

/* A MiB, framed: only tiny writes to each stream in turn reach it. */
#define MAX_OUTPUT (4 * MIB)
#define KEPT_COMMANDS 32 /* That have ended: of each kind, at least. */
#define LAST_WORDS_MS 3000

struct job *jobs_new(struct instance *instance, StoredCommand *stored)
{
	struct job *job = stored && stored->command ? calloc(1, sizeof *job) : NULL;

	if (!job) {
		frame_message_free(&stored);
		return NULL;
	}
	*job = (struct job){ instance_keep(instance), stored, stored->command,
			     .lane = { -1, stored->lane }, .intake = { -1 } };
	LIST_INSERT_HEAD(&instance->jobs, job, link);
	instance->n_jobs++;
	instance->n_foreground += !job->command->background;
	instance->n_apps += job->command->app;
	return job;
}

static void vacate(struct job *job)
{
	struct instance *instance = job->instance;

	instance->n_jobs--;
	instance->n_foreground -= !job->command->background;
	instance->n_apps -= job->command->app;
	instance->used_at = deadline_in(0);
	fiber_wake(&instance->job_ended);
	tender_notify(instance);
}

void jobs_free(struct job *job)
{
	if (!job->command->exit)
		vacate(job);
	LIST_REMOVE(job, link);
	fiber_wake(&job->instance->job_ended);
	close_owned(&job->lane.link);
	close_owned(&job->intake.link);
	if (job->output)
		evbuffer_free(job->output);
	frame_message_free(&job->stored);
	instance_drop(&job->instance);
	free(job);
}

struct job *jobs_find(const struct instance *instance, uint64_t id)
{
	struct job *job;

	LIST_FOREACH(job, &instance->jobs, link)
		if (id && job->command->id == id)
			return job;
	return NULL;
}

void jobs_store(const struct job *job)
{
	const Command *command = job->command;

	if (!job->instance->gone)
		store_change("INSERT INTO commands VALUES (?1, ?2, ?3, ?4, ?5)"
			     " ON CONFLICT DO UPDATE SET ended = ?4, stored = ?5",
			     SQL_VALUES(SQL_TEXT(job->instance->view->id), SQL_NUMBER(command->id),
					SQL_NUMBER(command->background),
					SQL_NUMBER(command->exit ? clock_ns(CLOCK_REALTIME) : 0),
					SQL_MESSAGE(job->stored)));
}

void jobs_set_exit(struct job *job, const Exit *told)
{
	Exit *exit = malloc(sizeof *exit);

	if (!exit)
		abort(); /* The next daemon hears it again. */
	*exit = *told;
	exit->base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&exit__descriptor);
	if (exit->signal == SIGKILL && !instance_is_live(job->instance)) {
		exit->reason = EXIT__REASON__TIMEOUT;
		exit->exit_code = JOB_EXIT_TIMEOUT;
		exit->lifetime_ended = true;
	}
	job->command->exit = exit;
	job->command->takes_input = false;
	app_note(job);
	vacate(job);
}

static void retain(struct job *job, const Output *output)
{
	size_t size = 0;
	auto_free uint8_t *frame = frame_pack(&output->base, &size);
	uint8_t header[FRAME_HEADER];

	if (!job->output)
		job->output = evbuffer_new();
	if (!frame || !job->output || evbuffer_add(job->output, frame, size) < 0)
		return;
	while (evbuffer_get_length(job->output) > MAX_OUTPUT &&
	       evbuffer_remove(job->output, header, sizeof header) == sizeof header)
		(void)evbuffer_drain(job->output, frame_length(header));
}

/* The last to start always stays, since the next one's id follows from it. */
static void prune(const struct instance *instance, bool background)
{
	store_change("DELETE FROM commands WHERE sandbox = ?1 AND id < ?4 AND id IN (SELECT id FROM"
		     " commands WHERE sandbox = ?1 AND background = ?2 AND ended"
		     " ORDER BY ended DESC LIMIT -1 OFFSET ?3)",
		     SQL_VALUES(SQL_TEXT(instance->view->id), SQL_NUMBER(background),
				SQL_NUMBER(KEPT_COMMANDS), SQL_NUMBER(instance->last_command)));
}

static int store_end(const struct job *job, struct error *err)
{
	const Sandbox *view = job->instance->view;
	const Command *command = job->command;
	AuditRecord entry = AUDIT_RECORD__INIT;
	Usage usage;

	entry.tenant = view->tenant;
	entry.sandbox = view->id;
	entry.uid = job->stored->uid;
	entry.token = job->stored->token;
	entry.agent = command->agent;
	exec_describe_end(command->argv, command->n_argv, command->exit, view->spec, &entry,
			  &usage);
	if (*job->failure.message)
		entry.outcome = (char *)error_name(job->failure.code);
	entry.command = command->id;
	store_begin();
	audit_insert(&entry);
	jobs_store(job);
	if (job->output && !job->instance->gone)
		store_change("INSERT OR REPLACE INTO outputs VALUES (?, ?, ?)",
			     SQL_VALUES(SQL_TEXT(view->id), SQL_NUMBER(command->id),
					SQL_BYTES(evbuffer_pullup(job->output, -1),
						  evbuffer_get_length(job->output))));
	if (command->id % KEPT_COMMANDS == 0 || (command->background && !job->followed))
		prune(job->instance, true);
	if (command->id % KEPT_COMMANDS == 0)
		prune(job->instance, false);
	if (store_commit(err) < 0)
		return -1;
	counters_add_record(&entry);
	return 0;
}

/* Returns false if it cannot be stored yet. */
static bool settle(struct job *job)
{
	struct error err;

	if (store_end(job, &err) < 0 && !job->instance->gone)
		return false;
	if (lanes_tell(job->lane.link, INIT_REQUEST(FORGET, forget, true)) == 0 && job->reusable &&
	    job->start == job->instance->starts)
		lanes_give_back(job->instance, &job->lane);
	tender_notify(job->instance);
	jobs_free(job);
	return true;
}

static void follow_alone(void *context)
{
	struct job *job = context;

	while (!job->command->exit) {
		bool readable =
			fiber_wait(&job->follower, &(struct pollfd){ job->lane.link, POLLIN }, 1,
				   job->quiet_until);
		auto_message InitEvent *event = jobs_hear(job, readable, NULL);

		if (event && event->event_case == INIT_EVENT__EVENT_OUTPUT)
			retain(job, event->output);
	}
	while (!settle(job))
		fiber_sleep(1000);
}

void jobs_finish(struct job *job)
{
	if (fiber_start(follow_alone, job) < 0)
		abort(); /* The next daemon adopts it. */
}

/* Without a new link the output goes on coming here, where it is bounded too. */
void jobs_unfollow(struct job *job)
{
	const int link = job->command->exit ? -1
					    : lanes_attach(job->instance, job->stored,
							   ATTACH__ROLE__OWNER, 0, NULL);

	job->followed = false;
	if (link < 0)
		return;
	close_owned(&job->lane.link);
	job->lane.link = link;
	job->pinged = false;
	jobs_expect(job);
}

void jobs_resize(const struct job *job, const WindowSize *window)
{
	WindowSize size = WINDOW_SIZE__INIT; /* Without any fields that a client has added. */

	size.rows = window->rows;
	size.columns = window->columns;
	if (!job->sending)
		(void)lanes_tell(job->lane.link, INIT_REQUEST(WINDOW, window, &size));
}

void jobs_signal(struct job *job, uint32_t number)
{
	if (job->lane.link < 0 || job->sending || job->command->exit)
		return;
	(void)lanes_tell(job->lane.link, INIT_REQUEST(SIGNAL, signal, number));
	if (number != SIGKILL)
		return;
	job->killed = true;
	job->quiet_until = MIN(job->quiet_until, deadline_in(SILENCE_MS));
	fiber_wake(&job->follower);
}

void jobs_kill_all(struct instance *instance)
{
	struct job *job;

	LIST_FOREACH(job, &instance->jobs, link)
		jobs_signal(job, SIGKILL);
}

static bool any_in_a_lane(const struct instance *instance)
{
	const struct job *job;

	LIST_FOREACH(job, &instance->jobs, link)
		if (job->lane.link >= 0 && !job->command->exit)
			return true;
	return false;
}

void jobs_await_all(struct instance *instance)
{
	int64_t deadline = deadline_in(LAST_WORDS_MS);

	while (any_in_a_lane(instance) && deadline_left_ms(deadline) > 0)
		(void)fiber_wait(&instance->job_ended, NULL, 0, deadline);
}

int jobs_load(struct instance *instance, struct error *err)
{
	const struct value *id = SQL_VALUES(SQL_TEXT(instance->view->id));
	auto_rows sqlite3_stmt *rows =
		store_query("SELECT stored FROM commands WHERE sandbox = ? AND NOT ended", id);

	instance->last_command =
		(uint64_t)store_number("SELECT max(id) FROM commands WHERE sandbox = ?", id);
	while (store_next(rows)) {
		struct job *job =
			jobs_new(instance, store_message(rows, 0, &stored_command__descriptor));

		if (!job)
			return no_memory(err);
		job->orphaned = job->started = true;
		app_note(job);
	}
	return 0;
}

void jobs_adopt(struct instance *instance)
{
	for (struct job *job = LIST_FIRST(&instance->jobs), *next; job; job = next) {
		next = LIST_NEXT(job, link);
		if (!job->orphaned)
			continue;
		job->orphaned = false;
		job->start = instance->starts;
		jobs_expect(job);
		job->lane.link = lanes_attach(instance, job->stored, ATTACH__ROLE__OWNER, 0, NULL);
		if (job->lane.link < 0)
			jobs_lose(job);
		jobs_finish(job);
	}
	(void)lanes_tell(instance->sandbox.init, INIT_REQUEST(RELEASE, release, true));
}
