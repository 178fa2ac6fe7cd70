/* `cubby run`: check all that can be checked, make a sandbox, import, run, export, and end it. */
#include "policy/tool_rules.h"
#include "policy/units.h"
#include "supervisor/cli/calls/create.h"
#include "supervisor/cli/calls/exec.h"
#include "supervisor/cli/calls/templates.h"
#include "supervisor/cli/collect.h"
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

static int refuse_covered(const Environment *environment, struct error *err)
{
	return fail(err, ERR_INVALID_ARGUMENT,
		    "a folder is mounted over %s, so --in and --out would not reach the files that "
		    "the command sees; mount it elsewhere, or leave them out",
		    environment->workdir);
}

/* All that depends on what the policy says. */
static int check_against_spec(struct job *job, struct error *err)
{
	const SandboxInfo *info = job->sandbox.info;
	const struct words *given = &job->request.variables;

	if (exec_check_timeout(&job->exec, info->spec, err) < 0)
		return -1;
	if (info->workspace_covered && (job->source || job->destination))
		return refuse_covered(info->environment, err);
	if (variables_build(&job->variables, info, given->list, given->count,
			    job->terminal.fd >= 0 ? getenv("TERM") : NULL, NULL, err) < 0)
		return -1;
	job->exec.variables = job->variables.list;
	job->exec.n_variables = job->variables.count;
	return 0;
}

/* Nobody can be asked here. Each path in --in and --out is the files worker's to judge. */
static int check_tool_rules(const struct job *job, struct error *err)
{
	const SandboxInfo *info = job->sandbox.info;
	const struct tool_rules *rules = TOOL_RULES_OF(info->template_);
	const struct words *given = &job->request.variables;
	const struct {
		const char *operation;
		bool wanted;
		struct ruling ruling;
	} steps[] = {
		{ "create", true,
		  tool_rules_judge_creation(rules, false, job->request.create.n_workspaces > 0) },
		{ "import", job->source, tool_rules_judge_path(rules, TOOL_WRITE_FILE, "") },
		{ "exec", true,
		  tool_rules_judge_exec(info->template_, &job->exec, given->list, given->count) },
		{ "export", job->destination, tool_rules_judge_path(rules, TOOL_READ_FILE, "") },
	};
	AuditRecord entry = AUDIT_RECORD__INIT;
	char hash[SHA256_TEXT];

	for (size_t i = 0; i < ARRAY_LEN(steps); i++) {
		if (!steps[i].wanted || steps[i].ruling.action == RULING_ALLOW)
			continue;
		if (steps[i].ruling.tool == TOOL_EXEC &&
		    exec_describe(&job->exec, info->spec, &entry, hash, err) < 0)
			return -1;
		entry.operation = (char *)steps[i].operation;
		entry.outcome = (char *)error_name(ERR_DENIED);
		tool_rules_cite(steps[i].ruling, &entry);
		(void)sandbox_note(&job->sandbox, &entry, err); /* It is refused either way. */
		return tool_rules_refuse(steps[i].ruling, NULL, err);
	}
	return 0;
}

/* Adds to a failed export what became of the workspace. `unkept` is NULL if it was kept. */
static int explain_unsaved(const struct job *job, const char *id, const Spec *spec,
			   const struct error *unkept, struct error *err)
{
	const char *tenant = arguments_value(job->arguments, OPTION_TENANT, NULL);
	char retention[UNITS_TEXT];

	if (unkept)
		return fail(err, err->code, "%.500s; and %s", err->message, unkept->message);
	return fail(
		err, err->code,
		"%.700s. The workspace is kept for %s: collect it with `cubby export %s DEST%s%s`",
		err->message, units_format_duration(spec->retention_ms, retention), id,
		tenant ? " --tenant " : "", tenant ? tenant : "");
}

/* On failure the sandbox has been finished, with its workspace kept if that could be done. */
static int save_results(struct job *job, struct error *err)
{
	const SandboxInfo *info = job->sandbox.info;
	struct error unkept;

	/* Whoever stops a job wants its results all the more, so no signal stops this. */
	if (workspace_export(&job->sandbox, job->destination, job->arguments, -1, err) == 0)
		return 0;
	return explain_unsaved(job, info->id, info->spec,
			       sandbox_finish(&job->sandbox, true, &unkept) < 0 ? &unkept : NULL,
			       err);
}

/* For when the results could not be saved, whatever else went wrong before. */
static int fail_unsaved(int status, const struct error *unsaved, struct error *err)
{
	if (status < 0)
		cli_complain(err);
	*err = *unsaved;
	return -1;
}

/* Returns 0 once the command has started, 128+N if signal N came first, or -1. */
static int start_command(struct job *job, struct error *err)
{
	int result = check_tool_rules(job, err) < 0 ? -1 : check_against_spec(job, err), number;

	if (result == 0 && job->source)
		result = workspace_import(&job->sandbox, job->source, job->arguments,
					  job->signals.stopping, err);
	number = signals_next(job->signals.stopping);
	if (number)
		return 128 + number;
	return result < 0 ? -1 : init_command_start(&job->run, &job->sandbox, &job->exec, err);
}

static int run_alone(struct job *job, struct error *err)
{
	int status = start_command(job, err);
	struct error later;

	if (status == 0) {
		status = relay_run(&job->run.command, &job->exec, &job->terminal, &job->signals,
				   job->report, err);
		if (job->destination && save_results(job, &later) < 0)
			return fail_unsaved(status, &later, err);
	}
	/* The status stands even if the keeper has gone, unless it had a workspace to flush. */
	if (sandbox_finish(&job->sandbox, false, &later) == 0 || status < 0 ||
	    job->request.create.n_workspaces == 0)
		return status;
	*err = later;
	return -1;
}

static int tell_daemon(const struct job *job, const Sandbox *sandbox, Call__OperationCase operation,
		       struct error *err)
{
	Call call = remote_call(job->arguments, operation);
	DestroyCall destroy = DESTROY_CALL__INIT;
	auto_dialogue struct dialogue remote = REMOTE_INIT;

	call.sandbox = sandbox->id;
	if (operation == CALL__OPERATION_DESTROY)
		call.destroy = &destroy;
	return dialogue_ask(&remote, &call, err);
}

/* Like save_results(), but success destroys the sandbox. */
static int save_daemons_results(const struct job *job, const Sandbox *sandbox, struct error *err)
{
	struct error unkept;

	/* What the command left running ends with it. One that has expired has nothing running. */
	(void)!tell_daemon(job, sandbox, CALL__OPERATION_STOP, err);
	if (collect_results(job->arguments, sandbox->id, job->destination, err) == 0)
		return 0;
	return explain_unsaved(
		job, sandbox->id, sandbox->spec,
		tell_daemon(job, sandbox, CALL__OPERATION_EXPIRE, &unkept) < 0 ? &unkept : NULL,
		err);
}

static int exec_in(struct job *job, const Sandbox *sandbox, bool *ret_ran, struct error *err)
{
	Call call = remote_call(job->arguments, CALL__OPERATION_EXEC);

	for (size_t i = 0; job->destination && i < sandbox->n_mounts; i++)
		if (streq(sandbox->mounts[i], sandbox->environment->workdir))
			return refuse_covered(sandbox->environment, err);
	call.sandbox = sandbox->id;
	call.exec = &job->exec;
	return cli_exec_in_foreground(job->arguments, &call, job->report, ret_ran, err);
}

/*
 * Only cubbyd has the keys to buckets, and knows tokens. Its sandbox ends with `creator`, however
 * this process does.
 */
static int run_through_daemon(struct job *job, struct error *err)
{
	auto_dialogue struct dialogue creator = REMOTE_INIT;
	const Sandbox *sandbox;
	struct error later;
	bool ran = false;
	int status;

	signals_exit_meanwhile();
	if (cli_create_sandbox(&creator, job->arguments, &job->request, job->source, true, err) < 0)
		return fail(err, err->code, "%s%s",
			    creator.gone && !remote_token() ? "the template has buckets, and " : "",
			    err->message);
	sandbox = creator.answer->sandbox;
	status = exec_in(job, sandbox, &ran, err);
	if (!ran || !job->destination)
		(void)!tell_daemon(job, sandbox, CALL__OPERATION_DESTROY, &later);
	else if (save_daemons_results(job, sandbox, &later) < 0)
		return fail_unsaved(status, &later, err);
	return status;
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

	if (prepare(&job, err) < 0 || signals_watch(&job.signals, err) < 0)
		return -1;
	if (remote_token())
		return run_through_daemon(&job, err);
	if (sandbox_create(&job.sandbox, arguments_value(arguments, OPTION_TENANT, ""),
			   &job.request.create, &job.request.folders, err) == 0)
		return run_alone(&job, err);
	return job.sandbox.reply && job.sandbox.reply->needs_daemon ? run_through_daemon(&job, err)
								    : -1;
}
