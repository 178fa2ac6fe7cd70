/* What a sandbox has used since this keeper began. Only the traffic is on another's word. */
#include "launcher/launcher.h"

#include <sys/param.h>
#include <sys/resource.h>
#include <sys/vfs.h>

void usage_count_time(struct sandbox *sandbox)
{
	int64_t now_ns = clock_ns(CLOCK_BOOTTIME);

	if (sandbox->started_ns)
		sandbox->usage.run_us += (uint64_t)(now_ns - sandbox->started_ns) / 1000;
	sandbox->started_ns = sandbox->init >= 0 ? now_ns : 0;
}

void usage_measure(struct sandbox *sandbox)
{
	Usage *usage = &sandbox->usage;
	struct rusage reaped = { 0 };
	struct statfs volume;

	usage_count_time(sandbox);
	if (sandbox->cgroups.entries.count > 0)
		cgroup_measure(&sandbox->cgroups, &sandbox->record, usage);
	/* On cgroup v1 a one-shot sandbox has no cgroup that counts this. */
	if (!sandbox->record.create && getrusage(RUSAGE_CHILDREN, &reaped) == 0)
		usage->cpu_us = MAX(usage->cpu_us,
				    microseconds(reaped.ru_utime) + microseconds(reaped.ru_stime));
	if (fstatfs(sandbox->volume.mount, &volume) == 0)
		usage->disk = (volume.f_blocks - volume.f_bfree) * (uint64_t)volume.f_bsize;
}

/* For when the processes have ended. */
void usage_record(struct sandbox *sandbox)
{
	AuditRecord entry = AUDIT_RECORD__INIT;

	usage_measure(sandbox);
	sandbox->usage.memory = sandbox->usage.cache = 0;
	entry.operation = "usage";
	entry.usage = &sandbox->usage;
	if (sandbox->usage.run_us || (sandbox->record.create && sandbox->volume.mount >= 0))
		(void)audit_append(sandbox, entry, "launcher");
}
