/* The caller's part of the policy. It is put together piece by piece, so nothing else can slip in.
 */
#include "policy/narrowing.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/tenants.h"

/* A tenant sees the spec and environment of a granted template on its sandboxes anyway. */
static bool is_shown(const struct call *call, enum grant_kind kind, const char *name)
{
	if (grants_include(call->grants, kind, name))
		return true;
	for (size_t i = 0; i < call->policy->n_templates; i++) {
		const Template *template = call->policy->templates[i];

		if (streq(kind == GRANT_SPEC ? template->spec : template->environment, name) &&
		    grants_include(call->grants, GRANT_TEMPLATE, template->name))
			return true;
	}
	return false;
}

static int describe_network(SpecView *view, const Network *network)
{
	auto_message Rules *rules = rules__unpack(NULL, network->rules.len, network->rules.data);

	if (!rules || !(view->network = narrowing_describe(rules)))
		return -1;
	view->bandwidth = rules->bandwidth;
	return 0;
}

static int add_specs(const struct call *call, PolicyView *shown)
{
	const Policy *policy = call->policy;

	if (!(shown->specs = calloc(policy->n_specs + 1, sizeof(SpecView *))))
		return -1;
	for (size_t i = 0; i < policy->n_specs; i++) {
		const Network *network = policy_find(policy, networks, policy->specs[i]->name);
		SpecView draft = SPEC_VIEW__INIT, *view;

		draft.spec = policy->specs[i];
		if (!is_shown(call, GRANT_SPEC, draft.spec->name))
			continue;
		if (!(view = message_copy(&draft.base)))
			return -1;
		shown->specs[shown->n_specs++] = view;
		if (network && describe_network(view, network) < 0)
			return -1;
		fiber_sleep(0);
	}
	return 0;
}

static int add_environments(const struct call *call, PolicyView *shown)
{
	const Policy *policy = call->policy;

	if (!(shown->environments = calloc(policy->n_environments + 1, sizeof(Environment *))))
		return -1;
	for (size_t i = 0; i < policy->n_environments; i++) {
		Environment *environment = policy->environments[i];

		if (!is_shown(call, GRANT_ENVIRONMENT, environment->name))
			continue;
		if (!(environment = message_copy(&environment->base)))
			return -1;
		shown->environments[shown->n_environments++] = environment;
	}
	return 0;
}

static int add_names(const struct call *call, enum grant_kind kind, Folder *const *folders,
		     size_t count, char ***names, size_t *n_names)
{
	for (size_t i = 0; i < count; i++) {
		const char *name = folders[i]->name;

		if (grants_include(call->grants, kind, name) &&
		    message_list_add(names, n_names, name, strlen(name)) < 0)
			return -1;
	}
	return 0;
}

static int add_tenants(const struct call *call, PolicyView *shown)
{
	const Policy *policy = call->policy;

	if (!(shown->tenants = calloc(policy->n_tenants + 1, sizeof(Tenant *))))
		return -1;
	for (size_t i = 0; i < policy->n_tenants; i++) {
		Tenant draft = *policy->tenants[i], *tenant;

		if (!call->admin && !streq(draft.name, call->grants->tenant))
			continue;
		if (!call->admin)
			draft.n_uids = draft.n_gids = 0;
		draft.max_sandboxes = tenants_quota(draft.max_sandboxes);
		draft.max_disk = tenants_quota(draft.max_disk);
		if (!(tenant = message_copy(&draft.base)))
			return -1;
		shown->tenants[shown->n_tenants++] = tenant;
	}
	return 0;
}

int call_policy(struct call *call, struct error *err)
{
	const Policy *policy = call->policy;
	PolicyView *shown = call_own(call, message_copy(&((PolicyView)POLICY_VIEW__INIT).base));

	if (!shown || add_specs(call, shown) < 0 || add_environments(call, shown) < 0 ||
	    add_names(call, GRANT_FOLDER, policy->host_folders, policy->n_host_folders,
		      &shown->host_folders, &shown->n_host_folders) < 0 ||
	    add_names(call, GRANT_SKILL, policy->skills, policy->n_skills, &shown->skills,
		      &shown->n_skills) < 0 ||
	    add_tenants(call, shown) < 0)
		return no_memory(err);
	shown->local_tenants = policy->local_tenants;
	call->answer.policy = shown;
	return 0;
}
