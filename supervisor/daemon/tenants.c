#include "supervisor/daemon/tenants.h"

#include "supervisor/daemon/approvals.h"
#include "supervisor/daemon/calls.h"

#include <search.h>

struct holder {
	char tenant[NAME_MAX_LENGTH + 1];
	TenantSummary summary;
	STAILQ_ENTRY(holder) link;
};

struct holders {
	const char *only;
	void *by_name;
	STAILQ_HEAD(, holder) sorted;
	bool incomplete;
};

static void holders_done(struct holders *holders)
{
	tdestroy(holders->by_name, free);
}

static int compare_names(const void *left, const void *right)
{
	return strcmp(left, right);
}

/* NULL for a tenant that was not asked for, or for want of memory. */
static TenantSummary *summary_of(struct holders *holders, const char *tenant)
{
	struct holder **found, *holder;

	if (*holders->only && !streq(tenant, holders->only))
		return NULL;
	if ((found = tfind(tenant, &holders->by_name, compare_names)))
		return &(*found)->summary;
	if ((holder = calloc(1, sizeof *holder)))
		(void)strncat(holder->tenant, tenant, NAME_MAX_LENGTH);
	if (!holder || !tsearch(holder, &holders->by_name, compare_names)) {
		free(holder);
		holders->incomplete = true;
		return NULL;
	}
	tenant_summary__init(&holder->summary);
	holder->summary.tenant = holder->tenant;
	return &holder->summary;
}

static void count_quotas(struct holders *holders, const Tenant *listed)
{
	TenantSummary *summary = summary_of(holders, listed->name);

	if (!summary)
		return;
	summary->max_sandboxes = tenants_quota(listed->max_sandboxes);
	summary->max_disk = tenants_quota(listed->max_disk);
}

static void count_sandbox(struct holders *holders, const Sandbox *view)
{
	TenantSummary *summary = summary_of(holders, view->tenant);

	if (!summary)
		return;
	summary->running += view->state == RUNNING;
	summary->paused += view->state == PAUSED;
	summary->stopped += view->state == STOPPED;
	summary->expired += view->state == EXPIRED;
	summary->lost += view->state == LOST;
	if (view->state == RUNNING || view->state == PAUSED) {
		summary->cpu_millis += view->spec->cpu_millis;
		summary->memory += view->spec->memory;
	}
	summary->disk += view->state == LOST ? 0 : view->spec->disk;
}

static void count_approval(void *holders, const char *tenant)
{
	TenantSummary *summary = summary_of(holders, tenant);

	if (summary)
		summary->approvals++;
}

static void line_up(const void *node, VISIT when, void *context)
{
	struct holders *holders = context;
	struct holder *holder = *(struct holder *const *)node;

	if (when == postorder || when == leaf)
		STAILQ_INSERT_TAIL(&holders->sorted, holder, link);
}

int tenants_each(const Policy *policy, const char *tenant, tenant_visitor *visit, void *context,
		 struct error *err)
{
	__attribute__((cleanup(holders_done))) struct holders holders = { tenant };
	const struct instance *instance;
	struct holder *holder;

	if (*tenant)
		(void)summary_of(&holders, tenant);
	for (size_t i = 0; i < policy->n_tenants; i++)
		count_quotas(&holders, policy->tenants[i]);
	TAILQ_FOREACH(instance, &registry, link)
		if (instance->stored->acknowledged)
			count_sandbox(&holders, instance->view);
	approvals_each(count_approval, &holders);
	if (holders.incomplete)
		return no_memory(err);
	STAILQ_INIT(&holders.sorted);
	twalk_r(holders.by_name, line_up, &holders);
	STAILQ_FOREACH(holder, &holders.sorted, link)
	if (visit(context, &holder->summary, err) < 0)
		return -1;
	return 0;
}

static int send_summary(void *call, TenantSummary *summary, struct error *err)
{
	Answer answer = ANSWER__INIT;

	answer.tenants = &summary;
	answer.n_tenants = 1;
	return call_send(call, &answer, NULL, err);
}

int call_tenants(struct call *call, struct error *err)
{
	return tenants_each(call->policy, call->admin ? "" : call->grants->tenant, send_summary,
			    call, err);
}
