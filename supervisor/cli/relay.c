/*
 * The caller's descriptors are shared with other programs, so they cannot be made non-blocking.
 * Each stream therefore gets a thread, started when it first has something to carry, and a stalled
 * one holds up neither the others nor signals. Bytes are copied: splicing would hand the sandbox
 * pages of the host's files.
 */
#include "supervisor/cli/relay.h"

#include "supervisor/cli/report.h"
#include "supervisor/cli/stream.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define CHUNK (128 * KIB)
#define BULK_PIPE (512 * KIB)
#define STALLED_READER_MS 1000	/* How long output may wait once the caller has asked to stop. */
#define GLANCE_MS 100		/* Between looks at what no descriptor tells of. */
#define LATE_OUTPUT (128 * KIB) /* More than a terminal holds. */

enum { INPUT, OUTPUT, ERROR, TERMINAL, PUMPS };
enum { WATCH_NEWS = PUMPS, WATCH_STOPPING, WATCH_OTHERS, WATCHES };

struct pump {
	int from, to; /* from is -1 if there is nothing to carry. */
	int pipe;     /* The command's side, closed at the end; -1 for a terminal. */
	int ended;    /* Readable once the command has. */
	int failure;
	bool started;
	atomic_bool finished;
	atomic_bool late; /* Only what its source holds already is wanted, though more may come. */
	pthread_t thread;
	char buffer[CHUNK];
};

/* Static, because a thread that is stuck on the caller's descriptor outlives relay_run(). */
static struct pump pumps[PUMPS];

/* Waits for something to carry, and returns false if the command ends first. */
static bool await(const struct pump *pump)
{
	struct pollfd events[] = { { pump->from, POLLIN }, { pump->ended, POLLIN } };

	while (poll(events, ARRAY_LEN(events), -1) < 0 && errno == EINTR)
		continue;
	return events[0].revents != 0;
}

static bool deliver(struct pump *pump, size_t size)
{
	if (stream_write(pump->to, pump->buffer, size) == 0)
		return true;
	pump->failure = errno;
	return false;
}

static void finish_pump(struct pump *pump)
{
	close_owned(&pump->pipe);
	pump->finished = true;
}

/* The terminal's end-of-file key ends one read, not the input. */
static bool pass_on_end_of_file(struct pump *pump)
{
	struct pollfd hung_up = { pump->from, 0 };
	struct termios modes;

	if (pump != &pumps[INPUT] || pump->pipe >= 0 || tcgetattr(pump->to, &modes) < 0)
		return false;
	pump->buffer[0] = (char)modes.c_cc[VEOF];
	return deliver(pump, 1) && poll(&hung_up, 1, 0) == 0;
}

static void *carry(void *context)
{
	struct pump *pump = context;
	bool going = true, widened = false;
	size_t late_size = 0;

	while (going && late_size < LATE_OUTPUT && await(pump)) {
		ssize_t n = read(pump->from, pump->buffer, CHUNK);

		if (n > 0 && pump->late)
			late_size += (size_t)n;
		if (n > 0)
			going = deliver(pump, (size_t)n);
		else
			going = n == 0 ? pass_on_end_of_file(pump)
				       : errno == EINTR || errno == EAGAIN;
		if (n >= (ssize_t)CHUNK / 2 && !widened) {
			(void)fcntl(pump->pipe, F_SETPIPE_SZ, BULK_PIPE);
			widened = true;
		}
	}
	finish_pump(pump);
	return NULL;
}

static bool is_null_device(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 && S_ISCHR(status.st_mode) &&
	       status.st_rdev == makedev(1, 3);
}

/* Gives a pump its thread, unless its source has ended without a byte. */
static int start_pump(struct pump *pump, short events, struct error *err)
{
	if (!(events & POLLIN) || is_null_device(pump->from)) {
		finish_pump(pump);
		return 0;
	}
	errno = pthread_create(&pump->thread, NULL, carry, pump);
	if (errno)
		return fail(err, ERR_UNAVAILABLE, "cannot start a thread: %m");
	pump->started = true;
	return 0;
}

static void connect_pumps(struct command *command, const Exec *exec,
			  const struct terminal *terminal, int ended)
{
	for (int i = 0; i < PUMPS; i++) {
		pumps[i].ended = ended;
		pumps[i].pipe = i == TERMINAL ? -1 : take_fd(&command->pipes[i]);
		pumps[i].from = i == TERMINAL ? command->terminal : pumps[i].pipe;
		pumps[i].to = i == TERMINAL ? terminal->fd : i;
	}
	pumps[INPUT].to =
		exec->input == EXEC__STREAM__TERMINAL ? command->terminal : pumps[INPUT].pipe;
	pumps[INPUT].from = pumps[INPUT].to < 0 ? -1 : STDIN_FILENO;
	for (int i = 0; i < PUMPS; i++)
		pumps[i].finished = pumps[i].from < 0;
}

static void handle_signals(int fd, struct command *command, struct terminal *terminal)
{
	for (int number; (number = signals_next(fd));) {
		if (number == SIGCONT)
			terminal_take(terminal);
		if (number == SIGCONT || number == SIGWINCH)
			terminal_copy_size(terminal, command->terminal);
		else
			command->signal(command, number);
	}
}

static bool is_waiting(const struct pump *pump)
{
	return !pump->started && !pump->finished;
}

static void watch_pumps(struct pollfd *events, bool with_input)
{
	for (int i = 0; i < PUMPS; i++)
		events[i] = (struct pollfd){ is_waiting(&pumps[i]) && (i != INPUT || with_input)
						     ? pumps[i].from
						     : -1,
					     POLLIN };
}

static int start_ready_pumps(const struct pollfd *events, struct error *err)
{
	for (int i = 0; i < PUMPS; i++)
		if (events[i].revents && start_pump(&pumps[i], events[i].revents, err) < 0)
			return -1;
	return 0;
}

static int follow(struct command *command, struct terminal *terminal, const struct signals *signals,
		  bool *ret_asked_to_stop, struct error *err)
{
	struct pollfd events[WATCHES] = {
		[WATCH_STOPPING] = { signals->stopping, POLLIN },
		[WATCH_OTHERS] = { signals->others, POLLIN },
	};

	while (!command->exit) {
		bool may_read = terminal_may_read();

		/* A shell's `fg` sends no signal to a job that is running, so look now and then. */
		if (may_read && terminal->interactive && !terminal->raw)
			terminal_take(terminal);
		watch_pumps(events, may_read);
		events[WATCH_NEWS] = (struct pollfd){ command->news, POLLIN };
		if (poll(events, WATCHES, may_read && command->news >= 0 ? -1 : GLANCE_MS) < 0)
			continue;
		*ret_asked_to_stop |= events[WATCH_STOPPING].revents != 0;
		for (int i = WATCH_STOPPING; i <= WATCH_OTHERS; i++)
			if (events[i].revents)
				handle_signals(events[i].fd, command, terminal);
		if (events[WATCH_NEWS].revents || !terminal_may_read())
			events[INPUT].revents = 0;
		if (start_ready_pumps(events, err) < 0)
			return -1;
		command->output_ended =
			pumps[OUTPUT].finished && pumps[ERROR].finished && pumps[TERMINAL].finished;
		if ((events[WATCH_NEWS].revents || command->news < 0) &&
		    command->hear(command, err) < 0)
			return -1;
	}
	return 0;
}

/* A slow reader is waited for, but not against the caller's wish to stop. */
static void join_pump(struct pump *pump, const struct signals *signals, bool *asked_to_stop)
{
	bool last_try = false;

	while (pump->started && !last_try) {
		int64_t until_ns = clock_ns(CLOCK_REALTIME) +
				   (*asked_to_stop ? STALLED_READER_MS : GLANCE_MS) * 1000000L;
		struct timespec until = { until_ns / 1000000000, until_ns % 1000000000 };

		last_try = *asked_to_stop;
		if (pthread_timedjoin_np(pump->thread, NULL, &until) == 0)
			pump->started = false;
		else
			*asked_to_stop |= signals_next(signals->stopping) != 0;
	}
}

/* In a lasting sandbox, the last bytes may reach the pipes after the news of the end. */
static int read_pipes_to_their_end(const struct signals *signals, bool *asked_to_stop,
				   struct error *err)
{
	struct pollfd events[PUMPS + 1] = { [PUMPS] = { signals->stopping, POLLIN } };

	while (is_waiting(&pumps[OUTPUT]) || is_waiting(&pumps[ERROR])) {
		watch_pumps(events, false);
		if (poll(events, ARRAY_LEN(events), *asked_to_stop ? STALLED_READER_MS : -1) == 0)
			break;
		*asked_to_stop |= events[PUMPS].revents && signals_next(signals->stopping);
		if (start_ready_pumps(events, err) < 0)
			return -1;
	}
	join_pump(&pumps[OUTPUT], signals, asked_to_stop);
	join_pump(&pumps[ERROR], signals, asked_to_stop);
	return 0;
}

static int drain(const struct command *command, int ended, const struct signals *signals,
		 bool asked_to_stop, struct error *err)
{
	struct pollfd events[PUMPS];

	/* What is typed from now on is for the caller's shell. */
	if (pumps[INPUT].started && pthread_cancel(pumps[INPUT].thread) == 0)
		(void)pthread_join(pumps[INPUT].thread, NULL);
	if (command->lasting && command->exit &&
	    read_pipes_to_their_end(signals, &asked_to_stop, err) < 0)
		return -1;
	for (int i = OUTPUT; i < PUMPS; i++)
		pumps[i].late = command->lasting;
	watch_pumps(events, false);
	if (eventfd_write(ended, 1) < 0 || poll(events, PUMPS, 0) < 0)
		return fail(err, ERR_INTERNAL, "cannot finish the command's output: %m");
	if (start_ready_pumps(events, err) < 0)
		return -1;
	for (int i = OUTPUT; i < PUMPS; i++)
		join_pump(&pumps[i], signals, &asked_to_stop);
	for (int i = OUTPUT; i < PUMPS; i++) {
		errno = pumps[i].started ? 0 : pumps[i].failure;
		if (errno && errno != EPIPE && errno != ECONNRESET && i != TERMINAL)
			return fail(err, errno == ENOSPC ? ERR_DISK_FULL : ERR_UNAVAILABLE,
				    "some of the command's output could not be written: %m");
	}
	return 0;
}

int relay_run(struct command *command, const Exec *exec, struct terminal *terminal,
	      const struct signals *signals, int report, struct error *err)
{
	int ended = eventfd(0, EFD_CLOEXEC); /* Left open, for a thread that is stuck. */
	bool asked_to_stop = false;
	struct error later;
	int result, status;

	if (ended < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot make an event: %m");
	connect_pumps(command, exec, terminal, ended);
	result = follow(command, terminal, signals, &asked_to_stop, err);
	if (drain(command, ended, signals, asked_to_stop, result < 0 ? &later : err) < 0)
		result = -1;
	terminal_restore(terminal);
	status = command->exit ? report_end(command, exec->timeout_ms, report, err) : -1;
	return result < 0 ? -1 : status;
}
