/* cubby-launcher: setuid root. It takes one request on descriptor 3; see proto/launcher.proto. */
#include "launcher/launcher.h"

static struct sandbox sandbox = {
	.record = RECORD__INIT,
	.usage = USAGE__INIT,
	.cgroups = { .init = -1, .buckets = -1, .namespace = -1, .oom_counter = -1 },
	.egress = { .broker = -1, .channel = -1 },
	.lasting = -1,
	.record_fd = -1,
	.listener = -1,
	.userns = -1,
	.netns = -1,
	.volume = NO_VOLUME,
	.origin = NO_VOLUME,
	.init = -1,
	.init_channel = -1,
	.workers = { -1, -1, -1 },
	.lease_end = NO_DEADLINE,
};

static void abandon_create(enum error_code code)
{
	record_unlock_all(&sandbox); /* Clearing up can be slow. */
	ids_act_as(0);
	keeper_end(&sandbox);
	audit_event(&sandbox, "create", error_name(code));
}

static void open_state(void)
{
	sandbox.records = trust_open_folder(RECORDS_DIR, true);
	sandbox.volumes = trust_open_folder(VOLUMES_DIR, true);
	sandbox.audit = trust_open_folder(AUDIT_DIR, true);
	sandbox.usage.since_ns = clock_ns(CLOCK_REALTIME);
}

static void for_the_daemon(void)
{
	if (!sandbox.plan.trusted)
		die(ERR_DENIED, "only cubbyd may ask for that; use `cubby create`");
	sandbox.lasting = trust_open_folder(LASTING_DIR, true);
}

/* Its mounts are tried at once, so that a fault shows now and not at the first command. */
static void create_lasting(Create *request, const struct frame_fds *fds)
{
	for_the_daemon();
	sandbox.record.create = request;
	if (request->warm && (!*request->template_ || request->n_skills || request->n_loans ||
			      request->n_workspaces || *request->snapshot))
		die(ERR_INVALID_ARGUMENT, "a warm sandbox is a template's, with nothing added");
	if (request->warm)
		sandbox.record.tenant = "";
	if (request->n_loans > 0)
		loan_redeem(&sandbox, request, fds);
	plan_sandbox(&sandbox.plan, request, NULL);
	if (*request->snapshot)
		snapshot_choose(&sandbox);
	record_claim(&sandbox);
	lasting_prepare(&sandbox);
	cgroup_create(&sandbox);
	lasting_mount(&sandbox);
	share_prepare_all(&sandbox);
	share_close_all(&sandbox);
	snapshot_restore(&sandbox);
}

static _Noreturn void refer_to_daemon(void)
{
	struct error err = { ERR_UNAVAILABLE,
			     "buckets and snapshots need cubbyd; as root, start that" };
	Failure failure = failure_from_error(&err);
	Reply reply = REPLY__INIT;

	reply.failure = &failure;
	reply.needs_daemon = true;
	query_answer(&reply, NULL);
	_exit(1);
}

static void create_one_shot(const Create *request, const struct frame_fds *loans)
{
	plan_sandbox(&sandbox.plan, request, loans);
	if (sandbox.plan.template->n_buckets > 0 || *request->snapshot)
		refer_to_daemon();
	record_claim(&sandbox);
	named_mount(&sandbox);
	share_prepare_all(&sandbox);
	sandbox.init_channel = spawn_init(&sandbox, -1);
}

static void create(Create *request, struct frame_fds *fds)
{
	open_state();
	sandbox.record.tenant = sandbox.plan.grants.tenant;
	die_report_to(CHANNEL_FD, abandon_create);
	if (request->lasting) {
		create_lasting(request, fds);
		frame_fds_done(fds);
	} else {
		create_one_shot(request, fds);
	}
	workers_mend_workspace(&sandbox);
	audit_create(&sandbox);
	die_report_to(CHANNEL_FD, NULL);
	keeper_serve(&sandbox);
}

/* It keeps the settings that it was created with, but gets the present release's filters. */
static void restore_plan(const struct census *census)
{
	struct plan *plan = &sandbox.plan;
	const Policy *present = plan->file.policy;

	plan_read(plan, trust_open_revision(sandbox.record.revision));
	plan->file.policy->filters = present->filters;
	plan->file.policy->daemon_uid = present->daemon_uid;
	plan->grants.listed = NULL;
	plan_sandbox(plan, sandbox.record.create, NULL);
	/* One whose time ran out while it had no keeper may have lost its image. */
	if (sandbox.record.state == RECORD__STATE__LIVE && census->now_ns < sandbox.record.ends_ns)
		plan->image = image_load(plan->environment, sandbox.record.image);
	census_choose_cpus(census, &sandbox.record, plan->spec->cpu_millis);
	if (!cgroup_remove(&sandbox.cgroups, &sandbox.record))
		die(ERR_IN_USE, "the sandbox's last processes are still ending; try again");
}

static void reopen(const char *id, bool held)
{
	struct census census;

	open_state();
	if (held)
		for_the_daemon();
	if (!record_find(&sandbox, id, held, &census)) {
		keeper_hand_over(&sandbox);
		return;
	}
	if (held) {
		restore_plan(&census);
		lasting_prepare(&sandbox);
	} else {
		sandbox.userns = ids_map_namespace(&sandbox, 0);
		volume_reopen(&sandbox);
		if (*sandbox.record.workspace)
			sandbox.plan.workspace =
				plan_add_named(&sandbox.plan, sandbox.record.workspace);
	}
	keeper_serve(&sandbox);
}

static void discard(char *id)
{
	for_the_daemon();
	open_state();
	record_discard(&sandbox, id);
	query_answer(&(Reply)REPLY__INIT, NULL);
}

/* For snapshots and named workspaces. */
static struct sandbox *as_tenant(void)
{
	open_state();
	sandbox.record.tenant = sandbox.plan.grants.tenant;
	return &sandbox;
}

static void dispatch(const Request *request, struct frame_fds *fds)
{
	switch (request->operation_case) {
	case REQUEST__OPERATION_CREATE:
		return create(request->create, fds);
	case REQUEST__OPERATION_REOPEN:
		return reopen(request->reopen, false);
	case REQUEST__OPERATION_RECALL:
		return reopen(request->recall, true);
	case REQUEST__OPERATION_DISCARD:
		return discard(request->discard);
	case REQUEST__OPERATION_LIST_STORED:
		return catalog_list(as_tenant(), request->list_stored,
				    sandbox.plan.trusted && !*request->tenant);
	case REQUEST__OPERATION_REMOVE_STORED:
		return catalog_remove(as_tenant(), request->remove_stored);
	case REQUEST__OPERATION_OPEN_STORED:
		return catalog_open(as_tenant(), request->open_stored);
	case REQUEST__OPERATION_DESCRIBE:
		return query_describe(&sandbox.plan);
	case REQUEST__OPERATION_EXPLAIN:
		return query_explain(&sandbox.plan, request->explain);
	case REQUEST__OPERATION_LEND:
		return query_lend(&sandbox, request->lend, fds);
	case REQUEST__OPERATION_SURVEY:
		for_the_daemon();
		return query_survey(&sandbox);
	default:
		die(ERR_INVALID_ARGUMENT, "that cannot be the first request");
	}
}

int main(int argc, char **argv)
{
	struct frame_fds fds = { 0 };
	const Request *request;

	if (argc != 1 || !argv[0][0])
		return 2;
	/* Its name is only a hint of what will be asked. */
	entry_take_over(&sandbox, !streq(argv[0], UNHURRIED_LAUNCHER));
	request = frame_receive(CHANNEL_FD, &request__descriptor, MAX_FIRST_REQUEST, &fds,
				deadline_in(PATIENCE_MS));
	if (!request)
		die(ERR_INVALID_ARGUMENT, "the launcher cannot read its request: %m");
	/* Closing a file can wait for the caller's own filesystem, and later a lock may be held. */
	for (size_t i = 0; i < fds.count; i++)
		if (!(must(fcntl(fds.fd[i], F_GETFL), "examine a folder") & (O_PATH | O_DIRECTORY)))
			die(ERR_DENIED, "the launcher takes folders and grants, and no open file");
	plan_read(&sandbox.plan, trust_open_policy());
	plan_choose_tenant(&sandbox.plan, &sandbox.caller, request->tenant);
	if (sandbox.plan.trusted && sandbox.caller.uid != 0) /* cubbyd */
		cgroup_join_unit(&sandbox.cgroups);
	dispatch(request, &fds);
	return 0;
}
