#include "supervisor/files/relay.h"

#include <pthread.h>
#include <signal.h>

#define STACK MIB /* Stacks count against a limit on memory, and there may be many. */

/* Blocks are counted from the start. The caller holds number `passed`. */
struct relay {
	relay_work *work;
	void *context;
	pthread_t thread;
	bool threaded;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	uint64_t passed, worked;
	bool stopped, failed;
	struct error error;

	struct block ring[RELAY_BLOCKS];
};

static void *run(void *argument)
{
	struct relay *relay = argument;

	(void)pthread_mutex_lock(&relay->lock);
	while (!relay->stopped && !relay->failed) {
		struct block *block = &relay->ring[relay->worked % RELAY_BLOCKS];
		int result;

		if (relay->worked == relay->passed) {
			(void)pthread_cond_wait(&relay->changed, &relay->lock);
			continue;
		}
		(void)pthread_mutex_unlock(&relay->lock);
		result = relay->work(relay->context, block, &relay->error);
		(void)pthread_mutex_lock(&relay->lock);
		relay->failed = result < 0;
		relay->worked += result == 0;
		(void)pthread_cond_signal(&relay->changed);
	}
	(void)pthread_mutex_unlock(&relay->lock);
	return NULL;
}

/* Two threads that wake each other are often left to share one processor, though others idle. */
static void keep_apart(pthread_t thread)
{
	int here = sched_getcpu();
	cpu_set_t others;

	if (here < 0 || sched_getaffinity(0, sizeof others, &others) < 0)
		return;
	CPU_CLR(here, &others);
	(void)pthread_setaffinity_np(thread, sizeof others, &others);
}

/* Signals are left to the first thread, whose files their handler removes. */
static bool start(struct relay *relay)
{
	pthread_attr_t attributes;
	sigset_t all, before;
	bool started;

	if (pthread_attr_init(&attributes) != 0)
		return false;
	(void)sigfillset(&all);
	(void)pthread_sigmask(SIG_SETMASK, &all, &before);
	started = pthread_attr_setstacksize(&attributes, STACK) == 0 &&
		  pthread_create(&relay->thread, &attributes, run, relay) == 0;
	if (started)
		keep_apart(relay->thread);
	(void)pthread_attr_destroy(&attributes);
	(void)pthread_sigmask(SIG_SETMASK, &before, NULL);
	return started;
}

struct relay *relay_new(enum relay_kind kind, relay_work *work, void *context)
{
	struct relay *relay = calloc(1, sizeof *relay);

	if (!relay)
		return NULL;
	relay->work = work;
	relay->context = context;
	relay->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	relay->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	relay->passed = kind == RELAY_READ_AHEAD ? RELAY_BLOCKS - 1 : 0;
	relay->threaded = kind != RELAY_INLINE && start(relay);
	return relay;
}

struct block *relay_block(struct relay *relay)
{
	return &relay->ring[relay->passed % RELAY_BLOCKS];
}

/* Passes that many blocks, and waits until fewer than `backlog` remain to be worked on. */
static int advance(struct relay *relay, unsigned blocks, unsigned backlog, struct error *err)
{
	bool behind;

	(void)pthread_mutex_lock(&relay->lock);
	relay->passed += blocks;
	(void)pthread_cond_signal(&relay->changed);
	while ((behind = relay->passed - relay->worked >= backlog) && !relay->failed)
		(void)pthread_cond_wait(&relay->changed, &relay->lock);
	(void)pthread_mutex_unlock(&relay->lock);
	if (!behind)
		return 0;
	*err = relay->error;
	return -1;
}

int relay_pass(struct relay *relay, struct error *err)
{
	if (!relay->threaded)
		return relay->work(relay->context, relay_block(relay), err);
	return advance(relay, 1, RELAY_BLOCKS, err);
}

int relay_drain(struct relay *relay, struct error *err)
{
	return relay->threaded ? advance(relay, 0, 1, err) : 0;
}

void relay_free(struct relay *relay)
{
	if (relay && relay->threaded) {
		(void)pthread_mutex_lock(&relay->lock);
		relay->stopped = true;
		(void)pthread_cond_signal(&relay->changed);
		(void)pthread_mutex_unlock(&relay->lock);
		(void)pthread_join(relay->thread, NULL);
	}
	free(relay);
}
