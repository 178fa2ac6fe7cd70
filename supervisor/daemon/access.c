/* The calls that make, show and revoke tokens and links. */
#include "common/hex.h"
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/store.h"
#include "supervisor/daemon/tokens.h"

#include <sys/param.h>

#define MAX_PER_TENANT 10000 /* Of tokens, and as many links. */
#define MAX_PER_SANDBOX 256  /* So that a confined token cannot use up its tenant's. */
#define BATCH 64
#define MAX_NOTE 256
#define MAX_EXPORT (4 * KIB)

#define MINUTE_MS UINT64_C(60000)
#define TICKET_MS (10 * MINUTE_MS)
#define DAY_MS (MINUTE_MS * 60 * 24)
#define MAX_LIFETIME_MS (DAY_MS * 36500)

char *const tokens_role_names[] = {
	[TOKEN__ROLE__AGENT] = "agent",	    [TOKEN__ROLE__APPROVER] = "approver",
	[TOKEN__ROLE__ADMIN] = "admin",	    [TOKEN__ROLE__LINK] = "link",
	[TOKEN__ROLE__MONITOR] = "monitor",
};

static int check_room(const Token *wanted, struct error *err)
{
	const bool is_link = wanted->role == TOKEN__ROLE__LINK;
	size_t of_tenant = 0, of_sandbox = 0;
	const struct token *token;

	TAILQ_FOREACH(token, &tokens_all, link) {
		if ((token->view->role == TOKEN__ROLE__LINK) != is_link || token->view->pass ||
		    !streq(token->view->tenant, wanted->tenant))
			continue;
		of_tenant++;
		of_sandbox += *wanted->sandbox && streq(token->view->sandbox, wanted->sandbox);
	}
	if (of_tenant < MAX_PER_TENANT && of_sandbox < MAX_PER_SANDBOX)
		return 0;
	return fail(err, ERR_LIMIT_REACHED,
		    "a tenant may have %d %s, and a sandbox %d; revoke some, or let them expire",
		    MAX_PER_TENANT, is_link ? "links" : "tokens", MAX_PER_SANDBOX);
}

/* A process may have groups that its user has lost, or never had. Its token would not work. */
int tokens_check_maker(const struct call *call, struct error *err)
{
	const char *tenant = call->entry.tenant;
	struct standing *standing = standing_of(tokens_user(call), tenant);

	if (!standing)
		return no_memory(err);
	if (standing_holds(standing, call->client->survey))
		return call->token && !tokens_live(call->token) ? tokens_refuse(err) : 0;
	return fail(
		err, ERR_DENIED,
		"the policy and the host's list of groups do not let you act for the tenant %s, "
		"so a token would not work; ask the admin for one",
		tenant);
}

/* It never outlasts its maker. */
int tokens_describe(const struct call *call, Token *view, char id[TOKEN_ID_LENGTH + 1],
		    uint64_t lifetime_ms, struct error *err)
{
	const struct token *maker = tokens_maker(call, view);
	const int64_t latest_ns = maker ? maker->view->expires_ns : 0;

	if (hex_draw(id, TOKEN_ID_LENGTH) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot draw an id: %m; try again");
	view->id = id;
	view->tenant = call->entry.tenant;
	view->sandbox = call->entry.sandbox;
	view->created_ns = clock_ns(CLOCK_REALTIME);
	view->expires_ns = lifetime_ms ? view->created_ns + (int64_t)lifetime_ms * NS_PER_MS : 0;
	if (latest_ns && (!view->expires_ns || view->expires_ns > latest_ns))
		view->expires_ns = latest_ns;
	return 0;
}

int tokens_draw_secret(char ret[TOKEN_SECRET_TEXT], struct error *err)
{
	if (hex_draw(stpcpy(ret, TOKEN_PREFIX), TOKEN_DIGITS) < 0)
		return fail(err, ERR_UNAVAILABLE, "cannot draw a secret: %m; try again");
	return 0;
}

static int store(struct call *call, struct token *token, struct error *err)
{
	call->entry.outcome = "ok";
	store_begin();
	tokens_store(token);
	audit_insert(&call->entry);
	if (store_commit(err) < 0) {
		tokens_delist(token);
		return -1;
	}
	call->entry.operation = NULL;
	return store_flush(err);
}

static int make(struct call *call, const Token *wanted, uint64_t lifetime_ms, struct error *err)
{
	char id[TOKEN_ID_LENGTH + 1], secret[TOKEN_SECRET_TEXT];
	Token view = *wanted, *shown;
	struct token *token;

	if (tokens_check_maker(call, err) < 0 ||
	    tokens_describe(call, &view, id, lifetime_ms, err) < 0 || check_room(&view, err) < 0 ||
	    tokens_draw_secret(secret, err) < 0)
		return -1;
	view.secret = secret;
	shown = call->answer.token = call_own(call, message_copy(&view.base));
	if (!shown)
		return no_memory(err);
	view.secret = "";
	call->entry.subject = shown->id;
	token = tokens_enlist(call, &view, secret, err);
	return token ? store(call, token, err) : -1;
}

int call_add_token(struct call *call, struct error *err)
{
	const TokenCall *wanted = call->request->add_token;
	Token view = TOKEN__INIT;

	if ((unsigned)wanted->role > TOKEN__ROLE__MONITOR || wanted->role == TOKEN__ROLE__LINK)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a token's role is agent, approver, admin or monitor");
	call->entry.role = tokens_role_names[wanted->role];
	if (wanted->role == TOKEN__ROLE__MONITOR && call->instance)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a monitor's token cannot be confined to a sandbox; leave that out");
	if (wanted->lifetime_ms > MAX_LIFETIME_MS)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a lifetime is at most 100 years; give none for a token with no end");
	if (!dispatch_text_ok(wanted->note, MAX_NOTE))
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a note is up to %d bytes of text, with no control character",
			    MAX_NOTE);
	view.role = wanted->role;
	view.note = wanted->note;
	if (wanted->ticket) {
		view.redeem_by_ns = clock_ns(CLOCK_REALTIME) + (int64_t)TICKET_MS * NS_PER_MS;
		view.sign_in = !call->token;
		call->entry.reason = "ticket";
	}
	return make(call, &view, wanted->lifetime_ms, err);
}

static int aim_at_export(struct call *call, Token *view, struct error *err)
{
	ExportCall *export = call->request->link->export;

	if ((unsigned)export->format > FILES_FORMAT__FILES_FORMAT_ZIP ||
	    export_call__get_packed_size(export) > MAX_EXPORT)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "there is no such format, or the path and excludes take over 4 KiB");
	call->entry.path = *export->path ? export->path : ".";
	view->export = export;
	return call->instance->view->state == LOST ? instance_require_live(call->instance, err) : 0;
}

static int aim_at_port(struct call *call, Token *view, struct error *err)
{
	const uint32_t port = call->request->link->port;

	view->port = port ? port : instance_view(call->instance)->app_port;
	if (view->port == 0)
		return fail(err, ERR_INVALID_ARGUMENT, "this sandbox has no app; name a port");
	if (view->port > UINT16_MAX)
		return fail(err, ERR_INVALID_ARGUMENT, "a port is from 1 to 65535");
	call->entry.port = view->port;
	return instance_require_live(call->instance, err);
}

int call_link(struct call *call, struct error *err)
{
	const LinkCall *wanted = call->request->link;
	const bool to_port = wanted->target_case == LINK_CALL__TARGET_PORT;
	const uint64_t usual_ms = (to_port ? 60 : 15) * MINUTE_MS;
	Token view = TOKEN__INIT;

	if (wanted->target_case == LINK_CALL__TARGET__NOT_SET)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "a link is for an export or a port; name one");
	if (wanted->lifetime_ms > DAY_MS)
		return fail(err, ERR_INVALID_ARGUMENT, "a link lasts at most a day");
	view.role = TOKEN__ROLE__LINK;
	if ((to_port ? aim_at_port(call, &view, err) : aim_at_export(call, &view, err)) < 0)
		return -1;
	return make(call, &view, wanted->lifetime_ms ? wanted->lifetime_ms : usual_ms, err);
}

static bool shows(const struct call *call, const struct token *token)
{
	const char *only = tokens_confinement(call);

	return (call->admin || streq(token->view->tenant, call->grants->tenant)) &&
	       (!*only || streq(token->view->sandbox, only));
}

/* Counts those that the call asks for, and with a list, gives it a reference to each. */
static size_t gather(const struct call *call, struct token **list)
{
	struct token *token;
	size_t count = 0;

	TAILQ_FOREACH(token, &tokens_all, link) {
		if (!shows(call, token) || token->ended ||
		    (call->instance && !streq(token->view->sandbox, call->instance->view->id)))
			continue;
		if (list) {
			list[count] = token;
			token->references++;
		}
		count++;
	}
	return count;
}

static int send_batch(struct call *call, struct token **list, size_t count, struct error *err)
{
	Answer answer = ANSWER__INIT;
	Token *views[BATCH];

	answer.tokens = views;
	for (size_t i = 0; i < count; i++)
		if (tokens_live(list[i]))
			views[answer.n_tokens++] = list[i]->view;
	return call_send(call, &answer, NULL, err);
}

int call_tokens(struct call *call, struct error *err)
{
	auto_free struct token **list = calloc(gather(call, NULL) + 1, sizeof(struct token *));
	const size_t count = list ? gather(call, list) : 0;
	int result = list ? 0 : no_memory(err);

	for (size_t i = 0; i < count && result == 0; i += BATCH)
		result = send_batch(call, list + i, MIN(count - i, BATCH), err);
	for (size_t i = 0; i < count; i++)
		tokens_drop(list[i]);
	return result;
}

int call_remove_token(struct call *call, struct error *err)
{
	struct token *token;
	Token *view;

	if (call->token && call->token->view->role != TOKEN__ROLE__ADMIN &&
	    !streq(call->token->view->id, call->request->remove_token))
		return fail(err, ERR_DENIED, "this token may revoke only itself; use an admin's");
	TAILQ_FOREACH(token, &tokens_all, link)
		if (streq(token->view->id, call->request->remove_token) && shows(call, token))
			break;
	/* What was given is not shown, since it may be a secret. */
	if (!token)
		return fail(err, ERR_NOT_FOUND,
			    "no token has that id; `cubby token ls` lists yours");
	token->ended = true;
	view = call_own(call, message_copy(&token->view->base));
	if (view) {
		call->entry.tenant = view->tenant;
		call->entry.sandbox = view->sandbox;
		call->entry.subject = view->id;
		call->entry.role = tokens_role_names[view->role];
	}
	if (tokens_sweep(err) < 0)
		return -1;
	audit_finish(call, "ok");
	return store_flush(err);
}

int call_whoami(struct call *call, struct error *err)
{
	const struct instance *instance = registry_by_id(tokens_confinement(call));
	Token view = TOKEN__INIT;

	view.tenant = (char *)call->grants->tenant;
	view.role = TOKEN__ROLE__ADMIN;
	if (call->token)
		view = *call->token->view;
	if (instance)
		view.exposure = instance->view->exposure;
	call->answer.token = call_own(call, message_copy(&view.base));
	return call->answer.token ? 0 : no_memory(err);
}
