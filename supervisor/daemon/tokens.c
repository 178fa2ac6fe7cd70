#include "supervisor/daemon/tokens.h"

#include "supervisor/daemon/instance.h"
#include "supervisor/daemon/passes.h"
#include "supervisor/daemon/store.h"

#include <search.h>

#define SWEEP_MS 1000

struct tokens tokens_all = TAILQ_HEAD_INITIALIZER(tokens_all);
struct token *tokens_bookmark;

static void *by_hash;
static LIST_HEAD(, call) bearers; /* The calls under way that have a token. */

/* A secret is random, so its hash needs no salt, and the time that a search takes tells nothing. */
void tokens_hash(const char *secret, char ret[SHA256_TEXT])
{
	message_hash(secret, strnlen(secret, TOKEN_SECRET_TEXT), ret);
}

static int compare_hashes(const void *left, const void *right)
{
	return strcmp(left, right);
}

static struct token *find(const char *sha256)
{
	struct token **found = tfind(sha256, &by_hash, compare_hashes);

	return found ? *found : NULL;
}

void tokens_drop(struct token *token)
{
	while (token && --token->references == 0) {
		struct token *maker = token->maker;

		frame_message_free(&token->stored);
		free(token);
		token = maker;
	}
}

/* Takes `stored`. */
static struct token *enlist(StoredToken *stored)
{
	struct token *token = stored ? calloc(1, sizeof *token) : NULL;

	if (!token) {
		frame_message_free(&stored);
		return NULL;
	}
	(void)strncat(token->sha256, stored->sha256, SHA256_TEXT - 1);
	token->stored = stored;
	token->view = stored->view;
	token->references = 1;
	token->maker = find(stored->maker_sha256);
	if (token->maker)
		token->maker->references++;
	token->ended = *stored->maker_sha256 && !token->maker;
	token->standing = standing_of(stored->uid, token->view->tenant);
	token->account = client_tenant_account(token->view->tenant);
	if (!token->standing || !token->account || !tsearch(token, &by_hash, compare_hashes)) {
		tokens_drop(token);
		return NULL;
	}
	TAILQ_INSERT_TAIL(&tokens_all, token, link);
	if (passes_enlist(token) == 0)
		return token;
	tokens_delist(token);
	return NULL;
}

void tokens_delist(struct token *token)
{
	if (tokens_bookmark == token)
		tokens_bookmark = TAILQ_PREV(token, tokens, link);
	passes_delist(token);
	(void)tdelete(token, &by_hash, compare_hashes);
	TAILQ_REMOVE(&tokens_all, token, link);
	tokens_drop(token);
}

int tokens_rehash(struct token *token, const char sha256[SHA256_TEXT])
{
	(void)tdelete(token, &by_hash, compare_hashes);
	memcpy(token->sha256, sha256, SHA256_TEXT);
	memcpy(token->stored->sha256, sha256, SHA256_TEXT);
	token->ended |= !tsearch(token, &by_hash, compare_hashes);
	return token->ended ? -1 : 0;
}

static bool is_ahead(int64_t end_ns)
{
	return !end_ns || clock_ns(CLOCK_REALTIME) < end_ns;
}

bool tokens_live(const struct token *token)
{
	const Token *view = token->view;

	return !token->ended && is_ahead(view->expires_ns) && is_ahead(view->redeem_by_ns) &&
	       (!*view->sandbox || registry_by_id(view->sandbox));
}

static struct token *recognise(struct call *call, struct error *err)
{
	const Call *request = call->request;
	char sha256[SHA256_TEXT];
	struct token *token;

	if (request->operation_case == CALL__OPERATION_REDEEM) {
		tickets_hash(request->token, sha256);
		if ((token = find(sha256)) && tokens_live(token))
			return token;
		return (void)tickets_refuse(err), NULL;
	}
	if (*request->token) {
		tokens_hash(request->token, sha256);
		if (!(token = find(sha256)))
			(void)tokens_refuse(err);
		return token;
	}
	if (request->signature)
		return signatures_find(call, err);
	error_set(err, ERR_UNAUTHENTICATED, "this needs a token; `cubby token create` makes one");
	return passes_public_link(request);
}

int tokens_enter(struct call *call, struct error *err)
{
	call->token = recognise(call, err);
	if (!call->token)
		return -1;
	call->token->references++;
	call->token->standing->calls++;
	LIST_INSERT_HEAD(&bearers, call, bearer);
	return 0;
}

void tokens_leave(struct call *call)
{
	if (!call->token)
		return;
	LIST_REMOVE(call, bearer);
	call->token->standing->calls--;
	tokens_drop(call->token);
	call->token = NULL;
}

struct token *tokens_enlist(struct call *call, const Token *view, const char *secret,
			    struct error *err)
{
	const struct token *maker = tokens_maker(call, view);
	StoredToken stored = STORED_TOKEN__INIT;
	char sha256[SHA256_TEXT];
	struct token *token;

	(view->redeem_by_ns ? tickets_hash : tokens_hash)(secret, sha256);
	stored.view = (Token *)view;
	stored.sha256 = sha256;
	stored.uid = tokens_user(call);
	stored.maker_sha256 = maker ? (char *)maker->sha256 : "";
	stored.sign_in_id = call->token && !maker ? call->token->view->id : "";
	token = enlist(message_copy(&stored.base));
	if (!token)
		(void)no_memory(err);
	return token;
}

void tokens_store(const struct token *token)
{
	store_change("INSERT INTO tokens VALUES (?, ?)",
		     SQL_VALUES(SQL_TEXT(token->view->id), SQL_MESSAGE(token->stored)));
}

static int erase_ended(struct error *err)
{
	struct token *token, *next;

	store_begin();
	TAILQ_FOREACH(token, &tokens_all, link)
		if (token->ended)
			store_change("DELETE FROM tokens WHERE id = ?",
				     SQL_VALUES(SQL_TEXT(token->view->id)));
	if (store_commit(err) < 0)
		return -1;
	for (token = TAILQ_FIRST(&tokens_all); token; token = next) {
		next = TAILQ_NEXT(token, link);
		if (token->ended)
			tokens_delist(token);
	}
	return 0;
}

int tokens_sweep(struct error *err)
{
	struct token *token;
	struct call *call;
	bool any = false;

	TAILQ_FOREACH(token, &tokens_all, link) {
		token->ended = !tokens_live(token) || (token->maker && token->maker->ended);
		any |= token->ended;
	}
	/* A token may revoke itself, and is then owed the answer. */
	LIST_FOREACH(call, &bearers, bearer)
		if ((call->token->ended || (call->grants && call->token->standing->lapsed)) &&
		    call->request->operation_case != CALL__OPERATION_REMOVE_TOKEN)
			client_cut_off(call->client);
	return any ? erase_ended(err) : 0;
}

static void keep_sweeping(void *unused)
{
	struct error ignored;

	for ((void)unused;; fiber_sleep(SWEEP_MS))
		(void)!tokens_sweep(&ignored);
}

int tokens_start(struct error *err)
{
	auto_rows sqlite3_stmt *rows =
		store_query("SELECT stored FROM tokens ORDER BY rowid", NULL);

	if (passkey_load(err) < 0)
		return -1;
	while (store_next(rows)) {
		StoredToken *stored = store_message(rows, 0, &stored_token__descriptor);

		if (!stored || !stored->view) {
			frame_message_free(&stored);
			return fail(err, ERR_UNAVAILABLE, "the daemon's database is damaged");
		}
		if (!enlist(stored))
			return no_memory(err);
	}
	if (!rows || sqlite3_reset(rows) != SQLITE_OK)
		return fail(err, ERR_UNAVAILABLE, "cannot read the daemon's database");
	return standing_start() < 0 || fiber_start(keep_sweeping, NULL) < 0 ? no_memory(err) : 0;
}
