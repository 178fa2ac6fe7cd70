#include "supervisor/daemon/host.h"

#include "common/fs.h"
#include "common/paths.h"
#include "supervisor/daemon/calls.h"

#include <sched.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

static int64_t started_ns;

__attribute__((constructor)) static void note_start(void)
{
	started_ns = clock_ns(CLOCK_REALTIME);
}

/* Unlike sysinfo()'s free memory, it counts the cache that the kernel would give up. */
static uint64_t available_memory(const struct sysinfo *system)
{
	static const char key[] = "\nMemAvailable:";
	char text[8 * KIB];
	auto_close int proc = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
	const char *line =
		fs_read_text(proc, "meminfo", text, sizeof text) < 0 ? NULL : strstr(text, key);

	return line ? strtoull(line + strlen(key), NULL, 10) * KIB
		    : (uint64_t)system->freeram * system->mem_unit;
}

int host_measure(Host *ret, struct error *err)
{
	static struct utsname names;
	struct sysinfo system;
	struct statvfs disk;
	cpu_set_t cpus;

	if (uname(&names) < 0 || sysinfo(&system) < 0 || statvfs(DAEMON_DIR, &disk) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot measure the host: %m");
	host__init(ret);
	ret->name = names.nodename;
	ret->version = CUBBY_VERSION;
	ret->kernel = names.release;
	ret->started_ns = started_ns;
	ret->cpus = (uint32_t)(sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus)
									     : get_nprocs());
	ret->load_millis = (uint32_t)(system.loads[0] * 1000 >> SI_LOAD_SHIFT);
	ret->memory = (uint64_t)system.totalram * system.mem_unit;
	ret->memory_available = available_memory(&system);
	ret->disk = (uint64_t)disk.f_blocks * disk.f_frsize;
	ret->disk_available = (uint64_t)disk.f_bavail * disk.f_frsize;
	ret->max_sandboxes = MAX_SANDBOXES;
	return 0;
}

int call_host(struct call *call, struct error *err)
{
	Host host;

	if (!call->admin)
		return fail(
			err, ERR_DENIED,
			"the host's capacity is for root, or its admin token, naming no tenant");
	if (host_measure(&host, err) < 0)
		return -1;
	call->answer.host = call_own(call, message_copy(&host.base));
	return call->answer.host ? 0 : no_memory(err);
}
