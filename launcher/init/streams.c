/*
 * The command's standard streams. They are made in the sandbox, so no descriptor of the caller's
 * gets in, and by the command's own user, who can then reopen them as /dev/stdin and the like.
 */
#include "launcher/init/init.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>

bool streams_is_pipe(Exec__Stream kind, int fd)
{
	return kind != EXEC__STREAM__TERMINAL &&
	       !(kind == EXEC__STREAM__SAME_AS_OUTPUT && fd == STDERR_FILENO);
}

int streams_resize(int terminal, const WindowSize *size)
{
	struct winsize window = { (unsigned short)size->rows, (unsigned short)size->columns };

	return ioctl(terminal, TIOCSWINSZ, &window);
}

/* Makes a terminal that controls this session, and returns its outer side. */
static int open_terminal(const Exec *exec, int *ret_inner)
{
	auto_close int outer = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
	struct termios modes;

	if (outer < 0 || unlockpt(outer) < 0 ||
	    (exec->window && streams_resize(outer, exec->window) < 0))
		return -1;
	if (exec->termios.len == sizeof modes) {
		memcpy(&modes, exec->termios.data, sizeof modes);
		/* It fails if a serial line's setting does not apply, having made all the others.
		 */
		(void)tcsetattr(outer, TCSANOW, &modes);
	}
	*ret_inner = ioctl(outer, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
	return *ret_inner < 0 || ioctl(*ret_inner, TIOCSCTTY, 0) < 0 ? -1 : take_fd(&outer);
}

/* What is left open here closes at exec(). */
int streams_replace(const Exec *exec, struct frame_fds *ret_outer)
{
	const Exec__Stream kinds[] = { exec->input, exec->output, exec->error };
	int outer_terminal = -1, inner_terminal = -1;

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		int inner = -1, ends[2];

		if (kinds[fd] == EXEC__STREAM__TERMINAL) {
			if (outer_terminal < 0)
				outer_terminal = open_terminal(exec, &inner_terminal);
			inner = outer_terminal < 0 ? -1 : inner_terminal;
		} else if (!streams_is_pipe(kinds[fd], fd)) {
			inner = STDOUT_FILENO;
		} else if (pipe2(ends, O_CLOEXEC) == 0) {
			inner = ends[fd != STDIN_FILENO];
			ret_outer->fd[ret_outer->count++] = ends[fd == STDIN_FILENO];
		}
		if (inner < 0 || dup2(inner, fd) < 0)
			return -1;
	}
	if (outer_terminal >= 0)
		ret_outer->fd[ret_outer->count++] = outer_terminal;
	return 0;
}
