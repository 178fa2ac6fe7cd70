/* A scrape: whose series it gets, and those of each tenant. */
#include "config.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/counters.h"
#include "supervisor/daemon/metrics_page.h"
#include "supervisor/daemon/tenants.h"
#include "supervisor/daemon/tokens.h"
#include "supervisor/daemon/usage.h"

#include <sys/param.h>

#define TENANT "tenant=\"%s\""
#define PATIENCE_MS 250 /* For new measurements. Those that take longer serve the next scrape. */
#define MIN_REST_MS 1000
#define MAX_REST_MS 60000

static struct {
	bool under_way;
	int64_t rests_until;
	struct waiters done;
} measuring;

static int measure_one(struct call *call, struct instance *instance, struct error *err)
{
	auto_locked struct instance *locked = instance->lock.held || instance->sandbox.keeper < 0
						      ? NULL
						      : instance_lock(instance, NULL, err);

	(void)call;
	if (locked)
		(void)usage_update(locked, err);
	return 0;
}

/* It then rests for ten times as long, so that no rate of scraping keeps the daemon busy. */
static void measure_all(void *unused)
{
	const int64_t began = deadline_in(0);
	struct error ignored;

	(void)unused;
	(void)!registry_each(&(struct call){ .admin = true }, measure_one, &ignored);
	trails_take_in("");
	measuring.rests_until =
		deadline_in(MIN(MAX(10 * (deadline_in(0) - began), MIN_REST_MS), MAX_REST_MS));
	measuring.under_way = false;
	fiber_wake(&measuring.done);
}

static void await_measurements(void)
{
	if (measuring.under_way || deadline_left_ms(measuring.rests_until) > 0 ||
	    fiber_start(measure_all, NULL) < 0)
		return;
	measuring.under_way = true;
	(void)fiber_wait(&measuring.done, NULL, 0, deadline_in(PATIENCE_MS));
}

static void add(struct metrics_page *page, const char *name, const char *tenant, double value)
{
	metrics_add(page, name, value, TENANT, tenant);
}

static int add_holdings(void *page, TenantSummary *summary, struct error *err)
{
	static const char *const states[] = { "running", "paused", "stopped", "expired", "lost" };
	const uint32_t counts[] = { summary->running, summary->paused, summary->stopped,
				    summary->expired, summary->lost };
	const char *tenant = summary->tenant;

	for (size_t i = 0; i < ARRAY_LEN(states); i++)
		metrics_add(page, "cubby_sandboxes", counts[i], TENANT ",state=\"%s\"", tenant,
			    states[i]);
	add(page, "cubby_approvals_waiting", tenant, summary->approvals);
	add(page, "cubby_cpu_allowed_cores", tenant, (double)summary->cpu_millis / 1e3);
	add(page, "cubby_memory_allowed_bytes", tenant, (double)summary->memory);
	add(page, "cubby_disk_allowed_bytes", tenant, (double)summary->disk);
	if (summary->max_sandboxes)
		add(page, "cubby_quota_sandboxes", tenant, (double)summary->max_sandboxes);
	if (summary->max_disk)
		add(page, "cubby_quota_disk_bytes", tenant, (double)summary->max_disk);
	/* Its counters then start at 0, so that Prometheus sees their first rise. */
	return counters_of(tenant) ? 0 : no_memory(err);
}

static int add_usage(void *page, UsageLine *line, struct error *err)
{
	const Usage *usage = line->usage;

	(void)err;
	add(page, "cubby_cpu_seconds_total", line->tenant, (double)usage->cpu_us / 1e6);
	add(page, "cubby_run_seconds_total", line->tenant, (double)usage->run_us / 1e6);
	add(page, "cubby_network_sent_bytes_total", line->tenant, (double)usage->sent);
	add(page, "cubby_network_received_bytes_total", line->tenant, (double)usage->received);
	add(page, "cubby_memory_used_bytes", line->tenant, (double)usage->memory);
	add(page, "cubby_disk_used_bytes", line->tenant, (double)usage->disk);
	return 0;
}

static void add_counters(struct metrics_page *page, const struct tenant_counters *own)
{
	for (size_t i = 0; *own->tenant && i < COUNTED_KINDS; i++)
		metrics_add(page, counted_kinds[i].family, (double)own->records[i], TENANT ",%s",
			    own->tenant, counted_kinds[i].labels);
	for (size_t i = 0; i < COUNTED_OPERATIONS; i++)
		for (unsigned outcome = 0; own->calls[i] && outcome < COUNTED_OUTCOMES; outcome++)
			if (own->calls[i][outcome])
				metrics_add(page, "cubby_calls_total",
					    (double)own->calls[i][outcome],
					    TENANT ",operation=\"%s\",outcome=\"%s\"", own->tenant,
					    counters_operation_name(i),
					    outcome == COUNTED_OK ? "ok" : error_name(outcome));
}

static bool sees_all(const struct call *call)
{
	const struct token *token = call->token;

	return call->admin || (token && token->view->role == TOKEN__ROLE__MONITOR &&
			       tokens_is_roots(token) && !*call->request->tenant);
}

int call_metrics(struct call *call, struct error *err)
{
	auto_metrics_page struct metrics_page page = { 0 };
	const char *tenant = sees_all(call) ? "" : call->grants->tenant;

	await_measurements();
	if (tenants_each(call->policy, tenant, add_holdings, &page, err) < 0 ||
	    usage_each_total(tenant, add_usage, &page, err) < 0)
		return -1;
	for (const struct tenant_counters *own = counters.tenants; own; own = own->next) {
		if (*tenant && !streq(own->tenant, tenant))
			continue;
		add_counters(&page, own);
		fiber_sleep(0); /* The list only ever gains a new head. */
	}
	if (!*tenant)
		metrics_add_host(&page, call->policy);
	metrics_add(&page, "cubby_build_info", 1, "version=\"%s\"", CUBBY_VERSION);
	return metrics_send(call, &page, err);
}
