/*
 * The keeper's side of a network. It holds the sandbox's ends of the broker's sockets, so a broker
 * can start with the first packet and start again if it dies. While there is none, nothing leaves.
 * The broker is not trusted: what it sends is bounded, and is only ever recorded.
 */
#include "launcher/launcher.h"
#include "policy/wiring.h"
#include "proto/egress.pb-c.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/mman.h>

#define MAX_EVENT (4 * KIB)
#define RESTART_MS 250 /* The least time between two starts. */
#define BACKLOG 4096
/* So that one sandbox cannot push its tenant's other records out. */
#define AUDIT_BUDGET (2 * MIB)
#define BUDGET_MS 3600000 /* It is renewed this often. */
#define NARROW_MS 2000

static void set_option(int fd, int level, int name, int value)
{
	must(setsockopt(fd, level, name, &value, sizeof value), "set up the sandbox's network");
}

static int open_socket(int family, int type, int protocol)
{
	int fd = socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol);

	return fd < 0 && family == AF_INET6 && errno == EAFNOSUPPORT
		       ? -1
		       : must(fd, "set up the sandbox's network");
}

static int bind_to(int fd, const void *address, socklen_t size, bool listening)
{
	must(bind(fd, address, size) < 0 || (listening && listen(fd, BACKLOG) < 0) ? -1 : 0,
	     "set up the sandbox's network");
	return fd;
}

static int open_resolver(int type)
{
	struct sockaddr_in address = { AF_INET, htons(53), { inet_addr(RESOLVER_IPV4) } };
	int fd = open_socket(AF_INET, type, 0);

	set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, 2 * MIB);
	return bind_to(fd, &address, sizeof address, type == SOCK_STREAM);
}

/* Zeroes are the wildcard address in both families. */
static int open_listener(void)
{
	struct sockaddr_in6 any = { AF_INET6, htons(LISTENER_PORT) };
	int fd = open_socket(AF_INET6, SOCK_STREAM, 0);

	if (fd < 0)
		fd = open_socket(any.sin6_family = AF_INET, SOCK_STREAM, 0);
	set_option(fd, SOL_IP, IP_TRANSPARENT, 1);
	set_option(fd, SOL_TCP, TCP_FASTOPEN, BACKLOG); /* The broker asks for it in each SYN. */
	set_option(fd, SOL_TCP, TCP_FASTOPEN_NO_COOKIE, 1);
	return bind_to(fd, &any, sizeof any, true);
}

static int open_raw(int family)
{
	int fd = open_socket(family, SOCK_RAW, IPPROTO_RAW);

	if (fd < 0)
		fd = open_socket(AF_INET, SOCK_RAW, IPPROTO_RAW);
	set_option(fd, SOL_SOCKET, SO_MARK, BROKER_MARK);
	return fd;
}

void egress_open(struct sandbox *sandbox, int netns)
{
	auto_close int host = must(openat(sandbox->proc, "self/ns/net", O_RDONLY | O_CLOEXEC),
				   "open the host's network namespace");
	struct frame_fds *fds = &sandbox->egress.fds;

	network_enter(netns, false);
	/* Fast Open for servers too; and on loopback no stray packet makes TIME_WAIT worth its
	 * ports. */
	if (fs_write_text(sandbox->proc, "sys/net/ipv4/tcp_fastopen", "3") < 0 ||
	    fs_write_text(sandbox->proc, "sys/net/ipv4/tcp_tw_reuse", "1") < 0)
		must(-1, "set up the sandbox's network");
	network_load_rules(fds, sandbox->plan.network);
	fds->fd[EGRESS_DESCRIPTOR__DNS_UDP] = open_resolver(SOCK_DGRAM);
	fds->fd[EGRESS_DESCRIPTOR__DNS_TCP] = open_resolver(SOCK_STREAM);
	fds->fd[EGRESS_DESCRIPTOR__LISTENER] = open_listener();
	fds->fd[EGRESS_DESCRIPTOR__RAW_IPV4] = open_raw(AF_INET);
	fds->fd[EGRESS_DESCRIPTOR__RAW_IPV6] = open_raw(AF_INET6);
	fds->fd[EGRESS_DESCRIPTOR__MEMORY] =
		must(memfd_create("names", MFD_CLOEXEC), "set up the sandbox's network");
	fds->fd[EGRESS_DESCRIPTOR__EMPTY_ROOT] = mount_new("tmpfs", MOUNT_READ_ONLY, "mode=555");
	fds->count = EGRESS_DESCRIPTOR__EMPTY_ROOT + 1;
	must(setns(host, CLONE_NEWNET), "return to the host's network namespace");
}

/* Records how many decisions the budget had no room for, and renews it. */
static void settle_budget(struct sandbox *sandbox)
{
	AuditRecord rest = AUDIT_RECORD__INIT;

	rest.operation = "connect";
	rest.destination = "(others)";
	for (int connected = 0; connected < 2; connected++) {
		rest.outcome = connected ? "ok" : "limit_reached";
		rest.count = sandbox->egress.audited[connected].unrecorded;
		if (rest.count > 0)
			(void)audit_append(sandbox, rest, "launcher");
	}
	memset(sandbox->egress.audited, 0, sizeof sandbox->egress.audited);
	sandbox->egress.next_budget = deadline_in(BUDGET_MS);
}

static void audit_decision(struct sandbox *sandbox, const AuditRecord *decision, const char *source)
{
	bool connected = streq(decision->operation, "connect") && streq(decision->outcome, "ok");
	AuditRecord entry = AUDIT_RECORD__INIT;

	entry.operation =
		streq(decision->operation, "resolve") || streq(decision->operation, "send")
			? decision->operation
			: "connect";
	entry.outcome = decision->outcome;
	entry.destination = decision->destination;
	entry.address = decision->address;
	entry.reason = decision->reason;
	entry.count = decision->count;
	if (deadline_left_ms(sandbox->egress.next_budget) == 0)
		settle_budget(sandbox);
	sandbox->egress.audited[connected].bytes += 64 + audit_record__get_packed_size(&entry);
	if (sandbox->egress.audited[connected].bytes > AUDIT_BUDGET)
		sandbox->egress.audited[connected].unrecorded += entry.count;
	else
		(void)audit_append(sandbox, entry, source);
}

/* Audits a decision, and keeps a copy for the caller if it is the first refusal of its destination.
 */
static void record_decision(struct sandbox *sandbox, const AuditRecord *decision,
			    const char *source)
{
	struct egress *egress = &sandbox->egress;
	AuditRecord *copy;

	audit_decision(sandbox, decision, source);
	if (streq(decision->outcome, "ok") || !*decision->reason || sandbox->record.create ||
	    egress->n_refusals == MAX_REFUSALS)
		return;
	for (size_t i = 0; i < egress->n_refusals; i++)
		if (streq(egress->refusals[i]->destination, decision->destination))
			return;
	copy = egress->refusals[egress->n_refusals++] = must_allocate(malloc(sizeof *copy));
	audit_record__init(copy);
	copy->destination = must_format("%.300s", decision->destination);
	copy->reason = must_format("%.700s", decision->reason);
}

static void stop_broker(struct egress *egress)
{
	child_kill(egress->broker);
	child_reap(&egress->broker);
	close_owned(&egress->channel);
}

static void start_broker(struct sandbox *sandbox)
{
	struct egress *egress = &sandbox->egress;
	AuditRecord failure = AUDIT_RECORD__INIT;
	EgressSetup setup = EGRESS_SETUP__INIT;
	struct error err;

	setup.rules = sandbox->plan.network->rules;
	setup.narrowing = egress->narrowing;
	setup.uplink = sandbox->plan.file.policy->uplink;
	egress->next_start = deadline_in(RESTART_MS);
	egress->channel = workers_start_broker(sandbox, &err);
	if (egress->channel >= 0 &&
	    frame_send(egress->channel, &setup.base, &egress->fds, deadline_in(PATIENCE_MS)) == 0)
		return;
	failure.operation = "connect";
	failure.outcome = "unavailable";
	failure.destination = "the network";
	failure.reason = egress->channel < 0 ? err.message
					     : "its broker died at the start; run `cubby doctor`";
	record_decision(sandbox, &failure, "launcher");
	stop_broker(egress);
}

/* The broker's root is empty. It gets the file only if any user could read it. */
static int send_resolvers(int channel)
{
	auto_fds struct frame_fds file = {
		1, { open("/etc/resolv.conf", O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) }
	};
	const EgressSetup empty = EGRESS_SETUP__INIT;
	struct stat status;
	bool usable = fstat(file.fd[0], &status) == 0 && S_ISREG(status.st_mode) &&
		      (status.st_mode & S_IROTH);

	return frame_send(channel, &empty.base, usable ? &file : NULL, deadline_in(0)) < 0 &&
			       errno != EPIPE
		       ? -1
		       : 0;
}

static void hear_broker(struct sandbox *sandbox)
{
	struct egress *egress = &sandbox->egress;
	auto_message EgressEvent *event = frame_receive(egress->channel, &egress_event__descriptor,
							MAX_EVENT, NULL, deadline_in(1000));

	if (event && event->decision)
		record_decision(sandbox, event->decision, "broker");
	if (event) {
		egress->narrowed |= event->narrowed;
		sandbox->usage.sent += event->sent;
		sandbox->usage.received += event->received;
	}
	if (!event || (event->needs_resolvers && send_resolvers(egress->channel) < 0))
		stop_broker(egress);
}

/* The keeper only passes the rules on. A broker that is slow to obey dies, with its connections. */
int egress_narrow(struct sandbox *sandbox, ProtobufCBinaryData rules)
{
	struct egress *egress = &sandbox->egress;
	int64_t deadline = deadline_in(NARROW_MS);
	EgressSetup setup = EGRESS_SETUP__INIT;
	uint8_t *copy = realloc(egress->narrowing.data, rules.len + 1);

	if (!copy)
		return -1;
	if (rules.len > 0)
		memcpy(copy, rules.data, rules.len);
	setup.narrowing = egress->narrowing = (ProtobufCBinaryData){ rules.len, copy };
	setup.narrow = true;
	egress->narrowed = false;
	if (egress->channel >= 0 && frame_send(egress->channel, &setup.base, NULL, deadline) == 0)
		while (egress->channel >= 0 && !egress->narrowed &&
		       deadline_left_ms(deadline) > 0 &&
		       frame_poll(&(struct pollfd){ egress->channel, POLLIN }, 1, deadline) > 0)
			hear_broker(sandbox);
	if (!egress->narrowed)
		stop_broker(egress);
	return 0;
}

/*
 * Says what to poll: the broker, or else the sockets that would need one. Returns when to ask
 * again. On cgroup v2 a new broker would be born frozen with the sandbox, and hold up the keeper.
 */
int64_t egress_watch(const struct sandbox *sandbox, struct pollfd events[EGRESS_WATCHES])
{
	const struct egress *egress = &sandbox->egress;
	bool resting = deadline_left_ms(egress->next_start) > 0;
	bool may_start = egress->fds.count && egress->channel < 0 && !resting && !sandbox->frozen;

	for (int i = 0; i < EGRESS_WATCHES; i++)
		events[i] = (struct pollfd){ may_start ? egress->fds.fd[i] : -1, POLLIN };
	if (egress->channel >= 0)
		events[0].fd = egress->channel;
	return resting && egress->channel < 0 ? egress->next_start : NO_DEADLINE;
}

void egress_attend(struct sandbox *sandbox, const struct pollfd events[EGRESS_WATCHES])
{
	bool ready = false;

	for (int i = 0; i < EGRESS_WATCHES; i++)
		ready |= events[i].revents != 0;
	if (!ready)
		return;
	if (sandbox->egress.channel >= 0)
		hear_broker(sandbox);
	else
		start_broker(sandbox);
}

/* Lets the broker record the last refusals and send the last bytes, for as long as the caller
 * waits. */
void egress_drain(struct sandbox *sandbox)
{
	struct egress *egress = &sandbox->egress;
	int64_t deadline = deadline_in(DRAIN_MS);
	struct pollfd events[EGRESS_WATCHES];

	egress->next_start = 0;
	(void)egress_watch(sandbox, events);
	if (egress->fds.count > 0 && poll(events, EGRESS_WATCHES, 0) > 0)
		egress_attend(sandbox, events);
	if (egress->channel < 0 || shutdown(egress->channel, SHUT_WR) < 0)
		return;
	events[0] = (struct pollfd){ egress->channel, POLLIN };
	events[1] = (struct pollfd){ CHANNEL_FD, POLLRDHUP };
	while (egress->channel >= 0 && deadline_left_ms(deadline) > 0 &&
	       poll(events, 2, deadline_left_ms(deadline)) > 0 && !events[1].revents)
		hear_broker(sandbox);
}

void egress_close(struct sandbox *sandbox)
{
	stop_broker(&sandbox->egress);
	frame_fds_done(&sandbox->egress.fds);
	settle_budget(sandbox);
}
