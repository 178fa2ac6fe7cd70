/* Create and fork. Neither leaves anything behind that its client has not been told of. */
#include "policy/rules.h"
#include "supervisor/gateway/e2b/network.h"
#include "supervisor/gateway/e2b/sandboxes.h"

#include <sys/socket.h>

#define MAX_FORKS 20
#define ID_TEXT 40

static const struct pollfd never = { -1 };

/*
 * As api_ask(), but if the client goes, cubbyd is only told so. It then gives up, or else says
 * what it has made.
 */
static int ask_to_make(struct api_request *api, struct error *err)
{
	int result = api_start(api, NULL, err);
	bool gone = false;

	api->dialogue.cancel = never;
	while (result == 0 && !dialogue_ended(&api->dialogue)) {
		if (!gone && (gone = api_await(api, never, err) < 0))
			(void)shutdown(api->dialogue.socket, SHUT_WR);
		result = api_next(api, err);
	}
	if (gone)
		close_owned(&api->dialogue.socket);
	return result;
}

static bool client_has_gone(const struct api_request *api)
{
	struct pollfd cancel = api->backend.cancel;

	return poll(&cancel, 1, 0) > 0;
}

/* Whether or not the client is there. It reads one answer, and so waits for no approver. */
static void undo(struct api_request *api, Call call)
{
	struct backend backend = api->backend;
	struct error ignored;

	backend.cancel = never;
	if (backend_start(&backend, &api->dialogue, &call, NULL, &ignored) == 0)
		(void)!dialogue_next(&api->dialogue, &ignored);
}

static void destroy(struct api_request *api, char *id)
{
	DestroyCall wanted = DESTROY_CALL__INIT;

	undo(api, API_CALL(id, DESTROY, destroy, &wanted));
}

static int create(struct api_request *api, CreateCall wanted, char id[ID_TEXT], struct error *err)
{
	wanted.start = true;
	api->call = API_CALL("", CREATE, create, &wanted);
	if (ask_to_make(api, err) < 0)
		return -1;
	if (!api->dialogue.answer->sandbox)
		return dialogue_malformed(err);
	(void)snprintf(id, ID_TEXT, "%s", api->dialogue.answer->sandbox->id);
	return 0;
}

/* Create */

static int refuse_options(const E2bCreate *body, struct error *err)
{
	if (body->mcp)
		return e2b_refuse(err, "mcp", "start your MCP servers as commands");
	if (body->iam && !streq(body->iam->json, "{}"))
		return e2b_refuse(err, "iam", "give the sandbox its credentials as variables");
	if (body->n_volumemounts > 0)
		return e2b_refuse(err, "volumeMounts", "a template can mount a folder or a bucket");
	return 0;
}

static int read_life(const E2bCreate *body, ExtendCall *ret, struct error *err)
{
	const bool resumes = body->autoresume && body->autoresume->enabled;
	const bool halts = body->keeping_case && !body->autopausememory;

	if (resumes && (!body->autopause || halts))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "`autoResume` needs `autoPause`, and a pause that keeps the memory");
	ret->from_now_ms = body->timeout * MS_PER_S;
	ret->ending = !body->autopause ? ENDING__ENDING_EXPIRE
		      : resumes	       ? ENDING__ENDING_DOZE
		      : halts	       ? ENDING__ENDING_HALT
				       : ENDING__ENDING_PAUSE;
	return e2b_check_timeout(body->timed_case, body->timeout, err);
}

static bool lacks_template(const struct error *err)
{
	return (err->code == ERR_NOT_FOUND || err->code == ERR_DENIED) &&
	       strstr(err->message, "has no template");
}

/* A key that made a sandbox from a snapshot of that name does not fit a call for a template. */
static bool may_be_snapshot(const struct error *err)
{
	return lacks_template(err) ||
	       (err->code == ERR_INVALID_ARGUMENT && strstr(err->message, "idempotency key made"));
}

static int advise(struct error *err)
{
	if (!lacks_template(err))
		return -1;
	return fail(
		err, err->code,
		"%.350s; nor is that a snapshot. Name one of those, or have the admin add it to "
		"the policy, as docs/e2b.md describes",
		err->message);
}

/* `name` is a template's, or else a snapshot's. */
static int create_from(struct api_request *api, CreateCall wanted, char *name, char id[ID_TEXT],
		       struct error *err)
{
	const bool may_be_template = rule_name_ok(name);
	struct error second;

	wanted.template_ = name;
	if (may_be_template && create(api, wanted, id, err) == 0)
		return 0;
	if (may_be_template && !may_be_snapshot(err))
		return -1;
	wanted.template_ = "";
	wanted.snapshot = name;
	if (create(api, wanted, id, &second) == 0)
		return 0;
	if (second.code != ERR_NOT_FOUND || lacks_template(&second))
		return *err = second, -1;
	if (may_be_template)
		return advise(err);
	return fail(err, ERR_NOT_FOUND,
		    "\"%.200s\" is no snapshot of yours, and a template's name has no tag or team",
		    name);
}

/* Only the first try settles who may reach its ports, and cubbyd's key does not cover that. */
static int check_traffic(const Sandbox *sandbox, enum e2b_traffic traffic, struct error *err)
{
	if (sandbox->exposure &&
	    (sandbox->exposure == EXPOSURE__EXPOSURE_PRIVATE) != (traffic == E2B_TRAFFIC_PRIVATE))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "that idempotency key made the sandbox %s from another request; repeat "
			    "that exactly, or use a new key",
			    sandbox->id);
	return 0;
}

static int create_and_reply(struct e2b_request *request, CreateCall wanted, struct error *err)
{
	const int64_t began_ns = clock_ns(CLOCK_REALTIME);
	const E2bCreate *body = request->body;
	const enum e2b_traffic traffic = e2b_network_traffic(body->network);
	struct api_request *api = &request->api;
	char id[ID_TEXT];
	bool new;

	if (create_from(api, wanted, *body->templateid ? body->templateid : "base", id, err) < 0 ||
	    check_traffic(api->dialogue.answer->sandbox, traffic, err) < 0)
		return -1;
	new = api->dialogue.answer->sandbox->created_ns >= began_ns;
	if (e2b_print_session(request, id, traffic, err) == 0 && e2b_send(request, 201, err) == 0)
		return 0;
	/* With a key, an earlier try or the next may have the same sandbox. */
	if (!*wanted.idempotency_key || (new && err->code != ERR_UNAVAILABLE))
		destroy(api, id);
	return -1;
}

int e2b_serve_create(struct e2b_request *request, struct error *err)
{
	const char *key = exchange_header(request->api.exchange, "Idempotency-Key");
	const E2bCreate *body = request->body;
	auto_free char **variables = api_variables(body->envvars, body->n_envvars, "env", err);
	auto_message NetworkRules *rules = NULL;
	CreateCall wanted = CREATE_CALL__INIT;
	ExtendCall life = EXTEND_CALL__INIT;

	if (!variables || refuse_options(body, err) < 0 || read_life(body, &life, err) < 0 ||
	    e2b_network_rules(body->network, !body->internet_case || body->allow_internet_access,
			      &rules, err) < 0)
		return -1;
	wanted.variables = variables;
	wanted.n_variables = body->n_envvars;
	wanted.labels = (void *)body->metadata;
	wanted.n_labels = body->n_metadata;
	wanted.life = &life;
	wanted.network = rules;
	wanted.idempotency_key = (char *)(key ?: "");
	return create_and_reply(request, wanted, err);
}

/* Fork */

/* Writes its entry of the reply. `id` is left empty if it fails. */
static void fork_one(struct e2b_request *request, CreateCall wanted, char id[ID_TEXT])
{
	struct api_request *api = &request->api;
	const long start = ftell(api->out);
	struct error err;

	(void)fputs("{\"sandbox\": ", api->out);
	if (create(api, wanted, id, &err) < 0 ||
	    e2b_print_session(request, id, E2B_TRAFFIC_UNSAID, &err) < 0) {
		if (*id)
			destroy(api, id);
		*id = '\0';
		(void)fseek(api->out, start, SEEK_SET);
		(void)fputs("{\"error\": ", api->out);
		api_reword(&err);
		e2b_print_failure(api->out, exchange_status_of(err.code), &err);
	}
	(void)fputc('}', api->out);
}

static int fork_all(struct e2b_request *request, CreateCall wanted, size_t count, struct error *err)
{
	StoredName snapshot = STORED_NAME__INIT;
	struct api_request *api = &request->api;
	char ids[MAX_FORKS][ID_TEXT] = { "" };

	for (size_t i = 0; i < count && !client_has_gone(api); i++) {
		(void)fputc(i ? ',' : '[', api->out);
		fork_one(request, wanted, ids[i]);
	}
	(void)fputc(']', api->out);
	snapshot.id = wanted.snapshot;
	undo(api, API_CALL("", REMOVE_STORED, remove_stored, &snapshot));
	if (client_has_gone(api))
		error_set(err, ERR_UNAVAILABLE, "interrupted");
	else if (e2b_send(request, 201, err) == 0)
		return 0;
	for (size_t i = 0; i < count; i++)
		if (*ids[i])
			destroy(api, ids[i]);
	return -1;
}

static int take_snapshot(struct e2b_request *request, char id[ID_TEXT], struct error *err)
{
	SnapshotCall wanted = SNAPSHOT_CALL__INIT;
	const Answer *answer;

	E2B_CALL(request, SNAPSHOT, snapshot, &wanted);
	if (ask_to_make(&request->api, err) < 0)
		return -1;
	answer = request->api.dialogue.answer;
	if (answer->n_storage != 1)
		return dialogue_malformed(err);
	(void)snprintf(id, ID_TEXT, "%s", answer->storage[0]->id);
	return 0;
}

int e2b_serve_fork(struct e2b_request *request, struct error *err)
{
	const E2bFork *body = request->body;
	const size_t count = body->counted_case ? body->count : 1;
	char snapshot[ID_TEXT], tenant[NAME_MAX_LENGTH + 1];
	CreateCall wanted = CREATE_CALL__INIT;
	ExtendCall life = EXTEND_CALL__INIT;
	const Sandbox *source;
	int result;

	if (count < 1 || count > MAX_FORKS)
		return fail(err, ERR_INVALID_ARGUMENT, "`count` is from 1 to %d", MAX_FORKS);
	if (e2b_check_timeout(body->timed_case, body->timeout, err) < 0 ||
	    !(source = e2b_inspect(request, err)))
		return -1;
	life.from_now_ms = body->timeout * MS_PER_S;
	life.ending = source->ending;
	wanted.life = &life;
	wanted.like = request->id;
	wanted.snapshot = snapshot;
	/* Root's forks of a tenant's sandbox are that tenant's, like the snapshot. */
	(void)snprintf(tenant, sizeof tenant, "%s", source->tenant);
	request->api.backend.tenant = tenant;
	result = take_snapshot(request, snapshot, err) < 0 ? -1
							   : fork_all(request, wanted, count, err);
	request->api.backend.tenant = request->api.exchange->backend.tenant;
	return result;
}
