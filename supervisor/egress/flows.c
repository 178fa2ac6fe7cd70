/*
 * The table of flows, from a logged SYN to an accepted socket. The kernel dropped that SYN; the
 * client's connect() ends only when it is sent back with an answer.
 */
#include "supervisor/egress/flow.h"

#include <sys/resource.h>

#define MAX_FLOWS 2048
#define FDS_EACH 6 /* Two sockets and two pipes. */
#define BUCKETS 1024
#define BATCH 64
#define ACCEPT_MS 10000
#define STALLED_MS 5000
#define GIVE_UP_MS (DRAIN_MS - 5000) /* In time to say what was not delivered. */

/* Only the first flows get the kernel's self-tuning buffers, which grow to megabytes. */
#define ROOMY_FLOWS 32
#define CROWDED_BUFFER (64 * KIB)

static struct flow flows[MAX_FLOWS];
static size_t n_used, n_live, capacity;
static LIST_HEAD(flow_list, flow) buckets[BUCKETS], spare, ended;
static int64_t next_deadline = NO_DEADLINE, drain_began;
static struct watch packets, listener;

static struct flow_list *bucket(uint16_t source_port)
{
	return &buckets[source_port % BUCKETS];
}

static struct flow *find(uint16_t source_port, const struct address *destination, uint16_t port)
{
	for (struct flow *flow = LIST_FIRST(bucket(source_port)); flow;
	     flow = LIST_NEXT(flow, link))
		if (flow->syn.source_port == source_port && flow->syn.port == port &&
		    address_equal(&flow->syn.destination, destination))
			return flow;
	return NULL;
}

void flow_set_deadline(struct flow *flow, int64_t deadline)
{
	flow->deadline = deadline;
	next_deadline = earlier(next_deadline, deadline);
}

void flow_limit_buffers(int fd)
{
	if (n_live > ROOMY_FLOWS) {
		(void)setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ CROWDED_BUFFER }, sizeof(int));
		(void)setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ CROWDED_BUFFER }, sizeof(int));
	}
}

/* It is not used again before the next turn, since events for it may be waiting in this one. */
void flow_end(struct flow *flow, bool cleanly)
{
	stream_stop(flow);
	for (enum side side = INNER; side <= OUTER; side++) {
		int *fd = &flow->ends[side].watch.fd;

		if (cleanly)
			(void)setsockopt(*fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 0 },
					 sizeof(struct linger));
		close_owned(fd);
	}
	flow->state = FLOW_FREE;
	flow->deadline = NO_DEADLINE;
	LIST_REMOVE(flow, link);
	LIST_INSERT_HEAD(&ended, flow, link);
	n_live--;
}

/*
 * If this is lost, the client sends its SYN again. With Fast Open the kernel makes the accepted
 * socket at once. Otherwise it does so at the client's ACK, which on loopback can race with the
 * client's first bytes on another processor, and the loser may draw a reset.
 */
static void send_back(const struct packet *syn, enum syn_answer answer)
{
	struct packet copy = *syn;
	union endpoint to;
	socklen_t size = endpoint_make(&to, &syn->destination, 0);

	packet_ask_fast_open(&copy);
	packet_answer(&copy, answer);
	(void)sendto(syn->ipv6 ? BROKER_FD(RAW_IPV6) : BROKER_FD(RAW_IPV4), copy.headers,
		     copy.headers_size, 0, &to.any, size);
}

static bool accept_one(void);

void flow_answer(struct flow *flow, enum syn_answer answer)
{
	send_back(&flow->syn, answer);
	/* The kernel makes light of an ICMP error if the client's socket is busy when it comes. */
	if (answer == SYN_UNREACHABLE)
		send_back(&flow->syn, SYN_RESET);
	if (answer != SYN_ACCEPT) {
		flow_end(flow, false);
		return;
	}
	flow->state = FLOW_ACCEPTING;
	flow_set_deadline(flow, deadline_in(ACCEPT_MS));
	(void)accept_one();
}

static struct flow *take_spare(void)
{
	struct flow *flow = LIST_FIRST(&spare);

	if (flow)
		LIST_REMOVE(flow, link);
	return flow ? flow : n_used < capacity ? &flows[n_used++] : NULL;
}

static void begin(const struct packet *syn)
{
	struct flow draft = { .state = FLOW_DIALLING, .deadline = NO_DEADLINE, .syn = *syn },
		    *flow = NULL;

	if (admission_connect(&draft) && !drain_began && !(flow = take_spare()))
		admission_note(&draft, "limit_reached",
			       "the sandbox has too many connections open; the limit is 2048");
	if (!flow) {
		send_back(&draft.syn, SYN_RESET);
		return;
	}
	*flow = draft;
	for (enum side side = INNER; side <= OUTER; side++)
		flow->ends[side] = (struct end){ .watch.fd = -1, .flow = flow, .pipe = { -1, -1 } };
	LIST_INSERT_HEAD(bucket(syn->source_port), flow, link);
	n_live++;
	dial_start(flow);
}

static void take_packet(const struct packet *packet, void *context)
{
	struct flow *flow = packet->is_syn
				    ? find(packet->source_port, &packet->destination, packet->port)
				    : NULL;

	(void)context;
	if (flow && !address_equal(&flow->syn.source, &packet->source))
		flow = NULL;
	if (packet->protocol != IPPROTO_TCP) {
		admission_datagram(packet);
	} else if (flow && flow->state != FLOW_OPEN) {
		/* Repeated, or a new try from the same port: either way one dial serves. */
		flow->syn = *packet;
		if (flow->state == FLOW_ACCEPTING)
			send_back(&flow->syn, SYN_ACCEPT);
	} else if (packet->is_syn && (!flow || flow->syn.sequence != packet->sequence)) {
		/* An open flow with these ports is one that the client has closed; it ends by
		 * itself. */
		begin(packet);
	}
}

static void read_packets(struct watch *watch, uint32_t events)
{
	static uint8_t datagram[16 * KIB];
	ssize_t size = 0;

	(void)events;
	/* ENOBUFS says that some were lost, and their senders will try again. */
	for (int i = 0; (i < BATCH || drain_began) && (size >= 0 || errno == ENOBUFS); i++) {
		size = recv(watch->fd, datagram, sizeof datagram, MSG_DONTWAIT);
		if (size > 0)
			packet_each(datagram, (size_t)size, take_packet, NULL);
	}
}

/* The workload can reach the listener directly too. Closing resets whatever was not approved. */
static bool accept_one(void)
{
	union endpoint from = { 0 }, to = { 0 };
	auto_close int fd =
		accept4(listener.fd, &from.any, &(socklen_t){ sizeof from }, SOCK_NONBLOCK);
	struct address source, destination;
	struct flow *flow;

	if (fd < 0 || getsockname(fd, &to.any, &(socklen_t){ sizeof to }) < 0)
		return fd >= 0;
	source = endpoint_address(&from);
	destination = endpoint_address(&to);
	flow = find(endpoint_port(&from), &destination, endpoint_port(&to));
	if (flow && flow->state == FLOW_ACCEPTING && address_equal(&flow->syn.source, &source)) {
		flow->state = FLOW_OPEN;
		flow->deadline = NO_DEADLINE;
		flow->attempt = 0;
		flow_limit_buffers(fd);
		flow->ends[INNER].watch.fd = take_fd(&fd);
		stream_start(flow);
	}
	return true;
}

static void accept_ready(struct watch *watch, uint32_t events)
{
	(void)watch, (void)events;
	(void)accept_one();
}

int flows_open(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) < 0)
		return -1;
	capacity = files.rlim_cur > 512 ? (files.rlim_cur - 256) / FDS_EACH : 32;
	capacity = capacity < MAX_FLOWS ? capacity : MAX_FLOWS;
	packets = (struct watch){ BROKER_FD(PACKETS), read_packets };
	listener = (struct watch){ BROKER_FD(LISTENER), accept_ready };
	/* Accepted sockets inherit the listener's options. */
	if (dial_set_options(listener.fd) < 0 || loop_watch(&packets, EPOLLIN) < 0)
		return -1;
	return loop_watch(&listener, EPOLLIN);
}

static void cut_off(struct flow *flow)
{
	if (flow->state == FLOW_OPEN) {
		flow_end(flow, false);
	} else if (flow->ends[OUTER].watch.fd >= 0) {
		flow_answer(flow, SYN_RESET);
	} else {
		/* A look-up of the proxy refers to it, and ends it when that is answered. */
		flow->revoked = true;
		send_back(&flow->syn, SYN_RESET);
	}
}

void flows_review(void)
{
	for (struct flow *flow = flows; flow < flows + n_used; flow++)
		if (flow->state != FLOW_FREE && !flow->revoked &&
		    (!admission_review(flow) ||
		     (flow->state == FLOW_OPEN && stream_hold_opening(flow) < 0)))
			cut_off(flow);
}

void flows_drain(void)
{
	drain_began = deadline_in(0);
	read_packets(&packets, EPOLLIN);
	for (size_t i = 0; i < MAX_FLOWS && accept_one(); i++)
		continue;
}

static int64_t stall_deadline(void)
{
	return (stream_last_upload() > drain_began ? stream_last_upload() : drain_began) +
	       STALLED_MS;
}

bool flows_drained(void)
{
	bool stalled = drain_began &&
		       deadline_left_ms(earlier(stall_deadline(), drain_began + GIVE_UP_MS)) == 0,
	     busy = !drain_began;

	for (struct flow *flow = flows; drain_began && flow < flows + n_used; flow++) {
		if (flow->state == FLOW_OPEN && (stalled || stream_uploaded(flow)))
			stream_abandon(flow);
		busy |= flow->state == FLOW_OPEN;
	}
	return !busy;
}

bool flows_exist(void)
{
	for (const struct flow *flow = flows; flow < flows + n_used; flow++)
		if (flow->state != FLOW_FREE)
			return true;
	return false;
}

static void expire(struct flow *flow)
{
	flow->deadline = NO_DEADLINE;
	if (flow->state == FLOW_OPEN)
		stream_timeout(flow);
	else
		flow_answer(flow, SYN_RESET);
}

int64_t flows_tick(void)
{
	int64_t now = deadline_in(0), next;

	if (next_deadline <= now) {
		next_deadline = NO_DEADLINE;
		for (struct flow *flow = flows; flow < flows + n_used; flow++) {
			if (flow->deadline <= now)
				expire(flow);
			next_deadline = earlier(next_deadline, flow->deadline);
		}
	}
	next = stream_tick(); /* Which may set deadlines. */
	next = earlier(next, next_deadline);
	for (struct flow *flow; (flow = LIST_FIRST(&ended));) {
		LIST_REMOVE(flow, link);
		LIST_INSERT_HEAD(&spare, flow, link);
	}
	/* No event says that the far end has taken the last byte. */
	return drain_began ? earlier(next, now + 1) : next;
}
