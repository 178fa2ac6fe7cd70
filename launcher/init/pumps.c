#include "launcher/init/pumps.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>

#define BULK (32 * KIB) /* So much at once is worth a wider pipe. */
#define BULK_PIPE (512 * KIB)
#define TERMINAL_HOLDS (128 * KIB) /* At most. FIONREAD counts only a part of it. */

void pumps_init(struct pumps *pumps)
{
	*pumps = (struct pumps){ .input = -1, .inner_terminal = -1 };
	for (int i = 0; i < N_PUMPS; i++)
		pumps->out[i] = (struct pump){ -1, -1 };
}

static void stop_passing_on(struct pump *pump)
{
	close_owned(&pump->to);
	pump->left = 0;
	pump->blocked = false;
}

static void close_pump(struct pump *pump)
{
	stop_passing_on(pump);
	close_owned(&pump->from);
}

void pumps_close(struct pumps *pumps)
{
	for (int i = 0; i < N_PUMPS; i++)
		close_pump(&pumps->out[i]);
	close_owned(&pumps->input);
	close_owned(&pumps->inner_terminal);
	pumps_init(pumps);
}

void pumps_plan(struct pumps *pumps, const Exec *exec, struct backlog *backlog)
{
	pumps->kinds[STDIN_FILENO] = exec->input;
	pumps->kinds[STDOUT_FILENO] = exec->output;
	pumps->kinds[STDERR_FILENO] = exec->error;
	pumps->open_input = exec->open_input;
	pumps->backlog = backlog;
	pumps->awaited = true;
}

/* Takes *far. Unless framed, puts the far end of a second pipe in its place. */
static int open_pump(const struct pumps *pumps, struct pump *pump, int *far)
{
	int ends[2];

	pump->from = take_fd(far);
	pump->left = SIZE_MAX;
	if (!pumps->backlog) {
		if (pipe2(ends, O_CLOEXEC) < 0)
			return -1;
		*far = ends[0];
		pump->to = ends[1];
	}
	return fcntl(pump->from, F_SETFL, O_NONBLOCK);
}

static int open_input(struct pumps *pumps, int *far)
{
	if (!pumps->backlog || !pumps->open_input)
		return 0;
	pumps->input = take_fd(far);
	return fcntl(pumps->input, F_SETFL, O_NONBLOCK);
}

static int open_terminal(struct pumps *pumps, int *far)
{
	struct pump *pump = &pumps->out[PUMP_TERMINAL];

	pumps->inner_terminal = ioctl(*far, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (pumps->inner_terminal < 0 || open_pump(pumps, pump, far) < 0)
		return -1;
	if (pumps->resized)
		(void)streams_resize(pump->from, &pumps->window);
	if (pumps->kinds[STDIN_FILENO] != EXEC__STREAM__TERMINAL)
		return 0;
	pumps->input = fcntl(pump->from, F_DUPFD_CLOEXEC, 0);
	return pumps->input;
}

int pumps_open(struct pumps *pumps, struct frame_fds *fds)
{
	size_t next = 0, pipes = 0;
	bool terminal = false;

	pumps->awaited = false;
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		pipes += streams_is_pipe(pumps->kinds[fd], fd);
		terminal |= pumps->kinds[fd] == EXEC__STREAM__TERMINAL;
	}
	errno = EMFILE; /* The kernel drops those that it cannot deliver. */
	if (fds->count != pipes + terminal)
		return -1;
	if (streams_is_pipe(pumps->kinds[STDIN_FILENO], STDIN_FILENO) &&
	    open_input(pumps, &fds->fd[next++]) < 0)
		return -1;
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
		if (streams_is_pipe(pumps->kinds[fd], fd) &&
		    open_pump(pumps, &pumps->out[fd - STDOUT_FILENO], &fds->fd[next++]) < 0)
			return -1;
	if (!pumps->backlog)
		return 0;
	if (terminal && open_terminal(pumps, &fds->fd[next]) < 0)
		return -1;
	frame_fds_done(fds);
	return 0;
}

static size_t waiting_in(int pipe)
{
	int size = 0;

	return ioctl(pipe, FIONREAD, &size) < 0 ? 0 : (size_t)size;
}

static bool is_flushing(const struct pumps *pumps, const struct pump *pump)
{
	return pumps->ended && pump->left > 0;
}

static bool has_room(const struct pumps *pumps, const struct pump *pump, uint64_t keep)
{
	return pump->left == 0 ||
	       (pumps->backlog ? backlog_room(pumps->backlog, keep) > 0 : !pump->blocked);
}

/* Not inlined: its buffer would cost every lane the pages of stack. */
static __attribute__((noinline)) ssize_t discard(int fd)
{
	char waste[BULK];

	return read(fd, waste, sizeof waste);
}

static ssize_t move(struct pumps *pumps, struct pump *pump, uint64_t keep)
{
	struct backlog *backlog = pumps->backlog;
	ssize_t n;

	if (pump->left == 0)
		return discard(pump->from);
	if (!backlog)
		return splice(pump->from, NULL, pump->to, NULL, MIN(pump->left, BULK_PIPE),
			      SPLICE_F_NONBLOCK);
	n = read(pump->from, backlog_next(backlog), MIN(pump->left, backlog_room(backlog, keep)));
	if (n > 0)
		backlog_add(backlog, (size_t)n, pump == &pumps->out[PUMP_ERROR]);
	return n;
}

static void widen(struct pump *pump)
{
	(void)fcntl(pump->from, F_SETPIPE_SZ, BULK_PIPE);
	if (pump->to >= 0)
		(void)fcntl(pump->to, F_SETPIPE_SZ, BULK_PIPE);
	pump->widened = true;
}

/* The command gets SIGPIPE, as it would from a pipe of the reader's own. What it left does not. */
static void lose_reader(const struct pumps *pumps, struct pump *pump)
{
	if (pumps->ended)
		stop_passing_on(pump);
	else
		close_pump(pump);
}

static void step(struct pumps *pumps, struct pump *pump, uint64_t keep)
{
	ssize_t n = move(pumps, pump, keep);

	if (n >= (ssize_t)BULK && !pump->widened)
		widen(pump);
	if (n > 0) {
		if (is_flushing(pumps, pump) && (pump->left -= (size_t)n) == 0)
			stop_passing_on(pump);
	} else if (n < 0 && errno == EAGAIN) {
		pump->blocked = pump->to >= 0 && waiting_in(pump->from) > 0;
		if (pumps->ended && !pump->blocked)
			stop_passing_on(pump);
	} else if (n < 0 && errno == EPIPE) {
		lose_reader(pumps, pump);
	} else {
		close_pump(pump);
	}
}

bool pumps_watch(const struct pumps *pumps, uint64_t keep, struct pollfd events[PUMPS_WATCHES])
{
	bool urgent = false;

	for (int i = 0; i < N_PUMPS; i++) {
		const struct pump *pump = &pumps->out[i];
		bool room = has_room(pumps, pump, keep);

		events[i] = (struct pollfd){ room ? pump->from : -1, POLLIN };
		events[N_PUMPS + i] = (struct pollfd){ pump->to, pump->blocked ? POLLOUT : 0 };
		urgent |= room && is_flushing(pumps, pump);
	}
	return urgent;
}

void pumps_attend(struct pumps *pumps, uint64_t keep, const struct pollfd events[PUMPS_WATCHES])
{
	for (int i = 0; i < N_PUMPS; i++) {
		struct pump *pump = &pumps->out[i];

		if (events[N_PUMPS + i].revents & POLLERR)
			lose_reader(pumps, pump);
		if (events[N_PUMPS + i].revents & POLLOUT)
			pump->blocked = false;
		if (events[i].revents == POLLHUP) /* Empty, and with no writer. */
			close_pump(pump);
		if (events[i].revents && pump->from >= 0 && has_room(pumps, pump, keep))
			step(pumps, pump, keep);
		while (is_flushing(pumps, pump) && has_room(pumps, pump, keep))
			step(pumps, pump, keep);
	}
}

void pumps_end(struct pumps *pumps)
{
	pumps->ended = true;
	pumps->awaited = false;
	close_owned(&pumps->input);
	for (int i = 0; i < N_PUMPS; i++) {
		struct pump *pump = &pumps->out[i];

		if (pump->from >= 0)
			pump->left = i == PUMP_TERMINAL ? TERMINAL_HOLDS : waiting_in(pump->from);
		if (pump->left == 0)
			stop_passing_on(pump);
	}
}

bool pumps_flushed(const struct pumps *pumps)
{
	for (int i = 0; i < N_PUMPS; i++)
		if (pumps->out[i].left > 0)
			return false;
	return true;
}

bool pumps_feed(struct pumps *pumps, const InitRequest *request, size_t *done)
{
	struct termios modes;
	ProtobufCBinaryData data = { 1, &modes.c_cc[VEOF] };
	ssize_t n;

	if (pumps->awaited)
		return false;
	if (request->operation_case == INIT_REQUEST__OPERATION_INPUT)
		data = request->input;
	else if (tcgetattr(pumps->input, &modes) < 0)
		close_owned(&pumps->input); /* A pipe has no end-of-file key. */
	if (pumps->input < 0 || data.len == 0)
		return true;
	n = write(pumps->input, data.data + *done, data.len - *done);
	if (n < 0 && errno != EAGAIN)
		close_owned(&pumps->input);
	if (n > 0)
		*done += (size_t)n;
	return pumps->input < 0 || *done == data.len;
}

void pumps_resize(struct pumps *pumps, const WindowSize *window)
{
	pumps->window.rows = window->rows;
	pumps->window.columns = window->columns;
	pumps->resized = pumps->awaited;
	if (pumps->out[PUMP_TERMINAL].from >= 0)
		(void)streams_resize(pumps->out[PUMP_TERMINAL].from, window);
}
