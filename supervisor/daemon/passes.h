/* Passes: the tokens whose secrets cubbyd can give again. See PassCall. */
#pragma once

#include "supervisor/daemon/tokens.h"

/* passes.c */

/* For each token, as it enters and leaves the list of all. The first fails for want of memory. */
int passes_enlist(struct token *token) must_check;
void passes_delist(struct token *token);

/* Oldest first, or NULL. The others follow by `sibling`. */
struct token *passes_of(const char *sandbox);

/* Whether the request's token is a true pass for its sandbox, and that sandbox is no more. */
bool passes_outlived(const Call *request);

/* The link under which anybody may make this call, or NULL. */
struct token *passes_public_link(const Call *request);

/* passkey.c */

int passkey_load(struct error *err) must_check;
void passkey_derive(const Token *pass, char ret[TOKEN_SECRET_TEXT]);

/* Whether it was derived for this sandbox. That needs no record of the pass. */
bool passkey_verify(const char *secret, const char *sandbox);

/* signatures.c */

/* The pass that signed the call, or NULL. It may wait. */
struct token *signatures_find(struct call *call, struct error *err) must_check;
