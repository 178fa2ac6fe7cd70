#include "supervisor/daemon/identity.h"

#include <stdio.h>

struct identity identity_of(const struct call *call)
{
	const struct token *token = call->token;
	struct identity identity = { tokens_user(call) };

	if (token && (token->view->role == TOKEN__ROLE__LINK || token->view->pass))
		token = token->maker;
	if (token)
		(void)strncat(identity.token, token->view->id, TOKEN_ID_LENGTH);
	return identity;
}

const char *identity_show(const struct identity *identity, char text[IDENTITY_TEXT])
{
	if (*identity->token)
		(void)snprintf(text, IDENTITY_TEXT, "token %s", identity->token);
	else
		(void)snprintf(text, IDENTITY_TEXT, "uid %u", identity->uid);
	return text;
}

bool identity_is_asker(const struct call *decider, const struct identity *asker)
{
	if (!*asker->token)
		return identity_of(decider).uid == asker->uid &&
		       (asker->uid != 0 || !decider->token);
	for (const struct token *token = decider->token; token; token = token->maker)
		if (streq(token->view->id, asker->token) ||
		    streq(token->stored->sign_in_id, asker->token))
			return true;
	return false;
}
