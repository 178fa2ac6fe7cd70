#include "supervisor/daemon/metrics_page.h"

#include <stdarg.h>
#include <sys/param.h>

#define COUNTER "counter"
#define GAUGE "gauge"

/* clang-format off */
static const struct {
	const char *name, *type, *help;
} families[] = {
	{ "cubby_calls_total", COUNTER, "Calls that have ended, by operation and outcome." },
	{ "cubby_call_duration_seconds", "histogram", "From a call's arrival to its last answer." },
	{ "cubby_commands_total", COUNTER, "Commands that have ended, by how." },
	{ "cubby_sandbox_events_total", COUNTER, "Events in sandboxes' lives, runs included." },
	{ "cubby_network_decisions_total", COUNTER, "What became of sandboxes' connections." },
	{ "cubby_sandboxes", GAUGE, "Long-lived sandboxes, by state." },
	{ "cubby_approvals_waiting", GAUGE, "Calls that wait for an approver." },
	{ "cubby_cpu_seconds_total", COUNTER, "Processor time that sandboxes have used." },
	{ "cubby_run_seconds_total", COUNTER, "Time for which sandboxes have been started." },
	{ "cubby_network_sent_bytes_total", COUNTER, "Bytes that sandboxes have sent." },
	{ "cubby_network_received_bytes_total", COUNTER, "Bytes that sandboxes have received." },
	{ "cubby_memory_used_bytes", GAUGE, "Memory that long-lived sandboxes use." },
	{ "cubby_disk_used_bytes", GAUGE, "Disk that long-lived sandboxes use." },
	{ "cubby_cpu_allowed_cores", GAUGE, "What running and paused sandboxes' specs allow." },
	{ "cubby_memory_allowed_bytes", GAUGE, "What running and paused sandboxes' specs allow." },
	{ "cubby_disk_allowed_bytes", GAUGE, "What the specs of sandboxes with files allow." },
	{ "cubby_quota_sandboxes", GAUGE, "The tenant's max_sandboxes, if it has one." },
	{ "cubby_quota_disk_bytes", GAUGE, "The tenant's max_disk, if it has one." },
	{ "cubby_warm_sandboxes", GAUGE, "Sandboxes that are ready in a template's pool." },
	{ "cubby_warm_sandboxes_wanted", GAUGE, "The size that a template's pool should have." },
	{ "cubby_host_cpus", GAUGE, "The host's processors." },
	{ "cubby_host_load1", GAUGE, "The host's load average over the last minute." },
	{ "cubby_host_memory_bytes", GAUGE, "The host's memory." },
	{ "cubby_host_memory_available_bytes", GAUGE, "The host's memory that is available." },
	{ "cubby_host_disk_bytes", GAUGE, "The size of the filesystem with Cubby's state." },
	{ "cubby_host_disk_available_bytes", GAUGE, "The room on that filesystem." },
	{ "cubby_host_max_sandboxes", GAUGE, "The most sandboxes that the host can hold." },
	{ "cubby_faults_total", COUNTER, "Calls that failed with the code internal." },
	{ "cubby_store_failures_total", COUNTER, "Failures to read or write the database." },
	{ "cubby_log_suppressed_total", COUNTER, "Events that were left out of the log." },
	{ "cubby_build_info", GAUGE, "Always 1, with Cubby's version." },
	{ "process_start_time_seconds", GAUGE, "When cubbyd started, since 1970." },
	{ "process_cpu_seconds_total", COUNTER, "Processor time that cubbyd has used." },
	{ "process_resident_memory_bytes", GAUGE, "Memory that cubbyd uses." },
	{ "process_open_fds", GAUGE, "Descriptors that cubbyd has open." },
	{ "process_max_fds", GAUGE, "The most descriptors that cubbyd may have open." },
};
/* clang-format on */
_Static_assert(ARRAY_LEN(families) <= METRICS_FAMILIES, "the page has no room");

void metrics_page_done(struct metrics_page *page)
{
	for (size_t i = 0; i < ARRAY_LEN(families); i++) {
		if (page->families[i].out)
			(void)fclose(page->families[i].out);
		free(page->families[i].text);
	}
}

static bool belongs(const char *name, size_t family)
{
	return *families[family].type == 'h' ? starts_with(name, families[family].name)
					     : streq(name, families[family].name);
}

static FILE *stream_of(struct metrics_page *page, const char *name)
{
	for (size_t i = 0; i < ARRAY_LEN(families); i++) {
		struct metrics_family *family = &page->families[i];

		if (!belongs(name, i))
			continue;
		if (!family->out && (family->out = open_memstream(&family->text, &family->size)))
			(void)fprintf(family->out, "# HELP %s %s\n# TYPE %s %s\n", families[i].name,
				      families[i].help, families[i].name, families[i].type);
		page->failed |= !family->out;
		return family->out;
	}
	page->failed = true;
	return NULL;
}

void metrics_add(struct metrics_page *page, const char *name, double value, const char *format, ...)
{
	FILE *out = stream_of(page, name);
	va_list args;

	if (!out)
		return;
	(void)fprintf(out, "%s{", name);
	va_start(args, format);
	(void)vfprintf(out, format, args);
	va_end(args);
	(void)fprintf(out, "} %.15g\n", value);
}

void metrics_add_plain(struct metrics_page *page, const char *name, double value)
{
	FILE *out = stream_of(page, name);

	if (out)
		(void)fprintf(out, "%s %.15g\n", name, value);
}

int metrics_send(struct call *call, struct metrics_page *page, struct error *err)
{
	for (size_t i = 0; i < ARRAY_LEN(families); i++) {
		const struct metrics_family *family = &page->families[i];

		if (page->failed || (family->out && (fflush(family->out) || ferror(family->out))))
			return no_memory(err);
		for (size_t sent = 0; sent < family->size; sent += BATCH_SIZE) {
			Answer answer = ANSWER__INIT;

			answer.data = (ProtobufCBinaryData){ MIN(family->size - sent, BATCH_SIZE),
							     (uint8_t *)family->text + sent };
			if (call_send(call, &answer, NULL, err) < 0)
				return -1;
		}
	}
	return 0;
}
