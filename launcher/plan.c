/* From the caller's names to what the policy grants it. Every grant is checked here. */
#include "launcher/launcher.h"

void plan_read(struct plan *plan, int policy)
{
	struct error err;

	if (policy_file_read(policy, &plan->file, &err) < 0)
		die(err.code, "%s", err.message);
}

void plan_choose_tenant(struct plan *plan, const struct caller *caller, const char *name)
{
	static const struct caller root = { 0 };
	const Policy *policy = plan->file.policy;
	struct error err;

	plan->trusted = caller->uid == 0 || caller->uid == policy->daemon_uid;
	if (grants_choose(policy, plan->trusted ? &root : caller, name, &plan->grants, &err) < 0)
		die(err.code, "%s", err.message);
}

void *plan_granted(const struct plan *plan, enum grant_kind kind, const char *name)
{
	struct error err;
	void *entry = grants_find(plan->file.policy, &plan->grants, kind, name, &err);

	if (!entry)
		die(err.code, "%s", err.message);
	return entry;
}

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
		if (rule_paths_overlap(share.target, other->target))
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

static char *vetted(const struct plan *plan, char *target)
{
	const char *fault = rule_target_fault(target, plan->environment);

	if (fault)
		die(ERR_INVALID_ARGUMENT, "the mount target %.300s %s", target, fault);
	return target;
}

/* With no descriptor, the loan is one that the launcher itself described. */
static void add_loan(struct plan *plan, const Loan *loan, const int *fd)
{
	add_share(plan, (struct share){ vetted(plan, loan->target), NULL, loan->writable,
					fd ? *fd : -1, fd ? NULL : loan });
}

struct named *plan_add_named(struct plan *plan, const char *name)
{
	if (!rule_name_ok(name))
		die(ERR_INVALID_ARGUMENT, "a workspace's name is " NAME_RULE);
	for (size_t i = 0; i < plan->n_named; i++)
		if (streq(plan->named[i].name, name))
			die(ERR_INVALID_ARGUMENT, "the workspace %s is named twice", name);
	if (plan->n_named == MAX_WORKSPACES)
		die(ERR_INVALID_ARGUMENT, "a sandbox can have %d named workspaces", MAX_WORKSPACES);
	plan->named[plan->n_named] = (struct named){ name, 0, NO_VOLUME };
	return &plan->named[plan->n_named++];
}

static void add_workspaces(struct plan *plan, const Create *create)
{
	const char *workdir = plan->environment->workdir;

	for (size_t i = 0; i < create->n_workspaces; i++) {
		char *target = create->workspaces[i]->target;
		struct named *named = plan_add_named(plan, create->workspaces[i]->name);

		if (*target && !streq(target, workdir))
			add_share(plan, (struct share){ vetted(plan, target), .writable = true,
							.named = named });
		else if (plan->workspace || *create->snapshot)
			die(ERR_INVALID_ARGUMENT,
			    "%s already gives the workspace; mount %s elsewhere, as NAME:TARGET",
			    plan->workspace ? plan->workspace->name : "the snapshot", named->name);
		else
			plan->workspace = named;
	}
	for (size_t i = 0; plan->workspace && i < plan->n_shares; i++)
		if (streq(plan->shares[i].target, workdir))
			die(ERR_INVALID_ARGUMENT, "a mount at %.300s would hide the workspace %s",
			    workdir, plan->workspace->name);
}

void plan_choose_template(struct plan *plan, const Create *create)
{
	static const Template bare = TEMPLATE__INIT;
	const Policy *policy = plan->file.policy;
	struct error err;

	if (!!*create->template_ + !!create->own + (*create->spec || *create->environment) > 1)
		die(ERR_INVALID_ARGUMENT,
		    "name a template, or a spec and an environment, not both");
	if (create->own && grants_check_template(policy, &plan->grants, create->own, &err) < 0)
		die(err.code, "%s", err.message);
	if (*create->template_ || create->own) {
		plan->template = create->own
					 ? create->own
					 : plan_granted(plan, GRANT_TEMPLATE, create->template_);
		plan->spec = referenced(policy_find(policy, specs, plan->template->spec));
		plan->environment =
			referenced(policy_find(policy, environments, plan->template->environment));
	} else {
		plan->template = &bare;
		plan->spec = plan_granted(plan, GRANT_SPEC, create->spec);
		plan->environment = plan_granted(plan, GRANT_ENVIRONMENT, create->environment);
	}
	plan->network = policy_find(policy, networks, plan->spec->name);
}

/* `loans` is NULL for a lasting sandbox. */
void plan_sandbox(struct plan *plan, const Create *create, const struct frame_fds *loans)
{
	const Policy *policy = plan->file.policy;

	if ((loans && create->n_loans != loans->count) || create->n_loans > MAX_MOUNTS ||
	    create->n_skills > MAX_SKILLS)
		die(ERR_INVALID_ARGUMENT, "at most %d folders and %d skills can be added",
		    MAX_MOUNTS, MAX_SKILLS);
	plan_choose_template(plan, create);
	if (plan->template->n_tools > 0 && !create->knows_tools)
		die(ERR_UNAVAILABLE,
		    "the template has tool rules, which the running cubbyd or this "
		    "cubby is too old to apply; as root, restart cubbyd");
	for (size_t i = 0; i < plan->template->n_mounts; i++) {
		const Mount *mount = plan->template->mounts[i];
		const Folder *folder = referenced(policy_find(policy, host_folders, mount->folder));

		add_share(plan, (struct share){ mount->target, folder, mount->writable });
	}
	for (size_t i = 0; i < plan->template->n_buckets; i++) {
		const Bucket *bucket = plan->template->buckets[i];

		add_share(plan, (struct share){ vetted(plan, bucket->target), NULL,
						bucket->writable, -1, .bucket = bucket });
	}
	for (size_t i = 0; i < plan->template->n_skills; i++)
		add_skill(plan, referenced(policy_find(policy, skills, plan->template->skills[i])));
	for (size_t i = 0; i < create->n_skills; i++)
		add_skill(plan, plan_granted(plan, GRANT_SKILL, create->skills[i]));
	for (size_t i = 0; i < create->n_loans; i++)
		add_loan(plan, create->loans[i], loans ? &loans->fd[i] : NULL);
	add_workspaces(plan, create);
}
