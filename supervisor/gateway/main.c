/* cubby-gateway: HTTP, MCP, the console and ports, as calls to cubbyd, which starts it. */
#include "supervisor/gateway/confine.h"
#include "supervisor/gateway/server.h"
#include "supervisor/gateway/site.h"

#include <jansson.h>
#include <malloc.h>
#include <signal.h>

#define MAX_SETUP (4 * MIB)
#define TICK_MS 500

static int start(struct error *err)
{
	struct frame_fds fds = { 0 };
	const GatewaySetup *setup =
		frame_receive(CHANNEL_FD, &gateway_setup__descriptor, MAX_SETUP, &fds, NO_DEADLINE);

	if (!setup || fds.count != 1)
		return fail(err, ERR_INVALID_ARGUMENT, "only cubbyd starts the gateway");
	(void)signal(SIGPIPE, SIG_IGN);
	/* These would read files later. */
	json_object_seed(0);
	tzset();
	(void)mallopt(M_ARENA_MAX, 8);
	console_load();
	site_configure(setup);
	backend_use_channel(CHANNEL_FD);
	return gateway_confine(err) < 0 ? -1 : server_start(fds.fd[0], setup, err);
}

int main(void)
{
	GatewayEvent event = GATEWAY_EVENT__INIT;
	struct error err;
	Failure failure;

	event.event_case = GATEWAY_EVENT__EVENT_READY;
	if (start(&err) < 0) {
		failure = failure_from_error(&err);
		event.event_case = GATEWAY_EVENT__EVENT_FAILURE;
		event.failure = &failure;
	}
	/* One short write, so it cannot mingle with a thread's. */
	if (frame_send(CHANNEL_FD, &event.base, NULL, NO_DEADLINE) < 0 ||
	    event.event_case == GATEWAY_EVENT__EVENT_FAILURE)
		return EXIT_FAILURE;
	while (poll(&(struct pollfd){ CHANNEL_FD, POLLIN }, 1, TICK_MS) <= 0)
		connections_cut_overdue();
	_exit(EXIT_SUCCESS);
}
