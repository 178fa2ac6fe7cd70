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
};

/* Oldest first, so each is after its maker. */
extern TAILQ_HEAD(tokens, token) tokens_all;

/* After the sandboxes have been loaded. */
int tokens_start(struct error *err) must_check;

/* Sets call->token from the secret in the request. From now on the call ends if the token does. */
int tokens_enter(struct call *call, struct error *err) must_check;
void tokens_leave(struct call *call);

/* Gives up one of its references. */
void tokens_drop(struct token *token);

/* Whether it has not been revoked, has not expired, and has not outlived its sandbox. */
bool tokens_live(const struct token *token);

/* The one sandbox that the call may see, or "" if it is not confined. */
static inline const char *tokens_confinement(const struct call *call)
{
	return call->token ? call->token->view->sandbox : "";
}

/* Stores a new one that the call made, with the call's record. It is not on the disk yet. */
struct token *tokens_add(struct call *call, const Token *view, const char *secret,
			 struct error *err) must_check;

/* Ends those that are not live, with their calls and what they made, and erases them. */
int tokens_sweep(struct error *err) must_check;

static inline int tokens_refuse(struct error *err)
{
	return fail(err, ERR_UNAUTHENTICATED,
		    "the token is unknown, revoked or expired; ask for a new one");
}
