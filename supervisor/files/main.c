/*
 * cubby-files: the only program that reads or writes archives. It is given one folder, confines
 * itself to it, and then serves requests until its channel closes.
 *
 *   workspace     started by the launcher, under a sandbox's ids
 *   source        started by the CLI, as its caller, to pack a folder for the workspace
 *   destination   likewise, to merge the workspace into a folder
 */
#include "proto/frame.h"
#include "supervisor/files/charset.h"
#include "supervisor/files/confine.h"
#include "supervisor/files/merge.h"
#include "supervisor/files/pack.h"
#include "supervisor/files/unpack.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#define MAX_REQUEST MIB

struct service {
	const struct role *role;
	int folder;
	uint64_t max_import, max_export;
};

#define PACK FILES_REQUEST__OPERATION_PACK
#define UNPACK FILES_REQUEST__OPERATION_UNPACK
#define MERGE FILES_REQUEST__OPERATION_MERGE

/* Each role serves at most one operation of an import, and one of an export. */
static const struct role {
	const char *name;
	bool on_host;
	int (*confine)(int folder, struct error *err);
	FilesRequest__OperationCase import, export;
} roles[] = {
	{ "workspace", false, confine_to_workspace, .import = UNPACK, .export = PACK },
	{ "source", true, confine_to_source, .import = PACK },
	{ "destination", true, confine_to_destination, .export = MERGE },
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

static int set_up(struct service *service, struct error *err)
{
	auto_fds struct frame_fds fds = { 0 };
	auto_message FilesSetup *setup = NULL;

	(void)umask(0);
	/* zlib's tables are made and freed for each file of a zip, and must not be unmapped each
	 * time. */
	(void)mallopt(M_TRIM_THRESHOLD, MIB);
	if (close_range(CHANNEL_FD + 1, ~0U, 0) < 0 || prepare_signals(service->role) < 0)
		return fail(err, ERR_INTERNAL, "cannot start cubby-files: %m");
	if (charset_load(err) < 0)
		return -1;
	setup = frame_receive(CHANNEL_FD, &files_setup__descriptor, KIB, &fds, NO_DEADLINE);
	if (!setup || fds.count != 1)
		return fail(err, ERR_INTERNAL, "cubby-files was given no folder");
	service->folder = take_fd(&fds.fd[0]);
	service->max_import = setup->max_import;
	service->max_export = setup->max_export;
	return service->role->confine(service->folder, err);
}

static int perform(const struct service *service, struct job *job, const FilesRequest *request,
		   const struct frame_fds *fds, struct error *err)
{
	FilesRequest__OperationCase operation = request->operation_case;
	bool importing = operation == service->role->import;

	if (!operation || (!importing && operation != service->role->export) || fds->count == 0)
		return fail(err, ERR_INVALID_ARGUMENT, "cubby-files cannot serve this request");
	job->excludes = request->excludes;
	job->n_excludes = request->n_excludes;
	job->max_size = importing ? service->max_import : service->max_export;
	job->too_large = importing ? ERR_IMPORT_TOO_LARGE : ERR_EXPORT_TOO_LARGE;
	if (operation == PACK)
		return pack_folder(job, service->folder, request->pack, fds->fd[0], err);
	if (operation == UNPACK)
		return unpack_archive(job, service->folder, fds->fd[0], err);
	return merge_stream(job, service->folder, fds->fd[0], fds->count > 1 ? fds->fd[1] : -1,
			    request->merge->since_ns, err);
}

/* Returns false once the channel is of no more use. */
static bool serve(const struct service *service)
{
	auto_fds struct frame_fds fds = { 0 };
	auto_message FilesRequest *request = frame_receive(CHANNEL_FD, &files_request__descriptor,
							   MAX_REQUEST, &fds, NO_DEADLINE);
	struct job job = { .channel = CHANNEL_FD };
	struct error err;
	int result;

	if (!request)
		return false;
	result = perform(service, &job, request, &fds, &err);
	/* A network filesystem may report a failed write only now, and only to us. */
	while (fds.count > 0)
		if (close(fds.fd[--fds.count]) < 0 && result == 0)
			result = fail(&err, ERR_UNAVAILABLE, "cannot write the archive: %m");
	return job_finish(&job, result < 0 ? &err : NULL) == 0;
}

int main(int argc, char **argv)
{
	struct service service = { 0 };
	struct error err;

	for (size_t i = 0; argc == 2 && i < ARRAY_LEN(roles); i++)
		if (streq(argv[1], roles[i].name))
			service.role = &roles[i];
	if (!service.role) {
		(void)fputs("cubby-files is started by Cubby itself; see `cubby --help`\n", stderr);
		return 2;
	}
	if (set_up(&service, &err) < 0)
		return job_finish(&(struct job){ .channel = CHANNEL_FD }, &err) < 0 ? 2 : 1;
	while (serve(&service))
		continue;
	return 0;
}
