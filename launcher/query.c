/* Requests that make no sandbox. A caller learns only its own part of the policy. */
#include "launcher/launcher.h"

void query_answer(const Reply *reply, const struct frame_fds *fds)
{
	must(frame_send(CHANNEL_FD, &reply->base, fds, deadline_in(PATIENCE_MS)), "answer");
}

#define LIST_GRANTED(kind, list)                                                           \
	do {                                                                               \
		tenant.list = must_allocate(calloc(policy->n_##list + 1, sizeof(char *))); \
		for (size_t i = 0; i < policy->n_##list; i++)                              \
			if (grants_include(&plan->grants, kind, policy->list[i]->name))    \
				tenant.list[tenant.n_##list++] = policy->list[i]->name;    \
	} while (0)

/* The names that it was granted. */
void query_describe(struct plan *plan)
{
	const Policy *policy = plan->file.policy;
	Tenant tenant = TENANT__INIT;
	Reply reply = REPLY__INIT;

	tenant.name = plan->grants.tenant;
	LIST_GRANTED(GRANT_SPEC, specs);
	LIST_GRANTED(GRANT_ENVIRONMENT, environments);
	LIST_GRANTED(GRANT_TEMPLATE, templates);
	LIST_GRANTED(GRANT_SKILL, skills);
	reply.grants = &tenant;
	query_answer(&reply, NULL);
}

/* Of a template that it was granted, the spec and its network's rules. */
void query_explain(struct plan *plan, char *template)
{
	SandboxInfo info = SANDBOX_INFO__INIT;
	Create choice = CREATE__INIT;
	Reply reply = REPLY__INIT;

	choice.template_ = template;
	plan_choose_template(plan, &choice);
	info.spec = plan->spec;
	reply.sandbox = &info;
	if (plan->network)
		reply.rules = plan->network->rules;
	query_answer(&reply, NULL);
}

void query_lend(const struct sandbox *sandbox, Grant *grant, const struct frame_fds *folders)
{
	const struct frame_fds fds = { 1, { loan_grant(sandbox, grant, folders) } };
	Reply reply = REPLY__INIT;

	reply.loans = grant->loans;
	reply.n_loans = grant->n_loans;
	query_answer(&reply, &fds);
}

/*
 * cubbyd acts for every tenant, so it learns every grant. It may read the audit trails and list the
 * held records: the folder above those is closed, so only the holder of a descriptor gets in.
 */
void query_survey(const struct sandbox *sandbox)
{
	const struct frame_fds fds = { 2,
				       { trust_open_folder(AUDIT_DIR, true), sandbox->lasting } };
	Policy *policy = sandbox->plan.file.policy;
	Reply reply = REPLY__INIT;

	if (fchmod(trust_open_folder(STATE_DIR, true), 0700) < 0 || fchmod(fds.fd[0], 0755) < 0 ||
	    fchmod(fds.fd[1], 0755) < 0)
		must(-1, "open the audit trail to cubbyd");
	for (size_t i = 0; i < policy->n_host_folders; i++)
		policy->host_folders[i]->path = "";
	for (size_t i = 0; i < policy->n_skills; i++)
		policy->skills[i]->path = "";
	for (size_t i = 0; i < policy->n_networks; i++)
		policy->networks[i]->nftables.len = 0;
	policy->n_blanks = 0;
	policy->filters = NULL;

	reply.policy = policy;
	query_answer(&reply, &fds);
}
