/* Whether the tokens that one user made for one tenant count: only while the user could again. */
#pragma once

#include "supervisor/daemon/fiber.h"
#include "supervisor/daemon/survey.h"

/* Shared by all of those tokens, and never freed. */
struct standing {
	uid_t uid;
	char tenant[NAME_MAX_LENGTH + 1];
	unsigned calls; /* Under way. While there are any, it is kept up to date. */
	unsigned passes;
	bool lapsed;

	struct lock lock;
	struct survey *survey; /* Under which it was last judged, and `grants` were chosen. */
	struct grants grants;
	int64_t fresh_until;
	SLIST_ENTRY(standing) link;
};

int standing_start(void) must_check;

/* NULL for want of memory. */
struct standing *standing_of(uid_t uid, const char *tenant);

/* Brings it up to date under this survey, and returns whether it holds. It may wait. */
bool standing_holds(struct standing *standing, struct survey *survey);
