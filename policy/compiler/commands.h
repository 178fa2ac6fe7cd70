/* What each command of cubby-policy does. */
#pragma once

#include "common/error.h"
#include "policy/compiler/arena.h"

enum { DRY_RUN = 1, AS_JSON = 2, SECRETS = 4, OF_TEMPLATE = 8 };

struct call {
	struct arena *arena;
	char **args; /* Ends with NULL. */
	unsigned options;
};

int command_check(const struct call *call, struct error *err) must_check;
int command_apply(const struct call *call, struct error *err) must_check;
int command_show(const struct call *call, struct error *err) must_check;
int command_schema(const struct call *call, struct error *err) must_check;
int command_refresh(const struct call *call, struct error *err) must_check;
int command_template(const struct call *call, struct error *err) must_check;
