/*
 * What only the keeper of a lasting sandbox does. Such a sandbox is a record and a volume, which
 * can be started and stopped any number of times. One keeper keeps its cgroups throughout, so that
 * a workspace in memory stays charged to them.
 */
#include "common/process.h"
#include "launcher/launcher.h"

#include <malloc.h>

/* Mounts the volumes, first making its own if that is new or has been reset. */
void lasting_mount(struct sandbox *sandbox)
{
	Record *record = &sandbox->record;

	named_mount(sandbox);
	if (sandbox->volume.mount >= 0)
		return;
	disk_close(&sandbox->volume);
	if (!sandbox->held || record->blank || record->in_memory) {
		(void)unlinkat(sandbox->volumes, record->id, 0);
		volume_create(sandbox);
		volume_furnish(sandbox);
	} else {
		volume_reopen(sandbox);
		if (record->state == RECORD__STATE__LIVE)
			volume_lay_out(sandbox, &sandbox->volume);
	}
	volume_shelve(sandbox, &sandbox->volume);
	if (record->blank) {
		must(volume_sync(sandbox), "write the sandbox's disk");
		record->blank = false;
		must(record_update(sandbox, record->state), "record the sandbox");
	}
}

/* What a keeper needs whether or not the sandbox ever starts. */
void lasting_prepare(struct sandbox *sandbox)
{
	if (sandbox->net_helper)
		(void)close(network_await(sandbox));
	sandbox->userns = ids_map_namespace(sandbox, 0);
	for (struct share *share = sandbox->plan.shares;
	     share < sandbox->plan.shares + sandbox->plan.n_shares; share++)
		if (share->loan)
			share->idmap =
				ids_make_mapping(sandbox, share->loan->uid, share->loan->gid);
	must(keeper_listen(sandbox), "listen for cubbyd");
}

int lasting_settle(struct sandbox *sandbox)
{
	if (named_sync(sandbox) < 0)
		return -1;
	if (sandbox->record.in_memory)
		return 0;
	return volume_sync(sandbox) < 0 ? -1 : record_sync(sandbox);
}

static uint64_t add_mark(uint64_t mark, const char *path)
{
	struct stat status = { 0 };

	(void)stat(path, &status);
	return (mark * 31 + status.st_ino) * 31 + (uint64_t)status.st_ctim.tv_sec * 1000000000 +
	       (uint64_t)status.st_ctim.tv_nsec;
}

/* Changes when a mounted folder is replaced, or the host's libraries are. */
static uint64_t mark_host(const struct plan *plan)
{
	uint64_t mark = add_mark(0, "/etc/ld.so.cache");

	for (size_t i = 0; i < plan->n_shares; i++)
		if (plan->shares[i].folder)
			mark = add_mark(mark, plan->shares[i].folder->path);
	return mark;
}

/* A warm sandbox that cannot be given away ends, so that it never serves anybody else. */
void lasting_hold(struct sandbox *sandbox, const char *tenant, const Hold *hold)
{
	if (!*sandbox->record.tenant) {
		if (sandbox->host_mark != mark_host(&sandbox->plan))
			die(ERR_INVALID_STATE, "the host has changed since this sandbox was made");
		plan_choose_tenant(&sandbox->plan, &sandbox->caller, tenant);
		(void)plan_granted(&sandbox->plan, GRANT_TEMPLATE,
				   sandbox->record.create->template_);
		record_assign(sandbox);
		audit_create(sandbox);
		sandbox->usage.run_us = 0;
		sandbox->started_ns = clock_ns(CLOCK_BOOTTIME);
	}
	if (!hold->not_yet && !sandbox->held)
		must(record_hold(sandbox, true), "record the sandbox");
}

/* The record names the cgroups before they exist, and where they belong may have changed. */
static void make_cgroups(struct sandbox *sandbox)
{
	const Record before = sandbox->record;
	bool same;

	if (sandbox->cgroups.entries.count > 0)
		return;
	cgroup_choose(sandbox);
	same = before.n_cgroups == sandbox->record.n_cgroups;
	for (size_t i = 0; same && i < before.n_cgroups; i++)
		same = streq(before.cgroups[i], sandbox->record.cgroups[i]);
	if (!same)
		must(record_update(sandbox, RECORD__STATE__LIVE), "record the sandbox");
	cgroup_create(sandbox);
}

/*
 * A start that fails ends its process, in whatever state, and that must not cost a workspace in
 * memory. So a copy of the keeper stands by, and carries on if the original answers and dies.
 */
int lasting_start(struct sandbox *sandbox, bool *ret_answered)
{
	auto_close int original = process_open(getpid()), volume = -1;
	int standby = -1;
	pid_t pid;

	lasting_mount(sandbox);
	make_cgroups(sandbox);
	pid = original < 0 ? -1 : process_clone(0, -1, &standby);
	*ret_answered = pid == 0;
	while (pid == 0 && poll(&(struct pollfd){ original, POLLIN }, 1, -1) < 0)
		continue;
	if (pid <= 0)
		return -1;
	volume = volume_clone(sandbox, &sandbox->volume, ".");
	sandbox->host_mark = mark_host(&sandbox->plan);
	share_prepare_all(sandbox);
	bucket_start_all(sandbox);
	sandbox->init_channel = spawn_init(sandbox, volume);
	child_kill(standby);
	child_reap(&standby);
	(void)malloc_trim(0); /* Thousands of keepers may now idle for hours. */
	return 0;
}

int lasting_freeze(struct sandbox *sandbox, const Freeze *freeze)
{
	const bool frozen = sandbox->init >= 0 && (freeze->paused || freeze->lease_ms);
	int result = frozen == sandbox->frozen
			     ? 0
			     : cgroup_freeze(&sandbox->cgroups, &sandbox->record, frozen);

	if (result < 0 && frozen) {
		(void)cgroup_freeze(&sandbox->cgroups, &sandbox->record, false);
		errno = ETIMEDOUT;
		return -1;
	}
	sandbox->frozen = frozen;
	sandbox->lease_end =
		frozen && !freeze->paused ? deadline_in(freeze->lease_ms) : NO_DEADLINE;
	return result;
}
