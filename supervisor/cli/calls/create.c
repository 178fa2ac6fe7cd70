/* `cubby create` and `cubby attach`, which both say what a sandbox is to be made from. */
#include "supervisor/cli/calls/sandboxes.h"
#include "supervisor/cli/progress.h"
#include "supervisor/cli/request.h"
#include "supervisor/cli/workspace.h"

#include <stdio.h>

struct job {
	struct request request;
	struct sandbox lender; /* The launcher, whose reply describes the lent folders. */
	struct source *source;
	int grant;
	int pipe[2]; /* For a folder. Both ends stay open here, so the first failure is the cause.
		      */
	CreateCall create;
	struct remote remote;
};

#define JOB_INIT                                                         \
	{                                                                \
		.lender = SANDBOX_NONE, .grant = -1, .pipe = { -1, -1 }, \
		.create = CREATE_CALL__INIT, .remote = REMOTE_INIT       \
	}

static void job_done(struct job *job)
{
	remote_done(&job->remote);
	close_owned(&job->pipe[0]);
	close_owned(&job->pipe[1]);
	close_owned(&job->grant);
	source_free(job->source);
	sandbox_done(&job->lender);
	request_done(&job->request);
}

/* Only a folder's owner can lend it, so the launcher must hear that from this process. */
static int lend_folders(struct job *job, const struct arguments *arguments, struct error *err)
{
	job->grant = sandbox_lend(&job->lender, arguments_value(arguments, OPTION_TENANT, ""),
				  job->request.loan_list, &job->request.folders, err);
	if (job->grant < 0)
		return -1;
	job->create.loans = job->lender.reply->loans;
	job->create.n_loans = job->lender.reply->n_loans;
	return 0;
}

static int open_source(struct job *job, const struct arguments *arguments, struct error *err)
{
	if (source_open(arguments_value(arguments, OPTION_IN, NULL), &job->source, err) < 0)
		return -1;
	job->create.import = true;
	progress_begin("Importing");
	if (source_archive(job->source) < 0)
		return transfer_make_pipe(job->pipe, err);
	job->create.excludes = arguments->options[OPTION_EXCLUDE].list;
	job->create.n_excludes = arguments->options[OPTION_EXCLUDE].count;
	return 0;
}

static int start_call(struct job *job, const struct arguments *arguments,
		      Call__OperationCase operation, struct error *err)
{
	Call call = remote_call(arguments, operation);
	const Create *wanted = &job->request.create;
	int result = request_prepare(&job->request, arguments, err);
	struct frame_fds fds = { 0 };

	if (result < 0)
		return result;
	if ((arguments_has(arguments, OPTION_IN) && open_source(job, arguments, err) < 0) ||
	    (wanted->n_loans > 0 && lend_folders(job, arguments, err) < 0))
		return -1;
	job->create.template_ = wanted->template_;
	job->create.spec = wanted->spec;
	job->create.environment = wanted->environment;
	job->create.skills = wanted->skills;
	job->create.n_skills = wanted->n_skills;
	job->create.workspaces = wanted->workspaces;
	job->create.n_workspaces = wanted->n_workspaces;
	job->create.snapshot = wanted->snapshot;
	job->create.variables = job->request.variables.list;
	job->create.n_variables = job->request.variables.count;
	job->create.shared = arguments_value(arguments, OPTION_SHARED, "");
	call.create = &job->create;
	call.descriptors = job->source != NULL;
	if (job->grant >= 0)
		fds.fd[fds.count++] = job->grant;
	if (job->source)
		fds.fd[fds.count++] =
			job->pipe[0] >= 0 ? job->pipe[0] : source_archive(job->source);
	return remote_start(&job->remote, &call, &fds, err);
}

/* cubbyd may answer without reading it all: to refuse, or because the sandbox exists already. */
static int hear_daemon(void *context, struct error *err)
{
	struct remote *remote = context;

	if (remote_next(remote, err) < 0)
		return -1;
	return remote_ended(remote) ? fail(err, ERR_INTERNAL, "the folder is not needed") : 0;
}

static int send_source(struct job *job, const struct arguments *arguments, struct error *err)
{
	struct remote *remote = &job->remote;
	struct transfer transfer = workspace_transfer(arguments, -1, remote->socket);

	transfer.stream = job->pipe[1];
	transfer.interrupted = hear_daemon;
	transfer.context = remote;
	transfer.progress = NULL; /* cubbyd tells of it. */
	/* A merge spares what changed since the sandbox was made, which the first answer follows.
	 */
	if (job->pipe[1] >= 0 &&
	    (hear_daemon(remote, err) < 0 || source_import(job->source, &transfer, err) < 0)) {
		if (!remote_ended(remote))
			return -1;
		return remote->answer->failure ? failure_to_error(remote->answer->failure, err) : 0;
	}
	close_owned(&job->pipe[1]);
	remote_send_end(remote);
	return 0;
}

int cli_create(const struct arguments *arguments, struct error *err)
{
	__attribute__((cleanup(job_done))) struct job job = JOB_INIT;
	int result = start_call(&job, arguments, CALL__OPERATION_CREATE, err);

	if (result < 0)
		return result;
	if ((job.source && send_source(&job, arguments, err) < 0) ||
	    remote_finish(&job.remote, err) < 0)
		return -1;
	if (!job.remote.answer->sandbox)
		return remote_malformed(err);
	(void)puts(job.remote.answer->sandbox->id);
	return 0;
}

int cli_attach(const struct arguments *arguments, struct error *err)
{
	__attribute__((cleanup(job_done))) struct job job = JOB_INIT;
	int result;

	if (!arguments_has(arguments, OPTION_AGENT))
		return misuse(err, "say which agent, with --agent KEY");
	result = start_call(&job, arguments, CALL__OPERATION_ATTACH, err);
	return result < 0 ? result : cli_finish_change(&job.remote, arguments, err);
}
