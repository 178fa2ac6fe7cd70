/*
 * Creating a sandbox. It is stored before the launcher holds it, and acknowledged after, so that
 * wherever the daemon dies it ends with the daemon, is destroyed by the next, or is whole.
 */
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/buckets.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/jobs.h"
#include "supervisor/daemon/lines.h"
#include "supervisor/daemon/names.h"
#include "supervisor/daemon/network.h"
#include "supervisor/daemon/settings.h"
#include "supervisor/daemon/store.h"
#include "supervisor/daemon/tools.h"
#include "supervisor/sandbox/url.h"

/* The creations under way, so that two with one agent, name or key make one sandbox. */
struct claim {
	const struct call *call;
	LIST_ENTRY(claim) link;
};

static LIST_HEAD(, claim) claims;
static struct waiters claim_ended;

int create_settings(struct instance *instance, const Create *create, struct error *err)
{
	const Reply *reply = instance->sandbox.reply;
	const Template *template = reply->sandbox->template_;
	StoredSandbox stored = STORED_SANDBOX__INIT;
	Sandbox draft = SANDBOX__INIT, *view;
	int result = 0;

	draft.id = reply->sandbox->id;
	draft.tenant = reply->sandbox->tenant;
	draft.template_ = template->name;
	draft.spec = reply->sandbox->spec;
	draft.environment = reply->sandbox->environment;
	draft.skills = template->skills;
	draft.n_skills = template->n_skills;
	draft.created_ns = reply->sandbox->created_ns;
	draft.buckets = template->buckets;
	draft.n_buckets = template->n_buckets;
	draft.workspaces = create->workspaces;
	draft.n_workspaces = create->n_workspaces;
	draft.snapshot = create->snapshot;
	stored.view = &draft;
	stored.image_variables = reply->sandbox->image_variables;
	stored.n_image_variables = reply->sandbox->n_image_variables;
	stored.template_ = reply->sandbox->template_;
	stored.loans = reply->loans;
	stored.n_loans = reply->n_loans;
	stored.rules = reply->rules;
	instance->stored = message_copy(&stored.base);
	if (!instance->stored)
		return no_memory(err);
	view = instance->view = instance->stored->view;
	for (size_t i = 0; i < template->n_mounts; i++)
		result |= settings_add_name(&view->mounts, &view->n_mounts,
					    template->mounts[i]->target);
	for (size_t i = 0; i < reply->n_loans; i++)
		result |=
			settings_add_name(&view->mounts, &view->n_mounts, reply->loans[i]->target);
	instance->covered = reply->sandbox->workspace_covered;
	frame_message_free(&instance->sandbox.reply);
	instance->sandbox.info = NULL;
	return result < 0 ? no_memory(err) : 0;
}

struct instance *create_instance(const char *tenant, Create *create, const struct frame_fds *grant,
				 struct error *err)
{
	auto_instance struct instance *instance = instance_new();

	create->lasting = true;
	if (!instance) {
		(void)no_memory(err);
		return NULL;
	}
	if (*create->snapshot)
		instance->sandbox.patience_ms = COPY_PATIENCE_MS;
	if (sandbox_create(&instance->sandbox, tenant, create, grant, err) < 0 ||
	    create_settings(instance, create, err) < 0)
		return NULL;
	instance->sandbox.patience_ms = KEEPER_PATIENCE_MS;
	return instance_keep(instance);
}

/* A warm sandbox's life begins here. With `not_yet`, it is only given to the tenant. */
static int hold(struct instance *instance, const char *tenant, bool not_yet, struct error *err)
{
	auto_message Reply *reply = NULL;
	Request request = REQUEST__INIT;
	Hold hold = HOLD__INIT;

	hold.not_yet = not_yet;
	request.tenant = (char *)tenant;
	request.operation_case = REQUEST__OPERATION_HOLD;
	request.hold = &hold;
	if (keeping_ask(instance, &request, &reply, NULL, err) < 0)
		return -1;
	instance->view->created_ns = reply->sandbox->created_ns;
	instance->held = !not_yet;
	return 0;
}

/* Hanging up would end it too, but a second try might then find its place still taken. */
static void abandon(struct instance *instance)
{
	Request request = REQUEST__INIT;
	Finish finish = FINISH__INIT;
	struct error ignored;

	instance->stored->acknowledged = false;
	request.operation_case = REQUEST__OPERATION_FINISH;
	request.finish = &finish;
	lines_close(instance);
	(void)!keeping_ask(instance, &request, NULL, NULL, &ignored);
	keeping_disconnect(instance);
	instance->abandoned = instance->unsure = true;
}

static void record_creation(const struct call *call)
{
	const Sandbox *view = call->instance->view;
	AuditRecord entry = call->entry;
	char *names[MAX_WORKSPACES];

	for (; entry.n_workspaces < view->n_workspaces; entry.n_workspaces++)
		names[entry.n_workspaces] = view->workspaces[entry.n_workspaces]->name;
	entry.workspaces = names;
	entry.outcome = "ok";
	audit_insert(&entry);
}

static int establish(struct call *call, struct instance *instance, struct error *err)
{
	const bool importing = import_is_asked(call->request->create);

	if (importing && import_workspace(call, err) < 0)
		return -1;
	/* The keeper starts the next worker only once its record is flushed. */
	lines_close(instance);
	if (call_check_client(call, err) < 0 ||
	    (!instance->pooled && instance_save(instance, err) < 0) ||
	    registry_add(instance, err) < 0)
		return -1;
	/* Before the hold, after which it would wait for the keeper's flush. */
	if (call->request->create->start) {
		if (states_start(instance, err) < 0)
			return -1;
		lanes_prepare(instance);
	}
	if (!instance->held && hold(instance, call->grants->tenant, false, err) < 0)
		return -1;
	instance->used_at = instance->measured_at = deadline_in(0);
	instance->stored->acknowledged = true;
	store_begin();
	instance_store(instance);
	record_creation(call);
	if (store_commit(err) < 0)
		return -1;
	call->entry.operation = NULL;
	return importing || *instance->view->snapshot ? store_flush(err) : 0;
}

static int narrow(struct call *call, struct error *err)
{
	const CreateCall *wanted = call->request->create;
	const struct instance *model;

	if (wanted->network || !*wanted->like)
		return network_narrow_new(call, wanted->network, err);
	model = like_find(call, err);
	return model ? network_narrow_new(call, model->stored->narrowed, err) : -1;
}

static int set_up(struct call *call, struct instance *instance, const Template *own,
		  struct error *err)
{
	auto_locked struct instance *locked = instance;
	auto_variables struct variables tried = { 0 };
	Sandbox *view = instance->view;

	fiber_lock(&locked->lock);
	if (settings_add(call, instance, own, err) < 0) {
		abandon(instance);
		return -1;
	}
	instance_enter(instance, call, true);
	call->entry.time_ns = view->created_ns; /* Ahead of its import. */
	call->entry.spec = view->spec->name;
	call->entry.environment = view->environment->name;
	call->entry.mounts = view->mounts;
	call->entry.n_mounts = view->n_mounts;
	if (jobs_variables(instance, NULL, 0, &tried, err) == 0 && narrow(call, err) == 0 &&
	    establish(call, instance, err) == 0)
		return 0;
	abandon(instance);
	return -1;
}

/* An admin's template that was not granted is the launcher's to refuse. */
static int check_buckets(struct call *call, const char *name, const Template *own,
			 struct reliance *reliance, struct error *err)
{
	const Template *template = own;

	if (!own && grants_include(call->grants, GRANT_TEMPLATE, name))
		template = policy_find(call->policy, templates, name);
	return template ? buckets_check(call, template, reliance, err) : 0;
}

static int create_cold(struct call *call, const CreateCall *wanted, const Template *own,
		       struct error *err)
{
	auto_reliance struct reliance reliance = { 0 };
	const struct frame_fds grant = { wanted->n_loans > 0 && call->fds->count > 0,
					 { call->fds->fd[0] } };
	auto_instance struct instance *instance = NULL;
	Create create = CREATE__INIT;
	Template bare;

	if (check_buckets(call, wanted->template_, own, &reliance, err) < 0)
		return -1;
	if (own) {
		bare = *own; /* The launcher stores it, and has no need of what may be secret. */
		bare.n_variables = 0;
		bare.description = "";
		create.own = &bare;
	} else {
		create.template_ = wanted->template_;
	}
	create.spec = wanted->spec;
	create.environment = wanted->environment;
	create.skills = wanted->skills;
	create.n_skills = wanted->n_skills;
	create.loans = wanted->loans;
	create.n_loans = wanted->n_loans;
	create.workspaces = wanted->workspaces;
	create.n_workspaces = wanted->n_workspaces;
	create.snapshot = wanted->snapshot;
	instance = create_instance(call->grants->tenant, &create, &grant, err);
	return instance ? set_up(call, instance, own, err) : -1;
}

/* Returns 1 if no warm sandbox would do. */
static int create_warm(struct call *call, const CreateCall *wanted, struct error *err)
{
	const char *template = wanted->template_;
	auto_instance struct instance *instance = NULL;

	if (*wanted->spec || *wanted->environment || wanted->n_skills || wanted->n_loans ||
	    wanted->n_workspaces || *wanted->snapshot ||
	    !grants_include(call->grants, GRANT_TEMPLATE, template) ||
	    !(instance = pool_take(call->client->survey, template)))
		return 1;
	/* Its pool has stored it already. */
	if (hold(instance, call->grants->tenant, import_is_asked(wanted), err) == 0)
		return set_up(call, instance, NULL, err);
	if (err->code == ERR_LIMIT_REACHED)
		return -1;
	if (err->code == ERR_INVALID_STATE)
		pool_empty(template);
	return 1;
}

static int choose_as(struct call *call, const Stored *origin, CreateCall *wanted, struct error *err)
{
	origin = call_own(call, message_copy(&origin->base));
	if (!origin)
		return no_memory(err);
	wanted->template_ = origin->template_;
	if (!*origin->template_) {
		wanted->spec = origin->spec;
		wanted->environment = origin->environment;
	}
	return 0;
}

static int choose_as_model(struct call *call, CreateCall *wanted, struct error *err)
{
	const struct instance *model = like_find(call, err);
	Stored origin = STORED__INIT;

	if (!model)
		return -1;
	origin.template_ = model->view->template_;
	origin.spec = model->view->spec->name;
	origin.environment = model->view->environment->name;
	return choose_as(call, &origin, wanted, err);
}

/* For a call that names none: those of its snapshot or its model, or else the default template. */
static int choose_settings(struct call *call, CreateCall *wanted, struct error *err)
{
	auto_sandbox struct sandbox launcher = SANDBOX_NONE;

	wanted->template_ = "default";
	if (!*wanted->snapshot)
		return *wanted->like ? choose_as_model(call, wanted, err) : 0;
	if (stored_list(&launcher, call->grants->tenant, STORED_KIND__SNAPSHOT, wanted->snapshot,
			err) < 0)
		return -1;
	if (launcher.reply->n_stored != 1)
		return fail(err, ERR_NOT_FOUND,
			    "there is no snapshot %s; `cubby snapshot ls` lists yours",
			    wanted->snapshot);
	if (*wanted->like && like_check_snapshot(call, launcher.reply->stored[0], err) < 0)
		return -1;
	return choose_as(call, launcher.reply->stored[0], wanted, err);
}

static int resolve_snapshot(struct call *call, CreateCall *wanted, struct error *err)
{
	StoredName draft = STORED_NAME__INIT;
	char id[ID_LENGTH + 1];
	const StoredName *name;

	if (names_resolve(call->grants->tenant, wanted->snapshot, id, err) < 0)
		return -1;
	draft.id = id;
	name = call_own(call, message_copy(&draft.base));
	if (!name)
		return no_memory(err);
	call->entry.snapshot = wanted->snapshot = name->id;
	return 0;
}

static int create_new(struct call *call, struct error *err)
{
	CreateCall wanted = *call->request->create;
	auto_message OwnTemplate *own = NULL;
	int result = 1;

	if ((*wanted.snapshot && resolve_snapshot(call, &wanted, err) < 0) ||
	    (*wanted.like && !like_find(call, err)))
		return -1;
	if (!*wanted.template_ && !*wanted.spec && !*wanted.environment &&
	    choose_settings(call, &wanted, err) < 0)
		return -1;
	call->entry.template_ = rule_name_ok(wanted.template_) ? wanted.template_ : "";
	if (shelf_load(&templates_shelf, call->grants->tenant, wanted.template_, &own, err) < 0 ||
	    tools_admit_creation(call, &wanted, own ? own->template_ : NULL, err) < 0)
		return -1;
	if (!own)
		result = create_warm(call, &wanted, err);
	return result > 0 ? create_cold(call, &wanted, own ? own->template_ : NULL, err) : result;
}

static bool same_key(const char *one, const char *other)
{
	return *one && streq(one, other);
}

static bool overlap(const Call *one, const Call *other)
{
	return same_key(one->agent, other->agent) ||
	       same_key(one->create->shared, other->create->shared) ||
	       same_key(one->create->idempotency_key, other->create->idempotency_key);
}

static bool is_claimed(const struct call *call)
{
	const struct claim *claim;

	LIST_FOREACH(claim, &claims, link)
		if (streq(claim->call->grants->tenant, call->grants->tenant) &&
		    overlap(claim->call->request, call->request))
			return true;
	return false;
}

static int check(const CreateCall *wanted, struct error *err)
{
	const char *name = wanted->shared;

	if (*name && (!rule_name_ok(name) || rule_is_id(name)))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a shared instance's name is " NAME_RULE ", and unlike an id");
	if (!!wanted->import + !!*wanted->url + !!*wanted->snapshot > 1)
		return fail(
			err, ERR_INVALID_ARGUMENT,
			"a workspace starts from one archive or one snapshot; give --in or --from, not both");
	if (idempotency_check(wanted, err) < 0 || (*wanted->url && url_check(wanted->url, err) < 0))
		return -1;
	if (wanted->n_workspaces > MAX_WORKSPACES)
		return fail(err, ERR_INVALID_ARGUMENT, "a sandbox has at most %d named workspaces",
			    MAX_WORKSPACES);
	return settings_check(wanted, err);
}

/* Returns 1 if the keys and the name stand for no sandbox, and nobody else is making it one. */
static int join_existing(struct call *call, struct error *err)
{
	for (;;) {
		struct instance *existing;
		int result;

		while (is_claimed(call))
			if (call_wait(call, &claim_ended, NO_EVENT, NO_DEADLINE, err) < 0)
				return -1;
		result = idempotency_repeat(call, err);
		if (result <= 0)
			return result;
		existing = sharing_find(call);
		if (!existing)
			return 1;
		instance_enter(existing, call, true);
		if (sharing_join(call, call->request->create, err) == 0)
			return 0;
		if (!existing->gone && instance_is_live(existing))
			return -1;
		/* It ended while this call waited to attach. */
		instance_leave(call);
		call->entry.operation = "create";
		call->entry.tenant = (char *)call->grants->tenant;
		call->entry.sandbox = "";
	}
}

int call_create(struct call *call, struct error *err)
{
	struct claim claim = { call };
	int result = check(call->request->create, err) < 0 ? -1 : join_existing(call, err);

	if (result <= 0)
		return result;
	LIST_INSERT_HEAD(&claims, &claim, link);
	result = create_new(call, err);
	LIST_REMOVE(&claim, link);
	fiber_wake(&claim_ended);
	return result;
}
