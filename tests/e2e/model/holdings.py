"""Steps on what a tenant holds besides sandboxes: snapshots, workspaces, templates and tokens."""

import collections

from model.files import TAR, unpack
from model.sandboxes import make
from model.sequence import gather, same, step, when
from model.state import ADMINS, GRANTED, LOOKERS, Actor, Snapshot

SNAPSHOT, WORKSPACE = 0, 1
ROLES = {"agent": 0, "approver": 1, "admin": 2, "monitor": 4}
MOST_SNAPSHOTS = 3  # Of one tenant. Together they must not amount to a disk.
AUDITED = ("create,destroy,attach,detach,stop,pause,resume,reset,extend,put,append,get,stat,list,"
           "mkdir,move,remove,export,exec,kill,snapshot,remove_snapshot,remove_workspace,"
           "add_template,remove_template,add_token,remove_token")


def snapshots_of(run, tenant):
    return [one for one in run.world.snapshots if one.tenant == tenant and not one.removed]


def pick_snapshot(run):
    """Gives it, what to call it, and the refusals."""
    own = snapshots_of(run, run.who.tenant)
    one = run.mostly(own, run.world.snapshots)
    called = one.name if one in own and one.name and run.chance(0.5) else one.id
    return one, called, when(one not in own, "not_found")


@step(3)
def snapshot(run):
    box, name = run.pick_box(lambda box: box.files), run.pick("", "deps", "deps:v2")
    others = snapshots_of(run, box.tenant)
    if len(others) >= MOST_SNAPSHOTS:
        return
    refusals = when(not box.live, "invalid_state")
    made = run.call_on(box, refusals, confined=False, snapshot={"name": name})[-1].storage[0]
    for other in others:
        other.name = "" if other.name == name else other.name
    run.world.snapshots.append(
        Snapshot(run.label("snapshot", made.id), box.tenant, box.template, dict(box.files), name))
    run.record(box.tenant, "snapshot")


@step(3)
def fork(run):
    one, called, refusals = pick_snapshot(run)
    if refusals:
        run.call(refusals, confined=False, create={"snapshot": called})
    make(run, {"snapshot": called}, one.template, snapshot=one)


def export_stored(run, refusals, kind, name):
    answers = run.call(refusals, confined=False, export_stored={
        "name": {"kind": kind, "id": name}, "export": {"format": TAR}})
    run.record(run.who.tenant, "export")
    return unpack(answers)


@step(1.5)
def export_snapshot(run):
    one, called, refusals = pick_snapshot(run)
    same(export_stored(run, refusals, SNAPSHOT, called), one.files)


@step(1.5)
def remove_snapshot(run):
    one, called, refusals = pick_snapshot(run)
    run.call(refusals, confined=False, remove_stored={"kind": SNAPSHOT, "id": called})
    one.removed = True
    run.record(one.tenant, run.name)


def pick_workspace(run):
    key = run.who.tenant, run.pick("site", "site", "notes")
    return key, (when(key not in run.world.workspaces, "not_found")
                 | when(run.world.holder(*key), "in_use"))


@step(2)
def export_workspace(run):
    key, refusals = pick_workspace(run)
    same(export_stored(run, refusals, WORKSPACE, key[1]), run.world.workspaces[key])


@step(2)
def remove_workspace(run):
    key, refusals = pick_workspace(run)
    run.call(refusals, confined=False, remove_stored={"kind": WORKSPACE, "id": key[1]})
    del run.world.workspaces[key]
    run.world.evict(*key)
    run.record(key[0], run.name)


@step(1)
def list_stored(run):
    def listed(kind):
        return gather(run.call(confined=False, list_stored={"kind": kind}), "storage")
    world, sees = run.world, run.who.sees
    same(sorted((one.id, one.tenant, one.name) for one in listed(SNAPSHOT)),
         sorted((one.id, one.tenant, one.name) for one in world.snapshots
                if sees(one.tenant) and not one.removed))
    same(sorted((one.tenant, one.id, one.used_by) for one in listed(WORKSPACE)),
         sorted((*key, getattr(world.holder(*key), "id", "")) for key in world.workspaces
                if sees(key[0])))


@step(2.5)
def add_template(run):
    tenant, name = run.who.tenant, run.pick("mine", "mine", "mine", "default")
    spec, layout = run.pick("memory", "memory", "memory", "disk"), run.pick([], ["b"], ["é"])
    refusals = (when(name == "default", "in_use")
                | when(spec == "disk" and tenant != "root", "denied"))
    run.call(refusals, ADMINS, confined=False,
             add_template={"name": name, "spec": spec, "environment": "host", "layout": layout})
    run.world.templates[tenant, name] = layout
    run.record(tenant, run.name)


@step(1.5)
def remove_template(run):
    key = run.who.tenant, "mine"
    refusals = (when(key not in run.world.templates, "not_found")
                | when(any(box.template == "mine" for box in run.world.live(key[0])), "in_use"))
    run.call(refusals, ADMINS, confined=False, remove_template="mine")
    del run.world.templates[key]
    run.record(key[0], run.name)


@step(1)
def list_templates(run):
    who, shown = run.who, gather(run.call(roles=LOOKERS, confined=False, templates={}), "templates")
    same(sorted((one.tenant, one.template.name) for one in shown),
         sorted([("", name) for name in GRANTED[who.tenant]]
                + [key for key in run.world.templates if who.sees(key[0])]))


@step(3)
def add_token(run):
    who, role = run.who, run.pick("agent", "agent", "admin", "admin", "approver", "monitor")
    box = run.pick_box() if run.chance(0.3) else None
    refusals = when(role == "monitor" and (box or who.box), "invalid_argument")
    call = {"roles": ADMINS, "add_token": {"role": ROLES[role]}}
    made = (run.call_on(box, refusals, **call) if box else run.call(refusals, **call))[-1].token
    box = box or who.box
    token = Actor(box.tenant if box else who.tenant, role=role, id=run.label("token", made.id),
                  secret=made.secret, box=box, maker=who)
    run.world.tokens.append(token)
    run.record(token.tenant, run.name)
    same((made.tenant, made.sandbox), (token.tenant, box.id if box else ""))


def tokens_seen(run):
    return [token for token in run.world.tokens
            if token.valid and run.who.sees(token.tenant) and run.who.box in (None, token.box)]


@step(1.5)
def remove_token(run):
    seen = tokens_seen(run)
    token = run.mostly(seen, run.world.tokens)
    run.call(when(token not in seen, "not_found"), ROLES if token is run.who else ADMINS,
             remove_token=token.id)
    token.revoked = True
    run.record(token.tenant, run.name)


@step(1)
def list_tokens(run):
    same(sorted(token.id for token in gather(run.call(roles=ADMINS, tokens={}), "tokens")),
         sorted(token.id for token in tokens_seen(run)))


@step(1.5)
def audit(run):
    if run.who.box:
        return
    answers = run.call(roles=LOOKERS,
                       audit={"operation": AUDITED, "outcome": "ok", "after": run.last_record})
    shown = collections.Counter((one.tenant, one.operation) for one in gather(answers, "records"))
    shown.subtract({key: count for key, count in run.world.trail.items() if run.who.sees(key[0])})
    surplus = {key: count for key, count in shown.items() if count}
    assert not surplus, f"the trail has this many records more than the model: {surplus}"
