/*
 * Once a sandbox stands, the launcher stays as its keeper. It answers its one caller, enforces the
 * lifetime, and tears everything down when that caller finishes or its socket closes.
 *
 * A kept workspace on disk needs no keeper until somebody reopens it. One in memory lasts only as
 * long as its keeper, which waits on a root-only socket for other launchers to hand it callers.
 */
#include "launcher/launcher.h"

#include <sys/socket.h>
#include <sys/un.h>

/* Init ends the command on time, and says why. The keeper steps in if it does not. */
#define INIT_GRACE_MS 2000
#define MIN_COLLECTION_MS 3600000 /* To export a workspace, however short its retention. */

static bool is_kept(const struct sandbox *sandbox)
{
	return sandbox->record.state == RECORD__STATE__KEPT;
}

/* A caller that has gone, or leaves its answers unread, is cut off. That shows at the next read. */
static void answer(Reply *reply, struct error *err, int fd)
{
	auto_fds struct frame_fds fds = { fd >= 0, { fd } };
	Failure failure = err ? failure_from_error(err) : (Failure)FAILURE__INIT;

	reply->failure = err ? &failure : NULL;
	/* Only the first answer, with the template's variables, can outgrow the socket's buffer. */
	if (frame_send(CHANNEL_FD, &reply->base, &fds,
		       deadline_in(reply->sandbox ? PATIENCE_MS : 0)) < 0)
		(void)shutdown(CHANNEL_FD, SHUT_RDWR);
	reply->failure = NULL;
}

void keeper_announce(const struct sandbox *sandbox, int init_channel)
{
	const struct plan *plan = &sandbox->plan;
	SandboxInfo info = SANDBOX_INFO__INIT;
	Reply reply = REPLY__INIT;

	info.id = sandbox->record.id;
	info.created_ns = sandbox->record.created_ns;
	info.workdir = sandbox->record.workdir;
	if (!is_kept(sandbox)) {
		info.spec = plan->spec;
		info.environment = plan->environment;
		info.template_ = (Template *)plan->template;
		for (size_t i = 0; i < plan->n_shares; i++)
			info.workspace_covered |=
				streq(plan->shares[i].target, plan->environment->workdir);
	}
	reply.sandbox = &info;
	answer(&reply, NULL, init_channel);
}

static void stop_processes(struct sandbox *sandbox)
{
	child_kill(sandbox->init);
	child_kill(sandbox->worker);
	egress_close(sandbox);
	child_reap(&sandbox->init);
	child_reap(&sandbox->worker);
}

/* Gives up the sandbox, however much of it was made. A kept workspace stays. */
void keeper_end(struct sandbox *sandbox)
{
	stop_processes(sandbox);
	close_owned(&sandbox->volume);
	close_owned(&sandbox->image);
	if (sandbox->record_fd >= 0 && (!is_kept(sandbox) || sandbox->record.in_memory))
		record_remove(sandbox, &sandbox->record);
	close_owned(&sandbox->record_fd);
}

static struct sockaddr_un keeper_address(const struct sandbox *sandbox)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	(void)snprintf(address.sun_path, sizeof address.sun_path, KEEPERS_DIR "/%s",
		       sandbox->record.id);
	return address;
}

static int listen_for_launchers(struct sandbox *sandbox)
{
	struct sockaddr_un address = keeper_address(sandbox);

	(void)close(trust_open_folder(KEEPERS_DIR, true));
	sandbox->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	/* The socket's file takes this mode, so that only root can connect. */
	if (fchmod(sandbox->listener, 0600) < 0 ||
	    bind(sandbox->listener, (struct sockaddr *)&address, sizeof address) < 0)
		return -1;
	return listen(sandbox->listener, 16);
}

static int keep(struct sandbox *sandbox)
{
	Record *record = &sandbox->record;

	stop_processes(sandbox);
	if (cgroup_remove(&sandbox->cgroups, record))
		record->n_cgroups = 0;
	record->kept_until_ns = clock_ns(CLOCK_REALTIME) + (int64_t)record->retention_ms * 1000000;
	if (record->in_memory ? listen_for_launchers(sandbox) < 0 : volume_put_to_rest(sandbox) < 0)
		return -1;
	return record_update(sandbox, RECORD__STATE__KEPT);
}

/* The answer comes before the clearing up, which the caller need not wait for. */
static void finish(struct sandbox *sandbox, bool keeping)
{
	struct error err, *failed = NULL;
	Reply reply = REPLY__INIT;

	egress_drain(sandbox);
	reply.refusals = sandbox->egress.refusals;
	reply.n_refusals = sandbox->egress.n_refusals;
	sandbox->egress.n_refusals = 0;
	if (keeping && !is_kept(sandbox)) {
		if (keep(sandbox) < 0) {
			error_set(&err, ERR_INTERNAL, "cannot keep the workspace: %m");
			failed = &err;
		}
		audit_event(sandbox, "keep", failed ? error_name(err.code) : "ok");
	}
	if (!keeping) {
		/* Only tells other launchers that this is worth waiting for. */
		(void)!record_update(sandbox, RECORD__STATE__ENDING);
		audit_event(sandbox, "destroy", "ok");
	} else if (!sandbox->record.in_memory) {
		keeper_end(sandbox); /* The caller may reopen it at once. */
	}
	answer(&reply, failed, -1);
}

/* Returns whether the caller may send more. */
static bool handle_request(struct sandbox *sandbox)
{
	auto_message Request *request = frame_receive(CHANNEL_FD, &request__descriptor, MAX_REQUEST,
						      NULL, deadline_in(PATIENCE_MS));
	Reply reply = REPLY__INIT;
	struct error err;
	int worker;

	switch (request ? request->operation_case : REQUEST__OPERATION__NOT_SET) {
	case REQUEST__OPERATION_NOTE:
		(void)audit_append(sandbox, *request->note, "caller");
		return true;
	case REQUEST__OPERATION_OPEN_FILES:
		worker = workers_start_files(sandbox, request->open_files->writing, &err);
		answer(&reply, worker < 0 ? &err : NULL, worker);
		return true;
	case REQUEST__OPERATION_FINISH:
		finish(sandbox, request->finish->keep);
		return false;
	default:
		if (!is_kept(sandbox))
			audit_event(sandbox, "destroy", "abandoned");
		return false;
	}
}

static void serve_caller(struct sandbox *sandbox)
{
	uint64_t collection_ms = sandbox->record.retention_ms + MIN_COLLECTION_MS;
	int64_t expiry = deadline_in(
		is_kept(sandbox) ? 0 : (int64_t)sandbox->plan.spec->lifetime_ms + INIT_GRACE_MS);
	int64_t end = expiry + (int64_t)collection_ms;

	while (deadline_left_ms(end) > 0) {
		struct pollfd events[2 + EGRESS_WATCHES] = { { CHANNEL_FD, POLLIN },
							     { sandbox->worker, POLLIN } };
		int64_t wake = egress_watch(&sandbox->egress, events + 2), limit = expiry;

		if (deadline_left_ms(expiry) == 0) {
			child_kill(sandbox->init);
			limit = end;
		}
		if (poll(events, ARRAY_LEN(events),
			 deadline_left_ms(wake < limit ? wake : limit)) <= 0)
			continue;
		egress_attend(sandbox, events + 2);
		if (events[1].revents)
			child_reap(&sandbox->worker);
		if (events[0].revents && !handle_request(sandbox))
			return;
	}
}

/* Makes the next caller that a launcher hands over this keeper's own. False when retention ends. */
static bool await_caller(struct sandbox *sandbox)
{
	int64_t left_ns;

	(void)shutdown(CHANNEL_FD, SHUT_RDWR);
	stop_processes(sandbox);
	while ((left_ns = sandbox->record.kept_until_ns - clock_ns(CLOCK_REALTIME)) > 0) {
		struct pollfd knock = { sandbox->listener, POLLIN };
		auto_close int launcher = -1;
		auto_fds struct frame_fds fds = { 0 };
		auto_message Handover *handover = NULL;

		if (poll(&knock, 1, deadline_left_ms(deadline_in(left_ns / 1000000 + 1))) <= 0)
			continue;
		launcher = accept4(sandbox->listener, NULL, NULL, SOCK_CLOEXEC);
		handover = frame_receive(launcher, &handover__descriptor, MAX_REQUEST, &fds,
					 deadline_in(PATIENCE_MS));
		if (handover && fds.count == 1 && dup3(fds.fd[0], CHANNEL_FD, O_CLOEXEC) >= 0) {
			sandbox->caller.uid = handover->uid;
			keeper_announce(sandbox, -1);
			return true;
		}
	}
	return false;
}

void keeper_serve(struct sandbox *sandbox)
{
	do
		serve_caller(sandbox);
	while (is_kept(sandbox) && sandbox->record.in_memory && await_caller(sandbox));
	keeper_end(sandbox);
}

/* The caller's right to this workspace has been checked against its record. */
void keeper_hand_over(const struct sandbox *sandbox)
{
	auto_close int keeper = must(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
				     "make a socket");
	struct sockaddr_un address = keeper_address(sandbox);
	Handover handover = HANDOVER__INIT;

	handover.uid = sandbox->caller.uid;
	if (connect(keeper, (struct sockaddr *)&address, sizeof address) < 0 ||
	    frame_send(keeper, &handover.base, &(struct frame_fds){ 1, { CHANNEL_FD } },
		       deadline_in(PATIENCE_MS)) < 0)
		die(ERR_IN_USE, "workspace %s is being exported; try again when that has ended",
		    sandbox->record.id);
}
