/* From the caller's names to what the policy grants it. Every grant is checked here. */
#include "launcher/launcher.h"

#include <pwd.h>

bool plan_caller_in_group(const struct caller *caller, gid_t gid)
{
	for (int i = 0; i < caller->n_groups; i++)
		if (caller->groups[i] == gid)
			return true;
	return caller->gid == gid;
}

/*
 * A local tenant's name: its user's, or its number if /etc/passwd does not list it. With `name`, it
 * is that name if such a user can exist, or NULL. No NSS: that would load code into this process.
 */
static char *local_name(uid_t uid, const char *name)
{
	FILE *users = fopen("/etc/passwd", "re");
	const struct passwd *user;
	char *found = NULL;

	while (users && !found && (user = fgetpwent(users)))
		if ((name ? streq(user->pw_name, name) : user->pw_uid == uid) &&
		    rule_name_ok(user->pw_name) && user->pw_name[0] > '9')
			found = must_format("%s", user->pw_name);
	must(!users || ferror(users) || fclose(users) ? -1 : 0, "read the list of users");
	if (found || !name)
		return found ? found : must_format("%u", uid);
	return name[strspn(name, "0123456789")] == '\0' ? (char *)name : NULL;
}

#define GRANT_ALL(list)                                                                     \
	do {                                                                                \
		tenant->n_##list = policy->n_##list;                                        \
		tenant->list = must_allocate(calloc(policy->n_##list + 1, sizeof(char *))); \
		for (size_t i = 0; i < policy->n_##list; i++)                               \
			tenant->list[i] = policy->list[i]->name;                            \
	} while (0)

static void grant_everything(struct plan *plan, char *name)
{
	const Policy *policy = plan->file.policy;
	Tenant *tenant = &plan->tenant;

	tenant__init(tenant);
	tenant->name = name;
	tenant->max_sandboxes = tenant->max_disk = UINT64_MAX;
	GRANT_ALL(specs);
	GRANT_ALL(environments);
	GRANT_ALL(templates);
	GRANT_ALL(skills);
	plan->granted_everything = true;
}

/* How firmly the caller belongs to the tenant: being listed by name outranks a group. */
static int membership(const Tenant *tenant, const struct caller *caller)
{
	for (size_t i = 0; i < tenant->n_uids; i++)
		if (tenant->uids[i] == caller->uid)
			return 2;
	for (size_t i = 0; i < tenant->n_gids; i++)
		if (plan_caller_in_group(caller, tenant->gids[i]))
			return 1;
	return 0;
}

static const Tenant *listed_tenant(const Policy *policy, const struct caller *caller,
				   const char *name)
{
	const Tenant *best = NULL, *rival = NULL;
	int best_rank = 0;

	for (size_t i = 0; i < policy->n_tenants; i++) {
		const Tenant *tenant = policy->tenants[i];
		int rank = caller->uid == 0 ? 1 : membership(tenant, caller);

		if (rank == 0 || rank < best_rank || (*name && !streq(tenant->name, name)))
			continue;
		rival = rank == best_rank ? best : NULL;
		best = tenant;
		best_rank = rank;
	}
	if (rival)
		die(ERR_INVALID_ARGUMENT, "you belong to both %s and %s; choose one with --tenant",
		    rival->name, best->name);
	return best;
}

void plan_choose_tenant(struct plan *plan, const struct caller *caller, const char *name)
{
	const Policy *policy = plan->file.policy;
	const Tenant *listed;
	char *local = NULL;

	if (*name && !rule_name_ok(name))
		die(ERR_INVALID_ARGUMENT, "a tenant's name is " NAME_RULE);
	if (caller->uid == 0 && (!*name || streq(name, "root")))
		local = "root";
	else if (policy->local_tenants)
		local = local_name(caller->uid, caller->uid == 0 ? name : NULL);
	if (local && (!*name || streq(name, local)))
		grant_everything(plan, local);
	else if ((listed = listed_tenant(policy, caller, name)))
		plan->tenant = *listed;
	else if (caller->uid == 0)
		die(ERR_NOT_FOUND, "the policy has no tenant %s", name);
	else if (*name)
		die(ERR_DENIED, "you may not act for the tenant %s; leave out --tenant", name);
	else
		die(ERR_DENIED, "you belong to no tenant; ask the admin to add you to the policy");
}

/* The answer is the same whether or not an ungranted name exists. */
static void *check_grant(const struct plan *plan, const char *kind, const char *name, void *entry,
			 char **granted, size_t n_granted)
{
	char choices[400] = "none";
	size_t used = 0;

	for (size_t i = 0; i < n_granted; i++) {
		if (entry && streq(granted[i], name))
			return entry;
		if (used + NAME_MAX_LENGTH + sizeof ", " <= sizeof choices)
			used += (size_t)snprintf(choices + used, sizeof choices - used, "%s%s",
						 i ? ", " : "", granted[i]);
	}
	die(plan->granted_everything ? ERR_NOT_FOUND : ERR_DENIED,
	    "tenant %s has no %s \"%.80s\"; its choices are: %s", plan->tenant.name, kind, name,
	    choices);
}

#define GRANTED(kind, list, name)                                                 \
	check_grant(plan, kind, name, policy_find(plan->file.policy, list, name), \
		    plan->tenant.list, plan->tenant.n_##list)

static void *referenced(void *entry)
{
	if (!entry)
		die(ERR_UNAVAILABLE, "the compiled policy is damaged; as root, apply it again");
	return entry;
}

static void add_share(struct plan *plan, struct share share)
{
	for (size_t i = 0; i < plan->n_shares; i++) {
		const struct share *other = &plan->shares[i];

		if (share.folder && share.folder == other->folder &&
		    streq(share.target, other->target))
			return; /* A skill that is there already. */
		if (rule_path_within(share.target, other->target) ||
		    rule_path_within(other->target, share.target))
			die(ERR_INVALID_ARGUMENT,
			    "the mounts at %.300s and %.300s overlap; give each a place of its own",
			    other->target, share.target);
	}
	if (plan->n_shares == ARRAY_LEN(plan->shares))
		die(ERR_INVALID_ARGUMENT, "there are too many mounts and skills");
	plan->shares[plan->n_shares++] = share;
}

static void add_skill(struct plan *plan, const Folder *skill)
{
	add_share(plan, (struct share){ must_format(SKILLS_DIR "/%s", skill->name), skill });
}

static void add_loan(struct plan *plan, const Loan *loan, int fd)
{
	const char *fault = rule_target_fault(loan->target, plan->environment);

	if (fault)
		die(ERR_INVALID_ARGUMENT, "the mount target %.300s %s", loan->target, fault);
	add_share(plan, (struct share){ loan->target, NULL, loan->writable, fd });
}

void plan_choose_template(struct plan *plan, const Create *create)
{
	static const Template bare = TEMPLATE__INIT;
	const Policy *policy = plan->file.policy;

	if (*create->template_ && (*create->spec || *create->environment))
		die(ERR_INVALID_ARGUMENT,
		    "name a template, or a spec and an environment, not both");
	if (*create->template_) {
		plan->template = GRANTED("template", templates, create->template_);
		plan->spec = referenced(policy_find(policy, specs, plan->template->spec));
		plan->environment =
			referenced(policy_find(policy, environments, plan->template->environment));
	} else {
		plan->template = &bare;
		plan->spec = GRANTED("spec", specs, create->spec);
		plan->environment = GRANTED("environment", environments, create->environment);
	}
	plan->network = policy_find(policy, networks, plan->spec->name);
}

void plan_sandbox(struct plan *plan, const Create *create, const struct frame_fds *loans)
{
	const Policy *policy = plan->file.policy;

	if (create->n_loans != loans->count || create->n_loans > MAX_MOUNTS ||
	    create->n_skills > MAX_SKILLS)
		die(ERR_INVALID_ARGUMENT, "at most %d folders and %d skills can be added",
		    MAX_MOUNTS, MAX_SKILLS);
	plan_choose_template(plan, create);
	for (size_t i = 0; i < plan->template->n_mounts; i++) {
		const Mount *mount = plan->template->mounts[i];
		const Folder *folder = referenced(policy_find(policy, host_folders, mount->folder));

		add_share(plan, (struct share){ mount->target, folder, mount->writable });
	}
	for (size_t i = 0; i < plan->template->n_skills; i++)
		add_skill(plan, referenced(policy_find(policy, skills, plan->template->skills[i])));
	for (size_t i = 0; i < create->n_skills; i++)
		add_skill(plan, GRANTED("skill", skills, create->skills[i]));
	for (size_t i = 0; i < create->n_loans; i++)
		add_loan(plan, create->loans[i], loans->fd[i]);
}
