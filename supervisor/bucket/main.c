/* cubby-bucket; see proto/remote.proto. To mount, it stands between s3fs and the endpoint. */
#include "proto/frame.h"
#include "supervisor/allowlist.h"
#include "supervisor/bucket/check.h"
#include "supervisor/bucket/gateway.h"
#include "supervisor/bucket/s3fs.h"
#include "supervisor/bucket/upstream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/prctl.h>

#define MAX_MESSAGE MIB
#define MAX_CONNECTIONS 256 /* More wait their turn. */
#define STACK (256 * KIB)

static const BucketSetup *setup;
static struct s3fs s3fs;
static sem_t places;

static int start_thread(void *(*run)(void *), void *argument)
{
	pthread_attr_t attributes;
	pthread_t thread;

	return pthread_attr_init(&attributes) ||
			       pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED) ||
			       pthread_attr_setstacksize(&attributes, STACK) ||
			       pthread_create(&thread, &attributes, run, argument)
		       ? -1
		       : 0;
}

static void *serve(void *number)
{
	const int socket = (int)(intptr_t)number;

	if (setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) == 0)
		gateway_serve(socket, setup->bucket);
	(void)close(socket);
	(void)sem_post(&places);
	return NULL;
}

static void *accept_all(void *unused)
{
	for (;;) {
		int socket;

		if (sem_wait(&places) < 0)
			continue;
		socket = accept4(s3fs.listener, NULL, NULL, SOCK_CLOEXEC);
		// NOLINTNEXTLINE(performance-no-int-to-ptr)
		if (socket >= 0 && start_thread(serve, (void *)(intptr_t)socket) == 0)
			continue;
		close_owned(&socket);
		(void)sem_post(&places);
		(void)usleep(100000); /* Out of descriptors or memory, for now. */
	}
	return unused;
}

/* Until the keeper or s3fs has gone. */
static int follow_keeper(struct error *err)
{
	struct pollfd events[] = { { CHANNEL_FD, POLLIN }, { s3fs.pidfd, POLLIN } };

	while (frame_poll(events, ARRAY_LEN(events), NO_DEADLINE) >= 0 && !events[1].revents) {
		auto_message BucketSetup *next = frame_receive(
			CHANNEL_FD, &bucket_setup__descriptor, MAX_MESSAGE, NULL, NO_DEADLINE);

		if (!next)
			return 0;
		if (upstream_set_credential(next->credential) < 0)
			return fail(err, ERR_INTERNAL, "out of memory");
	}
	return fail(err, ERR_INTERNAL, "s3fs has ended");
}

static int mount_bucket(struct frame_fds *fds, struct error *err)
{
	static const struct allowed_call extra[] = { ALLOWED_THREADS, { SCMP_SYS(accept4) } };
	const struct s3fs_plan plan = { fds->fd[0], fds->fd[1], setup->bucket->prefix,
					setup->owner };

	if (s3fs_start(&plan, &s3fs, err) < 0)
		return -1;
	frame_fds_done(fds); /* So that the mount fails, and does not hang, if s3fs dies. */
	if (reach_open(setup->uplink, err) < 0 || reach_follow_host(err) < 0 ||
	    reach_confine(extra, ARRAY_LEN(extra), err) < 0)
		return -1;
	if (upstream_set_credential(setup->credential) < 0 ||
	    sem_init(&places, 0, MAX_CONNECTIONS) < 0 || start_thread(accept_all, NULL) < 0)
		return fail(err, ERR_INTERNAL, "out of memory");
	return follow_keeper(err);
}

static int give_verdict(void)
{
	BucketVerdict verdict = BUCKET_VERDICT__INIT;
	struct error err;
	Failure failure;

	if (bucket_check(setup, &err) < 0) {
		failure = failure_from_error(&err);
		verdict.failure = &failure;
	}
	return frame_send(CHANNEL_FD, &verdict.base, NULL, NO_DEADLINE);
}

/* It leaves by _exit(), since other threads may be using what exit() would free. */
int main(int argc, char **argv)
{
	const bool mounts = argc == 2 && streq(argv[1], "mount");
	struct frame_fds fds = { 0 };
	struct error err;

	if ((mounts || (argc == 2 && streq(argv[1], "check"))) &&
	    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0)
		setup = frame_receive(CHANNEL_FD, &bucket_setup__descriptor, MAX_MESSAGE, &fds,
				      NO_DEADLINE);
	if (!setup || !setup->bucket || fds.count != (mounts ? 2 : 0))
		return 2;
	if (!mounts)
		_exit(give_verdict() < 0);
	if (mount_bucket(&fds, &err) == 0)
		_exit(0);
	(void)fprintf(stderr, "cubby-bucket: %s\n", err.message);
	_exit(1);
}
