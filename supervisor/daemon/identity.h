/* Who made a call, in a form that outlasts it. */
#pragma once

#include "supervisor/daemon/tokens.h"

#define IDENTITY_TEXT 32

struct identity {
	uid_t uid;			 /* Only if there is no token. */
	char token[TOKEN_ID_LENGTH + 1]; /* Its id. */
};

/* A link or a pass counts as whoever made it. */
struct identity identity_of(const struct call *call);

/* "uid 1000" or "token ID". Returns text. */
const char *identity_show(const struct identity *identity, char text[IDENTITY_TEXT]);

/*
 * Whether `decider` comes from the asker, or from a token that it made, directly or through others.
 * A token that root made is not taken for root, who could as well change the policy.
 */
bool identity_is_asker(const struct call *decider, const struct identity *asker);
