#include "supervisor/cli/signals.h"

#include <signal.h>
#include <sys/signalfd.h>

static int watch(const int *numbers)
{
	sigset_t set;

	(void)sigemptyset(&set);
	for (struct sigaction action; *numbers; numbers++)
		if (sigaction(*numbers, NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			(void)sigaddset(&set, *numbers);
	(void)sigprocmask(SIG_BLOCK, &set, NULL);
	return signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
}

int signals_watch(struct signals *ret, struct error *err)
{
	(void)signal(SIGPIPE, SIG_IGN);
	(void)signal(SIGXFSZ, SIG_IGN);
	(void)signal(SIGCHLD, SIG_DFL); /* If it is ignored, helpers cannot be waited for. */
	ret->stopping = watch((const int[]){ SIGINT, SIGTERM, SIGHUP, SIGQUIT, 0 });
	ret->others = watch((const int[]){ SIGUSR1, SIGUSR2, SIGWINCH, SIGCONT, 0 });
	if (ret->stopping < 0 || ret->others < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot watch for signals: %m");
	return 0;
}

int signals_next(int fd)
{
	struct signalfd_siginfo info;

	return read(fd, &info, sizeof info) == sizeof info ? (int)info.ssi_signo : 0;
}
