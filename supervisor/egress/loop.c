#include "supervisor/egress/broker.h"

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

void loop_turn(int64_t deadline)
{
	struct epoll_event events[64];
	int count = epoll_wait(poller, events, ARRAY_LEN(events), deadline_left_ms(deadline));

	for (int i = 0; i < count; i++) {
		struct watch *watch = events[i].data.ptr;

		if (watch->fd >= 0)
			watch->ready(watch, events[i].events);
	}
}
