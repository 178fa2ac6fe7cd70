/* Agents and shared instances: finding the sandbox that a key or a name already stands for. */
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/life.h"
#include "supervisor/daemon/names.h"
#include "supervisor/daemon/settings.h"

#define MAX_ATTACHED 1024

struct instance *sharing_find(const struct call *call)
{
	const char *name = call->request->create->shared, *agent = call->request->agent;
	struct instance *instance, *shared = NULL;

	if (*name) {
		instance = registry_find(call, name);
		return instance && instance_is_live(instance) ? instance : NULL;
	}
	for (instance = *agent ? TAILQ_FIRST(&registry) : NULL; instance;
	     instance = TAILQ_NEXT(instance, link)) {
		const Sandbox *view = instance->view;
		const bool own = streq(view->agent, agent);

		if ((!own && !message_list_has(view->attached, view->n_attached, agent)) ||
		    !streq(view->tenant, call->grants->tenant) || !registry_shows(call, instance) ||
		    !instance_is_live(instance))
			continue;
		if (own)
			return instance;
		shared = instance;
	}
	return shared;
}

static bool has_loan(const StoredSandbox *stored, const Loan *wanted)
{
	for (size_t i = 0; i < stored->n_loans; i++) {
		const Loan *loan = stored->loans[i];

		if (streq(loan->target, wanted->target) && streq(loan->path, wanted->path) &&
		    loan->inode == wanted->inode && !loan->writable == !wanted->writable)
			return true;
	}
	return false;
}

static const char *target_of(const Sandbox *view, const NamedWorkspace *named)
{
	return *named->target ? named->target : view->environment->workdir;
}

static bool has_workspace(const Sandbox *view, const NamedWorkspace *wanted)
{
	for (size_t i = 0; i < view->n_workspaces; i++)
		if (streq(view->workspaces[i]->name, wanted->name) &&
		    streq(target_of(view, view->workspaces[i]), target_of(view, wanted)))
			return true;
	return false;
}

static bool has_snapshot(const Sandbox *view, const char *name)
{
	char id[ID_LENGTH + 1];
	struct error unknown;

	return names_resolve(view->tenant, name, id, &unknown) == 0 && streq(id, view->snapshot);
}

static int differs(const struct instance *instance, const char *what, const char *name, int length,
		   struct error *err)
{
	return fail(
		err, ERR_INVALID_ARGUMENT,
		"sandbox %s keeps the settings that it was created with, and the %s %.*s is not "
		"among them; ask for the same, or create another",
		*instance->view->shared ? instance->view->shared : instance->view->id, what, length,
		name);
}

static int check_variables(const struct instance *instance, const CreateCall *wanted,
			   struct error *err)
{
	auto_variables struct variables present = { 0 }, asked = { 0 };

	if (jobs_check_variables(wanted->variables, wanted->n_variables, err) < 0 ||
	    jobs_variables(instance, NULL, 0, &present, err) < 0 ||
	    jobs_variables(instance, wanted->variables, wanted->n_variables, &asked, err) < 0)
		return -1;
	for (size_t i = 0; i < asked.count; i++)
		if (!message_list_has(present.list, present.count, asked.list[i]))
			return differs(instance, "value given for", asked.list[i],
				       (int)strcspn(asked.list[i], "="), err);
	return 0;
}

/* It may have been extended since, so the time that counts is the one that it was first given. */
static bool has_life(const StoredSandbox *stored, const ExtendCall *wanted)
{
	Sandbox view = *stored->view;
	StoredSandbox again = { .view = &view };
	struct error refusal;

	return life_begin(&again, wanted, &refusal) == 0 &&
	       again.first_span_ms == (stored->first_span_ms ?: view.spec->lifetime_ms) &&
	       (!wanted->ending ||
		wanted->ending == (stored->view->ending ?: ENDING__ENDING_EXPIRE));
}

static int check_additions(const struct instance *instance, const CreateCall *wanted,
			   struct error *err)
{
	for (size_t i = 0; i < wanted->n_labels; i++)
		if (!labels_have(instance->view, wanted->labels[i]->key, wanted->labels[i]->value))
			return differs(instance, "value given for the label",
				       wanted->labels[i]->key, 80, err);
	if (wanted->life && !has_life(instance->stored, wanted->life))
		return differs(instance, "given", "life", 80, err);
	if (wanted->network && !settings_same(wanted->network, instance->stored->narrowed))
		return differs(instance, "given", "network", 80, err);
	if (*wanted->like && !streq(wanted->like, instance->stored->like))
		return differs(instance, "likeness to", wanted->like, 80, err);
	return check_variables(instance, wanted, err);
}

static int check_same(const struct instance *instance, const CreateCall *wanted, struct error *err)
{
	const Sandbox *view = instance->view;

	if (*wanted->template_ && !streq(wanted->template_, view->template_))
		return differs(instance, "template", wanted->template_, 80, err);
	if (*wanted->spec && !streq(wanted->spec, view->spec->name))
		return differs(instance, "spec", wanted->spec, 80, err);
	if (*wanted->environment && !streq(wanted->environment, view->environment->name))
		return differs(instance, "environment", wanted->environment, 80, err);
	for (size_t i = 0; i < wanted->n_skills; i++)
		if (!message_list_has(view->skills, view->n_skills, wanted->skills[i]))
			return differs(instance, "skill", wanted->skills[i], 80, err);
	for (size_t i = 0; i < wanted->n_loans; i++)
		if (!has_loan(instance->stored, wanted->loans[i]))
			return differs(instance, "mount at", wanted->loans[i]->target, 300, err);
	for (size_t i = 0; i < wanted->n_workspaces; i++)
		if (!has_workspace(view, wanted->workspaces[i]))
			return differs(instance, "named workspace", wanted->workspaces[i]->name, 80,
				       err);
	if (*wanted->snapshot && !has_snapshot(view, wanted->snapshot))
		return differs(instance, "snapshot", wanted->snapshot, 80, err);
	return check_additions(instance, wanted, err);
}

static int attach(struct instance *instance, const char *agent, struct error *err)
{
	Sandbox *view = instance->view;

	if (message_list_has(view->attached, view->n_attached, agent))
		return 0;
	if (view->n_attached == MAX_ATTACHED)
		return fail(err, ERR_LIMIT_REACHED, "%d agents are attached already; detach some",
			    MAX_ATTACHED);
	if (message_list_add(&view->attached, &view->n_attached, agent, strlen(agent)) < 0)
		return no_memory(err);
	if (instance_save(instance, err) == 0)
		return 0;
	message_list_remove(view->attached, &view->n_attached, agent);
	return -1;
}

int sharing_join(struct call *call, const CreateCall *wanted, struct error *err)
{
	const bool attaching = *wanted->shared && *call->request->agent;
	auto_locked struct instance *locked = NULL;

	if (check_same(call->instance, wanted, err) < 0)
		return -1;
	call->entry.operation = attaching ? "attach" : NULL;
	if (attaching && (!(locked = instance_lock(call->instance, call, err)) ||
			  instance_require_live(locked, err) < 0 ||
			  attach(locked, call->request->agent, err) < 0))
		return -1;
	if (import_is_asked(wanted))
		call->answer.notice = "the sandbox exists already, so nothing was imported";
	return 0;
}

static int require_agent(const struct call *call, struct error *err)
{
	return *call->request->agent
		       ? 0
		       : fail(err, ERR_INVALID_ARGUMENT, "name the agent with --agent");
}

int call_attach(struct call *call, struct error *err)
{
	if (require_agent(call, err) < 0)
		return -1;
	if (*call->instance->view->agent)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "sandbox %s is one agent's own; share one made with --shared NAME",
			    call->instance->view->id);
	if (check_same(call->instance, call->request->attach, err) < 0)
		return -1;
	return attach(call->instance, call->request->agent, err);
}

int call_detach(struct call *call, struct error *err)
{
	Sandbox *view = call->instance->view;

	if (require_agent(call, err) < 0)
		return -1;
	if (!message_list_has(view->attached, view->n_attached, call->request->agent))
		return instance_is_live(call->instance)
			       ? fail(err, ERR_NOT_FOUND,
				      "that agent is not attached; `cubby inspect` shows who is")
			       : 0;
	message_list_remove(view->attached, &view->n_attached, call->request->agent);
	return instance_save(call->instance, err);
}
