/* The gateway reads what the network sends, so nothing that it says is trusted. */
#include "supervisor/daemon/gateway.h"

#include "common/paths.h"
#include "common/process.h"
#include "supervisor/daemon/client.h"
#include "supervisor/daemon/log.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define MAX_EVENT (4 * KIB)
#define START_MS 30000
#define RESTART_MS 1000 /* From one start to the next. */

static struct {
	const struct gateway_plan *plan;
	int channel, process;
	int64_t next_start;
	bool stopping;
	struct waiters stopped;
} gateway = { .channel = -1, .process = -1 };

static void end_gateway(void)
{
	if (gateway.process >= 0)
		(void)syscall(SYS_pidfd_send_signal, gateway.process, SIGKILL, NULL, 0);
	close_owned(&gateway.process);
	fiber_close(&gateway.channel);
}

/* Descriptors that cubbyd itself inherited must not reach it. */
static int spawn_gateway(int channel)
{
	char *const argv[] = { "cubby-gateway", NULL }, *const no_variables[] = { NULL };
	posix_spawn_file_actions_t steps;
	pid_t pid = -1;

	if ((errno = posix_spawn_file_actions_init(&steps)))
		return -1;
	if (!(errno = posix_spawn_file_actions_adddup2(&steps, channel, CHANNEL_FD)) &&
	    !(errno = posix_spawn_file_actions_addopen(&steps, 0, "/dev/null", O_RDWR, 0)) &&
	    !(errno = posix_spawn_file_actions_adddup2(&steps, 0, 1)) &&
	    !(errno = posix_spawn_file_actions_addclosefrom_np(&steps, CHANNEL_FD + 1)))
		errno = posix_spawn(&pid, GATEWAY_PATH, &steps, NULL, argv, no_variables);
	(void)posix_spawn_file_actions_destroy(&steps);
	return pid < 0 ? -1 : process_open(pid);
}

static bool is_unix_stream(int fd)
{
	int domain = 0, type = 0;

	(void)getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){ sizeof domain });
	(void)getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof type });
	return domain == AF_UNIX && type == SOCK_STREAM;
}

/* Deals with one event. Returns whether it says that the gateway is ready. */
static int hear_gateway(int64_t deadline, struct error *err)
{
	auto_fds struct frame_fds fds = { 0 };
	auto_message GatewayEvent *event = NULL;

	/* Others get a turn, however quickly these come. */
	(void)fiber_wait(NULL, &(struct pollfd){ gateway.channel, POLLIN }, 1, deadline);
	event = frame_receive(gateway.channel, &gateway_event__descriptor, MAX_EVENT, &fds,
			      deadline);
	if (!event)
		return fail(err, ERR_UNAVAILABLE, "the gateway has ended (%m)");
	if (event->event_case == GATEWAY_EVENT__EVENT_FAILURE)
		return failure_to_error(event->failure, err);
	if (fds.count == 1 && is_unix_stream(fds.fd[0]) &&
	    fcntl(fds.fd[0], F_SETFL, O_NONBLOCK) == 0)
		client_adopt(take_fd(&fds.fd[0]));
	return event->event_case == GATEWAY_EVENT__EVENT_READY;
}

static int start_one(struct error *err)
{
	const int64_t deadline = deadline_in(START_MS);
	int ends[2], ready = 0;

	gateway.next_start = deadline_in(RESTART_MS);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) {
		auto_close int theirs = ends[1];

		gateway.channel = ends[0];
		gateway.process = spawn_gateway(theirs);
	}
	if (gateway.process < 0 ||
	    frame_send(gateway.channel, &gateway.plan->setup.base,
		       &(struct frame_fds){ 1, { gateway.plan->listener } }, deadline) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot start " GATEWAY_PATH ": %m");
	while (!ready)
		ready = hear_gateway(deadline, err);
	return ready;
}

static void serve_until_it_ends(struct error *err)
{
	while (!gateway.stopping && hear_gateway(NO_DEADLINE, err) >= 0)
		continue;
}

static void give_up(void)
{
	end_gateway();
	gateway.plan = NULL;
	gateway.stopping = false;
	fiber_wake(&gateway.stopped);
}

static void keep_running(void *unused)
{
	struct error err;

	(void)unused;
	serve_until_it_ends(&err);
	while (!gateway.stopping) {
		log_event(LOG_ERR, "gateway_died", NULL, "%s; starting it again", err.message);
		end_gateway();
		fiber_sleep(deadline_left_ms(gateway.next_start));
		if (start_one(&err) > 0)
			serve_until_it_ends(&err);
	}
	give_up();
}

int gateway_start(const struct gateway_plan *plan, struct error *err)
{
	int result;

	gateway.plan = plan;
	result = start_one(err);
	if (result > 0)
		result = fiber_start(keep_running, NULL) < 0 ? no_memory(err) : 0;
	if (result < 0)
		give_up();
	return result;
}

/* Its fiber may be waiting on the channel, which therefore cannot be closed here. */
void gateway_stop(void)
{
	gateway.stopping = true;
	(void)shutdown(gateway.channel, SHUT_RDWR);
	while (gateway.plan)
		(void)fiber_wait(&gateway.stopped, NULL, 0, NO_DEADLINE);
}

const struct gateway_plan *gateway_current(void)
{
	return gateway.plan;
}
