/* From a frame to an operation: whose it is, on which sandbox, and its audit record. */
#include "common/text.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"

#define MAX_AGENT 128

enum {
	ON_SANDBOX = 1 << 0,
	USES = 1 << 1,	 /* It keeps the sandbox from idling. */
	LOCKED = 1 << 2, /* It has the sandbox to itself, and its intent is recorded first. */
	LIVE = 1 << 3,	 /* Not for one that has expired or is lost. */
	SHOWS = 1 << 4,	 /* Its answer is the sandbox. */
	CHANGE = ON_SANDBOX | USES | LOCKED | LIVE | SHOWS,
};

#define ROUTE(name) [CALL__OPERATION_##name]

static const struct route {
	operation *run;
	unsigned flags;
	const char *audited_as;
} routes[] = {
	ROUTE(CREATE) = { call_create, SHOWS, "create" },
	ROUTE(LIST) = { call_list },
	ROUTE(INSPECT) = { call_inspect, ON_SANDBOX | SHOWS },
	ROUTE(EXTEND) = { call_extend, CHANGE, "extend" },
	ROUTE(STOP) = { call_stop, CHANGE, "stop" },
	ROUTE(PAUSE) = { call_pause, CHANGE, "pause" },
	ROUTE(RESUME) = { call_resume, CHANGE, "resume" },
	ROUTE(RESET) = { call_reset, CHANGE, "reset" },
	ROUTE(ATTACH) = { call_attach, CHANGE, "attach" },
	ROUTE(DETACH) = { call_detach, CHANGE & ~LIVE, "detach" },
	ROUTE(DESTROY) = { call_destroy, ON_SANDBOX | LOCKED, "destroy" },
	ROUTE(NETWORK) = { call_network, ON_SANDBOX, "network" },
	ROUTE(SNAPSHOT) = { call_snapshot, CHANGE & ~SHOWS, "snapshot" },
	ROUTE(EXPIRE) = { call_expire, CHANGE & ~LIVE, "expire" },

	ROUTE(EXEC) = { call_exec, ON_SANDBOX | USES | LIVE, "exec" },
	ROUTE(COMMANDS) = { call_commands, ON_SANDBOX },
	ROUTE(LOGS) = { call_logs, ON_SANDBOX | USES },
	ROUTE(WAIT) = { call_wait_for, ON_SANDBOX | USES | SHOWS },
	ROUTE(KILL) = { call_kill, ON_SANDBOX | USES, "kill" },
	ROUTE(CONNECT) = { call_connect, ON_SANDBOX | USES | LIVE, "connect_port" },

	ROUTE(PUT) = { call_put, ON_SANDBOX | USES, "put" },
	ROUTE(GET) = { call_get, ON_SANDBOX | USES, "get" },
	ROUTE(LIST_FILES) = { call_list_files, ON_SANDBOX | USES, "list" },
	ROUTE(STAT) = { call_stat, ON_SANDBOX | USES, "stat" },
	ROUTE(MKDIR) = { call_mkdir, ON_SANDBOX | USES, "mkdir" },
	ROUTE(MOVE) = { call_move, ON_SANDBOX | USES, "move" },
	ROUTE(REMOVE) = { call_remove, ON_SANDBOX | USES, "remove" },
	ROUTE(WATCH) = { call_watch, ON_SANDBOX | USES, "watch" },
	ROUTE(EXPORT) = { call_export, ON_SANDBOX | USES | SHOWS, "export" },

	ROUTE(ADD_TEMPLATE) = { call_add_template, 0, "add_template" },
	ROUTE(TEMPLATES) = { call_templates },
	ROUTE(REMOVE_TEMPLATE) = { call_remove_template, 0, "remove_template" },
	ROUTE(OWN_TEMPLATE) = { call_own_template },

	ROUTE(APPROVALS) = { call_approvals },
	ROUTE(DECIDE) = { call_decide, 0, "decide" },

	ROUTE(AUDIT) = { call_audit },
	ROUTE(USAGE) = { call_usage },

	ROUTE(LIST_STORED) = { call_list_stored, 0, "list_snapshots" },
	ROUTE(REMOVE_STORED) = { call_remove_stored, 0, "remove_snapshot" },
	ROUTE(EXPORT_STORED) = { call_export_stored, 0, "export" },

	ROUTE(ADD_CREDENTIAL) = { call_add_credential, 0, "add_credential" },
	ROUTE(CREDENTIALS) = { call_credentials, 0, "list_credentials" },
	ROUTE(REMOVE_CREDENTIAL) = { call_remove_credential, 0, "remove_credential" },
};

/* Against the policy in force, so that a grant that is withdrawn ends on open connections too. */
int dispatch_choose_tenant(struct call *call, struct error *err)
{
	struct client *client = call->client;
	const char *name = call->request->tenant;
	auto_survey struct survey *survey = survey_take(err);

	if (!survey)
		return -1;
	if (survey != client->survey || !streq(name, client->chosen)) {
		survey_drop(&client->survey);
		if (grants_choose(survey->policy, &client->caller, name, &client->grants, err) < 0)
			return -1;
		(void)stpcpy(client->chosen, name);
		client->survey = survey;
		survey = NULL;
	}
	call->policy = client->survey->policy;
	call->grants = &client->grants;
	call->admin = client->caller.uid == 0 && !*name;
	return 0;
}

static bool agent_ok(const char *key)
{
	size_t length = 1;

	for (const char *rest = key; *rest && length > 0; rest += length)
		length = text_is_control(rest) ? 0 : text_char_length(rest);
	return length > 0 && strlen(key) <= MAX_AGENT;
}

static int run_locked(const struct route *route, struct call *call, struct error *err)
{
	auto_locked struct instance *locked = instance_lock(call->instance, call, err);
	struct error unrecorded;

	if (!locked || ((route->flags & LIVE) && instance_require_live(locked, err) < 0))
		return -1;
	(void)!audit_intend(call, &unrecorded); /* A full disk must not prevent making room. */
	return route->run(call, err);
}

static int run(const struct route *route, struct call *call, struct error *err)
{
	const Call *request = call->request;

	if (!route->run)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "the call names no operation that this daemon knows");
	if (call->client->adopted)
		return fail(err, ERR_UNAUTHENTICATED, "this needs a token");
	if (dispatch_choose_tenant(call, err) < 0)
		return -1;
	if (!agent_ok(request->agent))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "an agent's key is up to %d bytes of text, with no control character",
			    MAX_AGENT);
	call->entry.operation = (char *)route->audited_as;
	call->entry.tenant = (char *)call->grants->tenant;
	call->entry.uid = call->client->caller.uid;
	call->entry.agent = request->agent;
	if (route->flags & ON_SANDBOX) {
		struct instance *instance = registry_find(call, request->sandbox);

		if (!instance)
			return fail(err, ERR_NOT_FOUND,
				    "there is no sandbox \"%.80s\"; `cubby ls` lists yours",
				    request->sandbox);
		instance_enter(instance, call, route->flags & USES);
	}
	if (tools_admit(call, err) < 0)
		return -1;
	if (route->flags & LOCKED)
		return run_locked(route, call, err);
	if ((route->flags & LIVE) && instance_require_live(call->instance, err) < 0)
		return -1;
	return route->run(call, err);
}

void dispatch_call(struct client *client, struct received *received)
{
	size_t number = received->call->operation_case;
	const struct route *route = &routes[number < ARRAY_LEN(routes) ? number : 0];
	struct call call = { client, received->call, &received->fds, .entry = AUDIT_RECORD__INIT,
			     .answer = ANSWER__INIT };
	struct error err, later;
	Failure failure;

	call.entry.operation = NULL;
	if (run(route, &call, &err) < 0) {
		failure = failure_from_error(&err);
		call.answer = (Answer)ANSWER__INIT;
		call.answer.failure = &failure;
	} else if ((route->flags & SHOWS) && call.instance) {
		call.answer.sandbox = instance_view(call.instance);
	}
	audit_finish(&call, call.answer.failure ? call.answer.failure->code : "ok");
	(void)client_send(client, &call.answer, NULL, &later);
	instance_leave(&call);
	for (size_t i = 0; i < ARRAY_LEN(call.owned); i++)
		frame_message_free(&call.owned[i]);
}
