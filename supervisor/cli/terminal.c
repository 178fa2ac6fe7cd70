#include "supervisor/cli/terminal.h"

#include <sys/ioctl.h>
#include <sys/stat.h>

static bool same_file(int a, int b)
{
	struct stat one, other;

	return fstat(a, &one) == 0 && fstat(b, &other) == 0 && one.st_dev == other.st_dev &&
	       one.st_ino == other.st_ino;
}

static Exec__Stream choose(struct terminal *terminal, int fd)
{
	if (terminal->fd < 0 && tcgetattr(fd, &terminal->saved) == 0)
		terminal->fd = fd;
	if (terminal->fd >= 0 && same_file(fd, terminal->fd))
		return EXEC__STREAM__TERMINAL;
	return fd == STDERR_FILENO && same_file(fd, STDOUT_FILENO) ? EXEC__STREAM__SAME_AS_OUTPUT
								   : EXEC__STREAM__PIPE;
}

void terminal_plan(struct terminal *terminal, Exec *exec)
{
	struct winsize window = { 0 };

	*terminal = (struct terminal){ .fd = -1, .window = WINDOW_SIZE__INIT };
	exec->output = choose(terminal, STDOUT_FILENO);
	exec->error = choose(terminal, STDERR_FILENO);
	exec->input = choose(terminal, STDIN_FILENO);
	if (terminal->fd < 0)
		return;
	terminal->interactive =
		exec->input == EXEC__STREAM__TERMINAL && exec->output == EXEC__STREAM__TERMINAL;
	terminal->inner = terminal->saved;
	/* A background job sees the modes of the shell's line editor, which are not meant for it.
	 */
	if (!terminal_may_read()) {
		terminal->inner.c_iflag |= ICRNL;
		terminal->inner.c_lflag |= ICANON | ECHO;
	}
	/* In a pipeline the caller's terminal stays as it is, and does these two itself. */
	if (!terminal->interactive) {
		terminal->inner.c_lflag &= ~(tcflag_t)ECHO;
		terminal->inner.c_oflag &= ~(tcflag_t)OPOST;
	}
	(void)ioctl(terminal->fd, TIOCGWINSZ, &window);
	terminal->window.rows = window.ws_row;
	terminal->window.columns = window.ws_col;
	exec->window = &terminal->window;
	exec->termios =
		(ProtobufCBinaryData){ sizeof terminal->inner, (uint8_t *)&terminal->inner };
}

bool terminal_may_read(void)
{
	pid_t foreground = tcgetpgrp(STDIN_FILENO);

	return foreground <= 0 || foreground == getpgrp();
}

void terminal_take(struct terminal *terminal)
{
	struct termios raw;

	if (!terminal->interactive || !terminal_may_read() ||
	    (!terminal->raw && tcgetattr(terminal->fd, &terminal->saved) < 0))
		return;
	raw = terminal->saved;
	cfmakeraw(&raw);
	terminal->raw = tcsetattr(terminal->fd, TCSADRAIN, &raw) == 0;
}

void terminal_restore(struct terminal *terminal)
{
	if (terminal->raw && terminal_may_read())
		(void)tcsetattr(terminal->fd, TCSADRAIN, &terminal->saved);
	terminal->raw = false;
}

void terminal_copy_size(const struct terminal *terminal, int inner)
{
	struct winsize window;

	if (inner >= 0 && ioctl(terminal->fd, TIOCGWINSZ, &window) == 0)
		(void)ioctl(inner, TIOCSWINSZ, &window);
}
