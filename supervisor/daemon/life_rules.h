/* What tool rules say of a change to a sandbox's life. They go by its effect. */
#pragma once

#include "policy/tool_rules.h"
#include "supervisor/daemon/life.h"

/* Only of what it adds, which is all that counts for a new sandbox. */
struct ruling life_rules_judge_lengthening(const Template *template, const Sandbox *view,
					   const struct life *life);

/* It allows a call that cannot be planned, which is refused for that. */
struct ruling life_rules_judge_extend(const struct call *call);

/* With the sandbox locked, since the effect may have changed after tools_admit(). */
int life_rules_confirm(struct call *call, const struct life *life, struct error *err) must_check;

int life_rules_describe(const Sandbox *view, const ExtendCall *wanted, int64_t now_ns,
			Approval *approval, struct error *err) must_check;
