/*
 * Tool rules, for every interface. Paths are the files worker's to judge, as it serves the call: it
 * fails whatever asks and was not approved. Here it is only consulted beforehand, to learn what to
 * ask.
 */
#include "supervisor/daemon/tools.h"

#include "supervisor/daemon/approvals.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/life_rules.h"
#include "supervisor/daemon/lines.h"

#include <fcntl.h>
#include <sys/param.h>

#define QUICK_TO_JUDGE (16 * KIB) /* A command's size, times the number of rules. */

enum {
	JUDGED = 1 << 0, /* By its tool, here. */
	ENDS = 1 << 1,	 /* It ends the sandbox, or all that runs there. */
	LIVE = 1 << 2,
	READS = 1 << 3,
	LISTS = 1 << 4,
	WRITES = 1 << 5,
};

#define USE(name) [CALL__OPERATION_##name]
#define FILES(name) .files = FILES_REQUEST__OPERATION_##name

static const struct use {
	unsigned flags;
	enum tool tool;
	FilesRequest__OperationCase files;
} uses[] = {
	USE(EXEC) = { JUDGED | LIVE, TOOL_EXEC },
	USE(LOGS) = { JUDGED, TOOL_COMMAND_OUTPUT },
	USE(KILL) = { JUDGED, TOOL_KILL_COMMAND },
	USE(STOP) = { JUDGED | LIVE | ENDS, TOOL_KILL_COMMAND },
	USE(CONNECT) = { JUDGED | LIVE, TOOL_OPEN_PORT },
	USE(EXTEND) = { JUDGED | LIVE, TOOL_EXTEND_SANDBOX },
	USE(RESET) = { JUDGED | LIVE, TOOL_RESET_SANDBOX },
	USE(SNAPSHOT) = { JUDGED | LIVE, TOOL_CREATE_SNAPSHOT },
	USE(EXPIRE) = { JUDGED | ENDS, TOOL_DESTROY_SANDBOX },
	USE(DESTROY) = { JUDGED | ENDS | READS, TOOL_DESTROY_SANDBOX, FILES(PACK) },
	USE(EXPORT) = { READS, FILES(PACK) },
	USE(GET) = { READS, FILES(GET) },
	USE(LIST_FILES) = { LISTS, FILES(LIST) },
	USE(STAT) = { LISTS, FILES(STAT) },
	USE(WATCH) = { LISTS, FILES(WATCH) },
	USE(PUT) = { READS | WRITES, FILES(PUT) }, /* It reads if it names the old hash. */
	USE(MKDIR) = { WRITES, FILES(MKDIR) },
	USE(REMOVE) = { WRITES, FILES(REMOVE) },
	USE(MOVE) = { READS | WRITES, FILES(MOVE) },
};

static const Template *template_of(const struct call *call)
{
	return call->instance->stored->template_;
}

static uint32_t port_of(const struct call *call)
{
	const App *app = template_of(call)->app;

	if (call->request->operation_case != CALL__OPERATION_CONNECT)
		return 0;
	return call->request->connect->port ?: app ? app->port : 0;
}

/*
 * Hanging up ends a transient sandbox anyway, but a confined token cannot have made one. No
 * tenant's template may keep a sandbox from root.
 */
bool tools_may_always_end(const struct call *call)
{
	const Sandbox *view = call->instance->view;

	return (view->transient && !*tokens_confinement(call)) ||
	       (call->admin && !streq(view->tenant, call->grants->tenant));
}

struct command_case {
	const StoredSandbox *stored;
	const Exec *exec;
	struct ruling ruling;
};

static void judge_command_now(void *context)
{
	struct command_case *command = context;
	const StoredSandbox *stored = command->stored;

	command->ruling = tool_rules_judge_exec(stored->template_, command->exec, stored->variables,
						stored->n_variables);
}

/* A long command under many rules can take seconds, and a tenant may choose both. */
static struct ruling judge_command(const StoredSandbox *stored, const Exec *exec)
{
	struct command_case command = { stored, exec };

	if (exec__get_packed_size(exec) * stored->template_->n_tools > QUICK_TO_JUDGE)
		fiber_offload(judge_command_now, &command);
	else
		judge_command_now(&command);
	return command.ruling;
}

static struct ruling judge(const struct call *call, const struct use *use)
{
	const StoredSandbox *stored = call->instance->stored;

	if (!(use->flags & JUDGED) || ((use->flags & ENDS) && tools_may_always_end(call)))
		return (struct ruling){ RULING_ALLOW };
	if (use->tool == TOOL_EXTEND_SANDBOX)
		return life_rules_judge_extend(call);
	if (use->tool == TOOL_EXEC)
		return judge_command(stored, call->request->exec);
	return tool_rules_judge(TOOL_RULES_OF(stored->template_), use->tool, port_of(call));
}

/* Paths */

/* It allows unless the worker, which is not trusted, names a rule that there is. */
static struct ruling workers_ruling(const struct call *call, const FilesRuling *told)
{
	const Template *template = call->instance->stored ? template_of(call) : NULL;

	if (!told || !template || told->rule < 1 || told->rule > template->n_tools ||
	    told->tool >= TOOL_COUNT || strlen(told->path) >= PATH_MAX ||
	    strlen(told->to) >= PATH_MAX)
		return (struct ruling){ RULING_ALLOW };
	return (struct ruling){ template->tools[told->rule - 1]->action, told->tool, told->rule };
}

void tools_cite_worker(struct call *call, const FilesRuling *ruling)
{
	if (workers_ruling(call, ruling).rule)
		tool_rules_cite(workers_ruling(call, ruling), &call->entry);
}

static const ExportCall *export_of(const Call *request)
{
	if (request->operation_case == CALL__OPERATION_DESTROY)
		return request->destroy->export;
	return request->operation_case == CALL__OPERATION_EXPORT ? request->export : NULL;
}

/* Nobody is to be asked about a call that fails at once. */
static bool is_worth_consulting(const struct call *call, const struct use *use)
{
	const struct tool_rules *rules = TOOL_RULES_OF(template_of(call));
	const struct instance *instance = call->instance;
	struct error busy;

	if (use->files == FILES_REQUEST__OPERATION_PACK
		    ? !export_of(call->request)
		    : instance_require_free(instance, &busy) < 0)
		return false;
	if ((use->flags & WRITES) &&
	    (!instance_is_live(instance) ||
	     (instance->view->state == PAUSED && !life_dozes(instance->view))))
		return false;
	return ((use->flags & READS) && tool_rules_may_ask(rules, TOOL_READ_FILE)) ||
	       ((use->flags & LISTS) && tool_rules_may_ask(rules, TOOL_LIST_FILES)) ||
	       ((use->flags & WRITES) && tool_rules_may_ask(rules, TOOL_WRITE_FILE));
}

static int send_trial(const Call *call, const struct use *use, struct line *line, struct error *err)
{
	/* A Call and a FilesRequest carry the same messages, each in a union of pointers. */
	FilesRequest request = *FILES_REQUEST(GET, get, call->get);
	const ExportCall *export = export_of(call);
	FilesPack pack = FILES_PACK__INIT;
	FilePut put = FILE_PUT__INIT;

	request.operation_case = use->files;
	request.only_judge = request.can_ask = true;
	if (export) {
		pack.subpath = export->path;
		request.pack = &pack;
		request.excludes = export->excludes;
		request.n_excludes = export->n_excludes;
	} else if (use->files == FILES_REQUEST__OPERATION_PUT) {
		put.path = call->put->path;
		put.append = call->put->append;
		put.follow = call->put->follow;
		put.replaces_sha256 = call->put->replaces_sha256;
		put.size = MAX(call->put->size, call->put->data.len);
		request.put = &put;
	}
	return lines_send(line, &request, -1, err);
}

/* Returns what the worker would have asked, or NULL. The call meets any other failure again. */
static const FilesRuling *consult_worker(struct call *call, const struct use *use)
{
	auto_line struct line line = NO_LINE;
	struct instance *locked;
	struct error err;
	bool taken;

	locked = instance_lock(call->instance, call, &err);
	taken = locked && lines_take(locked, use->flags & WRITES, &line, &err) == 0;
	instance_unlock(&locked);
	if (!taken || send_trial(call->request, use, &line, &err) < 0 ||
	    lines_await(call, &line, &err) || !line.reply ||
	    workers_ruling(call, line.reply->ruling).action != RULING_ASK)
		return NULL;
	return call_own(call, message_copy(&line.reply->ruling->base));
}

/* Asking */

/* A terminal is input too, whichever stream it is: a pager takes commands from it. */
static void leave_without_input(Exec *exec)
{
	/* It only named the terminal, and would now clash with a TERM that the template fixes. */
	if (jobs_has_terminal(exec) && exec->n_variables > 0 &&
	    starts_with(exec->variables[0], "TERM=")) {
		free(exec->variables[0]);
		memmove(exec->variables, exec->variables + 1, --exec->n_variables * sizeof(char *));
	}
	exec->open_input = false;
	exec->input = exec->output = EXEC__STREAM__PIPE;
	if (exec->error == EXEC__STREAM__TERMINAL)
		exec->error = EXEC__STREAM__PIPE;
}

int tools_withhold_input(const struct call *call, struct frame_fds *streams, struct error *err)
{
	int ends[2];

	if (!*call->entry.approval || streams->count == 0)
		return 0;
	close_owned(&streams->fd[0]);
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot make a pipe: %m; try again");
	close_owned(&ends[0]);
	streams->fd[0] = ends[1];
	return 0;
}

/* For the approver and the record, since the operation itself may never run. */
static int describe(struct call *call, Approval *approval, struct error *err)
{
	const Call *request = call->request;

	switch (request->operation_case) {
	case CALL__OPERATION_EXEC:
		if (strlen(request->exec->argv[0]) >= PATH_MAX)
			return fail(err, ERR_INVALID_ARGUMENT, "name a program to run, in argv");
		approval->exec = request->exec;
		return exec_describe(request->exec, call->instance->view->spec, &call->entry,
				     call->hash, err);
	case CALL__OPERATION_LOGS:
		call->entry.operation = "logs";
		call->entry.command = approval->command = request->logs->command;
		break;
	case CALL__OPERATION_KILL:
		call->entry.command = approval->command = request->kill->command;
		approval->signal = request->kill->signal;
		break;
	case CALL__OPERATION_EXTEND:
		return life_rules_describe(call->instance->view, request->extend,
					   clock_ns(CLOCK_REALTIME), approval, err);
	case CALL__OPERATION_PUT:
		call->entry.operation = request->put->append ? "append" : "put";
		break;
	case CALL__OPERATION_REMOVE:
		approval->recursive = request->remove->recursive;
		break;
	default:
		call->entry.port = approval->port = port_of(call);
	}
	return 0;
}

static void describe_landing(struct call *call, const FilesRuling *landing, Approval *approval)
{
	const ExportCall *export = export_of(call->request);

	if (landing) {
		call->entry.path = approval->path = *landing->path ? landing->path : ".";
		call->entry.destination = approval->to = landing->to;
	} else if (export) {
		approval->path = *export->path ? export->path : ".";
	}
}

static int ask(struct call *call, struct hold *hold, struct ruling ruling, struct error *err)
{
	auto_free uint8_t *start = NULL;

	if (approvals_reserve(hold, call, err) < 0)
		return -1;
	if (hold->approval.exec)
		leave_without_input(hold->approval.exec);
	if (call->request->operation_case == CALL__OPERATION_PUT) {
		start = malloc(APPROVAL_MAX_CONTENT);
		if (!start)
			return no_memory(err);
		if (spool_put(hold, start, err) < 0)
			return -1;
	}
	return approvals_await(hold, template_of(call), ruling, err);
}

static int admit(struct call *call, const struct use *use, struct error *err)
{
	auto_hold struct hold hold = HOLD_INIT;
	struct ruling ruling = judge(call, use);
	const FilesRuling *landing = NULL;

	if (ruling.action != RULING_DENY && use->files && is_worth_consulting(call, use))
		landing = consult_worker(call, use);
	ruling = tool_rules_stricter(ruling, workers_ruling(call, landing));
	if (ruling.action == RULING_ALLOW)
		return 0;
	tool_rules_cite(ruling, &call->entry);
	if (describe(call, &hold.approval, err) < 0)
		return -1;
	if (ruling.action == RULING_DENY)
		return tool_rules_refuse(ruling, NULL, err);
	describe_landing(call, landing, &hold.approval);
	if (((use->flags & LIVE) && instance_require_live(call->instance, err) < 0) ||
	    (hold.approval.exec && instance_require_free(call->instance, err) < 0) ||
	    ask(call, &hold, ruling, err) < 0)
		return -1;
	call->approved = landing;
	return 0;
}

int tools_admit(struct call *call, struct error *err)
{
	const size_t number = call->request->operation_case;

	if (!call->instance || template_of(call)->n_tools == 0 || number >= ARRAY_LEN(uses) ||
	    !uses[number].flags)
		return 0;
	if (number == CALL__OPERATION_EXEC && call->request->exec->n_argv == 0)
		return 0; /* It is refused for that. */
	return admit(call, &uses[number], err);
}

static int ask_to_create(struct call *call, const CreateCall *wanted, const Template *template,
			 const Sandbox *usual, struct ruling ruling, struct error *err)
{
	auto_hold struct hold hold = HOLD_INIT;
	Approval *approval = &hold.approval;
	char *workspaces[MAX_WORKSPACES], *mounts[MAX_MOUNTS];

	approval->workspaces = workspaces;
	approval->mounts = mounts;
	for (size_t i = 0; i < MIN(wanted->n_workspaces, MAX_WORKSPACES); i++)
		workspaces[approval->n_workspaces++] = wanted->workspaces[i]->name;
	for (size_t i = 0; i < MIN(wanted->n_loans, MAX_MOUNTS); i++)
		mounts[approval->n_mounts++] = wanted->loans[i]->target;
	approval->variables = wanted->variables;
	approval->n_variables = wanted->n_variables;
	approval->snapshot = wanted->snapshot;
	approval->import = import_is_asked(wanted);
	approval->url = wanted->url;
	approval->like = wanted->like;
	if ((wanted->life && life_rules_describe(usual, wanted->life, 0, approval, err) < 0) ||
	    approvals_reserve(&hold, call, err) < 0)
		return -1;
	return approvals_await(&hold, template, ruling, err);
}

int tools_admit_creation(struct call *call, const CreateCall *wanted, const Template *own,
			 struct error *err)
{
	/* With no template named, the snapshot's files stay under the rules that they came from. */
	const bool foreign_snapshot = *wanted->snapshot && *call->request->create->template_;
	const Template *template = own;
	Sandbox usual = SANDBOX__INIT; /* As it would be without `life`, if it were made at 0. */
	struct life life = { 0 };
	struct ruling ruling;

	if (!own && grants_include(call->grants, GRANT_TEMPLATE, wanted->template_))
		template = policy_find(call->policy, templates, wanted->template_);
	if (!template || template->n_tools == 0)
		return 0;
	usual.spec = policy_find(call->policy, specs, template->spec);
	if (!usual.spec)
		return fail(err, ERR_NOT_FOUND,
			    "the template's spec is gone; add the template again");
	usual.expires_ns = life_usual_end(&usual);
	if (wanted->life && life_plan(&usual, wanted->life, 0, &life, err) < 0)
		return -1;
	ruling = tool_rules_judge_creation(TOOL_RULES_OF(template), foreign_snapshot,
					   wanted->n_workspaces > 0);
	ruling = tool_rules_stricter(ruling, life_rules_judge_lengthening(template, &usual, &life));
	if (ruling.action == RULING_ALLOW)
		return 0;
	tool_rules_cite(ruling, &call->entry);
	if (ruling.action == RULING_DENY)
		return tool_rules_refuse(ruling, NULL, err);
	return ask_to_create(call, wanted, template, &usual, ruling, err);
}
