#include "supervisor/daemon/app.h"

#include <inttypes.h>

#define RESTART_MS 1000 /* The least time between two starts by connections. */

uint32_t app_port(const struct instance *instance)
{
	const App *app = instance->stored->template_->app;

	return app ? app->port : 0;
}

/* A warm sandbox has no tenant yet, and lacks that tenant's variables. */
bool app_is_owed(const struct instance *instance)
{
	return app_port(instance) && !instance->stored->app_started &&
	       instance->stored->acknowledged && instance->view->state == RUNNING &&
	       instance->sandbox.init >= 0;
}

void app_note(const struct job *job)
{
	const Command *command = job->command;
	struct app_run *run = &job->instance->app;

	if (!command->app || command->id < run->command)
		return;
	if (command->id > run->command)
		*run = (struct app_run){ command->id, deadline_in(0) };
	run->running = !command->exit;
	if (!command->exit)
		return;
	run->exit_code = command->exit->exit_code;
	run->detached = run->exit_code == 0 && command->exit->left_processes;
}

/* The mark is stored with the command, so that the next daemon finds both or neither. */
static int enrol(struct job *job, AuditRecord *entry, struct error *err)
{
	StoredSandbox *stored = job->instance->stored;
	const bool before = stored->app_started;

	stored->app_started = true;
	if (jobs_enrol(job, entry, err) == 0)
		return 0;
	stored->app_started = before;
	return -1;
}

int app_start(struct instance *instance, struct error *err)
{
	const App *app = instance->stored->template_->app;
	auto_variables struct variables variables = { 0 };
	AuditRecord entry = AUDIT_RECORD__INIT;
	Exec exec = EXEC__INIT;
	char hash[SHA256_TEXT];
	struct job *job;

	exec.argv = app->command;
	exec.n_argv = app->n_command;
	exec.background = true;
	entry.tenant = instance->view->tenant;
	entry.sandbox = instance->view->id;
	entry.uid = getuid();
	entry.reason = "app";
	if (exec_describe(&exec, instance->view->spec, &entry, hash, err) < 0 ||
	    jobs_variables(instance, NULL, 0, &variables, err) < 0)
		return -1;
	job = jobs_draft(instance, &exec, &entry, true);
	if (!job)
		return no_memory(err);
	if (enrol(job, &entry, err) < 0) {
		jobs_free(job);
		return -1;
	}
	app_note(job);
	jobs_send(job, exec, &variables, true);
	jobs_finish(job);
	return 0;
}

/* An app that cannot start holds nothing else up. The tender tries again, and says why. */
int app_start_sandbox(struct instance *instance, struct error *err)
{
	struct error ignored;

	if (instance_require_live(instance, err) < 0 || states_start(instance, err) < 0)
		return -1;
	if (app_is_owed(instance))
		(void)!app_start(instance, &ignored);
	return 0;
}

/* One that has put its server in the background gets the same time to listen as any other. */
static bool is_coming(const struct app_run *run)
{
	return run->running ||
	       (run->detached && deadline_left_ms(run->started_at + APP_PATIENCE_MS) > 0);
}

static int restart(struct call *call, struct error *err)
{
	const uint64_t ended = call->instance->app.command;
	auto_locked struct instance *instance = instance_lock(call->instance, call, err);

	if (!instance)
		return -1;
	/* Another call may have had the lock first. */
	if (instance->app.command != ended || instance->view->state != RUNNING)
		return 0;
	return app_start(instance, err);
}

int app_await(struct call *call, bool *awaited, struct error *err)
{
	const struct app_run *run = &call->instance->app;
	const char *id = call->instance->view->id;

	if (*awaited && !is_coming(run))
		return fail(err, ERR_UNAVAILABLE,
			    "the app of sandbox %s ended with status %" PRIu32
			    ", and does not listen "
			    "on port %" PRIu32 "; it is command %" PRIu64 ", so see `cubby logs %s "
			    "%" PRIu64 "`",
			    id, run->exit_code, app_port(call->instance), run->command, id,
			    run->command);
	if (!is_coming(run) && deadline_left_ms(run->started_at + RESTART_MS) == 0 &&
	    restart(call, err) < 0)
		return -1;
	if (is_coming(run))
		*awaited = true;
	return 0;
}
