/* Checking buckets. A process for each speaks to its service, so the daemon never does. */
#include "supervisor/daemon/buckets.h"

#include "common/paths.h"
#include "proto/remote.pb-c.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>

#define CHECK_MS 30000
#define MAX_VERDICT (4 * KIB)

/* At once. One tenant's slow service must leave room for the others. */
#define MAX_CHECKS 100
#define MAX_TENANT_CHECKS (2 * MAX_BUCKETS)

/* The checks of one template. Each process ends when its channel closes. */
struct round {
	const char *tenant;
	struct frame_fds channels;
	LIST_ENTRY(round) link;
};

static LIST_HEAD(, round) rounds;
static struct waiters round_ended;

static bool has_room(const char *tenant, size_t wanted)
{
	size_t all = wanted, own = wanted;
	const struct round *round;

	LIST_FOREACH(round, &rounds, link) {
		all += round->channels.count;
		own += streq(round->tenant, tenant) ? round->channels.count : 0;
	}
	return all <= MAX_CHECKS && own <= (size_t)MAX_TENANT_CHECKS;
}

/* Returns an errno value. */
static int spawn_checker(int channel)
{
	char *argv[] = { "cubby-bucket", "check", NULL }, *no_variables[] = { NULL };
	posix_spawn_file_actions_t actions;
	int result = posix_spawn_file_actions_init(&actions);
	pid_t pid;

	if (result != 0)
		return result;
	result = posix_spawn_file_actions_adddup2(&actions, channel, CHANNEL_FD);
	for (int fd = 0; result == 0 && fd < CHANNEL_FD; fd++)
		result = posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
	if (result == 0)
		result = posix_spawn(&pid, BUCKET_PATH, &actions, NULL, argv, no_variables);
	(void)posix_spawn_file_actions_destroy(&actions);
	return result;
}

static int start_one(struct round *round, const BucketSetup *setup, struct error *err)
{
	auto_close int theirs = -1;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) {
		round->channels.fd[round->channels.count++] = ends[0];
		theirs = ends[1];
	}
	if (theirs < 0 || frame_send(ends[0], &setup->base, NULL, deadline_in(0)) < 0 ||
	    (errno = spawn_checker(theirs)) != 0)
		return fail(err, ERR_UNAVAILABLE,
			    "cannot start cubby-bucket: %m; run `cubby doctor`");
	return 0;
}

static int hear_one(struct call *call, int channel, int64_t deadline, struct error *err)
{
	auto_message BucketVerdict *verdict = NULL;
	int ready = 0;

	while (ready == 0 && deadline_left_ms(deadline) > 0)
		ready = call_wait(call, NULL, (struct pollfd){ channel, POLLIN }, deadline, err);
	if (ready < 0)
		return -1;
	verdict = frame_receive(channel, &bucket_verdict__descriptor, MAX_VERDICT, NULL, deadline);
	if (verdict)
		return verdict->failure ? failure_to_error(verdict->failure, err) : 0;
	if (errno == ETIMEDOUT)
		return fail(err, ERR_UNAVAILABLE,
			    "the endpoint did not answer within %d s; check it, and try again",
			    CHECK_MS / 1000);
	return fail(err, ERR_UNAVAILABLE, "the process that checks it died; try again");
}

static int run_round(struct call *call, struct round *round, Bucket *const *buckets,
		     const struct keyring *keyring, struct error *err)
{
	const int64_t deadline = deadline_in(CHECK_MS);
	BucketSetup setup = BUCKET_SETUP__INIT;

	setup.uplink = call->policy->uplink;
	for (size_t i = 0; i < keyring->count; i++) {
		setup.bucket = buckets[i];
		setup.credential = keyring->packed[i];
		if (start_one(round, &setup, err) < 0)
			return -1;
	}
	for (size_t i = 0; i < keyring->count; i++)
		if (hear_one(call, round->channels.fd[i], deadline, err) < 0)
			return fail(err, err->code, "cannot mount %.300s: %s", buckets[i]->target,
				    err->message);
	return 0;
}

int buckets_check(struct call *call, const Template *template, struct reliance *reliance,
		  struct error *err)
{
	auto_keyring struct keyring keyring = { 0 };
	struct round round = { call->grants->tenant };
	int result;

	if (template->n_buckets == 0)
		return 0;
	credentials_rely(reliance, round.tenant, template);
	if (credentials_gather(round.tenant, template, &keyring, err) < 0)
		return -1;
	while (!has_room(round.tenant, keyring.count))
		if (call_wait(call, &round_ended, NO_EVENT, NO_DEADLINE, err) < 0)
			return -1;
	LIST_INSERT_HEAD(&rounds, &round, link);
	result = run_round(call, &round, template->buckets, &keyring, err);
	LIST_REMOVE(&round, link);
	frame_fds_done(&round.channels);
	fiber_wake(&round_ended);
	return result;
}
