/* Threads that nobody joins. */
#pragma once

#include "common/base.h"

#include <pthread.h>

/* Returns whether it has started. */
static inline bool thread_start(void *(*run)(void *), void *context, size_t stack_size)
{
	pthread_attr_t attributes;
	pthread_t thread;
	bool started;

	if (pthread_attr_init(&attributes) != 0)
		return false;
	started = pthread_attr_setstacksize(&attributes, stack_size) == 0 &&
		  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED) == 0 &&
		  pthread_create(&thread, &attributes, run, context) == 0;
	(void)pthread_attr_destroy(&attributes);
	return started;
}
