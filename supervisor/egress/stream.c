/*
 * Carrying an open flow's bytes, by splice() through a pipe that a direction holds only while it
 * has bytes in it. Directions with work take turns, within the spec's bandwidth.
 */
#include "supervisor/egress/flow.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#define QUANTUM MIB
#define SPARE_PIPES 4
#define BURST_MS 40
#define THROTTLED_MS 4
#define RESET_POLL_MS 10 /* A reset waits for the bytes before it to be taken, */
#define RESET_POLLS 500	 /* but not for long once none are. */

static struct lane {
	TAILQ_HEAD(, end) queue;
	size_t waiting;
	double tokens;
	int64_t filled_ns;
} lanes[2] = { { TAILQ_HEAD_INITIALIZER(lanes[0].queue) },
	       { TAILQ_HEAD_INITIALIZER(lanes[1].queue) } };

static int spare_pipes[SPARE_PIPES][2];
static size_t n_spare_pipes;
static int64_t last_upload;

static enum side side_of(const struct end *end)
{
	return end == &end->flow->ends[INNER] ? INNER : OUTER;
}

static struct end *other(const struct end *end)
{
	return &end->flow->ends[!side_of(end)];
}

static void enqueue(struct end *end)
{
	if (end->queued || end->done)
		return;
	TAILQ_INSERT_TAIL(&lanes[side_of(end)].queue, end, turn);
	lanes[side_of(end)].waiting++;
	end->queued = true;
}

static void dequeue(struct end *end)
{
	if (!end->queued)
		return;
	TAILQ_REMOVE(&lanes[side_of(end)].queue, end, turn);
	lanes[side_of(end)].waiting--;
	end->queued = false;
}

/* Past the kernel's allowance for one user, new pipes are small, which is only slower. */
static int take_pipe(struct end *end)
{
	if (end->pipe[0] >= 0)
		return 0;
	if (n_spare_pipes > 0) {
		memcpy(end->pipe, spare_pipes[--n_spare_pipes], sizeof end->pipe);
		return 0;
	}
	if (pipe2(end->pipe, O_NONBLOCK) < 0)
		return -1;
	(void)fcntl(end->pipe[0], F_SETPIPE_SZ, QUANTUM);
	return 0;
}

static void return_pipe(struct end *end)
{
	if (end->pipe[0] >= 0 && end->piped == 0 && n_spare_pipes < SPARE_PIPES)
		for (int i = 0, *spare = spare_pipes[n_spare_pipes++]; i < 2; i++)
			spare[i] = take_fd(&end->pipe[i]);
	close_owned(&end->pipe[0]);
	close_owned(&end->pipe[1]);
	end->piped = 0;
}

/* Takes the result of a read: returns it if it brought bytes, and otherwise 0. */
static size_t note_read(struct end *end, ssize_t got)
{
	if (got > 0)
		return (size_t)got;
	end->readable = false;
	end->at_eof = got == 0 || errno != EAGAIN;
	end->broken |= got < 0 && errno != EAGAIN;
	return 0;
}

/* Until they are judged, the client's bytes go by way of a buffer. Returns -1 to reset the flow. */
static ssize_t fill_from_opening(struct end *end, size_t limit)
{
	struct flow *flow = end->flow;
	struct opening *opening = flow->opening;
	ssize_t moved = 0;

	while (!opening->judged && opening->sent == opening->released && end->readable) {
		size_t got = note_read(end, recv(end->watch.fd, opening->bytes + opening->size,
						 GREETING_MAX - opening->size, 0));

		opening->size += got;
		if ((got > 0 || end->at_eof) && !admission_opening(flow, end->at_eof))
			return -1;
	}
	if (opening->released > opening->sent)
		moved = write(end->pipe[1], opening->bytes + opening->sent,
			      earlier(limit, opening->released - opening->sent));
	opening->sent += moved > 0 ? (size_t)moved : 0;
	if (opening->judged && opening->sent == opening->size) {
		free(opening);
		flow->opening = NULL;
	}
	return moved;
}

/* splice() stops for good at TCP's urgent byte, so that one is carried by hand. */
static ssize_t carry_urgent_byte(struct end *end)
{
	int fd = end->watch.fd;
	char byte;

	if (setsockopt(fd, SOL_SOCKET, SO_OOBINLINE, &(int){ 1 }, sizeof(int)) < 0 ||
	    recv(fd, &byte, 1, MSG_PEEK) != 1)
		return -1;
	if (send(other(end)->watch.fd, &byte, 1, MSG_OOB) < 0 && errno == EAGAIN)
		return -1;
	return recv(fd, &byte, 1, 0);
}

static bool is_unopened(const struct flow *flow)
{
	return !flow->opening && !flow->unheld && flow->greeting < GREETING_OTHER;
}

static ssize_t fill(struct end *end, size_t limit)
{
	ssize_t got;

	if (take_pipe(end) < 0)
		return -1;
	if (side_of(end) == INNER && end->flow->opening)
		return fill_from_opening(end, limit);
	if (side_of(end) == INNER && end->readable && is_unopened(end->flow))
		admission_glance(end->flow);
	while (end->readable) {
		got = splice(end->watch.fd, NULL, end->pipe[1], NULL, limit, SPLICE_F_NONBLOCK);
		if (got > 0 || (got < 0 && !end->urgent) || sockatmark(end->watch.fd) != 1)
			return (ssize_t)note_read(end, got);
		end->urgent = true;
		if (carry_urgent_byte(end) < 0)
			break;
	}
	return 0;
}

static int unsent(const struct end *end)
{
	int size = 0;

	return end->broken || ioctl(end->watch.fd, SIOCOUTQ, &size) < 0 ? 0 : size;
}

static bool is_broken(const struct flow *flow)
{
	return flow->ends[INNER].broken || flow->ends[OUTER].broken;
}

/* A reset discards what is still unsent, so it waits for what the broken end had sent to get
 * through. */
static void pass_reset_on(struct flow *flow)
{
	const struct end *end = &flow->ends[flow->ends[INNER].broken ? INNER : OUTER];

	if ((end->done && unsent(other(end)) == 0) || flow->attempt++ >= RESET_POLLS)
		flow_end(flow, false);
	else
		flow_set_deadline(flow, deadline_in(RESET_POLL_MS));
}

/* No more will go from this end to the other. */
static void finish(struct end *end)
{
	struct end *to = other(end);

	end->done = true;
	return_pipe(end);
	if (is_broken(end->flow))
		pass_reset_on(end->flow);
	else if (to->done)
		flow_end(end->flow, true);
	else
		(void)shutdown(to->watch.fd, SHUT_WR);
}

/* Returns whether the pipe is empty. If not, an event will come when there is room. */
static bool flush(struct end *end)
{
	struct end *to = other(end);

	while (end->piped > 0) {
		ssize_t sent = splice(end->pipe[0], NULL, to->watch.fd, NULL, end->piped,
				      SPLICE_F_NONBLOCK);

		if (sent < 0 && errno != EAGAIN) {
			/* What it sent before its reset is still to be read, and passed on. */
			to->broken = to->readable = true;
			enqueue(to);
			finish(end);
		}
		if (sent <= 0)
			return false;
		end->piped -= (size_t)sent;
		broker.relayed[side_of(end)] += (size_t)sent;
		end->flow->attempt = 0;
		if (side_of(end) == INNER)
			last_upload = deadline_in(0);
	}
	return true;
}

/* One turn. The second round usually finds nothing, which saves coming back. Returns the bytes
 * taken. */
static size_t pump(struct end *end, size_t limit)
{
	size_t taken = 0;

	for (int round = 0; flush(end); round++) {
		bool more = round < 2 && taken < limit;
		ssize_t got = more ? fill(end, limit - taken) : 0;

		if (got < 0) {
			flow_end(end->flow, false);
			break;
		}
		end->piped = (size_t)got;
		taken += (size_t)got;
		if (got > 0)
			continue;
		return_pipe(end);
		if (!more)
			enqueue(end);
		else if (end->at_eof)
			finish(end);
		break;
	}
	return taken;
}

static void stream_ready(struct watch *watch, uint32_t events)
{
	struct end *end = (struct end *)watch;

	end->urgent |= (events & EPOLLPRI) != 0;
	end->readable |= (events & ~EPOLLOUT) != 0;
	end->broken |= (events & EPOLLERR) != 0;
	if (events & ~EPOLLOUT)
		enqueue(end);
	if ((events & EPOLLOUT) && (other(end)->piped > 0 || other(end)->urgent))
		enqueue(other(end));
	if (events & EPOLLERR)
		pass_reset_on(end->flow);
}

int stream_hold_opening(struct flow *flow)
{
	if (flow->scrutiny == ANY_NAME || !is_unopened(flow))
		return 0;
	flow->opening = malloc(sizeof *flow->opening + GREETING_MAX);
	if (!flow->opening)
		return -1;
	*flow->opening = (struct opening){ 0 };
	return 0;
}

void stream_start(struct flow *flow)
{
	struct end *outer = &flow->ends[OUTER];

	flow->ends[INNER].watch.ready = outer->watch.ready = stream_ready;
	if (stream_hold_opening(flow) < 0 ||
	    loop_watch(&flow->ends[INNER].watch, FLOW_EVENTS) < 0) {
		flow_end(flow, false);
		return;
	}
	if (outer->readable)
		enqueue(outer);
}

void stream_timeout(struct flow *flow)
{
	if (is_broken(flow)) {
		pass_reset_on(flow);
	} else if (flow->opening && flow->opening->partial) {
		(void)!admission_opening(flow, true); /* Which refuses it, and says why. */
		flow_end(flow, false);
	} else if (flow->opening) {
		flow->opening->released = flow->opening->size;
		enqueue(&flow->ends[INNER]);
	}
}

void stream_stop(struct flow *flow)
{
	for (enum side side = INNER; side <= OUTER; side++) {
		dequeue(&flow->ends[side]);
		return_pipe(&flow->ends[side]);
		flow->ends[side].done = true;
	}
	free(flow->opening);
	flow->opening = NULL;
}

/* A token bucket. With no limit, there are always enough. */
static void refill(struct lane *lane)
{
	double rate = (double)broker.rules->bandwidth, burst = rate * BURST_MS / 1000 + 1;
	int64_t now_ns = rate > 0 ? clock_ns(CLOCK_BOOTTIME) : 0;

	lane->tokens += rate * (double)(now_ns - lane->filled_ns) / 1e9;
	lane->filled_ns = now_ns;
	if (rate == 0 || lane->tokens > burst)
		lane->tokens = rate == 0 ? 1e18 : burst;
}

int64_t stream_tick(void)
{
	int64_t next = NO_DEADLINE;

	for (struct lane *lane = lanes; lane < lanes + 2; lane++) {
		refill(lane);
		for (size_t turns = lane->waiting;
		     turns > 0 && lane->waiting > 0 && lane->tokens >= 1; turns--) {
			struct end *end = TAILQ_FIRST(&lane->queue);

			dequeue(end);
			lane->tokens -= (double)pump(
				end, lane->tokens < QUANTUM ? (size_t)lane->tokens : QUANTUM);
		}
	}
	for (const struct lane *lane = lanes; lane < lanes + 2; lane++)
		if (lane->waiting > 0)
			next = earlier(next, deadline_in(lane->tokens >= 1 ? 0 : THROTTLED_MS));
	return next;
}

int64_t stream_last_upload(void)
{
	return last_upload;
}

/* All but the FIN, whose acknowledgement may be delayed. */
bool stream_uploaded(const struct flow *flow)
{
	return flow->ends[INNER].done && unsent(&flow->ends[OUTER]) <= !is_broken(flow);
}

/* The host's kernel goes on sending after a clean close. */
void stream_abandon(struct flow *flow)
{
	if (!flow->ends[INNER].done && !is_broken(flow))
		admission_note(flow, "unavailable",
			       "the last of what the command sent was not delivered in time");
	flow_end(flow, flow->ends[INNER].done && !is_broken(flow));
}
