#include "supervisor/egress/broker.h"

#include <sched.h>

#define SPIN_NS 100000

struct broker broker;

static int poller = -1;

int loop_open(void)
{
	return poller = epoll_create1(EPOLL_CLOEXEC);
}

int loop_watch(struct watch *watch, uint32_t events)
{
	struct epoll_event event = { events, { .ptr = watch } };

	if (epoll_ctl(poller, EPOLL_CTL_ADD, watch->fd, &event) == 0)
		return 0;
	return errno == EEXIST ? epoll_ctl(poller, EPOLL_CTL_MOD, watch->fd, &event) : -1;
}

/* Closing a descriptor does this too, unless the keeper holds a copy. */
void loop_unwatch(struct watch *watch)
{
	(void)epoll_ctl(poller, EPOLL_CTL_DEL, watch->fd, NULL);
	watch->fd = -1;
}

/*
 * Waking a processor can take longer than the peer takes to answer. So while events come that close
 * together, this looks for the next one for a moment before it sleeps, giving way to any other
 * task.
 */
static int await_events(struct epoll_event *events, int capacity, int timeout_ms)
{
	static bool brisk;
	int64_t until_ns = clock_ns(CLOCK_MONOTONIC) + SPIN_NS;
	int count = 0;

	if (timeout_ms == 0)
		return epoll_wait(poller, events, capacity, 0);
	while (brisk && (count = epoll_wait(poller, events, capacity, 0)) == 0 &&
	       clock_ns(CLOCK_MONOTONIC) < until_ns)
		(void)sched_yield();
	if (count == 0)
		count = epoll_wait(poller, events, capacity, timeout_ms);
	brisk = clock_ns(CLOCK_MONOTONIC) < until_ns;
	return count;
}

void loop_turn(int64_t deadline)
{
	struct epoll_event events[64];
	int count = await_events(events, ARRAY_LEN(events), deadline_left_ms(deadline));

	for (int i = 0; i < count; i++) {
		struct watch *watch = events[i].data.ptr;

		if (watch->fd >= 0)
			watch->ready(watch, events[i].events);
	}
}
