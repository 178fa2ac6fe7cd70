/*
 * Buckets: a FUSE mount in the sandbox, and a worker outside it that serves that. Only the worker
 * has the device, so its death fails every call that waits. The keeper never looks inside such a
 * mount, and so cannot be held up by one.
 */
#include "launcher/launcher.h"
#include "proto/remote.pb-c.h"

#define SCRATCH VOLUME_SCRATCH "/buckets"

static int open_scratch(const struct sandbox *sandbox)
{
	ids_act_as(ids_on_host(&sandbox->record, BUCKET_ID));
	(void)close(mount_point(sandbox->volume.mount, SCRATCH, S_IFDIR));
	ids_act_as(0);
	return volume_clone(sandbox, &sandbox->volume, SCRATCH);
}

static void start(struct sandbox *sandbox, struct share *share)
{
	const uid_t server = ids_on_host(&sandbox->record, BUCKET_ID);
	auto_fds struct frame_fds fds = { 1, { open("/dev/fuse", O_RDWR | O_CLOEXEC) } };
	struct buckets *buckets = &sandbox->buckets;
	const size_t index = buckets->count;
	BucketSetup setup = BUCKET_SETUP__INIT;

	if (fds.fd[0] < 0)
		die(ERR_UNAVAILABLE, "buckets need FUSE (%m); as root, run `modprobe fuse`");
	fds.fd[fds.count++] = open_scratch(sandbox);
	share->fd = mount_new("fuse", share->writable ? MOUNT_WRITABLE : MOUNT_READ_ONLY,
			      "source=s3fs,fd=%d,rootmode=%o,user_id=%u,group_id=%u,allow_other",
			      fds.fd[0], S_IFDIR, server, server);
	setup.uplink = sandbox->plan.file.policy->uplink;
	setup.bucket = (Bucket *)share->bucket;
	setup.credential = buckets->keys->credentials[index];
	setup.owner = ids_on_host(&sandbox->record, sandbox->record.uid);
	buckets->channels[index] = workers_start_bucket(sandbox, &buckets->workers[index]);
	buckets->count++;
	must(frame_send(buckets->channels[index], &setup.base, &fds, deadline_in(PATIENCE_MS)),
	     "set up a bucket");
}

/* Nothing waits for them to be ready: the first call on each mount does. */
void bucket_start_all(struct sandbox *sandbox)
{
	for (size_t i = 0; i < sandbox->plan.n_shares; i++)
		if (sandbox->plan.shares[i].bucket)
			start(sandbox, &sandbox->plan.shares[i]);
}

/* A worker that has died needs none. */
int bucket_change_keys(const struct sandbox *sandbox)
{
	const struct buckets *buckets = &sandbox->buckets;
	BucketSetup setup = BUCKET_SETUP__INIT;
	int result = 0;

	for (size_t i = 0; i < buckets->count; i++) {
		setup.credential = buckets->keys->credentials[i];
		if (frame_send(buckets->channels[i], &setup.base, NULL, deadline_in(0)) < 0 &&
		    errno != EPIPE)
			result = -1;
	}
	return result;
}

void bucket_stop_all(struct sandbox *sandbox)
{
	struct buckets *buckets = &sandbox->buckets;

	for (size_t i = 0; i < buckets->count; i++)
		child_kill(buckets->workers[i]);
	while (buckets->count > 0) {
		child_reap(&buckets->workers[--buckets->count]);
		close_owned(&buckets->channels[buckets->count]);
	}
}
