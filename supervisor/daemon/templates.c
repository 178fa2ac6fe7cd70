/* Tenants' own templates. Each is a file, so that `cubby policy apply` can see what they use. */
#include "common/fs.h"
#include "common/paths.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"

#include <stdio.h>

#define TEMPLATE_FORMAT 1
#define MAX_TEMPLATE (900 * KIB) /* What fits in a request to the launcher. */
#define MAX_VARIABLES 1024	 /* Each command compares every name with every other. */
#define MAX_TEMPLATES 1000	 /* For each tenant. */
#define STAGED ".new"

static struct lock changing;

static int open_folder(const char *tenant)
{
	char path[sizeof TEMPLATES_DIR "/" + NAME_MAX];

	(void)snprintf(path, sizeof path, TEMPLATES_DIR "/%s", tenant);
	return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int templates_load(const char *tenant, const char *name, OwnTemplate **ret, struct error *err)
{
	auto_close int folder = rule_name_ok(name) ? open_folder(tenant) : (errno = ENOENT, -1);
	auto_close int fd = folder < 0 ? -1 : fs_open_beneath(folder, name, O_RDONLY, 0);
	auto_free uint8_t *packed = fd < 0 ? NULL : malloc(MAX_TEMPLATE);
	ssize_t size = packed ? fs_read_full(fd, packed, MAX_TEMPLATE) : -1;

	*ret = size < 0 ? NULL : own_template__unpack(NULL, (size_t)size, packed);
	if (fd < 0 && errno == ENOENT)
		return 0;
	if (*ret && (*ret)->version == TEMPLATE_FORMAT && (*ret)->template_)
		return 0;
	frame_message_free(ret);
	return fail(err, ERR_UNAVAILABLE, "cannot read the template %s; try again, or add it again",
		    name);
}

struct change {
	const char *tenant, *name;
	const OwnTemplate *own; /* NULL to remove it. */
	int result;
	struct error *err;
};

static size_t count_others(int folder, const char *name)
{
	auto_closedir DIR *dir = fs_list(folder);
	size_t count = 0;

	for (const struct dirent *entry; dir && (entry = fs_next(dir));)
		count += entry->d_name[0] != '.' && !streq(entry->d_name, name);
	return count;
}

static int make_folder(const char *tenant)
{
	auto_close int top = open(TEMPLATES_DIR, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (top < 0 || (mkdirat(top, tenant, 0700) < 0 && errno != EEXIST) || fsync(top) < 0)
		return -1;
	return open_folder(tenant);
}

static int save(const char *tenant, const OwnTemplate *own, struct error *err)
{
	const char *name = own->template_->name;
	auto_close int folder = make_folder(tenant), fd = -1;

	if (count_others(folder, name) >= MAX_TEMPLATES)
		return fail(err, ERR_LIMIT_REACHED, "a tenant may have %d templates; remove one",
			    MAX_TEMPLATES);
	fd = fs_open_beneath(folder, STAGED, O_WRONLY | O_CREAT | O_TRUNC, 0600);
	if (fd < 0 || frame_write_file(fd, &own->base) < 0 || fsync(fd) < 0 ||
	    renameat(folder, STAGED, folder, name) < 0 || fsync(folder) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot store the template: %m; try again");
	return 0;
}

static int erase(const char *tenant, const char *name, struct error *err)
{
	auto_close int folder = open_folder(tenant);

	if (folder >= 0 && unlinkat(folder, name, 0) == 0 && fsync(folder) == 0)
		return 0;
	if (errno != ENOENT)
		return fail(err, ERR_UNAVAILABLE, "cannot remove the template: %m; try again");
	return fail(err, ERR_NOT_FOUND, "you have no template %s; `cubby template ls` lists them",
		    name);
}

static void change_on_disk(void *context)
{
	struct change *change = context;

	change->result = change->own ? save(change->tenant, change->own, change->err)
				     : erase(change->tenant, change->name, change->err);
}

static int apply(struct change change)
{
	fiber_lock(&changing);
	fiber_offload(change_on_disk, &change);
	fiber_unlock(&changing);
	return change.result;
}

static bool is_admins(const struct call *call, const char *name)
{
	return policy_find(call->policy, templates, name) &&
	       grants_include(call->grants, GRANT_TEMPLATE, name);
}

/* One that exists is replaced. Sandboxes keep the settings that they were created with. */
int call_add_template(struct call *call, struct error *err)
{
	OwnTemplate own = OWN_TEMPLATE__INIT;
	const char *name = call->request->add_template->name;

	own.version = TEMPLATE_FORMAT;
	own.template_ = call->request->add_template;
	call->entry.template_ = rule_name_ok(name) ? own.template_->name : "";
	if (own_template__get_packed_size(&own) > MAX_TEMPLATE ||
	    own.template_->n_variables > MAX_VARIABLES)
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"a template has at most %d variables, and takes at most 900 KiB; shorten it",
			MAX_VARIABLES);
	if (grants_check_template(call->policy, call->grants, own.template_, err) < 0)
		return -1;
	if (is_admins(call, name))
		return fail(err, ERR_IN_USE, "the admin has a template %s; choose another name",
			    name);
	if (audit_intend(call, err) < 0)
		return -1;
	return apply((struct change){ call->grants->tenant, name, &own, 0, err });
}

int call_remove_template(struct call *call, struct error *err)
{
	const char *name = call->request->remove_template, *tenant = call->grants->tenant;
	const struct instance *instance;

	if (!rule_name_ok(name))
		return fail(err, ERR_INVALID_ARGUMENT, "a template's name is " NAME_RULE);
	call->entry.template_ = call->request->remove_template;
	TAILQ_FOREACH(instance, &registry, link)
		if (instance->stored->own_template && streq(instance->view->tenant, tenant) &&
		    streq(instance->view->template_, name) && instance_is_live(instance))
			return fail(err, ERR_IN_USE,
				    "sandbox %s was made from the template %s; destroy it first",
				    instance->view->id, name);
	(void)!audit_intend(call, err); /* A full disk must not prevent making room. */
	if (apply((struct change){ tenant, name, NULL, 0, err }) == 0)
		return 0;
	if (err->code == ERR_NOT_FOUND && is_admins(call, name))
		return fail(err, ERR_DENIED, "the template %s is the admin's, in the policy", name);
	return -1;
}

static int send_one(struct call *call, Template *template, const char *tenant, struct error *err)
{
	TemplateSummary summary = TEMPLATE_SUMMARY__INIT, *list = &summary;
	Answer answer = ANSWER__INIT;
	int result;

	summary.template_ = template;
	summary.tenant = (char *)tenant;
	answer.templates = &list;
	answer.n_templates = 1;
	result = call_send(call, &answer, NULL, err);
	fiber_sleep(0);
	return result;
}

static int send_own(struct call *call, const char *tenant, const char *name, struct error *err)
{
	auto_message OwnTemplate *own = NULL;

	if (templates_load(tenant, name, &own, err) < 0)
		return -1;
	return own ? send_one(call, own->template_, tenant, err) : 0;
}

int call_own_template(struct call *call, struct error *err)
{
	return send_own(call, call->grants->tenant, call->request->own_template, err);
}

/* With no tenant, every tenant's. */
static int send_folder(struct call *call, const char *tenant, struct error *err)
{
	auto_close int folder = open_folder(tenant ? tenant : "");
	auto_free struct dirent **entries = NULL;
	int count = folder < 0 ? 0 : scandirat(folder, ".", &entries, NULL, alphasort), result = 0;

	for (int i = 0; i < count; i++) {
		const char *name = entries[i]->d_name;

		if (result == 0 && rule_name_ok(name))
			result = tenant ? send_own(call, tenant, name, err)
					: send_folder(call, name, err);
		free(entries[i]);
	}
	return count < 0 ? no_memory(err) : result;
}

/* An admin's variable may be a secret of sorts, so only a configurable one shows its default. */
int call_templates(struct call *call, struct error *err)
{
	for (size_t i = 0; i < call->policy->n_templates; i++) {
		auto_message Template *shown = NULL;

		if (!grants_include(call->grants, GRANT_TEMPLATE, call->policy->templates[i]->name))
			continue;
		shown = message_copy(&call->policy->templates[i]->base);
		if (!shown)
			return no_memory(err);
		for (size_t j = 0; j < shown->n_variables; j++)
			if (*shown->variables[j]->value && !shown->variables[j]->configurable)
				*shown->variables[j]->value = '\0';
		if (send_one(call, shown, "", err) < 0)
			return -1;
	}
	return send_folder(call, call->admin ? NULL : call->grants->tenant, err);
}
