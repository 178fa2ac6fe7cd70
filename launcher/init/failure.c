/* Saying why a command cannot start. */
#include "launcher/init/init.h"

void init_explain(struct error *err, const char *doing)
{
	if (errno == ENOSPC || errno == EAGAIN || errno == ENOMEM)
		error_set(err, ERR_LIMIT_REACHED,
			  "cannot %s: %m; end some of the sandbox's processes, or try again later",
			  doing);
	else
		error_set(err, ERR_INTERNAL, "cannot %s: %m", doing);
}

int init_send_failure(int socket, struct error *err, int64_t deadline)
{
	Failure failure = failure_from_error(err);
	InitEvent event = INIT_EVENT__INIT;

	event.event_case = INIT_EVENT__EVENT_FAILURE;
	event.failure = &failure;
	return frame_send(socket, &event.base, NULL, deadline);
}

void init_fail(const char *doing)
{
	struct error err;

	init_explain(&err, doing);
	_exit(init_send_failure(CHANNEL_FD, &err, deadline_in(PATIENCE_MS)) < 0 ? 2 : 1);
}
