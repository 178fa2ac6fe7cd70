#include "supervisor/daemon/metrics_page.h"

#include "common/fs.h"
#include "supervisor/daemon/counters.h"
#include "supervisor/daemon/host.h"
#include "supervisor/daemon/instance.h"
#include "supervisor/daemon/log.h"

#include <fcntl.h>
#include <sys/resource.h>

#define DURATION "cubby_call_duration_seconds"
#define OPERATION "operation=\"%s\""

static void add_latency(struct metrics_page *page, const char *name, const struct latency *latency)
{
	uint64_t within = 0;

	for (size_t i = 0; i < COUNTED_BOUNDS; i++) {
		within += latency->within[i];
		metrics_add(page, DURATION "_bucket", (double)within, OPERATION ",le=\"%g\"", name,
			    counted_bounds_ms[i] / 1e3);
	}
	metrics_add(page, DURATION "_bucket", (double)latency->count, OPERATION ",le=\"+Inf\"",
		    name);
	metrics_add(page, DURATION "_sum", (double)latency->total_ns / 1e9, OPERATION, name);
	metrics_add(page, DURATION "_count", (double)latency->count, OPERATION, name);
}

static void add_pools(struct metrics_page *page, const Policy *policy)
{
	for (size_t i = 0; i < policy->n_templates; i++) {
		const Template *template = policy->templates[i];
		const unsigned wanted = pool_size(policy, template);

		if (!wanted)
			continue;
		metrics_add(page, "cubby_warm_sandboxes", pool_count(template), "template=\"%s\"",
			    template->name);
		metrics_add(page, "cubby_warm_sandboxes_wanted", wanted, "template=\"%s\"",
			    template->name);
	}
}

/* It leaves out the one that reads the folder. Thousands take milliseconds, so not on the loop. */
static void count_descriptors(void *ret_count)
{
	auto_closedir DIR *dir = opendir("/proc/self/fd");
	long count = -1;

	while (dir && fs_next(dir))
		count++;
	*(long *)ret_count = count;
}

static void add_process(struct metrics_page *page)
{
	auto_close int self = open("/proc/self", O_PATH | O_DIRECTORY | O_CLOEXEC);
	char text[128];
	const char *resident =
		fs_read_text(self, "statm", text, sizeof text) < 0 ? NULL : strchr(text, ' ');
	struct rlimit files;
	long descriptors;

	metrics_add_plain(page, "process_cpu_seconds_total",
			  (double)clock_ns(CLOCK_PROCESS_CPUTIME_ID) / 1e9);
	if (resident)
		metrics_add_plain(page, "process_resident_memory_bytes",
				  strtod(resident, NULL) * getpagesize());
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		metrics_add_plain(page, "process_max_fds", (double)files.rlim_cur);
	fiber_offload(count_descriptors, &descriptors);
	if (descriptors >= 0)
		metrics_add_plain(page, "process_open_fds", (double)descriptors);
}

static void add_capacity(struct metrics_page *page)
{
	Host host = HOST__INIT;
	struct error ignored;

	if (host_measure(&host, &ignored) < 0)
		return;
	metrics_add_plain(page, "cubby_host_cpus", host.cpus);
	metrics_add_plain(page, "cubby_host_load1", host.load_millis / 1e3);
	metrics_add_plain(page, "cubby_host_memory_bytes", (double)host.memory);
	metrics_add_plain(page, "cubby_host_memory_available_bytes", (double)host.memory_available);
	metrics_add_plain(page, "cubby_host_disk_bytes", (double)host.disk);
	metrics_add_plain(page, "cubby_host_disk_available_bytes", (double)host.disk_available);
	metrics_add_plain(page, "cubby_host_max_sandboxes", host.max_sandboxes);
	metrics_add_plain(page, "process_start_time_seconds", (double)host.started_ns / 1e9);
}

void metrics_add_host(struct metrics_page *page, const Policy *policy)
{
	for (size_t i = 0; i < COUNTED_OPERATIONS; i++)
		if (counters.latencies[i].count)
			add_latency(page, counters_operation_name(i), &counters.latencies[i]);
	metrics_add_plain(page, "cubby_faults_total", (double)counters.faults);
	metrics_add_plain(page, "cubby_store_failures_total", (double)counters.store_failures);
	metrics_add_plain(page, "cubby_log_suppressed_total", (double)log_suppressed());
	add_pools(page, policy);
	add_capacity(page);
	add_process(page);
}
