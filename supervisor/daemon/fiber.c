#include "supervisor/daemon/fiber.h"

#include <assert.h>
#include <event2/event_struct.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <ucontext.h>

#define STACK_SIZE (256 * KIB) /* Only what is touched takes memory. */
#define GUARD_SIZE (64 * KIB)
#define MAX_SPARES 64

struct fiber {
	ucontext_t context;
	char *stack;
	void (*run)(void *context); /* NULL once it has returned. */
	void *argument;
	struct event alarm;
	LIST_ENTRY(fiber) link; /* Among waiters, or spares. */
};

struct watch {
	struct event event;
	struct pollfd *wanted;
	struct fiber *fiber;
};

struct event_base *fiber_loop;

static ucontext_t loop_context;
static _Thread_local struct fiber *current; /* None on the threads of fiber_offload(). */
static struct waiters spares;
static unsigned n_spares;

static void resume(evutil_socket_t fd, short what, void *context)
{
	struct fiber *fiber = context;

	(void)fd, (void)what;
	current = fiber;
	(void)swapcontext(&loop_context, &fiber->context);
	current = NULL;
	if (fiber->run)
		return;
	if (n_spares < MAX_SPARES) {
		LIST_INSERT_HEAD(&spares, fiber, link);
		n_spares++;
		return;
	}
	(void)munmap(fiber->stack, GUARD_SIZE + STACK_SIZE);
	free(fiber);
}

static void live(void)
{
	for (;;) {
		current->run(current->argument);
		current->run = NULL;
		(void)swapcontext(&current->context, &loop_context);
	}
}

static int prepare(struct fiber *fiber)
{
	if (mprotect(fiber->stack + GUARD_SIZE, STACK_SIZE, PROT_READ | PROT_WRITE) < 0 ||
	    getcontext(&fiber->context) < 0)
		return -1;
	fiber->context.uc_stack =
		(stack_t){ .ss_sp = fiber->stack + GUARD_SIZE, .ss_size = STACK_SIZE };
	makecontext(&fiber->context, live, 0);
	return event_assign(&fiber->alarm, fiber_loop, -1, 0, resume, fiber);
}

static struct fiber *make_fiber(void)
{
	struct fiber *fiber = calloc(1, sizeof *fiber);

	if (!fiber)
		return NULL;
	fiber->stack = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_NONE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
	if (fiber->stack != MAP_FAILED && prepare(fiber) == 0)
		return fiber;
	if (fiber->stack != MAP_FAILED)
		(void)munmap(fiber->stack, GUARD_SIZE + STACK_SIZE);
	free(fiber);
	return NULL;
}

int fiber_start(void (*run)(void *context), void *context)
{
	struct fiber *fiber = LIST_FIRST(&spares);

	if (fiber) {
		LIST_REMOVE(fiber, link);
		n_spares--;
	} else if (!(fiber = make_fiber())) {
		return -1;
	}
	fiber->run = run;
	fiber->argument = context;
	event_active(&fiber->alarm, EV_TIMEOUT, 0);
	return 0;
}

/* By way of the alarm, so that every descriptor that is ready in this turn is seen. */
static void on_ready(evutil_socket_t fd, short what, void *context)
{
	struct watch *watch = context;

	(void)fd, (void)what;
	watch->wanted->revents = watch->wanted->events;
	event_active(&watch->fiber->alarm, EV_TIMEOUT, 0);
}

bool fiber_wait(struct waiters *waiters, struct pollfd *events, size_t count, int64_t deadline)
{
	struct watch watches[FIBER_MAX_WATCHES];
	struct fiber *self = current;
	int left_ms = deadline_left_ms(deadline);
	bool ready = false;

	assert(self && count <= FIBER_MAX_WATCHES);
	for (size_t i = 0; i < count; i++) {
		watches[i].wanted = &events[i];
		watches[i].fiber = self;
		events[i].revents = 0;
		(void)event_assign(&watches[i].event, fiber_loop, events[i].fd,
				   events[i].events & POLLOUT ? EV_WRITE : EV_READ, on_ready,
				   &watches[i]);
		if (events[i].fd >= 0 && event_add(&watches[i].event, NULL) < 0)
			left_ms = 10; /* The caller looks again. */
	}
	if (left_ms < INT_MAX)
		(void)event_add(&self->alarm,
				&(struct timeval){ left_ms / 1000, left_ms % 1000 * 1000L });
	else if (deadline != NO_DEADLINE)
		(void)event_add(&self->alarm, &(struct timeval){ INT_MAX / 1000 });
	if (waiters)
		LIST_INSERT_HEAD(waiters, self, link);
	(void)swapcontext(&self->context, &loop_context);
	if (waiters)
		LIST_REMOVE(self, link);
	(void)event_del(&self->alarm);
	for (size_t i = 0; i < count; i++) {
		(void)event_del(&watches[i].event);
		ready |= events[i].revents != 0;
	}
	return ready;
}

int frame_poll(struct pollfd *events, size_t count, int64_t deadline)
{
	if (!current)
		return poll(events, count, deadline_left_ms(deadline));
	return fiber_wait(NULL, events, count, deadline);
}

void fiber_wake(struct waiters *waiters)
{
	struct fiber *fiber;

	LIST_FOREACH(fiber, waiters, link)
		event_active(&fiber->alarm, EV_TIMEOUT, 0);
}

void fiber_sleep(int64_t ms)
{
	(void)fiber_wait(NULL, NULL, 0, deadline_in(ms));
}

void fiber_lock(struct lock *lock)
{
	while (lock->held)
		(void)fiber_wait(&lock->waiters, NULL, 0, NO_DEADLINE);
	lock->held = true;
}

void fiber_unlock(struct lock *lock)
{
	lock->held = false;
	fiber_wake(&lock->waiters);
}

struct errand {
	void (*run)(void *context);
	void *context;
	int done;
};

static void *run_errand(void *context)
{
	const struct errand *errand = context;

	errand->run(errand->context);
	(void)eventfd_write(errand->done, 1);
	return NULL;
}

void fiber_offload(void (*run)(void *context), void *context)
{
	auto_close int done = eventfd(0, EFD_CLOEXEC);
	struct errand errand = { run, context, done };
	pthread_t thread;

	if (!current || done < 0 || pthread_create(&thread, NULL, run_errand, &errand) != 0) {
		run(context); /* Slow for everybody, but right. */
		return;
	}
	while (!fiber_wait(NULL, &(struct pollfd){ done, POLLIN }, 1, NO_DEADLINE))
		continue;
	(void)pthread_join(thread, NULL);
}

static void close_now(void *fd)
{
	close_owned(fd);
}

void fiber_close(int *fd)
{
	if (*fd >= 0)
		fiber_offload(close_now, fd);
}
