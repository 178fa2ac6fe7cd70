/* What a keeper's caller may ask of it; see proto/launcher.proto. */
#include "launcher/launcher.h"

#include <sys/socket.h>

struct exchange {
	Request *request;
	Reply reply;
	SandboxInfo info;
	int fd; /* Goes with the reply, and stays open. */
	bool answered;
	struct error err;
};

/* A caller that has gone, or leaves its answers unread, is cut off. That shows at the next read. */
static void answer(struct exchange *exchange, int result)
{
	const struct frame_fds fds = { exchange->fd >= 0, { exchange->fd } };
	Failure failure = failure_from_error(&exchange->err);
	Reply *reply = &exchange->reply;

	reply->failure = result < 0 ? &failure : NULL;
	/* Only a sandbox's description can outgrow the socket's buffer. */
	if (frame_send(CHANNEL_FD, &reply->base, &fds,
		       deadline_in(reply->sandbox ? PATIENCE_MS : 0)) < 0)
		(void)shutdown(CHANNEL_FD, SHUT_RDWR);
	reply->failure = NULL;
	exchange->answered = true;
}

static SandboxInfo *summary(const struct sandbox *sandbox, struct exchange *exchange)
{
	SandboxInfo *info = exchange->reply.sandbox = &exchange->info;

	sandbox_info__init(info);
	info->id = sandbox->record.id;
	info->created_ns = sandbox->record.created_ns;
	info->workdir = sandbox->record.workdir;
	info->tenant = sandbox->record.tenant;
	info->paused = sandbox->frozen;
	info->kept = sandbox->record.state == RECORD__STATE__KEPT;
	return info;
}

void requests_announce(const struct sandbox *sandbox)
{
	struct exchange exchange = { .reply = REPLY__INIT, .fd = sandbox->init_channel };
	SandboxInfo *info = summary(sandbox, &exchange);
	const Create *lasting = sandbox->record.create;
	const struct plan *plan = &sandbox->plan;

	if (lasting || !info->kept) {
		info->spec = plan->spec;
		info->environment = plan->environment;
		info->template_ = (Template *)plan->template;
		for (size_t i = 0; i < plan->n_shares; i++)
			info->workspace_covered |= streq(plan->shares[i].target, info->workdir);
	}
	if (plan->image) {
		info->image_variables = plan->image->variables;
		info->n_image_variables = plan->image->n_variables;
	}
	if (lasting) {
		exchange.reply.loans = lasting->loans;
		exchange.reply.n_loans = lasting->n_loans;
		exchange.reply.rules = plan->network ? plan->network->rules : exchange.reply.rules;
	}
	answer(&exchange, 0);
}

static int note(struct sandbox *sandbox, struct exchange *exchange)
{
	exchange->answered = true;
	return audit_append(sandbox, *exchange->request->note, "caller");
}

/* Takes the worker's channel, which is -1 if it could not be started. */
static int answer_with(struct exchange *exchange, int channel)
{
	exchange->fd = channel;
	answer(exchange, channel);
	close_owned(&exchange->fd);
	return 0;
}

static int open_files(struct sandbox *sandbox, struct exchange *exchange)
{
	const bool kept = sandbox->record.state == RECORD__STATE__KEPT;

	if (kept && sandbox->plan.workspace) {
		workers_stop(sandbox);
		if (named_check(sandbox, &exchange->err) < 0)
			return -1;
	}
	(sandbox->record.create ? lasting_mount : named_mount)(sandbox);
	(void)answer_with(exchange,
			  workers_start_files(sandbox, exchange->request->open_files->writing,
					      &exchange->err));
	/* Another sandbox may have it as soon as the worker has done. */
	if (kept && sandbox->plan.workspace)
		disk_close(&sandbox->plan.workspace->volume);
	return 0;
}

static int open_fetch(struct sandbox *sandbox, struct exchange *exchange)
{
	return answer_with(exchange, workers_start_fetch(sandbox, &exchange->err));
}

/* The answer comes before the clearing up, which the caller need not wait for. */
static int finish(struct sandbox *sandbox, struct exchange *exchange)
{
	const Finish *finish = exchange->request->finish;
	int result = 0;

	if (sandbox->record.create)
		keeper_stop(sandbox);
	else
		egress_drain(sandbox);
	if (named_sync(sandbox) < 0)
		result = fail(&exchange->err, ERR_UNAVAILABLE,
			      "the named workspace's files may not be on the disk: %m");
	exchange->reply.refusals = sandbox->egress.refusals;
	exchange->reply.n_refusals = sandbox->egress.n_refusals;
	sandbox->egress.n_refusals = 0;
	if (finish->keep && keeper_keep(sandbox, finish->since_ns) < 0)
		result = fail(&exchange->err, ERR_INTERNAL, "cannot keep the workspace: %m");
	if (!finish->keep && sandbox->held && record_hold(sandbox, false) < 0)
		return fail(&exchange->err, ERR_INTERNAL, "cannot remove the sandbox: %m");
	if (!finish->keep && !record_is_reader(&sandbox->record)) {
		/* Only tells other launchers that this is worth waiting for. */
		(void)!record_update(sandbox, RECORD__STATE__ENDING);
		audit_event(sandbox, "destroy", "ok");
	} else if (!sandbox->record.in_memory) {
		keeper_end(sandbox); /* The caller may reopen it at once. */
	}
	answer(exchange, result);
	keeper_hang_up(sandbox);
	return 0;
}

/* Likewise before the flush: no later request is served until that is done. */
static int hold(struct sandbox *sandbox, struct exchange *exchange)
{
	lasting_hold(sandbox, exchange->request->tenant, exchange->request->hold);
	(void)summary(sandbox, exchange);
	answer(exchange, 0);
	return sandbox->held ? lasting_settle(sandbox) : 0;
}

static int narrow(struct sandbox *sandbox, struct exchange *exchange)
{
	/* `start` is the same field. */
	if (egress_narrow(sandbox, exchange->request->narrow->rules) < 0)
		return fail(&exchange->err, ERR_LIMIT_REACHED, "the host is out of memory");
	return 0;
}

static int start(struct sandbox *sandbox, struct exchange *exchange)
{
	if (sandbox->plan.template->n_buckets > 0 && !sandbox->buckets.keys)
		return fail(&exchange->err, ERR_INVALID_STATE, "the buckets' keys must come first");
	if (narrow(sandbox, exchange) < 0)
		return -1;
	if (sandbox->init < 0 && lasting_start(sandbox, &exchange->answered) < 0)
		return fail(&exchange->err, ERR_LIMIT_REACHED,
			    "the host has no room to start the sandbox (%m); try again later");
	exchange->fd = sandbox->init_channel;
	return 0;
}

static int stop(struct sandbox *sandbox, struct exchange *exchange)
{
	keeper_stop(sandbox);
	if (lasting_settle(sandbox) < 0)
		return fail(&exchange->err, ERR_UNAVAILABLE,
			    "the sandbox has stopped, but its files may not be on the disk: %m");
	return 0;
}

/* The record says so first, since a crash can leave any part of either volume. */
static int reset(struct sandbox *sandbox, struct exchange *exchange)
{
	(void)exchange;
	keeper_stop(sandbox);
	workers_stop(sandbox);
	sandbox->record.blank = !sandbox->record.in_memory;
	if (sandbox->record.blank)
		must(record_update(sandbox, RECORD__STATE__LIVE), "record the sandbox");
	(void)volume_release(sandbox);
	lasting_mount(sandbox);
	return 0;
}

static int freeze(struct sandbox *sandbox, struct exchange *exchange)
{
	if (lasting_freeze(sandbox, exchange->request->freeze) < 0)
		return fail(&exchange->err, ERR_UNAVAILABLE,
			    "cannot freeze or thaw the sandbox's processes: %m; try again");
	return 0;
}

static int measure(struct sandbox *sandbox, struct exchange *exchange)
{
	usage_measure(sandbox);
	exchange->reply.usage = &sandbox->usage;
	return 0;
}

static int keys(struct sandbox *sandbox, struct exchange *exchange)
{
	Request *request = exchange->request;

	if (request->keys->n_credentials != sandbox->plan.template->n_buckets)
		return fail(&exchange->err, ERR_INVALID_ARGUMENT, "each bucket needs a credential");
	frame_message_free(&sandbox->buckets.keys);
	sandbox->buckets.keys = request->keys;
	request->keys = NULL;
	if (bucket_change_keys(sandbox) < 0)
		return fail(&exchange->err, ERR_UNAVAILABLE,
			    "a bucket did not take its new keys; stop the sandbox to make it");
	return 0;
}

static int snapshot(struct sandbox *sandbox, struct exchange *exchange)
{
	auto_message Reply *taken = NULL;

	if (!*sandbox->record.tenant)
		return fail(&exchange->err, ERR_INVALID_STATE, "a warm sandbox has no snapshots");
	taken = snapshot_take(sandbox, &exchange->err);
	if (!taken)
		return -1;
	exchange->reply = *taken;
	answer(exchange, 0);
	return 0;
}

static const struct route {
	int (*handle)(struct sandbox *sandbox, struct exchange *exchange);
	bool lasting_only, live_only;
} routes[] = {
	[REQUEST__OPERATION_NOTE] = { note },
	[REQUEST__OPERATION_OPEN_FILES] = { open_files },
	[REQUEST__OPERATION_FINISH] = { finish },
	[REQUEST__OPERATION_OPEN_FETCH] = { open_fetch, false, true },
	[REQUEST__OPERATION_HOLD] = { hold, true, true },
	[REQUEST__OPERATION_START] = { start, true, true },
	[REQUEST__OPERATION_STOP] = { stop, true },
	[REQUEST__OPERATION_RESET] = { reset, true, true },
	[REQUEST__OPERATION_FREEZE] = { freeze, true },
	[REQUEST__OPERATION_NARROW] = { narrow, true },
	[REQUEST__OPERATION_MEASURE] = { measure, true },
	[REQUEST__OPERATION_KEYS] = { keys, true },
	[REQUEST__OPERATION_SNAPSHOT] = { snapshot, true, true },
};

/* Serves one request. A caller that sends anything else, or has gone, is hung up on. */
void requests_serve(struct sandbox *sandbox)
{
	auto_message Request *request = frame_receive(CHANNEL_FD, &request__descriptor, MAX_REQUEST,
						      NULL, deadline_in(PATIENCE_MS));
	size_t operation = request ? request->operation_case : 0;
	const struct route *route = &routes[operation < ARRAY_LEN(routes) ? operation : 0];
	/* One that was recalled too late to have its image must not start on the host's system. */
	const bool live = sandbox->record.state == RECORD__STATE__LIVE &&
			  (sandbox->plan.image || !*sandbox->record.image);
	struct exchange exchange = { request, REPLY__INIT, .fd = -1 };
	int result;

	if (!route->handle || (route->lasting_only && !sandbox->record.create)) {
		if (live && !sandbox->held)
			audit_event(sandbox, "destroy", "abandoned");
		keeper_hang_up(sandbox);
		return;
	}
	result = route->live_only && !live
			 ? fail(&exchange.err, ERR_INVALID_STATE, "the sandbox has expired")
			 : route->handle(sandbox, &exchange);
	if (!exchange.answered)
		answer(&exchange, result);
}
