/* `cubby create` and `cubby attach`, which both say what a sandbox is to be made from. */
#include "supervisor/cli/calls/create.h"

#include "supervisor/cli/calls/approvals.h"
#include "supervisor/cli/calls/sandboxes.h"
#include "supervisor/cli/progress.h"
#include "supervisor/cli/workspace.h"

#include <stdio.h>

struct job {
	struct dialogue *remote;
	const struct arguments *arguments;
	struct request *request;
	struct source *source;
	struct sandbox lender; /* The launcher, whose reply describes the lent folders. */
	int grant;
	int pipe[2]; /* For a folder. Both stay open here, so the first failure is the cause. */
	CreateCall create;
	CreateCall__LabelsEntry *labels;
};

#define JOB_REST \
	.lender = SANDBOX_NONE, .grant = -1, .pipe = { -1, -1 }, .create = CREATE_CALL__INIT

static void job_done(struct job *job)
{
	close_owned(&job->pipe[0]);
	close_owned(&job->pipe[1]);
	close_owned(&job->grant);
	sandbox_done(&job->lender);
	free(job->create.labels);
	free(job->labels);
}

/* Only a folder's owner can lend it, so the launcher must hear that from this process. */
static int lend_folders(struct job *job, struct error *err)
{
	job->grant = sandbox_lend(&job->lender, arguments_value(job->arguments, OPTION_TENANT, ""),
				  job->request->loan_list, &job->request->folders, err);
	if (job->grant < 0)
		return -1;
	job->create.loans = job->lender.reply->loans;
	job->create.n_loans = job->lender.reply->n_loans;
	return 0;
}

static int plan_import(struct job *job, struct error *err)
{
	const char *url = source_url(job->source);

	job->create.import = !url;
	job->create.url = (char *)(url ? url : "");
	progress_begin("Importing");
	if (!url && source_archive(job->source) < 0)
		return transfer_make_pipe(job->pipe, err);
	job->create.excludes = job->arguments->options[OPTION_EXCLUDE].list;
	job->create.n_excludes = job->arguments->options[OPTION_EXCLUDE].count;
	return 0;
}

static int take_labels(struct job *job, struct error *err)
{
	const struct words *given = &job->arguments->options[OPTION_LABEL];

	job->labels = calloc(given->count + 1, sizeof *job->labels);
	job->create.labels = calloc(given->count + 1, sizeof *job->create.labels);
	if (!job->labels || !job->create.labels)
		return fail(err, ERR_UNAVAILABLE, "out of memory");
	for (size_t i = 0; i < given->count; i++) {
		CreateCall__LabelsEntry *label = &job->labels[i];

		create_call__labels_entry__init(label);
		label->value = given->list[i];
		label->key = strsep(&label->value, "=");
		if (!label->value)
			return fail(err, ERR_INVALID_ARGUMENT, "--label %s: write KEY=VALUE",
				    label->key);
		job->create.labels[job->create.n_labels++] = label;
	}
	return 0;
}

static int start_call(struct job *job, Call__OperationCase operation, struct error *err)
{
	Call call = remote_call(job->arguments, operation);
	const Create *wanted = &job->request->create;
	struct frame_fds fds = { 0 };

	if (take_labels(job, err) < 0 || (job->source && plan_import(job, err) < 0) ||
	    (wanted->n_loans > 0 && lend_folders(job, err) < 0))
		return -1;
	job->create.template_ = arguments_value(job->arguments, OPTION_TEMPLATE, "");
	job->create.spec = wanted->spec;
	job->create.environment = wanted->environment;
	job->create.skills = wanted->skills;
	job->create.n_skills = wanted->n_skills;
	job->create.workspaces = wanted->workspaces;
	job->create.n_workspaces = wanted->n_workspaces;
	job->create.snapshot = wanted->snapshot;
	job->create.variables = job->request->variables.list;
	job->create.n_variables = job->request->variables.count;
	job->create.shared = arguments_value(job->arguments, OPTION_SHARED, "");
	if (operation == CALL__OPERATION_CREATE)
		call.sandbox = "";
	call.create = &job->create;
	call.descriptors = job->create.import;
	if (job->grant >= 0)
		fds.fd[fds.count++] = job->grant;
	if (job->create.import)
		fds.fd[fds.count++] =
			job->pipe[0] >= 0 ? job->pipe[0] : source_archive(job->source);
	return dialogue_start(job->remote, &call, &fds, err);
}

/* cubbyd may answer without reading it all: to refuse, or because the sandbox exists already. */
static int hear_daemon(void *context, struct error *err)
{
	struct dialogue *remote = context;

	if (cli_await_approval(remote, err) < 0)
		return -1;
	return dialogue_ended(remote) ? fail(err, ERR_INTERNAL, "the folder is not needed") : 0;
}

static int send_source(struct job *job, struct error *err)
{
	struct dialogue *remote = job->remote;
	struct transfer transfer = workspace_transfer(job->arguments, -1, remote->socket);

	transfer.stream = job->pipe[1];
	transfer.interrupted = hear_daemon;
	transfer.context = remote;
	transfer.progress = NULL; /* cubbyd tells of it. */
	/* A merge spares what changed since the sandbox was made, which the first answer follows.
	 */
	if (job->pipe[1] >= 0 &&
	    (hear_daemon(remote, err) < 0 || source_import(job->source, &transfer, err) < 0)) {
		if (!dialogue_ended(remote))
			return -1;
		return remote->answer->failure ? failure_to_error(remote->answer->failure, err) : 0;
	}
	close_owned(&job->pipe[1]);
	dialogue_send_end(remote);
	return 0;
}

int cli_create_sandbox(struct dialogue *remote, const struct arguments *arguments,
		       struct request *request, struct source *source, bool transient,
		       struct error *err)
{
	__attribute__((cleanup(job_done))) struct job job = { remote, arguments, request, source,
							      JOB_REST };

	job.create.transient = transient;
	if (start_call(&job, CALL__OPERATION_CREATE, err) < 0 ||
	    (job.create.import && send_source(&job, err) < 0) || dialogue_finish(remote, err) < 0)
		return -1;
	return remote->answer->sandbox ? 0 : dialogue_malformed(err);
}

int cli_create(const struct arguments *arguments, struct error *err)
{
	const char *in = arguments_value(arguments, OPTION_IN, NULL);
	auto_request struct request request = { 0 };
	auto_source struct source *source = NULL;
	auto_dialogue struct dialogue remote = REMOTE_INIT;
	int result = request_prepare(&request, arguments, err);

	if (result < 0)
		return result;
	if ((in && source_open(in, &source, err) < 0) ||
	    cli_create_sandbox(&remote, arguments, &request, source, false, err) < 0)
		return -1;
	(void)puts(remote.answer->sandbox->id);
	return 0;
}

int cli_attach(const struct arguments *arguments, struct error *err)
{
	auto_request struct request request = { 0 };
	auto_dialogue struct dialogue remote = REMOTE_INIT;
	__attribute__((cleanup(job_done))) struct job job = { &remote, arguments, &request,
							      JOB_REST };
	int result;

	if (!arguments_has(arguments, OPTION_AGENT))
		return misuse(err, "say which agent, with --agent KEY");
	result = request_prepare(&request, arguments, err);
	if (result == 0)
		result = start_call(&job, CALL__OPERATION_ATTACH, err);
	return result < 0 ? result : cli_finish_change(&remote, arguments, err);
}
