/* Tokens and links. All are in memory, by the hash of their secrets, and in the database. */
#pragma once

#include "proto/state.pb-c.h"
#include "supervisor/daemon/client.h"
#include "supervisor/daemon/standing.h"
#include "supervisor/secret.h"

#define TOKEN_ID_LENGTH 16

struct token {
	char sha256[SHA256_TEXT]; /* First, since it is the key. */
	StoredToken *stored;
	Token *view;	     /* Part of that. It has no secret. */
	struct token *maker; /* NULL if a user made it. */
	struct standing *standing;
	struct account *account;
	unsigned references;
	bool ended; /* It stays in the list until the database has forgotten it. */
	TAILQ_ENTRY(token) link;

	char secret[TOKEN_SECRET_TEXT]; /* Only of a pass, as is the next. */
	struct token *sibling;
};

/* Oldest first, so each is after its maker. */
extern TAILQ_HEAD(tokens, token) tokens_all;

/* A place in that list for one who waits meanwhile. If its token goes, it moves to an older one. */
extern struct token *tokens_bookmark;

/* After the sandboxes have been loaded. */
int tokens_start(struct error *err) must_check;

/* Sets call->token from what the request shows. From now on the call ends if the token does. */
int tokens_enter(struct call *call, struct error *err) must_check;
void tokens_leave(struct call *call);

void tokens_hash(const char *secret, char ret[SHA256_TEXT]);

/* Gives up one of its references. */
void tokens_drop(struct token *token);

/* Whether it has not been revoked, has not expired, and has not outlived its sandbox. */
bool tokens_live(const struct token *token);

/* Root made it for itself, and has not confined it. */
static inline bool tokens_is_roots(const struct token *token)
{
	return token->stored->uid == 0 && streq(token->view->tenant, "root") &&
	       !*token->view->sandbox;
}

/* The one sandbox that the call may see, or "" if it is not confined. */
static inline const char *tokens_confinement(const struct call *call)
{
	return call->token ? call->token->view->sandbox : "";
}

/* The user at the start of the call's chain of tokens. */
static inline uid_t tokens_user(const struct call *call)
{
	return call->token ? call->token->stored->uid : call->client->caller.uid;
}

/* The token that a new one ends with, if any. */
static inline const struct token *tokens_maker(const struct call *call, const Token *view)
{
	const bool users_own = call->token && call->token->view->sign_in &&
			       view->role != TOKEN__ROLE__LINK && !view->pass;

	return users_own ? NULL : call->token;
}

/* A new one that the call made. Store it in a transaction, and delist it if that fails. */
struct token *tokens_enlist(struct call *call, const Token *view, const char *secret,
			    struct error *err) must_check;
void tokens_store(const struct token *token);
void tokens_delist(struct token *token);

/* From now on it is known by this hash. Only for one that has made no others. */
int tokens_rehash(struct token *token, const char sha256[SHA256_TEXT]) must_check;

/* Ends those that are not live, with their calls and what they made, and erases them. */
int tokens_sweep(struct error *err) must_check;

static inline int tokens_refuse(struct error *err)
{
	return fail(err, ERR_UNAUTHENTICATED,
		    "the token is unknown, revoked or expired; ask for a new one");
}

/* access.c */

extern char *const tokens_role_names[];

/* Whether a token that the call made would work. It may wait. */
int tokens_check_maker(const struct call *call, struct error *err) must_check;

int tokens_draw_secret(char ret[TOKEN_SECRET_TEXT], struct error *err) must_check;

/* Fills in a new one's id and times, and the call's tenant and sandbox. */
int tokens_describe(const struct call *call, Token *view, char id[TOKEN_ID_LENGTH + 1],
		    uint64_t lifetime_ms, struct error *err) must_check;

/* tickets.c */

void tickets_hash(const char *secret, char ret[SHA256_TEXT]);
int tickets_refuse(struct error *err);
