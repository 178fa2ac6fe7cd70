/* At the start: the database says what was promised, and the keepers say what still runs. */
#include "supervisor/daemon/instance.h"

#include "common/fs.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/log_events.h"
#include "supervisor/daemon/store.h"
#include "supervisor/daemon/tokens.h"

#define ADOPTION_MS 3000 /* After this, calls are served while the slowest keepers catch up. */

/* An earlier release stored, unchecked, any fields that it did not know. They meant nothing. */
static void drop_unchecked(Template *template)
{
	if (!grants_malformed_key(template))
		return;
	frame_message_free(&template->app);
	while (template->n_tools > 0)
		frame_message_free(&template->tools[--template->n_tools]);
}

static int load_one(sqlite3_stmt *rows, struct error *err)
{
	auto_instance struct instance *instance = instance_new();

	if (!instance)
		return no_memory(err);
	instance->stored = store_message(rows, 0, &stored_sandbox__descriptor);
	if (!instance->stored || !instance->stored->view || !instance->stored->view->spec)
		return fail(err, ERR_UNAVAILABLE, "the daemon's database is damaged");
	if (instance->stored->own_template)
		drop_unchecked(instance->stored->template_);
	instance->view = instance->stored->view;
	instance->unsure = true;
	instance->abandoned = !instance->stored->acknowledged || instance->view->transient;
	return registry_add(instance, err) < 0 ? -1 : jobs_load(instance, err);
}

static int load_all(struct error *err)
{
	auto_rows sqlite3_stmt *rows =
		store_query("SELECT stored FROM sandboxes ORDER BY rowid", NULL);

	while (store_next(rows))
		if (load_one(rows, err) < 0)
			return -1;
	if (!rows || sqlite3_reset(rows) != SQLITE_OK)
		return fail(err, ERR_UNAVAILABLE, "cannot read the daemon's database");
	return 0;
}

/*
 * The launcher holds it and the database does not: the power failed as it was created, or the
 * database was lost. Its variables are unknown, so it cannot run, but its files can be collected.
 */
static int rescue(char *id, struct error *err)
{
	auto_instance struct instance *instance = instance_new();
	struct keeping_tries tries = { 0 };

	if (!instance)
		return no_memory(err);
	while (sandbox_launch(&instance->sandbox, "", KEEPER_REQUEST(RECALL, recall, id), NULL,
			      NULL, err) < 0) {
		sandbox_done(&instance->sandbox);
		if (!keeping_try_again(&tries, err))
			return err->code == ERR_NOT_FOUND ? 0 : -1;
	}
	if (create_settings(instance, &(Create)CREATE__INIT, err) < 0)
		return -1;
	keeping_disconnect(instance);
	instance->view->expires_ns = clock_ns(CLOCK_REALTIME);
	instance->stored->acknowledged = instance->unsure = true;
	log_event(LOG_WARNING, "rescue",
		  LOG_FIELDS("sandbox", id, "tenant", instance->view->tenant),
		  "sandbox %s is not in the database; it has expired, and its files are kept", id);
	return instance_save(instance, err) < 0 ? -1 : registry_add(instance, err);
}

static int rescue_all(struct error *err)
{
	auto_survey struct survey *survey = survey_take(err);
	auto_closedir DIR *dir = survey ? fs_list(survey->records) : NULL;
	struct dirent *entry;

	if (!dir)
		return survey ? fail(err, ERR_UNAVAILABLE, "cannot list the sandboxes: %m") : -1;
	while ((entry = fs_next(dir)))
		if (!registry_by_id(entry->d_name) && rescue(entry->d_name, err) < 0)
			log_sandbox_trouble(entry->d_name, "", err);
	return 0;
}

static bool all_sure(void)
{
	const struct instance *instance;

	TAILQ_FOREACH(instance, &registry, link)
		if (instance->unsure)
			return false;
	return true;
}

static void log_adoption(void)
{
	const struct instance *instance;
	size_t count = 0, running = 0;

	TAILQ_FOREACH(instance, &registry, link) {
		count += instance->stored->acknowledged;
		running += instance->stored->acknowledged && instance->view->state == RUNNING;
	}
	log_event(LOG_INFO, "adopt", NULL, "sandboxes taken over: %zu, of which %zu running%s",
		  count, running, all_sure() ? "" : "; some keepers have yet to answer");
}

int adopt_all(struct error *err)
{
	int64_t deadline = deadline_in(ADOPTION_MS);

	if (audit_recover(err) < 0 || load_all(err) < 0 || rescue_all(err) < 0 ||
	    tokens_start(err) < 0)
		return -1;
	while (!all_sure() && deadline_left_ms(deadline) > 0)
		fiber_sleep(2);
	log_adoption();
	return 0;
}
