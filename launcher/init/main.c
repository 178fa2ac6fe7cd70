/*
 * cubby-init. It and its lanes have an id that the workload cannot assume and are outside the
 * workload's cgroups, so the workload can neither signal, trace nor starve them. When it exits, the
 * kernel kills all the rest.
 */
#include "launcher/init/init.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>

int main(void)
{
	struct init init = { 0 };
	sigset_t blocked;

	/* Anywhere else, kill(-1) would reach processes that are not a sandbox's. */
	if (getpid() != 1)
		return 2;
	(void)sigemptyset(&blocked);
	(void)sigaddset(&blocked, SIGCHLD);
	init.signals = signalfd(-1, &blocked, SFD_CLOEXEC | SFD_NONBLOCK);
	(void)sigaddset(&blocked, SIGPIPE); /* Not ignored, which a command would inherit. */
	if (init.signals < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 ||
	    signal(SIGXFSZ, SIG_DFL) == SIG_ERR || sigprocmask(SIG_BLOCK, &blocked, NULL) < 0)
		init_fail("start init");
	init.setup = frame_receive(CHANNEL_FD, &init_setup__descriptor, MAX_MESSAGE, &init.fds,
				   NO_DEADLINE);
	if (!init.setup || init.fds.count <= INIT_CGROUPS)
		return 1;
	init.expiry = init.setup->lasting ? NO_DEADLINE
					  : deadline_in((int64_t)init.setup->spec->lifetime_ms);
	spare_begin(&init);
	if (init.setup->lasting)
		init_dispatch(&init);
	init_run_lane(&init, -1);
}
