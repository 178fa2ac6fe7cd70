/*
 * Fibers on libevent: each connection, sandbox and command is a function that reads top to bottom.
 * They share one thread and switch only where one waits, so anything may change across a wait and
 * nothing changes between two. frame_send() and frame_receive() wait this way too.
 */
#pragma once

#include "proto/frame.h"

#include <event2/event.h>
#include <sys/queue.h>

#define FIBER_MAX_WATCHES 4

extern struct event_base *fiber_loop;

LIST_HEAD(waiters, fiber);

struct lock {
	bool held;
	struct waiters waiters;
};

/* It begins once the present one waits. Returns -1 for want of memory. */
int fiber_start(void (*run)(void *context), void *context) must_check;

/*
 * Waits until a descriptor is ready, `waiters` are woken or the deadline passes, and returns
 * whether the first. Others always get a turn. No descriptor may be closed while a fiber waits on
 * it.
 */
bool fiber_wait(struct waiters *waiters, struct pollfd *events, size_t count, int64_t deadline);
void fiber_wake(struct waiters *waiters);

void fiber_sleep(int64_t ms);

void fiber_lock(struct lock *lock);
void fiber_unlock(struct lock *lock);

/* Runs what may block on a thread of its own, and waits for it. */
void fiber_offload(void (*run)(void *context), void *context);

/* For a descriptor whose closing may block: a client's, or a large file's last. */
void fiber_close(int *fd);
#define auto_fiber_close __attribute__((cleanup(fiber_close)))
