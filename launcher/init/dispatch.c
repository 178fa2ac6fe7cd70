/* PID 1 of a lasting sandbox. It makes lanes and passes messages on, and waits for none of them. */

#include "launcher/init/init.h"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define MAX_LANES 1024

/* Static and packed, so that only the part in use takes memory. */
static struct {
	uint64_t number;
	pid_t pid;
	int control;
} lanes[MAX_LANES];
static size_t n_lanes;

/* What init had before its first lane has the lowest numbers. The rest is other lanes'. */
static _Noreturn void become_lane(const struct init *init, int link, int control)
{
	const int next = init->fds.fd[init->fds.count - 1] + 1;

	if (dup2(link, CHANNEL_FD) < 0)
		_exit(1);
	if (dup2(control, next) < 0 || close_range((unsigned)next + 1, ~0U, 0) < 0 ||
	    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0)
		init_fail("prepare for a command");
	init_run_lane(init, next);
}

static int open_lane(const struct init *init, uint64_t number, int link, struct error *err)
{
	int ends[2] = { -1, -1 };
	pid_t pid = -1;

	if (n_lanes == MAX_LANES)
		return fail(err, ERR_LIMIT_REACHED,
			    "the sandbox has %d commands that run or have left processes; end some",
			    MAX_LANES);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0)
		pid = _Fork();
	if (pid == 0)
		become_lane(init, link, ends[1]);
	close_owned(&ends[1]);
	if (pid < 0) {
		close_owned(&ends[0]);
		return fail(err, ERR_LIMIT_REACHED,
			    "the host has no room for another command (%m); try again later");
	}
	lanes[n_lanes].number = number;
	lanes[n_lanes].pid = pid;
	lanes[n_lanes++].control = ends[0];
	return 0;
}

/* A message this small is sent whole or not at all. */
static void pass_on(const InitRequest *request, const struct frame_fds *fds)
{
	for (size_t i = 0; i < n_lanes; i++)
		if (!fds || lanes[i].number == request->attach->lane)
			(void)!frame_send(lanes[i].control, &request->base, fds, deadline_in(0));
}

static int send_sockets(int link, struct error *err)
{
	auto_fds struct frame_fds sockets = { 0 };
	InitEvent event = INIT_EVENT__INIT;

	sockets.fd[0] = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (sockets.fd[0] < 0)
		return init_explain(err, "make a socket"), -1;
	sockets.fd[1] = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
	sockets.count = sockets.fd[1] < 0 ? 1 : 2;
	event.event_case = INIT_EVENT__EVENT_SOCKETS;
	event.sockets = true;
	if (frame_send(link, &event.base, &sockets, deadline_in(0)) < 0)
		return init_explain(err, "pass on a socket"), -1;
	return 0;
}

static void take_request(const struct init *init)
{
	auto_fds struct frame_fds fds = { 0 };
	auto_message InitRequest *request = frame_receive(
		CHANNEL_FD, &init_request__descriptor, MAX_NOTICE, &fds, deadline_in(PATIENCE_MS));
	struct error err;

	/* After any other failure, nobody can tell where the next message starts. */
	if (!request && errno != EBADMSG)
		_exit(errno != ECONNRESET);
	if (!request)
		return;
	if (request->operation_case == INIT_REQUEST__OPERATION_RELEASE)
		pass_on(request, NULL);
	if (fds.count != 1)
		return;
	if (request->operation_case == INIT_REQUEST__OPERATION_ATTACH)
		pass_on(request, &fds);
	if ((request->operation_case == INIT_REQUEST__OPERATION_OPEN_LANE &&
	     open_lane(init, request->open_lane, fds.fd[0], &err) < 0) ||
	    (request->operation_case == INIT_REQUEST__OPERATION_OPEN_SOCKETS &&
	     send_sockets(fds.fd[0], &err) < 0))
		(void)init_send_failure(fds.fd[0], &err, deadline_in(0));
}

static void reap(const struct init *init)
{
	struct signalfd_siginfo ignored;

	(void)!read(init->signals, &ignored, sizeof ignored);
	for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG | __WALL)) > 0;) {
		for (size_t i = 0; i < n_lanes; i++) {
			if (lanes[i].pid == pid) {
				close_owned(&lanes[i].control);
				lanes[i] = lanes[--n_lanes];
			}
		}
	}
}

void init_dispatch(const struct init *init)
{
	for (;;) {
		struct pollfd events[] = { { init->signals, POLLIN }, { CHANNEL_FD, POLLIN } };

		if (poll(events, ARRAY_LEN(events), -1) <= 0)
			continue;
		if (events[0].revents)
			reap(init);
		if (events[1].revents)
			take_request(init);
	}
}
