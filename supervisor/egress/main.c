/* cubby-egress. Its keeper starts it, as an id of its own; see proto/egress.proto. */
#include "supervisor/egress/broker.h"

#include "common/caps.h"
#include "supervisor/allowlist.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#define MAX_SETUP (64 * MIB)

#define IDLE_MS 10000 /* Then it exits, and the keeper starts another for the next packet. */

/* No file, program or process, no Unix socket, and no listening. */
static const struct allowed_call allowed[] = {
	ALLOWED_CONNECTIONS,
	{ SCMP_SYS(accept4) },
	{ SCMP_SYS(shutdown) },
	{ SCMP_SYS(ioctl), 1, UINT32_MAX, SIOCOUTQ },
	{ SCMP_SYS(ioctl), 1, UINT32_MAX, SIOCATMARK },

	{ SCMP_SYS(pipe2) },
	{ SCMP_SYS(splice) },
	{ SCMP_SYS(fcntl), 1, UINT32_MAX, F_SETPIPE_SZ },
	{ SCMP_SYS(epoll_ctl) },
	{ SCMP_SYS(epoll_wait) },
	{ SCMP_SYS(epoll_pwait) },
	{ SCMP_SYS(sched_yield) },
};

static int confine(struct error *err)
{
	if (fchdir(BROKER_FD(EMPTY_ROOT)) < 0 || chroot(".") < 0 || caps_keep_only(0) < 0)
		return fail(err, ERR_INTERNAL, "cannot confine its broker: %m");
	close_owned(&BROKER_FD(EMPTY_ROOT));
	close_owned(&BROKER_FD(MEMORY));
	return allowlist_load(allowed, ARRAY_LEN(allowed), err);
}

static int start(struct error *err)
{
	static const Uplink direct = UPLINK__INIT;
	const EgressSetup *setup = frame_receive(CHANNEL_FD, &egress_setup__descriptor, MAX_SETUP,
						 &broker.fds, NO_DEADLINE);

	if (!setup || broker.fds.count != EGRESS_DESCRIPTOR__EMPTY_ROOT + 1)
		_exit(2);
	broker.rules = rules__unpack(NULL, setup->rules.len, setup->rules.data);
	broker.uplink = setup->uplink ? setup->uplink : &direct;
	if (!broker.rules || loop_open() < 0 || keeper_open(setup) < 0 ||
	    pins_open(BROKER_FD(MEMORY)) < 0 || host_network_open() < 0 || nameserver_open() < 0 ||
	    flows_open() < 0)
		return fail(err, ERR_INTERNAL, "cannot start its broker: %m");
	return resolver_open(err) < 0 ? -1 : confine(err);
}

int main(void)
{
	struct error err;

	if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || signal(SIGPIPE, SIG_IGN) == SIG_ERR)
		return 1;
	if (start(&err) < 0) {
		journal_note("connect", "unavailable", &(struct question){ "the network" },
			     err.message);
		return 1;
	}
	for (int64_t leave_at = NO_DEADLINE;;) {
		int64_t next;

		keeper_narrow();
		next = resolver_tick();
		next = earlier(next, flows_tick());
		next = earlier(next, journal_tick());
		next = earlier(next, keeper_tick());
		leave_at = next != NO_DEADLINE || flows_exist()
				   ? NO_DEADLINE
				   : earlier(leave_at, deadline_in(IDLE_MS));
		if (flows_drained() || deadline_left_ms(leave_at) == 0)
			break;
		loop_turn(earlier(next, leave_at));
	}
	journal_flush();
	keeper_report_traffic();
	return 0;
}
