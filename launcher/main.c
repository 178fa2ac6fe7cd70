/* cubby-launcher: setuid root. It takes one request on descriptor 3; see proto/launcher.proto. */
#include "launcher/launcher.h"

static struct sandbox sandbox = {
	.record = RECORD__INIT,
	.cgroups = { .init = -1, .namespace = -1, .oom_counter = -1 },
	.egress = { .broker = -1, .channel = -1 },
	.record_fd = -1,
	.listener = -1,
	.userns = -1,
	.netns = -1,
	.image = -1,
	.volume = -1,
	.init = -1,
	.worker = -1,
};

static void abandon_create(enum error_code code)
{
	ids_act_as(0);
	keeper_end(&sandbox);
	audit_event(&sandbox, "create", error_name(code));
}

static void open_state(void)
{
	sandbox.records = trust_open_folder(RECORDS_DIR, true);
	sandbox.volumes = trust_open_folder(VOLUMES_DIR, true);
	sandbox.audit = trust_open_folder(AUDIT_DIR, true);
}

static void create(const Create *request, const struct frame_fds *loans)
{
	int init_channel;

	open_state();
	sandbox.record.tenant = sandbox.plan.tenant.name;
	die_report_to(CHANNEL_FD, abandon_create);
	plan_sandbox(&sandbox.plan, request, loans);
	record_claim(&sandbox);
	for (size_t i = 0; i < sandbox.plan.n_shares; i++)
		share_prepare(&sandbox, &sandbox.plan.shares[i]);
	init_channel = spawn_init(&sandbox);
	audit_create(&sandbox);
	die_report_to(CHANNEL_FD, NULL);
	keeper_announce(&sandbox, init_channel);
	for (size_t i = 0; i < sandbox.plan.n_shares; i++)
		close_owned(&sandbox.plan.shares[i].fd);
	keeper_serve(&sandbox);
}

static void reopen(const char *id)
{
	open_state();
	if (!record_find_kept(&sandbox, id)) {
		keeper_hand_over(&sandbox);
		return;
	}
	sandbox.userns = ids_map_namespace(&sandbox, 0);
	volume_reopen(&sandbox);
	keeper_announce(&sandbox, -1);
	keeper_serve(&sandbox);
}

/* A caller learns the names that it was granted, and nothing else of the policy. */
static void describe(void)
{
	Tenant grants = sandbox.plan.tenant;
	Reply reply = REPLY__INIT;

	grants.n_uids = grants.n_gids = 0;
	reply.grants = &grants;
	must(frame_send(CHANNEL_FD, &reply.base, NULL, deadline_in(PATIENCE_MS)), "answer");
}

/* And of a template that it was granted, the spec and its network's rules. */
static void explain(char *template)
{
	SandboxInfo info = SANDBOX_INFO__INIT;
	Create choice = CREATE__INIT;
	Reply reply = REPLY__INIT;

	choice.template_ = template;
	plan_choose_template(&sandbox.plan, &choice);
	info.spec = sandbox.plan.spec;
	reply.sandbox = &info;
	if (sandbox.plan.network)
		reply.rules = sandbox.plan.network->rules;
	must(frame_send(CHANNEL_FD, &reply.base, NULL, deadline_in(PATIENCE_MS)), "answer");
}

int main(int argc, char **argv)
{
	struct frame_fds fds = { 0 };
	const Request *request;
	struct error err;

	if (argc != 1 || !argv[0][0])
		return 2;
	entry_take_over(&sandbox);
	request = frame_receive(CHANNEL_FD, &request__descriptor, MAX_REQUEST, &fds,
				deadline_in(PATIENCE_MS));
	if (!request)
		die(ERR_INVALID_ARGUMENT, "the launcher cannot read its request: %m");
	if (policy_file_read(trust_open_policy(), &sandbox.plan.file, &err) < 0)
		die(err.code, "%s", err.message);
	plan_choose_tenant(&sandbox.plan, &sandbox.caller, request->tenant);
	if (request->operation_case == REQUEST__OPERATION_CREATE)
		create(request->create, &fds);
	else if (request->operation_case == REQUEST__OPERATION_REOPEN)
		reopen(request->reopen);
	else if (request->operation_case == REQUEST__OPERATION_DESCRIBE)
		describe();
	else if (request->operation_case == REQUEST__OPERATION_EXPLAIN)
		explain(request->explain);
	else
		die(ERR_INVALID_ARGUMENT,
		    "the first request must be create, reopen, describe or explain");
	return 0;
}
