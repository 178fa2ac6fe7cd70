"""Steps in the life of a sandbox, and of cubbyd."""

import signal

from model.sequence import gather, same, step, when
from model.state import LOOKERS, Box

AGENTS = ("coder", "tester")
STATES = ("stopped", "running", "paused", "expired", "lost")


def check(shown, box):
    same((shown.id, shown.tenant, STATES[shown.state], shown.template, sorted(shown.attached)),
         (box.id, box.tenant, box.state, box.template, sorted(box.attached)))
    if box.live:
        same((shown.shared, shown.agent), (box.shared, box.agent))


def of_agent(run, tenant, agent):
    """Its own, or else the newest that it is attached to."""
    boxes = run.world.live(tenant)
    found = [box for box in boxes if agent in box.attached]
    found += [box for box in boxes if box.agent == agent]
    return found[-1] if found else None


def template_refusals(run, template):
    if run.world.layout(run.who.tenant, template) is None:
        return {"denied", "not_found"}
    return set()


def make(run, call, template, snapshot=None, agent="", shared="", workspace=""):
    world, tenant = run.world, run.who.tenant
    new_workspace = bool(workspace) and (tenant, workspace) not in world.workspaces
    refusals = (template_refusals(run, template)
                | when(workspace and world.holder(tenant, workspace), "in_use")
                | when(world.is_full(tenant, 1, 1 + new_workspace), "limit_reached"))
    shown = run.call(refusals, confined=False, agent=agent, create=call)[-1].sandbox
    layout = world.layout(tenant, template)
    files = world.workspaces.setdefault((tenant, workspace), {}) if workspace else {}
    files.update(snapshot.files if snapshot else dict.fromkeys(layout))
    box = Box(run.label("box", shown.id), tenant, template, layout, files, shared,
              "" if shared else agent, workspace)
    if shared and agent:
        box.attached.add(agent)
    world.evict(tenant, workspace)
    world.boxes.append(box)
    run.record(tenant, "create")
    check(shown, box)


def pick_template(run):
    return run.pick("default", "default", "default", "laid", "mine", "mine", "private")


@step(4)
def create(run):
    template = pick_template(run)
    make(run, {"template": template}, template)


@step(3)
def create_with_workspace(run):
    name, template = run.pick("site", "site", "notes"), run.pick("default", "plain")
    make(run, {"template": template, "workspaces": [{"name": name}]}, template, workspace=name)


@step(5)
def create_or_find(run):
    """An agent's own sandbox, or a shared instance."""
    tenant, template = run.who.tenant, run.pick("default", "default", "default", "laid")
    shared = run.pick("", "team", "team", "crew")
    agent = run.pick(*AGENTS, "") if shared else run.pick(*AGENTS)
    call = {"template": template, "shared": shared}
    box = next((box for box in run.world.live(tenant) if box.shared == shared),
               None) if shared else of_agent(run, tenant, agent)
    if not box:
        return make(run, call, template, agent=agent, shared=shared)
    refusals = when(box.template != template, "invalid_argument")
    shown = run.call(refusals, confined=False, agent=agent, create=call)[-1].sandbox
    if shared and agent:
        box.attached.add(agent)
        run.record(tenant, "attach")
    check(shown, box)


def change(run, box, refusals, state=None, **call):
    shown = run.call_on(box, refusals, **call)[-1].sandbox
    box.state = state or box.state
    run.record(box.tenant, run.name)
    return shown


def end_commands(run, box):
    sleepers, box.sleepers = box.sleepers, []
    for command in sleepers:
        same(run.call_on(box, wait={"command": command})[-1].command.exit.exit_code, 137)


@step(3)
def attach(run):
    box, agent = run.pick_box(lambda box: box.live and box.shared), run.pick(*AGENTS)
    refusals = when(not box.live, "invalid_state") | when(box.agent, "invalid_argument")
    shown = change(run, box, refusals, agent=agent, attach={})
    box.attached.add(agent)
    check(shown, box)


@step(3)
def detach(run):
    box = run.pick_box(lambda box: box.attached)
    agent = run.pick(*AGENTS, *sorted(box.attached))
    refusals = when(box.live and agent not in box.attached, "not_found")
    shown = change(run, box, refusals, agent=agent, detach={})
    box.attached.discard(agent)
    check(shown, box)


@step(2)
def stop(run):
    box = run.pick_box(lambda box: box.state in ("running", "paused"))
    check(change(run, box, when(not box.live, "invalid_state"), "stopped", stop={}), box)
    end_commands(run, box)


@step(2)
def pause(run):
    box = run.pick_box()
    if box.state != "paused":
        box.before_pause = box.state
    check(change(run, box, when(not box.live, "invalid_state"), "paused", pause={}), box)


@step(3)
def resume(run):
    box = run.pick_box(lambda box: box.state == "paused")
    state = box.before_pause if box.state == "paused" else box.state
    check(change(run, box, when(not box.live, "invalid_state"), state, resume={}), box)


@step(1.5)
def reset(run):
    box = run.pick_box()
    check(change(run, box, when(not box.live, "invalid_state"), "stopped", reset={}), box)
    box.home, box.sleepers = b"", []
    if not box.workspace:
        box.files = dict.fromkeys(box.layout)


@step(1)
def extend(run):
    box, hours = run.pick_box(), run.pick(1, 20000)
    refusals = when(not box.live, "invalid_state") | when(hours > 1, "denied")
    check(change(run, box, refusals, extend={"by_ms": hours * 3600_000}), box)


@step(1.5)
def expire(run):
    box = run.pick_box()
    shown = run.call_on(box, expire={})[-1].sandbox
    box.state, box.sleepers, box.attached = "expired", [], set()
    check(shown, box)


@step(4)
def destroy(run):
    box = run.pick_box(lambda box: True)
    change(run, box, when(box.attached, "in_use"), "destroyed", destroy={})


@step(2)
def inspect(run):
    box = run.pick_box()
    check(run.call_on(box, roles=LOOKERS, inspect={})[-1].sandbox, box)


@step(2)
def list_sandboxes(run):
    shown = {one.id: one for one in gather(run.call(roles=LOOKERS, list={}), "sandboxes")}
    boxes = [box for box in run.world.boxes if run.who.reaches(box)]
    same(sorted(shown), sorted(box.id for box in boxes))
    for box in boxes:
        check(shown[box.id], box)


@step(1.5)
def restart(run):
    number = run.pick(signal.SIGKILL, signal.SIGTERM)
    run.lines.append(f"cubbyd gets {number.name}, and is started again")
    same(run.daemon.kill(number), 0 if number == signal.SIGTERM else -number)
    run.daemon.start()
    run.reached.add((run.name, number.name))
