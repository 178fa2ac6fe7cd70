/* Tenants' own templates. Each is a file, so that `cubby policy apply` can see what they use. */
#include "common/paths.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/buckets.h"
#include "supervisor/daemon/calls.h"

#define TEMPLATE_FORMAT 1
#define MAX_TEMPLATE (900 * KIB) /* What fits in a request to the launcher. */
#define MAX_VARIABLES 1024	 /* Each command compares every name with every other. */
#define MAX_TEMPLATES 1000

/* An earlier release stored, unchecked, any fields that it did not know. */
static bool is_sound(const void *message)
{
	const OwnTemplate *own = message;

	return own->version == TEMPLATE_FORMAT && own->template_ &&
	       !grants_malformed_key(own->template_);
}

const struct shelf templates_shelf = { TEMPLATES_DIR, "template",   &own_template__descriptor,
				       is_sound,      MAX_TEMPLATE, MAX_TEMPLATES };

static bool is_admins(const struct call *call, const char *name)
{
	return policy_find(call->policy, templates, name) &&
	       grants_include(call->grants, GRANT_TEMPLATE, name);
}

/* One that exists is replaced. Sandboxes keep the settings that they were created with. */
int call_add_template(struct call *call, struct error *err)
{
	auto_reliance struct reliance reliance = { 0 };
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
	if (buckets_check(call, own.template_, &reliance, err) < 0 || audit_intend(call, err) < 0)
		return -1;
	return shelf_change(&templates_shelf, call->grants->tenant, name, &own.base, err);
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
	if (shelf_change(&templates_shelf, tenant, name, NULL, err) == 0)
		return 0;
	if (err->code == ERR_NOT_FOUND && is_admins(call, name))
		return fail(err, ERR_DENIED, "the template %s is the admin's, in the policy", name);
	return -1;
}

static int send_one(struct call *call, Template *template, const char *tenant, struct error *err)
{
	TemplateSummary summary = TEMPLATE_SUMMARY__INIT, *list = &summary;
	Answer answer = ANSWER__INIT;

	summary.template_ = template;
	summary.tenant = (char *)tenant;
	answer.templates = &list;
	answer.n_templates = 1;
	return call_send(call, &answer, NULL, err);
}

static int send_own(struct call *call, const char *tenant, void *own, struct error *err)
{
	return send_one(call, ((OwnTemplate *)own)->template_, tenant, err);
}

int call_own_template(struct call *call, struct error *err)
{
	const char *tenant = call->grants->tenant;
	auto_message OwnTemplate *own = NULL;

	if (shelf_load(&templates_shelf, tenant, call->request->own_template, &own, err) < 0)
		return -1;
	return own ? send_own(call, tenant, own, err) : 0;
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
		fiber_sleep(0);
	}
	return shelf_each(&templates_shelf, call->admin ? NULL : call->grants->tenant, send_own,
			  call, err);
}
