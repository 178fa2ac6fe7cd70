/* The broker's side of its channel: see proto/egress.proto. */
#include "supervisor/egress/broker.h"

#define MAX_LATER_SETUP (2 * MIB)
#define TRAFFIC_MS 1000

/* A narrowing can come in the middle of other work, so the newest waits here for a turn to end. */
static EgressSetup *waiting;
static size_t unanswered;

static int64_t traffic_due = NO_DEADLINE;

/* With no keeper to record decisions, none may be made. */
void keeper_tell(const EgressEvent *event)
{
	if (frame_send(CHANNEL_FD, &event->base, NULL, NO_DEADLINE) < 0)
		_exit(1);
}

static void use_narrowing(ProtobufCBinaryData packed)
{
	static const Rules closed = RULES__INIT;
	static Rules *unpacked;

	frame_message_free(&unpacked);
	if (packed.len > 0)
		unpacked = rules__unpack(NULL, packed.len, packed.data);
	broker.narrowing = packed.len > 0 && !unpacked ? &closed : unpacked;
}

enum heard { HEARD_END, HEARD_NARROWING, HEARD_ANSWER };

static enum heard hear(struct frame_fds *ret_fds)
{
	EgressSetup *message = frame_receive(CHANNEL_FD, &egress_setup__descriptor, MAX_LATER_SETUP,
					     ret_fds, NO_DEADLINE);

	/* What cannot be read may have been a narrowing. Dying resets every connection. */
	if (!message && errno != ECONNRESET)
		_exit(1);
	if (!message)
		return HEARD_END;
	if (!message->narrow) {
		frame_message_free(&message);
		return HEARD_ANSWER;
	}
	frame_message_free(&waiting);
	waiting = message;
	unanswered++;
	return HEARD_NARROWING;
}

bool keeper_ask_resolvers(struct frame_fds *ret_file)
{
	EgressEvent ask = EGRESS_EVENT__INIT;
	enum heard heard;

	ask.needs_resolvers = true;
	keeper_tell(&ask);
	do
		heard = hear(ret_file);
	while (heard == HEARD_NARROWING);
	return heard == HEARD_ANSWER;
}

/* The keeper hears events in order, so any answer will do. One of an older release gives this. */
void keeper_catch_up(void)
{
	auto_fds struct frame_fds unused = { 0 };

	(void)!keeper_ask_resolvers(&unused);
}

/* A look-up earlier in this turn may have taken the message that the event is for. */
static void keeper_ready(struct watch *watch, uint32_t events)
{
	char byte;

	(void)events;
	if (recv(watch->fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0 && errno == EAGAIN)
		return;
	if (hear(NULL) != HEARD_END)
		return;
	loop_unwatch(watch);
	flows_drain();
}

int keeper_open(const EgressSetup *setup)
{
	static struct watch keeper = { CHANNEL_FD, keeper_ready };

	use_narrowing(setup->narrowing);
	return loop_watch(&keeper, EPOLLIN);
}

void keeper_narrow(void)
{
	EgressEvent done = EGRESS_EVENT__INIT;
	size_t obeyed = unanswered;

	if (!waiting)
		return;
	use_narrowing(waiting->narrowing);
	frame_message_free(&waiting);
	unanswered = 0;
	flows_review();
	journal_flush();
	done.narrowed = true;
	for (; obeyed > 0; obeyed--)
		keeper_tell(&done);
}

void keeper_report_traffic(void)
{
	EgressEvent traffic = EGRESS_EVENT__INIT;

	traffic.sent = broker.relayed[0];
	traffic.received = broker.relayed[1];
	if (traffic.sent > 0 || traffic.received > 0)
		keeper_tell(&traffic);
	broker.relayed[0] = broker.relayed[1] = 0;
	traffic_due = NO_DEADLINE;
}

int64_t keeper_tick(void)
{
	if (waiting)
		return deadline_in(0);
	if (broker.relayed[0] == 0 && broker.relayed[1] == 0)
		return NO_DEADLINE;
	if (traffic_due == NO_DEADLINE)
		traffic_due = deadline_in(TRAFFIC_MS);
	else if (deadline_left_ms(traffic_due) == 0)
		keeper_report_traffic();
	return traffic_due;
}
