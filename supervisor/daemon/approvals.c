/*
 * A question is recorded as `ask`, and its end as `decide`. That second record is stored ahead as
 * an intent, so a question that dies with the daemon has one too.
 */
#include "supervisor/daemon/approvals.h"

#include "common/hex.h"
#include "policy/units.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"

#include <stdio.h>
#include <sys/param.h>

#define DEFAULT_TIMEOUT_MS 300000
#define GLANCE_MS 250 /* Between looks at the sandbox, and at the caller's right to it. */

#define MAX_PER_SANDBOX 16
#define MAX_PER_TENANT 64
#define MAX_MEMORY (32 * MIB) /* For each tenant, like the next. */
#define MAX_SPOOLED (256 * MIB)
#define WORD_COST 40 /* What a string takes in memory, beyond its bytes. */

static TAILQ_HEAD(, hold) holds = TAILQ_HEAD_INITIALIZER(holds);
static uint64_t last_number;

struct tally {
	unsigned in_sandbox, in_tenant;
	uint64_t memory, spooled;
};

static struct tally tally_beside(const struct hold *one)
{
	struct tally tally = { 0 };
	const struct hold *hold;

	TAILQ_FOREACH(hold, &holds, link) {
		if (!streq(hold->tenant, one->tenant))
			continue;
		tally.in_sandbox += hold->call->instance == one->call->instance;
		tally.in_tenant++;
		tally.memory += hold->memory;
		tally.spooled += hold->spooled;
	}
	return tally;
}

int approvals_reserve(struct hold *hold, struct call *call, struct error *err)
{
	const Call *request = call->request;
	struct tally tally;

	hold->call = call;
	hold->asker = identity_of(call);
	hold->number = ++last_number;
	hold->was_live = call->instance && instance_is_live(call->instance);
	hold->memory = call__get_packed_size(request);
	if (request->operation_case == CALL__OPERATION_EXEC)
		hold->memory += WORD_COST * (request->exec->n_argv + request->exec->n_variables);
	(void)snprintf(hold->tenant, sizeof hold->tenant, "%s", call->entry.tenant);
	TAILQ_INSERT_TAIL(&holds, hold, link);
	tally = tally_beside(hold);
	if (tally.in_sandbox > MAX_PER_SANDBOX || tally.in_tenant > MAX_PER_TENANT ||
	    tally.memory > MAX_MEMORY)
		return fail(
			err, ERR_LIMIT_REACHED,
			"too many calls wait for approval: a sandbox may have %d, and a tenant %d "
			"that take 32 MiB; try again when some are decided",
			MAX_PER_SANDBOX, MAX_PER_TENANT);
	return 0;
}

void approvals_release(struct hold *hold)
{
	if (hold->call)
		TAILQ_REMOVE(&holds, hold, link);
}

int approvals_charge(struct hold *hold, uint64_t size, struct error *err)
{
	hold->spooled += size;
	if (tally_beside(hold).spooled > MAX_SPOOLED)
		return fail(
			err, ERR_LIMIT_REACHED,
			"a tenant's uploads that wait for approval take at most 256 MiB; append "
			"it in parts, or try again when some are decided");
	return 0;
}

static int check_sandbox(const struct hold *hold, struct error *err)
{
	const struct instance *instance = hold->call->instance;

	if (instance && instance->gone)
		return fail(err, ERR_NOT_FOUND,
			    "sandbox %s was destroyed while the call waited for approval",
			    instance->view->id);
	return hold->was_live ? instance_require_live(instance, err) : 0;
}

int approvals_check(struct hold *hold, struct error *err)
{
	struct call *call = hold->call;

	if (check_sandbox(hold, err) < 0 || call_check_client(call, err) < 0)
		return -1;
	if (call->instance)
		return dispatch_check_right(call, err);
	if (dispatch_choose_tenant(call, err) < 0)
		return -1;
	return streq(call->grants->tenant, hold->tenant)
		       ? 0
		       : fail(err, ERR_DENIED, "your tenant has changed meanwhile; try again");
}

/* The asker */

static void describe(struct hold *hold, const Template *template, struct ruling ruling)
{
	const uint64_t timeout_ms = template->approval_timeout_ms ?: DEFAULT_TIMEOUT_MS;
	const struct call *call = hold->call;
	Approval *approval = &hold->approval;

	approval->tenant = hold->tenant;
	approval->sandbox = call->entry.sandbox;
	approval->template_ = template->name;
	approval->agent = call->request->agent;
	approval->uid = call->entry.uid;
	approval->token = call->entry.token;
	approval->operation = call->entry.operation;
	approval->tool = (char *)rule_tool_names[ruling.tool];
	approval->rule = ruling.rule;
	approval->asked_ns = clock_ns(CLOCK_REALTIME);
	approval->expires_ns = approval->asked_ns + (int64_t)timeout_ms * NS_PER_MS;
	if (call->instance && approval->exec) {
		approval->variables = call->instance->stored->variables;
		approval->n_variables = call->instance->stored->n_variables;
	}
}

/* A question that cannot be recorded is not put. */
static int record_question(struct hold *hold, struct error *err)
{
	struct call ending = { .entry = hold->call->entry };
	AuditRecord entry = hold->call->entry;

	ending.entry.operation = "decide";
	if (audit_intend(&ending, err) < 0)
		return -1;
	hold->intent = ending.intent;
	entry.time_ns = hold->approval.asked_ns; /* Ahead of that intent. */
	entry.operation = "ask";
	entry.outcome = "ok";
	audit_record(&entry);
	return 0;
}

static void record_no_decision(const struct hold *hold, const char *outcome, char *reason)
{
	struct call ending = { .entry = hold->call->entry, .intent = hold->intent };

	ending.entry.operation = "decide";
	ending.entry.reason = reason;
	audit_finish(&ending, outcome);
}

static int tell_asker(const struct hold *hold, int64_t timeout_ms, struct error *err)
{
	Approval shown = hold->approval;
	Answer answer = ANSWER__INIT;
	char notice[320], timeout[UNITS_TEXT];

	shown.n_variables = 0;
	shown.content.len = 0;
	(void)snprintf(notice, sizeof notice,
		       "%s waits up to %s for approval%s; somebody else can give it with `cubby "
		       "approval allow %s`",
		       shown.tool, units_format_duration((uint64_t)timeout_ms, timeout),
		       shown.exec ? ", and will get no input" : "", shown.id);
	answer.approval = &shown;
	answer.notice = notice;
	return call_send(hold->call, &answer, NULL, err);
}

/* Better that it fails now than that it runs without the input that its caller meant it to have. */
static int refuse_input(struct call *call, struct error *err)
{
	auto_received struct received received = { 0 };
	const Chunk *chunk = call_receive(call, &received, err);

	if (!chunk)
		return -1;
	if (chunk->signal)
		return fail(err, ERR_DENIED,
			    "the command was interrupted while it waited for approval");
	if (chunk->data.len > 0)
		return fail(err, ERR_DENIED,
			    "a command that needs approval gets no input; put the input in a file");
	return 0;
}

static int wait_a_while(struct hold *hold, int64_t deadline, struct error *err)
{
	struct call *call = hold->call;

	deadline = MIN(deadline, deadline_in(GLANCE_MS));
	if (!hold->approval.exec)
		return call_wait(call, &hold->waiters, NO_EVENT, deadline, err);
	if (!fiber_wait(&hold->waiters, &(struct pollfd){ call->client->fd, POLLIN }, 1, deadline))
		return 0;
	return refuse_input(call, err);
}

static int await_decision(struct hold *hold, struct error *err)
{
	const int64_t timeout_ms =
		(hold->approval.expires_ns - hold->approval.asked_ns) / NS_PER_MS;
	const int64_t deadline = deadline_in(timeout_ms);
	int result = tell_asker(hold, timeout_ms, err);
	char timeout[UNITS_TEXT];

	while (result == 0 && !hold->decided && deadline_left_ms(deadline) > 0)
		result = wait_a_while(hold, deadline, err) < 0 ? -1 : approvals_check(hold, err);
	if (!hold->decided)
		record_no_decision(hold, result < 0 ? "cancelled" : "timeout",
				   result < 0 ? err->message : "nobody decided in time");
	if (result < 0 || hold->allowed)
		return result;
	if (!hold->decided)
		return fail(
			err, ERR_DENIED,
			"nobody approved this %s within %s; try again when an approver is there",
			hold->approval.tool, units_format_duration((uint64_t)timeout_ms, timeout));
	return fail(err, ERR_DENIED, "an approver denied this %s%s%s", hold->approval.tool,
		    *hold->reason ? ": " : "", hold->reason);
}

int approvals_await(struct hold *hold, const Template *template, struct ruling ruling,
		    struct error *err)
{
	char id[APPROVAL_ID_LENGTH + 1], template_name[NAME_MAX_LENGTH + 1];
	struct call *call = hold->call;
	Decision draft = DECISION__INIT;
	const Decision *named;
	int result;

	draft.id = id;
	if (hex_draw(id, APPROVAL_ID_LENGTH) < 0 ||
	    !(named = call_own(call, message_copy(&draft.base))))
		return no_memory(err);
	describe(hold, template, ruling);
	/* An admin's template goes with its policy, which may be replaced meanwhile. */
	(void)snprintf(template_name, sizeof template_name, "%s", template->name);
	hold->approval.template_ = template_name;
	call->entry.approval = named->id;
	if (record_question(hold, err) < 0)
		return -1;
	hold->approval.id = named->id;
	result = await_decision(hold, err);
	hold->approval.id = hold->approval.template_ = "";
	return result;
}

/* Approvers */

static bool is_open(const struct hold *hold)
{
	struct error ended;

	return *hold->approval.id && !hold->decided && check_sandbox(hold, &ended) == 0;
}

void approvals_each(void (*visit)(void *context, const char *tenant), void *context)
{
	const struct hold *hold;

	TAILQ_FOREACH(hold, &holds, link)
		if (is_open(hold))
			visit(context, hold->tenant);
}

static bool is_shown(const struct call *call, const struct hold *hold)
{
	const struct instance *instance = hold->call->instance;

	return is_open(hold) &&
	       (instance ? registry_shows(call, instance)
			 : call->admin || (streq(call->grants->tenant, hold->tenant) &&
					   !*tokens_confinement(call)));
}

static const struct hold *next_shown(const struct call *call, uint64_t after)
{
	const struct hold *hold;

	TAILQ_FOREACH(hold, &holds, link)
		if (hold->number > after && is_shown(call, hold))
			return hold;
	return NULL;
}

/* Any of them may end while one is being sent. */
int call_approvals(struct call *call, struct error *err)
{
	const struct hold *hold;

	for (uint64_t after = 0; (hold = next_shown(call, after));) {
		auto_message Approval *approval = message_copy(&hold->approval.base);
		Answer answer = ANSWER__INIT;

		if (!approval)
			return no_memory(err);
		after = hold->number;
		answer.approvals = &approval;
		answer.n_approvals = 1;
		if (call_send(call, &answer, NULL, err) < 0)
			return -1;
	}
	return 0;
}

static struct hold *find(const struct call *call, const char *id)
{
	struct hold *hold;

	TAILQ_FOREACH(hold, &holds, link)
		if (streq(hold->approval.id, id) && is_shown(call, hold))
			return hold;
	return NULL;
}

int call_decide(struct call *call, struct error *err)
{
	const Decision *decision = call->request->decide;
	struct hold *hold = find(call, decision->id);
	Approval *approval;

	if (!hold)
		return fail(
			err, ERR_NOT_FOUND,
			"no call waits for approval as \"%.80s\"; `cubby approval ls` lists those that do",
			decision->id);
	approval = call_own(call, message_copy(&hold->approval.base));
	if (!approval)
		return no_memory(err);
	call->entry.tenant = approval->tenant;
	call->entry.sandbox = approval->sandbox;
	call->entry.approval = approval->id;
	call->entry.tool = approval->tool;
	if (!dispatch_text_ok(decision->reason, APPROVAL_MAX_REASON))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a reason is up to %d bytes of text, with no control character",
			    APPROVAL_MAX_REASON);
	if (decision->allow && identity_is_asker(call, &hold->asker))
		return fail(
			err, ERR_DENIED,
			"whoever made a call cannot allow it, even with a token of their own making; "
			"have another user, or an approver's token from somebody else, decide");
	hold->decided = true;
	hold->allowed = decision->allow;
	(void)stpcpy(hold->reason, decision->reason);
	fiber_wake(&hold->waiters);
	call->entry.reason = decision->reason;
	call->intent = hold->intent;
	audit_finish(call, decision->allow ? "allowed" : "refused");
	call->answer.approval = approval;
	return 0;
}
