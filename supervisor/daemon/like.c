/*
 * CreateCall.like. Only a command can read the values of a sandbox's variables, and tool rules may
 * forbid every command that would. Under rules, therefore, they pass only to an exact copy: other
 * rules, mounts, files or variables could each make an allowed command, or the app, print them.
 */
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/settings.h"

const struct instance *like_find(const struct call *call, struct error *err)
{
	const char *name = call->request->create->like;
	const struct instance *model = registry_find(call, name);

	if (model && streq(model->view->tenant, call->grants->tenant))
		return instance_require_live(model, err) < 0 ? NULL : model;
	error_set(err, ERR_NOT_FOUND, "tenant %s has no sandbox \"%.80s\"; `cubby ls` lists yours",
		  call->grants->tenant, name);
	return NULL;
}

static bool is_guarded(const StoredSandbox *model)
{
	return model->n_variables > 0 && model->template_->n_tools > 0;
}

static int refuse(const StoredSandbox *model, struct error *err)
{
	return fail(err, ERR_DENIED,
		    "sandbox %s has tool rules, so its variables pass only to an exact copy, while "
		    "its template is unchanged and it has no lent folder; add nothing but a "
		    "snapshot of it, or create a sandbox with variables of your own",
		    model->view->id);
}

int like_check(const struct call *call, const StoredSandbox *model, const StoredSandbox *new,
	       struct error *err)
{
	const CreateCall *wanted = call->request->create;

	if (is_guarded(model) &&
	    (*wanted->template_ || wanted->n_variables || wanted->n_skills || wanted->n_loans ||
	     model->n_loans || wanted->n_workspaces || import_is_asked(wanted) ||
	     !settings_same(model->template_, new->template_)))
		return refuse(model, err);
	return 0;
}

int like_check_snapshot(const struct call *call, const Stored *snapshot, struct error *err)
{
	const struct instance *model = like_find(call, err);

	if (model && is_guarded(model->stored) && !streq(snapshot->sandbox, model->view->id))
		return refuse(model->stored, err);
	return model ? 0 : -1;
}
