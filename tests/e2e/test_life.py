"""Labels, a sandbox's time and its ending, and sandboxes that are like another."""

import signal
import time

import pytest

from box import Box, code_of, create as create_by_cli
from daemon import Client, records
from harness import eventually, output
from test_approvals import allowed, await_question, decide, held, ruled, tools  # noqa: F401
from test_migration import open_database

MINUTE, HOUR = 60_000, 3_600_000
EXPIRE, PAUSE, DOZE, HALT = 1, 2, 3, 4
MEMORY = "storage: memory"


def ages(box):
    """In milliseconds: when it expires, and when it pauses, or None."""
    view = box.view()
    return tuple((ns - view.created_ns) // 10**6 if ns else None
                 for ns in (view.expires_ns, view.pauses_ns))


def extend(box, **fields):
    return code_of(box.call, extend=fields)


def count(caller):
    with Client(caller) as client:
        return len(client.sandboxes())


def time_out(box):
    box.call(extend={"from_now_ms": 1})
    assert eventually(lambda: box.state() == "paused")


@pytest.mark.parametrize("warm", [0, 1])
def test_what_a_create_adds_survives_a_restart(daemon, limits, member, warm):
    limits(f"{MEMORY}, warm: {warm}")
    labels = {"owner": "zoë", "note": "two\nlines\x1b"}

    def make():
        box = Box(member, labels=labels, life={"from_now_ms": 2 * HOUR, "ending": DOZE})
        if (box.state() == "running") == warm:
            return box
        box.call(destroy={})
    box = eventually(make)
    daemon.restart()
    assert (dict(box.view().labels), box.view().ending) == (labels, DOZE)
    assert ages(box) == (24 * HOUR, 2 * HOUR)
    shown = output(member.cubby("inspect", box.id))
    assert "owner=zoë" in shown and "dozes" in shown and "\x1b" not in shown
    assert "owner" not in str(records())


def test_a_create_past_the_limits_leaves_nothing(daemon, limits, member):
    limits(MEMORY)
    for create, code in (({"labels": {str(n): "" for n in range(257)}}, "invalid_argument"),
                         ({"labels": {"a": "x" * 65536}}, "invalid_argument"),
                         ({"life": {}}, "invalid_argument"),
                         ({"life": {"from_now_ms": 24 * HOUR + 1}}, "denied"),
                         ({"life": {"by_ms": 23 * HOUR + 1}}, "denied")):
        assert code_of(Box, member, **create) == code
    assert count(member) == 0
    full = Box(member, labels={str(n): "x" * 250 for n in range(256)}, life={"by_ms": 23 * HOUR},
               variables=[f"V{n}={'x' * 100_000}" for n in range(2)])
    assert code_of(Box, member, like=full.id, labels={"more": ""}) == "invalid_argument"
    assert code_of(Box, member, like=full.id, variables=["W=" + "x" * 100_000]) \
        == "invalid_argument"


def test_setting_the_time(daemon, limits, member):
    limits(MEMORY)
    box = Box(member)
    assert box.view().ending == EXPIRE
    box.call(extend={"from_now_ms": MINUTE, "only_later": True})
    assert ages(box) == (HOUR, None)
    for fields in ({"from_now_ms": 3 * HOUR, "only_later": True}, {"from_now_ms": 30 * MINUTE}):
        before = time.time_ns()
        start = box.call(extend=fields).sandbox.expires_ns - fields["from_now_ms"] * 10**6
        assert before - 10**6 <= start <= time.time_ns()
    up, _ = ages(box)
    box.call(extend={"ending": PAUSE})
    box.call(extend={"by_ms": 5})
    assert ages(box) == (24 * HOUR, up + 5)
    box.call(extend={"ending": EXPIRE})
    for fields, code in (({"from_now_ms": 24 * HOUR + 1}, "denied"),
                         ({"from_now_ms": 2**64 - 1}, "denied"), ({"by_ms": 2**64 - 1}, "denied"),
                         ({"by_ms": 1, "from_now_ms": 1}, "invalid_argument"),
                         ({"ending": 5}, "invalid_argument")):
        assert extend(box, **fields) == code
    assert ages(box) == (up + 5, None)
    box.call(extend={"from_now_ms": 1})
    assert eventually(lambda: box.state() == "expired")


@pytest.mark.parametrize("ending", [PAUSE, DOZE, HALT])
def test_endings(daemon, limits, member, ending):
    limits(MEMORY)
    box = Box(member, life={"from_now_ms": 2 * HOUR, "ending": ending})
    command = box.start("sleep 1000")
    time_out(box)
    daemon.restart()
    assert box.state() == "paused"
    assert code_of(box.put, "a") == ("ok" if ending == DOZE else "invalid_state")
    if ending != DOZE:
        box.call(resume={})
    assert box.sh("echo on") == "on\n" and ages(box)[1] >= 2 * HOUR
    assert box.commands()[command].HasField("exit") == (ending == HALT)
    assert [record.reason for record in box.records(operation="pause")] == ["lifetime"]
    assert len(box.records(operation="resume")) == 1


def test_a_time_that_is_up_while_cubbyd_is_away_pauses_it(daemon, limits, member):
    limits(MEMORY)
    box = Box(member, life={"from_now_ms": 300, "ending": PAUSE})
    due = box.view().pauses_ns
    daemon.kill()
    assert eventually(lambda: time.time_ns() > due)
    daemon.start()
    assert eventually(lambda: box.state() == "paused")


def test_a_dozing_sandbox_still_expires(daemon, limits, member):
    limits(f"{MEMORY}, lifetime: 3s, max_lifetime: 3s")
    box = Box(member, life={"from_now_ms": 1, "ending": DOZE})
    assert eventually(lambda: box.state() == "expired")
    assert code_of(box.run, "true") == "invalid_state" and ages(box) == (3000, None)


def test_a_write_to_a_dozing_sandbox_can_be_approved(ruled):  # noqa: F811
    box = ruled("{tool: write_file, action: ask}")
    box.call(extend={"ending": DOZE})
    time_out(box)
    allowed(box, put={"path": "a", "data": b"new"})
    assert box.get("a") == b"new"


def test_a_longer_life_is_judged_as_an_extension(ruled, member):  # noqa: F811
    box = ruled("{tool: extend_sandbox, action: deny}")
    for life in ({"from_now_ms": HOUR + 1}, {"by_ms": 1}, {"from_now_ms": 9, "ending": PAUSE}):
        assert code_of(Box, member, life=life) == extend(box, **life) == "denied"
    short = Box(member, life={"from_now_ms": 30 * MINUTE})
    assert [extend(short, by_ms=ms) for ms in (30 * MINUTE, 1)] == ["ok", "denied"]
    assert extend(box, from_now_ms=MINUTE, only_later=True) == "ok"


def test_a_shorter_life_is_judged_as_what_it_amounts_to(ruled, member):  # noqa: F811
    box = ruled("{tool: destroy_sandbox, action: deny}, {tool: kill_command, action: deny}")
    assert extend(box, from_now_ms=1) == extend(box, from_now_ms=1, ending=HALT) == "denied"
    assert extend(box, ending=PAUSE) == extend(box, from_now_ms=1) == "ok"
    assert extend(box, ending=EXPIRE) == "denied"
    assert [record.tool for record in box.records(outcome="denied")] == [
        "destroy_sandbox", "kill_command", "destroy_sandbox"]
    halting = Box(member, life={"ending": HALT})
    assert [extend(halting, by_ms=1), extend(halting, from_now_ms=1)] == ["ok", "denied"]
    assert extend(Box(existing=box.id), ending=EXPIRE) == "ok"  # Root may always end it.


def test_an_approver_sees_what_becomes_of_a_life(ruled, member, root):  # noqa: F811
    box = ruled("{tool: extend_sandbox, action: ask}, {tool: destroy_sandbox, action: ask}")
    with Client(member) as client:
        client.send(create={"life": {"from_now_ms": MINUTE, "ending": DOZE}, "like": box.id})
        await_question(client)
        shown = client.approval
        assert (shown.tool, shown.by_ms, shown.from_now_ms, shown.ending, shown.like) == (
            "extend_sandbox", 23 * HOUR, MINUTE, "doze", box.id)
        assert all(word in output(root.cubby("approval", "ls")) for word in ("23h", "doze"))
        decide(shown.id)
        assert client.answers()[-1].sandbox.ending == DOZE
    shown, _ = allowed(box, extend={"from_now_ms": 10 * MINUTE})
    assert (shown.tool, shown.by_ms) == ("destroy_sandbox", 0) and shown.sooner_ms > 30 * MINUTE


def test_an_approved_extension_cannot_turn_into_a_cut(ruled):  # noqa: F811
    box = ruled("{tool: extend_sandbox, action: ask}, {tool: destroy_sandbox, action: ask}")
    with held(box, extend={"from_now_ms": 2 * HOUR}) as client:
        allowed(box, extend={"by_ms": 9 * HOUR})
        decide(client.approval.id)
        assert code_of(client.answers) == "busy"
    assert ages(box) == (10 * HOUR, None)


def test_keys_and_agents_compare_what_a_create_adds(daemon, limits, member):
    limits(f"{MEMORY}, network: {{allow: [example.com]}}")
    model, other = Box(member), Box(member)
    same = {"labels": {"a": "1", "b": "2"}, "life": {"from_now_ms": 2 * HOUR, "ending": PAUSE},
            "network": {"deny": ["example.com"]}, "like": model.id}
    changes = [{"labels": {"a": "2"}}, {"life": {"from_now_ms": HOUR}}, {"network": {}},
               {"life": {"from_now_ms": 2 * HOUR, "ending": DOZE}}, {"like": other.id}]
    with Client(member) as client:
        for agent, key in (("coder", ""), ("", "key")):
            def make(**fields):
                fields = {**same, "idempotency_key": key, **fields}
                return client.call(agent=agent, create=fields).sandbox.id
            box = Box(member, existing=make())
            box.call(extend={"by_ms": 1})
            assert make() == box.id
            assert {code_of(make, **change) for change in changes} == {"invalid_argument"}


def test_a_sandbox_like_another(daemon, limits, member, neighbour):
    limits(f"{MEMORY}, network: {{allow: [example.com, example.org]}}")
    model = Box(member, spec="small", environment="host", variables=["A=1", "B=2"],
                labels={"a": "1", "b": "2"}, network={"allow": ["example.org"]})
    box = Box(member, like=model.id, variables=["B=3"], labels={"b": "3"})
    assert (box.sh("echo $A$B"), dict(box.view().labels)) == ("13\n", {"a": "1", "b": "3"})
    assert box.view().template == ""
    assert box.records(operation="create")[0].like == model.id
    assert box.call(network={}).network.narrowed.allow == ["example.org"]
    for stranger in (neighbour, None):
        assert code_of(Box, stranger, like=model.id) == "not_found"
    model.call(expire={})
    assert code_of(Box, member, like=model.id) == "invalid_state"


def test_under_tool_rules_variables_pass_only_to_an_exact_copy(daemon, tools, member):  # noqa: F811
    tools("{tool: exec, action: deny}")
    model = Box(member, variables=["SECRET=s"])
    own, foreign = (box.call(snapshot={}).storage[0].id for box in (model, Box(member)))
    for create in ({}, {"snapshot": own, "labels": {"a": "1"}}):
        assert Box(member, like=model.id, **create).view().variables == ["SECRET"]
    for create in ({"spec": "small", "environment": "host"}, {"variables": ["BASH_ENV=x"]},
                   {"snapshot": foreign}, {"snapshot": foreign, "template": "default"},
                   {"workspaces": [{"name": "w"}]}):
        assert code_of(Box, member, like=model.id, **create) == "denied", create
    tools("{tool: exec, action: allow}")
    assert code_of(Box, member, like=model.id) == "denied"
    assert count(member) == 4


@pytest.mark.parametrize("warm", [0, 1])
def test_a_create_can_start_it_and_its_app(daemon, limits, member, storage, warm):
    limits(f"storage: {storage}, warm: {warm}", 'app: {port: 80, command: [sleep, "999"]}')
    with Client(member) as client:
        box = Box(member, client.call(create={"start": True}).sandbox.id)
    assert box.state() == "running" and eventually(lambda: box.named("sleep"))
    daemon.restart()
    assert box.state() == "running" and len(box.named("sleep")) == 1


def test_a_copy_without_its_models_lent_folder_is_not_exact(daemon, tools, member):  # noqa: F811
    tools('{tool: exec, match: {command: "sh bin/job"}, action: allow}, {tool: exec, action: deny}')
    member.write({"bin/job": "true"})
    model = create_by_cli(member, "-e", "SECRET=s", "--mount", "bin:/workspace/bin")
    assert code_of(model.put, "bin/job", b"echo $SECRET") != "ok"
    assert code_of(Box, member, like=model.id) == "denied"


def test_an_approved_create_with_a_network_cites_its_rule(daemon, tools, member):  # noqa: F811
    tools("{tool: create_sandbox, action: ask}")
    with Client(member) as client:
        client.send(create={"network": {}})
        await_question(client)
        decide(client.approval.id)
        box = Box(member, existing=client.answers()[-1].sandbox.id)
    assert box.records(operation="create")[0].reason == "tool rule 1"


def test_a_create_that_starts_it_leaves_nothing_if_its_client_goes(daemon, limits, member):
    limits(MEMORY)
    with Client(member) as client:
        daemon.process.send_signal(signal.SIGSTOP)
        client.send(create={"start": True, "variables": ["SECRET=s"]})
    daemon.process.send_signal(signal.SIGCONT)
    assert eventually(lambda: records(operation="create", outcome="unavailable"))
    daemon.kill(signal.SIGTERM)
    with open_database() as database:
        assert database.execute("SELECT count(*) FROM sandboxes").fetchone() == (0,)
