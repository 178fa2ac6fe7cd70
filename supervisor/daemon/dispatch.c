/* From a frame to an operation: whose it is, on which sandbox, and its audit record. */
#include "common/text.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/counters.h"
#include "supervisor/daemon/log_events.h"
#include "supervisor/daemon/passes.h"

#define MAX_AGENT 128

enum {
	ON_SANDBOX = 1 << 0,
	USES = 1 << 1,	   /* It keeps the sandbox from idling. */
	LOCKED = 1 << 2,   /* It has the sandbox to itself, and its intent is recorded first. */
	LIVE = 1 << 3,	   /* Not for one that has expired or is lost. */
	SHOWS = 1 << 4,	   /* Its answer is the sandbox. */
	MAY_NAME = 1 << 5, /* As ON_SANDBOX, if the call names one. */
	OPEN = 1 << 6,	   /* Nobody is asked who they are. */
	CHANGE = ON_SANDBOX | USES | LOCKED | LIVE | SHOWS,
};

/* Who may. A user is its tenant's admin. */
enum {
	ADMINS = 1 << TOKEN__ROLE__ADMIN,
	AGENTS = ADMINS | 1 << TOKEN__ROLE__AGENT,
	APPROVERS = ADMINS | 1 << TOKEN__ROLE__APPROVER,
	ALL = AGENTS | APPROVERS,
	LINKS = 1 << TOKEN__ROLE__LINK,
	MONITORS = 1 << TOKEN__ROLE__MONITOR,
	CONFINED = 1 << 8, /* Also if their token is confined to a sandbox. */
	PASSES = 1 << 9,   /* Also if it is a pass. */
	INSIDE = AGENTS | CONFINED | PASSES,
};

#define ROUTE(name) [CALL__OPERATION_##name]

static const struct route {
	operation *run;
	unsigned roles, flags;
	const char *audited_as;
} routes[] = {
	ROUTE(CREATE) = { call_create, AGENTS, SHOWS, "create" },
	ROUTE(LIST) = { call_list, ALL | CONFINED },
	ROUTE(INSPECT) = { call_inspect, ALL | CONFINED | PASSES, ON_SANDBOX | SHOWS },
	ROUTE(EXTEND) = { call_extend, AGENTS | CONFINED, CHANGE, "extend" },
	ROUTE(STOP) = { call_stop, AGENTS | CONFINED, CHANGE, "stop" },
	ROUTE(PAUSE) = { call_pause, AGENTS | CONFINED, CHANGE, "pause" },
	ROUTE(RESUME) = { call_resume, AGENTS | CONFINED, CHANGE, "resume" },
	ROUTE(RESET) = { call_reset, AGENTS | CONFINED, CHANGE, "reset" },
	ROUTE(ATTACH) = { call_attach, AGENTS | CONFINED, CHANGE, "attach" },
	ROUTE(DETACH) = { call_detach, AGENTS | CONFINED, CHANGE & ~LIVE, "detach" },
	ROUTE(DESTROY) = { call_destroy, AGENTS | CONFINED, ON_SANDBOX | LOCKED, "destroy" },
	ROUTE(NETWORK) = { call_network, AGENTS | CONFINED, ON_SANDBOX, "network" },
	ROUTE(SNAPSHOT) = { call_snapshot, AGENTS, CHANGE & ~SHOWS, "snapshot" },
	ROUTE(EXPIRE) = { call_expire, AGENTS | CONFINED, CHANGE & ~LIVE, "expire" },
	ROUTE(QUIESCE) = { call_quiesce, ADMINS, ON_SANDBOX | LOCKED, "quiesce" },

	ROUTE(EXEC) = { call_exec, INSIDE, ON_SANDBOX | USES | LIVE, "exec" },
	ROUTE(COMMANDS) = { call_commands, ALL | CONFINED | PASSES, ON_SANDBOX },
	ROUTE(LOGS) = { call_logs, INSIDE, ON_SANDBOX | USES },
	ROUTE(WAIT) = { call_wait_for, INSIDE, ON_SANDBOX | USES | SHOWS },
	ROUTE(KILL) = { call_kill, INSIDE, ON_SANDBOX | USES, "kill" },
	ROUTE(INPUT) = { call_input, INSIDE, ON_SANDBOX | USES | LIVE, "input" },
	ROUTE(CONNECT) = { call_connect, INSIDE | LINKS, ON_SANDBOX | USES | LIVE, "connect_port" },

	ROUTE(PUT) = { call_put, INSIDE, ON_SANDBOX | USES, "put" },
	ROUTE(GET) = { call_get, INSIDE, ON_SANDBOX | USES, "get" },
	ROUTE(LIST_FILES) = { call_list_files, INSIDE, ON_SANDBOX | USES, "list" },
	ROUTE(STAT) = { call_stat, INSIDE, ON_SANDBOX | USES, "stat" },
	ROUTE(MKDIR) = { call_mkdir, INSIDE, ON_SANDBOX | USES, "mkdir" },
	ROUTE(MOVE) = { call_move, INSIDE, ON_SANDBOX | USES, "move" },
	ROUTE(REMOVE) = { call_remove, INSIDE, ON_SANDBOX | USES, "remove" },
	ROUTE(WATCH) = { call_watch, INSIDE, ON_SANDBOX | USES, "watch" },
	ROUTE(EXPORT) = { call_export, AGENTS | LINKS | CONFINED, ON_SANDBOX | USES | SHOWS,
			  "export" },

	ROUTE(ADD_TEMPLATE) = { call_add_template, ADMINS, 0, "add_template" },
	ROUTE(TEMPLATES) = { call_templates, ALL },
	ROUTE(REMOVE_TEMPLATE) = { call_remove_template, ADMINS, 0, "remove_template" },
	ROUTE(OWN_TEMPLATE) = { call_own_template, ALL },

	ROUTE(APPROVALS) = { call_approvals, APPROVERS | CONFINED },
	ROUTE(DECIDE) = { call_decide, APPROVERS | CONFINED, 0, "decide" },

	ROUTE(AUDIT) = { call_audit, ALL | CONFINED },
	ROUTE(USAGE) = { call_usage, ALL | CONFINED },

	ROUTE(LIST_STORED) = { call_list_stored, AGENTS, 0, "list_snapshots" },
	ROUTE(REMOVE_STORED) = { call_remove_stored, AGENTS, 0, "remove_snapshot" },
	ROUTE(EXPORT_STORED) = { call_export_stored, AGENTS, 0, "export" },

	ROUTE(ADD_CREDENTIAL) = { call_add_credential, ADMINS, 0, "add_credential" },
	ROUTE(CREDENTIALS) = { call_credentials, ADMINS, 0, "list_credentials" },
	ROUTE(REMOVE_CREDENTIAL) = { call_remove_credential, ADMINS, 0, "remove_credential" },

	ROUTE(ADD_TOKEN) = { call_add_token, ADMINS | CONFINED, MAY_NAME, "add_token" },
	ROUTE(TOKENS) = { call_tokens, ADMINS | CONFINED, MAY_NAME },
	ROUTE(REMOVE_TOKEN) = { call_remove_token, ALL | MONITORS | CONFINED, 0, "remove_token" },
	ROUTE(WHOAMI) = { call_whoami, ALL | LINKS | MONITORS | CONFINED | PASSES },
	ROUTE(REDEEM) = { call_redeem, ALL | MONITORS | CONFINED, 0, "redeem" },
	ROUTE(LINK) = { call_link, AGENTS | CONFINED, ON_SANDBOX, "link" },
	ROUTE(PASS) = { call_pass, AGENTS | CONFINED, ON_SANDBOX | LIVE | SHOWS, "pass" },

	ROUTE(HEALTH) = { call_health, 0, OPEN },
	ROUTE(METRICS) = { call_metrics, ALL | MONITORS },
	ROUTE(HOST) = { call_host, ADMINS },
	ROUTE(TENANTS) = { call_tenants, ALL },
	ROUTE(POLICY) = { call_policy, ALL },
	ROUTE(GATEWAY) = { call_gateway, ADMINS | CONFINED },
};

static int choose_for_user(struct call *call, const struct survey *survey, struct error *err)
{
	struct client *client = call->client;
	const char *name = call->request->tenant;

	call->admin = client->caller.uid == 0 && !*name;
	if (survey == client->survey && !client->by_token && streq(name, client->chosen))
		return 0;
	if (grants_choose(survey->policy, &client->caller, name, &client->grants, err) < 0)
		return -1;
	(void)stpcpy(client->chosen, name);
	return 0;
}

static int choose_for_token(struct call *call, struct survey *survey, struct error *err)
{
	const struct token *token = call->token;
	const Token *view = token->view;
	const char *name = call->request->tenant;
	const bool as_root = view->role == TOKEN__ROLE__ADMIN && tokens_is_roots(token);

	if (!standing_holds(token->standing, survey))
		return fail(
			err, ERR_UNAUTHENTICATED,
			"the token's tenant is gone, or its maker has left it; ask for a new one");
	if (!tokens_live(token))
		return tokens_refuse(err);
	call->admin = as_root && !*name;
	call->client->grants = token->standing->grants;
	if (!*name || streq(name, view->tenant))
		return 0;
	if (!as_root)
		return fail(err, ERR_DENIED,
			    "this token acts only for the tenant %s; name no other", view->tenant);
	return grants_choose(survey->policy, &(struct caller){ 0 }, name, &call->client->grants,
			     err);
}

/* Against the policy in force, so that a grant that is withdrawn ends on open connections too. */
int dispatch_choose_tenant(struct call *call, struct error *err)
{
	struct client *client = call->client;
	auto_survey struct survey *survey = survey_take(err);
	int result;

	if (!survey)
		return -1;
	result = call->token ? choose_for_token(call, survey, err)
			     : choose_for_user(call, survey, err);
	survey_drop(&client->survey);
	if (result < 0)
		return -1;
	client->by_token = call->token != NULL;
	client->survey = survey;
	survey = NULL;
	call->policy = client->survey->policy;
	call->grants = &client->grants;
	return 0;
}

int dispatch_check_right(struct call *call, struct error *err)
{
	if (dispatch_choose_tenant(call, err) < 0)
		return -1;
	return registry_shows(call, call->instance)
		       ? 0
		       : fail(err, ERR_NOT_FOUND, "the sandbox is no longer yours");
}

bool dispatch_text_ok(const char *text, size_t max_size)
{
	size_t length = 1;

	for (const char *rest = text; *rest && length > 0; rest += length)
		length = text_is_control(rest) ? 0 : text_char_length(rest);
	return length > 0 && strlen(text) <= max_size;
}

int dispatch_no_sandbox(const Call *request, struct error *err)
{
	return fail(err, ERR_NOT_FOUND, "there is no sandbox \"%.80s\"; `cubby ls` lists yours",
		    request->sandbox);
}

/* A caller that is not known leaves no record, so that anybody's flood cannot fill the disk. */
static int identify(struct call *call, struct received *received, struct error *err)
{
	const Call *request = call->request;
	struct client *client = call->client;
	const bool by_token = client->adopted || *request->token || request->signature;

	if ((by_token && tokens_enter(call, err) < 0) || dispatch_choose_tenant(call, err) < 0)
		return passes_outlived(request) ? dispatch_no_sandbox(request, err) : -1;
	return call->token ? client_bill(client, received, call->token->account, err) : 0;
}

static int check_role(const struct route *route, const struct call *call, struct error *err)
{
	static const char *const refusals[] = {
		[TOKEN__ROLE__AGENT] = "an agent's token may not do this; use an admin's",
		[TOKEN__ROLE__APPROVER] = "an approver's token only looks and decides; use another",
		[TOKEN__ROLE__ADMIN] = "nobody may do this",
		[TOKEN__ROLE__LINK] = "a link serves only what it was made for; use a token",
		[TOKEN__ROLE__MONITOR] = "a monitor's token only reads metrics; use another",
	};
	const Token__Role role = call->token ? call->token->view->role : TOKEN__ROLE__ADMIN;

	if (!(route->roles & 1U << role))
		return fail(err, ERR_DENIED, "%s", refusals[role]);
	if (call->token && call->token->view->pass && !(route->roles & PASSES))
		return fail(
			err, ERR_DENIED,
			"a pass serves only a sandbox's commands, files and ports; use the token "
			"that made it");
	if (*tokens_confinement(call) && !(route->roles & CONFINED))
		return fail(err, ERR_DENIED,
			    "this token is confined to the sandbox %s; use one that is not",
			    tokens_confinement(call));
	return 0;
}

/* Makes the request the link's own. */
static int aim_link(const Token *link, Call *request, struct error *err)
{
	request->describe = false;
	if (request->operation_case == CALL__OPERATION_EXPORT && link->export) {
		request->export = link->export;
		return 0;
	}
	if (request->operation_case == CALL__OPERATION_CONNECT && link->port &&
	    (request->connect->port == 0 || request->connect->port == link->port)) {
		request->connect->port = link->port;
		return 0;
	}
	if (request->operation_case == CALL__OPERATION_WHOAMI ||
	    (request->operation_case == CALL__OPERATION_CONNECT && link->pass))
		return 0;
	return fail(err, ERR_DENIED, "this link was made for something else; ask for another");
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

/* `request` is the call's. */
static int admit(const struct route *route, struct call *call, Call *request, struct error *err)
{
	const Token *token = call->token ? call->token->view : NULL;

	if (!dispatch_text_ok(request->agent, MAX_AGENT))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "an agent's key is up to %d bytes of text, with no control character",
			    MAX_AGENT);
	call->entry.operation = (char *)route->audited_as;
	call->entry.tenant = (char *)call->grants->tenant;
	call->entry.uid = call->client->caller.uid;
	call->entry.agent = request->agent;
	if (token) {
		call->entry.token = token->id;
		call->entry.sandbox = token->sandbox;
		request->sandbox = *request->sandbox ? request->sandbox : token->sandbox;
	}
	if (check_role(route, call, err) < 0)
		return -1;
	return token && token->role == TOKEN__ROLE__LINK ? aim_link(token, request, err) : 0;
}

static int check_user(const struct call *call, struct error *err)
{
	const char *user = call->request->user, *own = call->instance->view->environment->user;

	if (*user && !streq(user, own))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "this sandbox has no user \"%.64s\", only \"%s\"; name none", user,
			    own);
	return 0;
}

static int run(const struct route *route, struct call *call, struct error *err)
{
	const Call *request = call->request;

	if ((route->flags & ON_SANDBOX) || ((route->flags & MAY_NAME) && *request->sandbox)) {
		struct instance *instance = registry_find(call, request->sandbox);

		if (!instance)
			return dispatch_no_sandbox(request, err);
		instance_enter(instance, call, route->flags & USES);
		if (check_user(call, err) < 0 || jobs_resolve_pid(call, err) < 0)
			return -1;
	}
	if (tools_admit(call, err) < 0)
		return -1;
	if (call->client->cut_off)
		return tokens_refuse(err);
	if ((route->flags & (USES | LOCKED)) == USES && life_rouse(call, err) < 0)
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
	Call request = *received->call; /* A token may fill in parts of it. */
	struct call call = { client, &request, &received->fds, .entry = AUDIT_RECORD__INIT,
			     .answer = ANSWER__INIT };
	const int64_t began_ns = clock_ns(CLOCK_MONOTONIC);
	struct error err, later;
	Failure failure;
	int result = -1;

	call.entry.operation = NULL;
	if (!route->run)
		error_set(&err, ERR_INVALID_ARGUMENT,
			  "the call names no operation that this daemon knows");
	else if (route->flags & OPEN)
		result = route->run(&call, &err);
	else if (identify(&call, received, &err) == 0 && admit(route, &call, &request, &err) == 0)
		result = run(route, &call, &err);
	if (client->cut_off) {
		if (result == 0)
			audit_finish(&call, "ok");
		result = tokens_refuse(&err);
	}
	counters_add_call(&call, result < 0 ? &err : NULL, began_ns);
	if (result < 0) {
		if (!(route->flags & OPEN))
			log_failure(&call, &err);
		failure = failure_from_error(&err);
		call.answer = (Answer)ANSWER__INIT;
		call.answer.failure = &failure;
	} else if (((route->flags & SHOWS) || request.describe) && call.instance) {
		call.answer.sandbox = instance_view(call.instance);
	}
	audit_finish(&call, call.answer.failure ? call.answer.failure->code : "ok");
	(void)client_send(client, &call.answer, NULL, &later);
	instance_leave(&call);
	tokens_leave(&call);
	for (size_t i = 0; i < ARRAY_LEN(call.owned); i++)
		frame_message_free(&call.owned[i]);
}
