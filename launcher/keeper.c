/*
 * Once a sandbox stands, the launcher stays as its keeper. It answers one caller at a time,
 * enforces the lifetime, and tears everything down when that caller finishes or its socket closes.
 *
 * Two things outlive the caller: a sandbox that is held, and a kept workspace. While either is only
 * files on a disk, it needs no keeper. Otherwise its keeper waits on a socket for the next caller,
 * which only root, or for a lasting sandbox cubbyd, can hand over.
 */
#include "launcher/launcher.h"

#include <sys/param.h>
#include <sys/socket.h>
#include <sys/un.h>

/* Init or cubbyd ends the command on time, and says why. The keeper steps in if it does not. */
#define GRACE_MS 2000
#define MIN_COLLECTION_MS 3600000 /* To export a workspace, however short its retention. */

static bool is_kept(const struct sandbox *sandbox)
{
	return sandbox->record.state == RECORD__STATE__KEPT;
}

static void thaw(struct sandbox *sandbox)
{
	(void)!lasting_freeze(sandbox, &(Freeze)FREEZE__INIT);
}

/* A process that waits for a bucket dies only after that, and on v1 a frozen one once thawed. */
void keeper_stop(struct sandbox *sandbox)
{
	child_kill(sandbox->init);
	bucket_stop_all(sandbox);
	thaw(sandbox);
	if (sandbox->record.create)
		egress_drain(sandbox);
	egress_close(sandbox);
	child_reap(&sandbox->init);
	close_owned(&sandbox->init_channel);
	usage_count_time(sandbox);
}

static struct sockaddr_un keeper_address(const struct sandbox *sandbox)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	(void)snprintf(address.sun_path, sizeof address.sun_path, KEEPERS_DIR "/%s",
		       sandbox->record.id);
	return address;
}

/* Gives up the sandbox, however much of it was made. Files that are kept or held on disk stay. */
void keeper_end(struct sandbox *sandbox)
{
	const struct sockaddr_un address = keeper_address(sandbox);
	const bool stays = (is_kept(sandbox) || sandbox->held) && !sandbox->record.in_memory &&
			   !record_is_reader(&sandbox->record);

	if (sandbox->record_fd < 0)
		return;
	if (sandbox->listener >= 0)
		(void)unlink(address.sun_path);
	close_owned(&sandbox->listener);
	keeper_stop(sandbox);
	workers_stop(sandbox);
	usage_record(sandbox);
	named_release(sandbox);
	disk_close(&sandbox->volume);
	if (stays)
		(void)cgroup_remove(&sandbox->cgroups, &sandbox->record);
	else if (!sandbox->held || record_hold(sandbox, false) == 0)
		record_remove(sandbox, &sandbox->record);
	close_owned(&sandbox->record_fd);
}

/* Who besides root may hand over a caller. */
static uid_t successor(const struct sandbox *sandbox)
{
	return sandbox->record.create ? sandbox->plan.file.policy->daemon_uid : 0;
}

int keeper_listen(struct sandbox *sandbox)
{
	auto_close int folder = trust_open_folder(KEEPERS_DIR, true);
	struct sockaddr_un address = keeper_address(sandbox);

	(void)unlink(address.sun_path);
	sandbox->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	/* The socket's file takes this mode. */
	if (fchmod(folder, 0711) < 0 || fchmod(sandbox->listener, 0600) < 0 ||
	    bind(sandbox->listener, (struct sockaddr *)&address, sizeof address) < 0 ||
	    chown(address.sun_path, successor(sandbox), 0) < 0)
		return -1;
	return listen(sandbox->listener, 16);
}

static int put_away(struct sandbox *sandbox, int64_t since_ns)
{
	Record *record = &sandbox->record;
	int64_t now_ns = clock_ns(CLOCK_REALTIME);

	keeper_stop(sandbox);
	workers_stop(sandbox);
	usage_record(sandbox);
	named_release(sandbox);
	if (cgroup_remove(&sandbox->cgroups, record))
		record->n_cgroups = 0;
	frame_fds_done(&sandbox->cgroups.entries);
	record->kept_until_ns = (since_ns > 0 && since_ns < now_ns ? since_ns : now_ns) +
				(int64_t)record->retention_ms * 1000000;
	if (!record->in_memory && volume_put_to_rest(sandbox) < 0 && !sandbox->held)
		return -1;
	if (record->in_memory && sandbox->listener < 0 && keeper_listen(sandbox) < 0)
		return -1;
	return record_update(sandbox, RECORD__STATE__KEPT);
}

/* Leaves only the workspace, until its retention ends. */
int keeper_keep(struct sandbox *sandbox, int64_t since_ns)
{
	int result, cause;

	if (is_kept(sandbox))
		return 0;
	result = put_away(sandbox, since_ns);
	cause = errno;
	audit_event(sandbox, "keep", result < 0 ? error_name(ERR_INTERNAL) : "ok");
	errno = cause;
	return result;
}

/* What the caller was lent goes with it. */
void keeper_hang_up(struct sandbox *sandbox)
{
	sandbox->has_caller = false;
	if (sandbox->lease_end != NO_DEADLINE)
		thaw(sandbox);
	workers_stop(sandbox);
	(void)shutdown(CHANNEL_FD, SHUT_RDWR);
}

static void greet(struct sandbox *sandbox)
{
	uint64_t life_ms = is_kept(sandbox) ? 0 : sandbox->plan.spec->lifetime_ms + GRACE_MS;

	sandbox->has_caller = true;
	sandbox->expiry = deadline_in((int64_t)life_ms);
	requests_announce(sandbox);
	if (!sandbox->record.create)
		close_owned(&sandbox->init_channel); /* So that init sees its caller go. */
}

static void take_caller(struct sandbox *sandbox)
{
	auto_close int peer = accept4(sandbox->listener, NULL, NULL, SOCK_CLOEXEC);
	auto_fds struct frame_fds fds = { 0 };
	auto_message Handover *handover = NULL;
	struct ucred who;

	if (getsockopt(peer, SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){ sizeof who }) < 0 ||
	    (who.uid != 0 && who.uid != successor(sandbox)))
		return;
	handover = frame_receive(peer, &handover__descriptor, MAX_REQUEST, &fds,
				 deadline_in(PATIENCE_MS));
	if (handover && fds.count == 1 && dup3(fds.fd[0], CHANNEL_FD, O_CLOEXEC) >= 0) {
		sandbox->caller.uid = who.uid == 0 ? handover->uid : who.uid;
		greet(sandbox);
	}
}

/* Does what has fallen due, and returns when the next thing does. */
static int64_t keep_time(struct sandbox *sandbox)
{
	const Record *record = &sandbox->record;
	int64_t end;

	if (deadline_left_ms(sandbox->lease_end) == 0)
		thaw(sandbox);
	if (record->create && !is_kept(sandbox)) {
		end = deadline_at(record->ends_ns) + GRACE_MS;
		if (deadline_left_ms(end) > 0)
			return MIN(end, sandbox->lease_end);
		/* If a full disk cannot record this, the next keeper does it again. */
		if (sandbox->held)
			(void)!keeper_keep(sandbox, record->ends_ns);
		else
			keeper_hang_up(sandbox);
	}
	if (!sandbox->has_caller)
		return is_kept(sandbox) ? deadline_at(record->kept_until_ns) : 0;
	if (record->create)
		return NO_DEADLINE;
	if (deadline_left_ms(sandbox->expiry) > 0)
		return sandbox->expiry;
	child_kill(sandbox->init);
	end = sandbox->expiry + (int64_t)record->retention_ms + MIN_COLLECTION_MS;
	if (deadline_left_ms(end) == 0)
		keeper_hang_up(sandbox);
	return end;
}

static bool is_needed(const struct sandbox *sandbox)
{
	const Record *record = &sandbox->record;

	if (sandbox->has_caller)
		return true;
	if (is_kept(sandbox))
		return record->in_memory && clock_ns(CLOCK_REALTIME) < record->kept_until_ns;
	return sandbox->held && (record->in_memory || sandbox->init >= 0);
}

void keeper_serve(struct sandbox *sandbox)
{
	enum { CALLER, INIT, WORKER, EGRESS = WORKER + WORKERS };

	greet(sandbox);
	for (int64_t due = keep_time(sandbox); is_needed(sandbox); due = keep_time(sandbox)) {
		struct pollfd events[EGRESS + EGRESS_WATCHES] = {
			{ sandbox->has_caller ? CHANNEL_FD : sandbox->listener, POLLIN },
			/* Not init's pidfd, which on v1 would wait for frozen processes. */
			{ sandbox->init_channel, 0 },
			{ sandbox->workers[FILES_WORKER], POLLIN },
			{ sandbox->workers[CHARGED_WORKER], POLLIN },
			{ sandbox->workers[FETCH_WORKER], POLLIN },
		};
		int64_t wake = egress_watch(sandbox, events + EGRESS);

		if (poll(events, ARRAY_LEN(events), deadline_left_ms(MIN(wake, due))) <= 0)
			continue;
		egress_attend(sandbox, events + EGRESS);
		for (int i = WORKER; i < EGRESS; i++)
			if (events[i].revents)
				child_reap(&sandbox->workers[i - WORKER]);
		if (events[INIT].revents)
			keeper_stop(sandbox);
		if (events[CALLER].revents)
			(sandbox->has_caller ? requests_serve : take_caller)(sandbox);
	}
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
