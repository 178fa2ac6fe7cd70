/* `cubby export` and `cubby destroy`: for cubbyd's sandboxes, and workspaces that `run` kept. */
#include "supervisor/cli/collect.h"

#include "supervisor/cli/calls/remote.h"
#include "supervisor/cli/progress.h"
#include "supervisor/cli/signals.h"
#include "supervisor/cli/workspace.h"
#include "supervisor/sandbox/stored.h"

#include <fcntl.h>

struct job {
	const struct arguments *arguments;
	char *sandbox;
	const char *path; /* NULL, like the next, to destroy with no export. */
	struct destination *destination;
	bool destroying, no_daemon;
	int64_t opened_ns; /* Only for what is stored: a merge spares what changes after this. */
	struct signals signals;
	struct dialogue remote;
};

static void job_done(struct job *job)
{
	dialogue_done(&job->remote);
}

/* The other copy is about to go. One call covers a folder, and an archive of what was skipped. */
static int make_durable(const struct job *job, struct error *err)
{
	auto_close int fd = -1;

	if (!job->destroying)
		return 0;
	fd = open(job->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0 || syncfs(fd) < 0)
		return fail(err, ERR_UNAVAILABLE,
			    "cannot flush %s to disk: %m; the workspace stays", job->path);
	return 0;
}

/* An export may name a snapshot too. */
static int open_kept(const struct job *job, struct sandbox *sandbox, struct error *err)
{
	const char *tenant = arguments_value(job->arguments, OPTION_TENANT, "");
	struct error other;

	if (sandbox_reopen(sandbox, tenant, job->sandbox, err) == 0)
		return 0;
	if (job->destroying || err->code != ERR_NOT_FOUND)
		return -1;
	sandbox_done(sandbox);
	if (sandbox_ask_stored(sandbox, tenant, REQUEST__OPERATION_OPEN_STORED,
			       STORED_KIND__SNAPSHOT, job->sandbox, &other) == 0)
		return 0;
	if (other.code != ERR_NOT_FOUND)
		*err = other;
	return -1;
}

static int collect_kept(const struct job *job, struct error *err)
{
	auto_sandbox struct sandbox sandbox = SANDBOX_NONE;
	struct error later;

	if (open_kept(job, &sandbox, err) < 0)
		return -1;
	if (job->path && (workspace_export(&sandbox, job->destination, job->arguments,
					   job->signals.stopping, err) < 0 ||
			  make_durable(job, err) < 0)) {
		(void)!sandbox_finish(&sandbox, true, &later); /* It stays whatever happens here. */
		return -1;
	}
	return sandbox_finish(&sandbox, !job->destroying, err);
}

static int store_archive(struct job *job, struct error *err)
{
	struct transfer transfer = workspace_transfer(job->arguments, -1, job->signals.stopping);
	struct dialogue *remote = &job->remote;

	if (dialogue_await_descriptor(remote, err) < 0)
		return -1;
	if (remote->fds.count != 1 || (!remote->answer->sandbox && !job->opened_ns))
		return dialogue_malformed(err);
	transfer.stream = remote->fds.fd[0];
	if (destination_export(job->destination, NULL,
			       job->opened_ns ? job->opened_ns
					      : remote->answer->sandbox->created_ns,
			       &transfer, err) < 0 ||
	    make_durable(job, err) < 0)
		return -1;
	if (remote->answer->stored)
		dialogue_send_end(remote);
	return 0;
}

static ExportCall begin_export(const struct job *job)
{
	ExportCall export = EXPORT_CALL__INIT;

	export.format = destination_format(job->destination);
	export.path = arguments_value(job->arguments, OPTION_PATH, "");
	export.excludes = job->arguments->options[OPTION_EXCLUDE].list;
	export.n_excludes = job->arguments->options[OPTION_EXCLUDE].count;
	progress_begin("Exporting");
	return export;
}

static int converse(struct job *job, const Call *call, struct error *err)
{
	job->remote.cancel.fd = job->signals.stopping;
	if (dialogue_start(&job->remote, call, NULL, err) < 0)
		job->no_daemon = job->remote.gone;
	else if (!job->path || store_archive(job, err) == 0)
		return dialogue_finish(&job->remote, err);
	return -1;
}

static int collect_lasting(struct job *job, struct error *err)
{
	Call call = remote_call(job->arguments,
				job->destroying ? CALL__OPERATION_DESTROY : CALL__OPERATION_EXPORT);
	ExportCall export = EXPORT_CALL__INIT;
	DestroyCall destroy = DESTROY_CALL__INIT;

	call.sandbox = job->sandbox;
	if (job->path) {
		export = begin_export(job);
		destroy.export = &export;
		call.descriptors = true;
	}
	if (job->destroying)
		call.destroy = &destroy;
	else
		call.export = &export;
	return converse(job, &call, err);
}

int collect_stored(const struct arguments *arguments, StoredKind kind,
		   struct destination *destination, int cancel, struct error *err)
{
	__attribute__((cleanup(job_done))) struct job job = {
		arguments,
		.path = arguments->operands.list[1],
		.destination = destination,
		.opened_ns = clock_ns(CLOCK_REALTIME),
		.signals = { .stopping = cancel },
		.remote = REMOTE_INIT,
	};
	Call call = remote_tenant_call(arguments, CALL__OPERATION_EXPORT_STORED);
	ExportStoredCall wanted = EXPORT_STORED_CALL__INIT;
	ExportCall export = begin_export(&job);
	StoredName name = STORED_NAME__INIT;

	name.kind = kind;
	name.id = arguments->operands.list[0];
	wanted.name = &name;
	wanted.export = &export;
	call.export_stored = &wanted;
	call.descriptors = true;
	return converse(&job, &call, err);
}

int collect_results(const struct arguments *arguments, char *sandbox,
		    struct destination *destination, struct error *err)
{
	__attribute__((cleanup(job_done))) struct job job = {
		arguments,
		sandbox,
		arguments_value(arguments, OPTION_OUT, NULL),
		destination,
		.destroying = true,
		.signals = { -1, -1 },
		.remote = REMOTE_INIT,
	};

	return collect_lasting(&job, err);
}

static int collect(const struct arguments *arguments, const char *path, bool destroying,
		   struct error *err)
{
	auto_destination struct destination *destination = NULL;
	__attribute__((cleanup(job_done))) struct job job = {
		arguments,
		arguments->operands.list[0],
		path,
		.destroying = destroying,
		.remote = REMOTE_INIT,
	};
	struct error kept;

	if ((path && destination_open(path, &destination, err) < 0) ||
	    signals_watch(&job.signals, err) < 0)
		return -1;
	job.destination = destination;
	if (collect_lasting(&job, err) == 0)
		return 0;
	if (remote_token() || (!job.no_daemon && err->code != ERR_NOT_FOUND))
		return -1;
	if (collect_kept(&job, &kept) == 0)
		return 0;
	if (kept.code != ERR_NOT_FOUND)
		*err = kept;
	else if (job.no_daemon)
		error_set(err, ERR_NOT_FOUND, "%s. If it is a long-lived sandbox: %s", kept.message,
			  err->message);
	return -1;
}

int cli_export(const struct arguments *arguments, struct error *err)
{
	return collect(arguments, arguments->operands.list[1], false, err);
}

int cli_destroy(const struct arguments *arguments, struct error *err)
{
	const char *out = arguments_value(arguments, OPTION_OUT, NULL);

	if (!out &&
	    (arguments_has(arguments, OPTION_PATH) || arguments_has(arguments, OPTION_EXCLUDE)))
		return misuse(err, "--path and --exclude need --out");
	return collect(arguments, out, true, err);
}
