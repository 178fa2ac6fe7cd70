/* `cubby run`: check all that can be checked, make a sandbox, import, run, export, and end it. */
#include "policy/units.h"
#include "supervisor/cli/calls/templates.h"
#include "supervisor/cli/relay.h"
#include "supervisor/cli/report.h"
#include "supervisor/cli/request.h"
#include "supervisor/cli/workspace.h"
#include "supervisor/sandbox/variables.h"

#define DEFAULT_TEMPLATE "default"

struct job {
	const struct arguments *arguments;
	struct request request;
	Answer *own_template;
	struct source *source;
	struct destination *destination;
	int report;
	struct signals signals;
	struct sandbox sandbox;
	struct terminal terminal;
	struct variables variables;
	Exec exec;
	struct init_command run;
};

static void job_done(struct job *job)
{
	const Reply *farewell = job->sandbox.farewell;

	if (farewell)
		report_refusals(farewell->refusals, farewell->n_refusals);
	init_command_done(&job->run);
	variables_done(&job->variables);
	sandbox_done(&job->sandbox);
	close_owned(&job->report);
	destination_free(job->destination);
	source_free(job->source);
	frame_message_free(&job->own_template);
	request_done(&job->request);
}

/* The launcher knows only the admin's templates. */
static void choose_template(struct job *job)
{
	Create *create = &job->request.create;

	if (!*create->template_ && !*create->spec)
		create->template_ = DEFAULT_TEMPLATE;
	if (!*create->template_ || streq(create->template_, DEFAULT_TEMPLATE))
		return;
	job->own_template = cli_find_own_template(job->arguments, create->template_);
	if (job->own_template) {
		create->own = job->own_template->templates[0]->template_;
		create->template_ = "";
	}
}

/* All that needs no sandbox. */
static int prepare(struct job *job, struct error *err)
{
	const struct arguments *arguments = job->arguments;
	const char *in = arguments_value(arguments, OPTION_IN, NULL);
	const char *out = arguments_value(arguments, OPTION_OUT, NULL);

	job->exec.argv = arguments->operands.list;
	job->exec.n_argv = arguments->operands.count;
	job->exec.timeout_ms = arguments->numbers[OPTION_TIMEOUT];
	if (request_prepare(&job->request, arguments, err) < 0 ||
	    (in && source_open(in, &job->source, err) < 0) ||
	    (out && destination_open(out, &job->destination, err) < 0) ||
	    report_open(arguments, &job->report, err) < 0)
		return -1;
	choose_template(job);
	terminal_plan(&job->terminal, &job->exec);
	return 0;
}

/* All that depends on what the policy says. */
static int check_against_spec(struct job *job, struct error *err)
{
	const SandboxInfo *info = job->sandbox.info;
	const struct words *given = &job->request.variables;
	if (exec_check_timeout(&job->exec, info->spec, err) < 0)
		return -1;
	if (info->workspace_covered && (job->source || job->destination))
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"a folder is mounted over %s, so --in and --out would not reach the files "
			"that the command sees; mount it elsewhere, or leave them out",
			info->environment->workdir);
	if (variables_build(&job->variables, info, given->list, given->count,
			    job->terminal.fd >= 0 ? getenv("TERM") : NULL, err) < 0)
		return -1;
	job->exec.variables = job->variables.list;
	job->exec.n_variables = job->variables.count;
	return 0;
}

/* On failure the sandbox has been finished, with its workspace kept if that could be done. */
static int save_results(struct job *job, struct error *err)
{
	const SandboxInfo *info = job->sandbox.info;
	const char *tenant = arguments_value(job->arguments, OPTION_TENANT, NULL);
	char retention[UNITS_TEXT];
	struct error unkept;

	/* Whoever stops a job wants its results all the more, so no signal stops this. */
	if (workspace_export(&job->sandbox, job->destination, job->arguments, -1, err) == 0)
		return 0;
	if (sandbox_finish(&job->sandbox, true, &unkept) < 0)
		return fail(err, err->code, "%.500s; and %s", err->message, unkept.message);
	return fail(
		err, err->code,
		"%.700s. The workspace is kept for %s: collect it with `cubby export %s DEST%s%s`",
		err->message, units_format_duration(info->spec->retention_ms, retention), info->id,
		tenant ? " --tenant " : "", tenant ? tenant : "");
}

/* Returns 0 once the command has started, 128+N if signal N came first, or -1. */
static int start_command(struct job *job, struct error *err)
{
	int result = check_against_spec(job, err), number;

	if (result == 0 && job->source)
		result = workspace_import(&job->sandbox, job->source, job->arguments,
					  job->signals.stopping, err);
	number = signals_next(job->signals.stopping);
	if (number)
		return 128 + number;
	return result < 0 ? -1 : init_command_start(&job->run, &job->sandbox, &job->exec, err);
}

int cli_run(const struct arguments *arguments, struct error *err)
{
	__attribute__((cleanup(job_done))) struct job job = {
		.arguments = arguments,
		.report = -1,
		.sandbox = SANDBOX_NONE,
		.exec = EXEC__INIT,
		.run = { COMMAND_NONE },
	};
	struct error later;
	int status;

	if (prepare(&job, err) < 0 || signals_watch(&job.signals, err) < 0 ||
	    sandbox_create(&job.sandbox, arguments_value(arguments, OPTION_TENANT, ""),
			   &job.request.create, &job.request.folders, err) < 0)
		return -1;
	status = start_command(&job, err);
	if (status == 0) {
		status = relay_run(&job.run.command, &job.exec, &job.terminal, &job.signals,
				   job.report, err);
		if (job.destination && save_results(&job, &later) < 0) {
			if (status < 0)
				cli_complain(err);
			*err = later;
			return -1;
		}
	}
	/* If the keeper has gone, so has the sandbox, and the status still stands. */
	(void)!sandbox_finish(&job.sandbox, false, &later);
	return status;
}
