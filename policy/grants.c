#include "policy/grants.h"

#include <pwd.h>
#include <stdio.h>

bool grants_in_group(const struct caller *caller, gid_t gid)
{
	for (int i = 0; i < caller->n_groups; i++)
		if (caller->groups[i] == gid)
			return true;
	return caller->gid == gid;
}

/*
 * A local tenant's name: its user's, or its number if /etc/passwd does not list it. With `name`, it
 * is that name if such a user can exist, or else empty. No NSS: that loads code.
 */
static int local_name(uid_t uid, const char *name, char ret[NAME_MAX_LENGTH + 1])
{
	FILE *users = fopen("/etc/passwd", "re");
	const struct passwd *user;
	bool failed;

	if (!users)
		return -1;
	while (!*ret && (user = fgetpwent(users)))
		if ((name ? streq(user->pw_name, name) : user->pw_uid == uid) &&
		    rule_name_ok(user->pw_name) && user->pw_name[0] > '9')
			(void)stpcpy(ret, user->pw_name);
	failed = ferror(users);
	if (!name && !*ret)
		(void)snprintf(ret, NAME_MAX_LENGTH + 1, "%u", uid);
	if (name && !*ret && name[strspn(name, "0123456789")] == '\0')
		(void)stpcpy(ret, name);
	return fclose(users) || failed ? -1 : 0;
}

/* How firmly the caller belongs to the tenant: being listed by name outranks a group. */
static int membership(const Tenant *tenant, const struct caller *caller)
{
	for (size_t i = 0; i < tenant->n_uids; i++)
		if (tenant->uids[i] == caller->uid)
			return 2;
	for (size_t i = 0; i < tenant->n_gids; i++)
		if (grants_in_group(caller, tenant->gids[i]))
			return 1;
	return 0;
}

static int choose_listed(const Policy *policy, const struct caller *caller, const char *name,
			 struct grants *ret, struct error *err)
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
		return fail(err, ERR_INVALID_ARGUMENT,
			    "you belong to both %s and %s; choose one with --tenant", rival->name,
			    best->name);
	if (!best && caller->uid == 0)
		return fail(err, ERR_NOT_FOUND, "the policy has no tenant %s", name);
	if (!best && *name)
		return fail(err, ERR_DENIED,
			    "you may not act for the tenant %s; leave out --tenant", name);
	if (!best)
		return fail(err, ERR_DENIED,
			    "you belong to no tenant; ask the admin to add you to the policy");
	(void)snprintf(ret->tenant, sizeof ret->tenant, "%s", best->name);
	ret->listed = best;
	return 0;
}

int grants_choose(const Policy *policy, const struct caller *caller, const char *name,
		  struct grants *ret, struct error *err)
{
	*ret = (struct grants){ 0 };
	if (*name && !rule_name_ok(name))
		return fail(err, ERR_INVALID_ARGUMENT, "a tenant's name is " NAME_RULE);
	if (caller->uid == 0 && (!*name || streq(name, "root")))
		(void)stpcpy(ret->tenant, "root");
	else if (policy->local_tenants &&
		 local_name(caller->uid, caller->uid == 0 ? name : NULL, ret->tenant) < 0)
		return fail(err, ERR_INTERNAL, "cannot read the list of users: %m");
	if (*ret->tenant && (!*name || streq(name, ret->tenant)))
		return 0;
	return choose_listed(policy, caller, name, ret, err);
}

#define KIND(word, list)                                                                          \
	{                                                                                         \
		word, offsetof(Policy, list), offsetof(Policy, n_##list), offsetof(Tenant, list), \
			offsetof(Tenant, n_##list)                                                \
	}
#define FIELD(type, message, offset) (*(type *)((const char *)(message) + (offset)))

static const struct {
	const char *word;
	size_t entries, n_entries, names, n_names;
} kinds[] = {
	[GRANT_SPEC] = KIND("spec", specs),
	[GRANT_ENVIRONMENT] = KIND("environment", environments),
	[GRANT_TEMPLATE] = KIND("template", templates),
	[GRANT_FOLDER] = KIND("host folder", host_folders),
	[GRANT_SKILL] = KIND("skill", skills),
};

bool grants_include(const struct grants *grants, enum grant_kind kind, const char *name)
{
	for (size_t i = 0; grants->listed && i < FIELD(size_t, grants->listed, kinds[kind].n_names);
	     i++)
		if (streq(FIELD(char **, grants->listed, kinds[kind].names)[i], name))
			return true;
	return !grants->listed;
}

void *grants_find(const Policy *policy, const struct grants *grants, enum grant_kind kind,
		  const char *name, struct error *err)
{
	void **entries = FIELD(void **, policy, kinds[kind].entries);
	size_t count = FIELD(size_t, policy, kinds[kind].n_entries), used = 0;
	void *entry = policy_find_in(entries, count, name);
	char choices[400] = "none";

	if (entry && grants_include(grants, kind, name))
		return entry;
	for (size_t i = 0; i < count && used + NAME_MAX_LENGTH + sizeof ", " <= sizeof choices; i++)
		if (grants_include(grants, kind, policy_name(entries[i])))
			used += (size_t)snprintf(choices + used, sizeof choices - used, "%s%s",
						 used ? ", " : "", policy_name(entries[i]));
	error_set(err, grants->listed ? ERR_DENIED : ERR_NOT_FOUND,
		  "tenant %s has no %s \"%.80s\"; its choices are: %s", grants->tenant,
		  kinds[kind].word, name, choices);
	return NULL;
}

/* Being granted a folder is not leave to change it: a template of the admin's must give that. */
static bool may_write(const Policy *policy, const struct grants *grants, const char *folder)
{
	for (size_t i = 0; i < policy->n_templates; i++) {
		const Template *template = policy->templates[i];

		for (size_t j = 0; j < template->n_mounts; j++)
			if (template->mounts[j]->writable &&
			    streq(template->mounts[j]->folder, folder) &&
			    grants_include(grants, GRANT_TEMPLATE, template->name))
				return true;
	}
	return false;
}

/* The targets of the mounts, and then those of the buckets. */
static const char *target_at(const Template *template, size_t i)
{
	return i < template->n_mounts ? template->mounts[i]->target
				      : template->buckets[i - template->n_mounts]->target;
}

static int check_targets(const Template *template, const Environment *environment,
			 struct error *err)
{
	for (size_t i = 0; i < template->n_mounts + template->n_buckets; i++) {
		const char *target = target_at(template, i);
		const char *fault = i < template->n_mounts
					    ? rule_target_fault(target, environment)
					    : rule_bucket_target_fault(target, environment);

		for (size_t j = 0; j < i && !fault; j++)
			if (rule_paths_overlap(target, target_at(template, j)))
				fault = "overlaps another; give each a place of its own";
		if (fault)
			return fail(err, ERR_INVALID_ARGUMENT, "the mount target %.300s %s", target,
				    fault);
	}
	return 0;
}

static int check_mounts(const Policy *policy, const struct grants *grants, const Template *template,
			struct error *err)
{
	for (size_t i = 0; i < template->n_mounts; i++) {
		const Mount *mount = template->mounts[i];

		if (!grants_find(policy, grants, GRANT_FOLDER, mount->folder, err))
			return -1;
		if (mount->writable && !may_write(policy, grants, mount->folder))
			return fail(
				err, ERR_DENIED,
				"no template that you were granted writes to the host folder %s; "
				"mount it read-only",
				mount->folder);
	}
	return 0;
}

static bool folders_ok(char **paths, size_t count, bool top_level)
{
	for (size_t i = 0; i < count; i++)
		if (strlen(paths[i]) > TARGET_MAX_LENGTH || !rule_relative_ok(paths[i]) ||
		    (top_level && strchr(paths[i], '/')))
			return false;
	return true;
}

static bool variables_ok(const Template *template)
{
	size_t total = 0;

	for (size_t i = 0; i < template->n_variables; i++) {
		const Variable *variable = template->variables[i];
		size_t size = strlen(variable->name) + strlen(variable->value) + 2;

		total += size;
		if (!rule_variable_ok(variable->name) || size > VARIABLE_MAX_SIZE)
			return false;
	}
	return total <= VARIABLES_MAX_SIZE;
}

static bool bucket_ok(const Bucket *bucket)
{
	return rule_name_ok(bucket->credential) && !rule_bucket_name_fault(bucket->name) &&
	       !rule_bucket_prefix_fault(bucket->prefix);
}

const char *grants_malformed_key(const Template *template)
{
	for (size_t i = 0; i < template->n_file_rules; i++)
		if (i == MAX_FILE_RULES || !rule_pattern_ok(template->file_rules[i]->path))
			return "file_rules";
	for (size_t i = 0; i < template->n_tools; i++)
		if (i == MAX_TOOL_RULES || !rule_tool_rule_ok(template->tools[i]))
			return "tools";
	if (template->approval_timeout_ms > MAX_APPROVAL_MS)
		return "approval_timeout";
	for (size_t i = 0; i < template->n_buckets; i++)
		if (i == MAX_BUCKETS || !bucket_ok(template->buckets[i]))
			return "mounts";
	for (size_t i = 0; i < template->n_file_roots; i++)
		if (!streq(template->file_roots[i], VOLUME_WORKSPACE) &&
		    !streq(template->file_roots[i], VOLUME_TMP))
			return "file_roots";
	if (template->n_layout > MAX_LAYOUT ||
	    !folders_ok(template->layout, template->n_layout, false))
		return "layout";
	if (template->n_read_only > MAX_READ_ONLY ||
	    !folders_ok(template->read_only, template->n_read_only, true))
		return "read_only";
	if (template->n_mounts > MAX_MOUNTS || template->n_skills > MAX_SKILLS)
		return "mounts or skills";
	if (template->app && (template->app->port < 1 || template->app->port > UINT16_MAX ||
			      !rule_app_command_ok(template->app)))
		return "app";
	return variables_ok(template) ? NULL : "env";
}

int grants_check_template(const Policy *policy, const struct grants *grants,
			  const Template *template, struct error *err)
{
	const char *key = grants_malformed_key(template);
	const Environment *environment;

	if (!rule_name_ok(template->name))
		return fail(err, ERR_INVALID_ARGUMENT, "a template's name is " NAME_RULE);
	if (key)
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"the template's %s is malformed or too long; `cubby template add` says more",
			key);
	if (!grants_find(policy, grants, GRANT_SPEC, template->spec, err))
		return -1;
	for (size_t i = 0; i < template->n_skills; i++)
		if (!grants_find(policy, grants, GRANT_SKILL, template->skills[i], err))
			return -1;
	environment = grants_find(policy, grants, GRANT_ENVIRONMENT, template->environment, err);
	if (!environment || check_targets(template, environment, err) < 0)
		return -1;
	return check_mounts(policy, grants, template, err);
}
