#include "supervisor/bridge.h"

#include <fcntl.h>
#include <sys/socket.h>

#define PIPE_SIZE (256 * KIB)
#define QUIET_MS 1000
#define FINISH_MS 5000

/* One direction. */
struct flow {
	struct bridge_end from;
	int to;
	int pipe[2]; /* Only while data comes, because a user's pipes have a quota. */
	size_t held; /* In the pipe. */
	bool bulk, done, broken;
	bool severed; /* It was reading that failed, so nothing is left to pass on. */
	bool hung_up; /* poll() would say so of `from` for ever. */
};

static void close_pipe(struct flow *flow)
{
	close_owned(&flow->pipe[0]);
	close_owned(&flow->pipe[1]);
	flow->bulk = false;
}

static bool has_output(const struct flow *flow)
{
	return !flow->done && (flow->from.early_size > 0 || flow->held > 0);
}

static bool wants_input(const struct flow *flow)
{
	return !flow->done && !has_output(flow);
}

/* Returns how many bytes a call has moved. */
static size_t moved(struct flow *flow, ssize_t result)
{
	if (result < 0 && errno != EAGAIN && errno != EINTR)
		flow->done = flow->broken = true;
	return result < 0 ? 0 : (size_t)result;
}

/* A write that fails takes the socket's error, and reading then finds what looks like an end. */
static void take_in(struct flow *flow, const struct flow *back)
{
	ssize_t n = -1;

	if (flow->pipe[0] >= 0 || pipe2(flow->pipe, O_CLOEXEC) == 0)
		n = splice(flow->from.socket, NULL, flow->pipe[1], NULL, PIPE_SIZE,
			   SPLICE_F_NONBLOCK);
	flow->held = moved(flow, n);
	flow->severed = flow->done;
	if (n == 0) {
		flow->done = true;
		if (!flow->broken && !back->broken)
			(void)shutdown(flow->to, SHUT_WR);
	} else if (!flow->bulk && flow->held >= PIPE_SIZE / 4) {
		flow->bulk = true;
		(void)fcntl(flow->pipe[1], F_SETPIPE_SZ, PIPE_SIZE);
	}
}

static void give_out(struct flow *flow)
{
	struct bridge_end *from = &flow->from;

	if (from->early_size > 0) {
		size_t n = moved(flow, write(flow->to, from->early, from->early_size));

		from->early += n;
		from->early_size -= n;
	} else {
		flow->held -= moved(flow, splice(flow->pipe[0], NULL, flow->to, NULL, flow->held,
						 SPLICE_F_NONBLOCK));
	}
}

/* Even while nothing is wanted of a socket, its reset must be seen. */
static struct pollfd watch(const struct flow *out_of, const struct flow *into)
{
	short events =
		(short)((wants_input(out_of) ? POLLIN : 0) | (has_output(into) ? POLLOUT : 0));

	return (struct pollfd){ events || !out_of->hung_up ? out_of->from.socket : -1, events };
}

static void advance(struct flow *flow, const struct flow *back, short from_events)
{
	flow->hung_up |= (from_events & (POLLHUP | POLLERR)) != 0;
	flow->broken |= (from_events & POLLERR) != 0;
	if (wants_input(flow) && (from_events & ~POLLOUT))
		take_in(flow, back);
	if (has_output(flow))
		give_out(flow);
}

/* After a break, what came before it is passed on for as long as it keeps moving. */
static bool take_turn(struct flow flows[2])
{
	struct pollfd events[] = { watch(&flows[0], &flows[1]), watch(&flows[1], &flows[0]) };
	const bool broken = flows[0].broken || flows[1].broken;
	const bool timed = broken || (flows[0].pipe[0] >= 0 && !flows[0].held) ||
			   (flows[1].pipe[0] >= 0 && !flows[1].held);
	const bool quiet = poll(events, ARRAY_LEN(events), timed ? QUIET_MS : -1) == 0;

	for (size_t i = 0; i < 2; i++) {
		if (!quiet)
			advance(&flows[i], &flows[!i], events[i].revents);
		else if (!flows[i].held)
			close_pipe(&flows[i]);
	}
	return !(quiet && broken);
}

static bool is_over(const struct flow *flow, const struct flow *back, bool half_close)
{
	return flow->done && (back->done || flow->severed || (!half_close && !flow->broken));
}

int bridge_run(struct bridge_end one, struct bridge_end other, bool half_close)
{
	struct flow flows[] = { { one, other.socket, { -1, -1 } },
				{ other, one.socket, { -1, -1 } } };

	if (fcntl(one.socket, F_SETFL, O_NONBLOCK) < 0 ||
	    fcntl(other.socket, F_SETFL, O_NONBLOCK) < 0)
		return -1;
	while (!is_over(&flows[0], &flows[1], half_close) &&
	       !is_over(&flows[1], &flows[0], half_close) && take_turn(flows))
		continue;
	close_pipe(&flows[0]);
	close_pipe(&flows[1]);
	return flows[0].broken || flows[1].broken ? -1 : 0;
}

int bridge_take_socket(struct dialogue *dialogue, struct error *err)
{
	if (dialogue_await_descriptor(dialogue, err) < 0)
		return -1;
	return dialogue->fds.count == 1 ? take_fd(&dialogue->fds.fd[0]) : dialogue_malformed(err);
}

void bridge_finish(struct dialogue *dialogue)
{
	struct error ignored;

	dialogue->cancel.fd = -1;
	dialogue->deadline = deadline_in(FINISH_MS);
	dialogue_send_end(dialogue);
	(void)!dialogue_finish(dialogue, &ignored);
}
