/*
 * cubby-files: the only program that reads or writes archives and a sandbox's files. It is given
 * its folders, confines itself to them, and then serves requests until its channel closes.
 *
 *   workspace     started by the launcher, under a sandbox's ids
 *   source        started by the CLI, as its caller, to pack a folder for the workspace
 *   destination   likewise, to merge the workspace into a folder
 *   copy          started by the launcher, as a sandbox's root, for one snapshot or fork
 */
#include "supervisor/files/charset.h"
#include "supervisor/files/confine.h"
#include "supervisor/files/copy.h"
#include "supervisor/files/digest.h"
#include "supervisor/files/landing.h"
#include "supervisor/files/merge.h"
#include "supervisor/files/service.h"
#include "supervisor/files/stage.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#define MAX_SETUP (2 * MIB)
#define PATIENCE_MS (5 * 60 * 1000)

static const struct role {
	const char *name;
	bool on_host;
	int (*confine)(const struct frame_fds *folders, struct error *err);
} roles[] = {
	[FILES_WORKSPACE] = { "workspace", false, confine_to_workspace },
	[FILES_SOURCE] = { "source", true, confine_to_source },
	[FILES_DESTINATION] = { "destination", true, confine_to_destination },
	[FILES_COPY] = { "copy", false, confine_to_copy },
};

static void on_stop(int number)
{
	merge_remove_partial();
	_exit(128 + number);
}

/*
 * The CLI decides what a user's signal means for a transfer. SIGUSR1 is its word to stop, and also
 * tells of its death. If it has died already, the first read or report finds the channel closed.
 */
static int prepare_signals(const struct role *role)
{
	static const int ignored[] = { SIGPIPE, SIGXFSZ, SIGINT, SIGTERM, SIGHUP };
	const struct sigaction stop = { .sa_handler = on_stop };

	for (size_t i = 0; i < ARRAY_LEN(ignored); i++)
		if (signal(ignored[i], SIG_IGN) == SIG_ERR)
			return -1;
	if (!role->on_host)
		return 0;
	return sigaction(SIGUSR1, &stop, NULL) < 0 ? -1 : prctl(PR_SET_PDEATHSIG, SIGUSR1, 0, 0, 0);
}

static int start(const struct role *role, struct error *err)
{
	(void)umask(0);
	if (close_range(CHANNEL_FD + 1, ~0U, 0) < 0 || prepare_signals(role) < 0)
		return fail(err, ERR_INTERNAL, "cannot start cubby-files: %m");
	return 0;
}

static int copy(const struct job *job, struct error *err)
{
	const struct role *role = &roles[FILES_COPY];
	auto_message FilesCopy *request = NULL;
	auto_fds struct frame_fds fds = { 0 };

	if (start(role, err) < 0)
		return -1;
	request = frame_receive(CHANNEL_FD, &files_copy__descriptor, MAX_SETUP, &fds, NO_DEADLINE);
	if (!request || fds.count == 0)
		return fail(err, ERR_INTERNAL, "cubby-files was given no folder");
	return role->confine(&fds, err) < 0 ? -1 : copy_folders(job, request, &fds, err);
}

/* The setup and its descriptors are kept for as long as the process lives. */
static int set_up(struct files_service *service, struct error *err)
{
	const struct role *role = &roles[service->role];
	struct frame_fds fds = { 0 };
	const FilesSetup *setup;

	/* zlib's tables are made and freed for each file of a zip, and must not be unmapped each
	 * time. */
	(void)mallopt(M_TRIM_THRESHOLD, MIB);
	if (start(role, err) < 0 || charset_load(err) < 0)
		return -1;
	setup = frame_receive(CHANNEL_FD, &files_setup__descriptor, MAX_SETUP, &fds, NO_DEADLINE);
	service->setup = setup;
	if (!setup)
		return fail(err, ERR_INTERNAL, "cubby-files was given no folder");
	if (setup->lasting)
		file_digest_prepare();
	if (roots_load(&service->roots, setup, &fds, err) < 0 || role->confine(&fds, err) < 0)
		return -1;
	if (setup->max_import > 0)
		landing_recover(&service->roots);
	return stage_prepare(err);
}

int main(int argc, char **argv)
{
	static struct files_service service = { .patience_ms = PATIENCE_MS };
	struct job job = { .channel = CHANNEL_FD };
	struct error err;

	while (argc == 2 && service.role < ARRAY_LEN(roles) &&
	       !streq(argv[1], roles[service.role].name))
		service.role++;
	if (argc != 2 || service.role == ARRAY_LEN(roles)) {
		(void)fputs("cubby-files is started by Cubby itself; see `cubby --help`\n", stderr);
		return 2;
	}
	if (service.role == FILES_COPY && copy(&job, &err) == 0)
		return job_finish(&job, NULL) < 0 ? 2 : 0;
	if (service.role == FILES_COPY || set_up(&service, &err) < 0)
		return job_finish(&job, &err) < 0 ? 2 : 1;
	if (!files_serve(&service, CHANNEL_FD))
		_exit(0); /* Libraries must not be torn down under a thread that still runs. */
	return 0;
}
