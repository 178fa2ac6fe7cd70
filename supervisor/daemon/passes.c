/* Each sandbox's passes, and the call that gives them. */
#include "supervisor/daemon/passes.h"

#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/identity.h"
#include "supervisor/daemon/store.h"

#include <search.h>
#include <stdio.h>

#define MAX_HOLDERS 256 /* Of one sandbox's passes. */
#define MAX_PAIRS 10000 /* That stem from one user, in one tenant. */

static const Token__Role roles[] = { TOKEN__ROLE__AGENT, TOKEN__ROLE__LINK };
#define KINDS ARRAY_LEN(roles)

static char *const exposure_names[] = {
	[EXPOSURE__EXPOSURE_UNLISTED] = "unlisted",
	[EXPOSURE__EXPOSURE_PRIVATE] = "private",
	[EXPOSURE__EXPOSURE_PUBLIC] = "public",
};

static void *by_sandbox; /* The oldest of each. */

static int compare_sandboxes(const void *left, const void *right)
{
	const struct token *a = left, *b = right;

	return strcmp(a->view->sandbox, b->view->sandbox);
}

/* If the key has been lost, so have the passes. */
int passes_enlist(struct token *token)
{
	struct token **place;
	char sha256[SHA256_TEXT];

	if (!token->view->pass)
		return 0;
	passkey_derive(token->view, token->secret);
	tokens_hash(token->secret, sha256);
	token->ended |= !streq(sha256, token->sha256);
	place = tsearch(token, &by_sandbox, compare_sandboxes);
	if (!place)
		return -1;
	while (*place && *place != token)
		place = &(*place)->sibling;
	*place = token;
	token->standing->passes++;
	return 0;
}

void passes_delist(struct token *token)
{
	struct token **place =
		token->view->pass ? tfind(token, &by_sandbox, compare_sandboxes) : NULL;

	if (!place)
		return;
	token->standing->passes--;
	if (*place == token && !token->sibling) {
		(void)tdelete(token, &by_sandbox, compare_sandboxes);
		return;
	}
	while (*place != token)
		place = &(*place)->sibling;
	*place = token->sibling;
}

struct token *passes_of(const char *sandbox)
{
	struct token key = { .view = &(Token){ .sandbox = (char *)sandbox } };
	struct token **found = tfind(&key, &by_sandbox, compare_sandboxes);

	return found ? *found : NULL;
}

bool passes_outlived(const Call *request)
{
	return passkey_verify(request->token, request->sandbox) &&
	       !registry_by_id(request->sandbox);
}

struct token *passes_public_link(const Call *request)
{
	const struct instance *instance = registry_by_id(request->sandbox);
	struct token *pass = passes_of(request->sandbox);

	if (request->operation_case != CALL__OPERATION_CONNECT || !instance ||
	    instance->view->exposure != EXPOSURE__EXPOSURE_PUBLIC ||
	    !instance->view->spec->public_ports)
		return NULL;
	while (pass && (pass->view->role != TOKEN__ROLE__LINK || !tokens_live(pass)))
		pass = pass->sibling;
	return pass;
}

static int find_own(const struct call *call, Token__Role role, struct token **ret,
		    struct error *err)
{
	const struct standing *standing = standing_of(tokens_user(call), call->entry.tenant);
	unsigned others = 0;

	for (*ret = passes_of(call->entry.sandbox); *ret; *ret = (*ret)->sibling) {
		const struct token *pass = *ret;

		if (pass->view->role != role || !tokens_live(pass))
			continue;
		if (pass->maker == call->token && pass->stored->uid == tokens_user(call))
			return 0;
		others++;
	}
	if (standing && standing->passes >= MAX_PAIRS * KINDS)
		return fail(err, ERR_LIMIT_REACHED,
			    "a user and its tokens may have %d pairs of passes; destroy some "
			    "sandboxes, or revoke some tokens",
			    MAX_PAIRS);
	if (others < MAX_HOLDERS)
		return 0;
	return fail(err, ERR_LIMIT_REACHED,
		    "%d tokens and users have passes for this sandbox; revoke some", MAX_HOLDERS);
}

/* Each has a new id, and so a new secret: one that has been revoked never comes back. */
static struct token *make(struct call *call, Token__Role role, struct error *err)
{
	char id[TOKEN_ID_LENGTH + 1], secret[TOKEN_SECRET_TEXT], maker[IDENTITY_TEXT],
		note[sizeof "pass of " + IDENTITY_TEXT];
	const struct identity identity = identity_of(call);
	Token view = TOKEN__INIT;

	(void)snprintf(note, sizeof note, "pass of %s", identity_show(&identity, maker));
	view.role = role;
	view.pass = true;
	view.note = note;
	if (tokens_describe(call, &view, id, 0, err) < 0)
		return NULL;
	passkey_derive(&view, secret);
	return tokens_enlist(call, &view, secret, err);
}

static void record(const struct call *call, const struct token *pass)
{
	AuditRecord entry = call->entry;

	entry.outcome = "ok";
	entry.subject = pass->view->id;
	entry.role = tokens_role_names[pass->view->role];
	audit_insert(&entry);
}

static int store(struct call *call, struct token *passes[KINDS], const bool fresh[KINDS],
		 struct error *err)
{
	Sandbox *view = call->instance->view;
	const Exposure before = view->exposure;

	store_begin();
	view->exposure = before ?: call->request->pass->exposure;
	if (view->exposure != before) {
		call->entry.reason = exposure_names[view->exposure];
		instance_store(call->instance);
	}
	for (size_t i = 0; i < KINDS; i++) {
		if (fresh[i])
			tokens_store(passes[i]);
		if (fresh[i] || i == 0)
			record(call, passes[i]);
	}
	if (store_commit(err) == 0)
		return 0;
	view->exposure = before;
	return -1;
}

static int show(struct call *call, struct token *passes[KINDS], struct error *err)
{
	Token views[KINDS], *list[KINDS];
	Answer answer = ANSWER__INIT, *copy;

	for (size_t i = 0; i < KINDS; i++) {
		views[i] = *passes[i]->view;
		views[i].secret = passes[i]->secret;
		list[i] = &views[i];
	}
	answer.tokens = list;
	answer.n_tokens = KINDS;
	copy = call_own(call, message_copy(&answer.base));
	if (!copy)
		return no_memory(err);
	call->answer = *copy;
	return 0;
}

/* Nothing here waits, so no call sees a pass that is not stored. */
static int give(struct call *call, struct error *err)
{
	struct token *passes[KINDS] = { 0 };
	bool fresh[KINDS] = { 0 };
	size_t held = 0;

	for (; held < KINDS && find_own(call, roles[held], &passes[held], err) == 0; held++) {
		fresh[held] = !passes[held];
		if (fresh[held] && !(passes[held] = make(call, roles[held], err)))
			break;
	}
	if (held == KINDS && show(call, passes, err) == 0 && store(call, passes, fresh, err) == 0) {
		call->entry.operation = NULL;
		return 0;
	}
	while (held-- > 0)
		if (fresh[held])
			tokens_delist(passes[held]);
	return -1;
}

int call_pass(struct call *call, struct error *err)
{
	if ((unsigned)call->request->pass->exposure > EXPOSURE__EXPOSURE_PUBLIC)
		return fail(err, ERR_INVALID_ARGUMENT,
			    "an exposure is unlisted, private or public");
	return tokens_check_maker(call, err) < 0 ? -1 : give(call, err);
}
