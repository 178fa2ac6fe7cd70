/* A ticket is the first secret of a token. All that it can do is to be exchanged for the second. */
#include "supervisor/daemon/audit.h"
#include "supervisor/daemon/calls.h"
#include "supervisor/daemon/store.h"
#include "supervisor/daemon/tokens.h"

#include <stdio.h>

/*
 * What is hashed is longer than tokens_hash() ever reads. So no text is taken for this token, even
 * by a cubbyd that knows nothing of tickets.
 */
void tickets_hash(const char *secret, char ret[SHA256_TEXT])
{
	char text[sizeof "ticket:" + TOKEN_SECRET_TEXT] = "";

	(void)snprintf(text, sizeof text, "ticket:%s", secret);
	message_hash(text, sizeof text, ret);
}

int tickets_refuse(struct error *err)
{
	return fail(err, ERR_UNAUTHENTICATED,
		    "the ticket is unknown, used or over ten minutes old; `cubby console` gives a "
		    "new one");
}

static int store(struct call *call, Token *view, char *sha256, struct error *err)
{
	StoredToken stored = *call->token->stored;

	stored.view = view;
	stored.sha256 = sha256;
	call->entry.outcome = "ok";
	store_begin();
	store_change("UPDATE tokens SET stored = ? WHERE id = ?",
		     SQL_VALUES(SQL_MESSAGE(&stored), SQL_TEXT(view->id)));
	audit_insert(&call->entry);
	return store_commit(err);
}

/* Two calls may both have come this far. Nothing waits until the first has spent the ticket. */
int call_redeem(struct call *call, struct error *err)
{
	char secret[TOKEN_SECRET_TEXT], sha256[SHA256_TEXT];
	struct token *token = call->token;
	Token view;

	if (!token || !token->view->redeem_by_ns)
		return tickets_refuse(err);
	if (tokens_draw_secret(secret, err) < 0)
		return -1;
	tokens_hash(secret, sha256);
	view = *token->view;
	view.redeem_by_ns = 0;
	view.secret = secret;
	if (!(call->answer.token = call_own(call, message_copy(&view.base))))
		return no_memory(err);
	view.secret = "";
	call->entry.subject = view.id;
	call->entry.role = tokens_role_names[view.role];
	if (store(call, &view, sha256, err) < 0)
		return -1;
	call->entry.operation = NULL;
	token->view->redeem_by_ns = 0;
	return tokens_rehash(token, sha256) < 0 ? no_memory(err) : store_flush(err);
}
