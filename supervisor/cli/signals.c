#include "supervisor/cli/signals.h"

#include <signal.h>
#include <sys/signalfd.h>

static const int stopping[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, 0 };

static sigset_t unignored(const int *numbers)
{
	sigset_t set;

	(void)sigemptyset(&set);
	for (struct sigaction action; *numbers; numbers++)
		if (sigaction(*numbers, NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			(void)sigaddset(&set, *numbers);
	return set;
}

static int watch(const int *numbers)
{
	const sigset_t set = unignored(numbers);

	(void)sigprocmask(SIG_BLOCK, &set, NULL);
	return signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
}

static void exit_at_once(int number)
{
	_exit(128 + number);
}

void signals_exit_meanwhile(void)
{
	const sigset_t set = unignored(stopping);

	for (const int *number = stopping; *number; number++)
		if (sigismember(&set, *number))
			(void)signal(*number, exit_at_once);
	(void)sigprocmask(SIG_UNBLOCK, &set, NULL);
}

int signals_watch(struct signals *ret, struct error *err)
{
	(void)signal(SIGPIPE, SIG_IGN);
	(void)signal(SIGXFSZ, SIG_IGN);
	(void)signal(SIGCHLD, SIG_DFL); /* If it is ignored, helpers cannot be waited for. */
	ret->stopping = watch(stopping);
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
