/* cubby-fetch. A keeper starts it, as an id of its own, for one URL; see proto/remote.proto. */
#include "proto/frame.h"
#include "proto/remote.pb-c.h"
#include "supervisor/remote/fetch.h"
#include "supervisor/remote/reach.h"

#include <sys/prctl.h>

#define MAX_MESSAGE MIB
#define STALL_S 60
#define TIME_LIMIT_MS (INT64_C(2) * 60 * 60 * 1000)

/* The caller's request is read only once this is confined, or else only to be refused. */
static int serve(const FetchSetup *setup, struct fetch *fetch, struct error *err)
{
	bool confined = reach_open(setup->uplink, err) == 0 && reach_confine(NULL, 0, err) == 0;
	struct frame_fds fds = { 0 };
	auto_message FetchRequest *request = frame_receive(CHANNEL_FD, &fetch_request__descriptor,
							   MAX_MESSAGE, &fds, NO_DEADLINE);

	if (!confined)
		return -1;
	if (!request || fds.count != 1)
		return fail(err, ERR_INVALID_ARGUMENT, "a fetch needs a URL and one pipe");
	*fetch = (struct fetch){ CHANNEL_FD, fds.fd[0], setup->max_size, STALL_S,
				 deadline_in(TIME_LIMIT_MS) };
	return fetch_url(fetch, request->url, err);
}

int main(void)
{
	FetchReply reply = FETCH_REPLY__INIT;
	static const FetchSetup *setup;
	struct fetch fetch;
	struct error err;
	Failure failure;

	if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
		return 1;
	setup = frame_receive(CHANNEL_FD, &fetch_setup__descriptor, MAX_MESSAGE, NULL, NO_DEADLINE);
	if (!setup)
		return 2;
	if (serve(setup, &fetch, &err) < 0) {
		failure = failure_from_error(&err);
		reply.failure = &failure;
	} else {
		reply.size = fetch.size;
		reply.sha256 = fetch.sha256;
	}
	return frame_send(CHANNEL_FD, &reply.base, NULL, NO_DEADLINE) < 0 || reply.failure;
}
