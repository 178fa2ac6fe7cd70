#include "supervisor/daemon/life_rules.h"

#include "supervisor/daemon/tools.h"

#include <sys/param.h>

struct ruling life_rules_judge_lengthening(const Template *template, const Sandbox *view,
					   const struct life *life)
{
	if (life->expires_ns <= MAX(view->expires_ns, life_usual_end(view)))
		return (struct ruling){ RULING_ALLOW };
	return tool_rules_judge(TOOL_RULES_OF(template), TOOL_EXTEND_SANDBOX, 0);
}

/* To bring its expiry forward is to expire it, and to bring a halt forward is to stop it. */
static struct ruling judge_life(const struct call *call, const struct life *life)
{
	const struct tool_rules *rules = TOOL_RULES_OF(call->instance->stored->template_);
	const Sandbox *view = call->instance->view;
	const int64_t halts_ns =
		view->ending == ENDING__ENDING_HALT ? view->pauses_ns : view->expires_ns;
	struct ruling ruling =
		life_rules_judge_lengthening(call->instance->stored->template_, view, life);

	if (tools_may_always_end(call))
		return ruling;
	if (life->expires_ns < view->expires_ns)
		ruling = tool_rules_judge(rules, TOOL_DESTROY_SANDBOX, 0);
	if (life->ending == ENDING__ENDING_HALT && life->pauses_ns < halts_ns)
		ruling = tool_rules_stricter(ruling, tool_rules_judge(rules, TOOL_KILL_COMMAND, 0));
	return ruling;
}

struct ruling life_rules_judge_extend(const struct call *call)
{
	struct error refusal;
	struct life life;

	if (life_plan(call->instance->view, call->request->extend, clock_ns(CLOCK_REALTIME), &life,
		      &refusal) < 0)
		return (struct ruling){ RULING_ALLOW };
	return judge_life(call, &life);
}

int life_rules_confirm(struct call *call, const struct life *life, struct error *err)
{
	const struct ruling ruling = judge_life(call, life);

	if (ruling.action == RULING_ALLOW ||
	    (ruling.action == RULING_ASK && *call->entry.approval &&
	     streq(call->entry.tool, rule_tool_names[ruling.tool])))
		return 0;
	return fail(err, ERR_BUSY,
		    "the sandbox's time has changed meanwhile, and tool rule %u now applies; try "
		    "again",
		    ruling.rule);
}

int life_rules_describe(const Sandbox *view, const ExtendCall *wanted, int64_t now_ns,
			Approval *approval, struct error *err)
{
	struct life life;

	if (life_plan(view, wanted, now_ns, &life, err) < 0)
		return -1;
	approval->by_ms = (uint64_t)MAX((life.expires_ns - view->expires_ns) / NS_PER_MS, 0);
	approval->sooner_ms = (uint64_t)MAX((view->expires_ns - life.expires_ns) / NS_PER_MS, 0);
	approval->from_now_ms = wanted->from_now_ms;
	approval->ending = (char *)life_ending_name(wanted->ending);
	return 0;
}
