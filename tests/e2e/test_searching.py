"""Searching and paging the long lists: sandboxes, usage and audit records."""

import json
import random
import signal

import pytest

import crowd
from api import EVENTS, Api
from box import Box, code_of
from daemon import Client, records
from harness import eventually, output
from wire import messages

ERRORS = {"denied", "file_not_found"}
MIB = 1 << 20
NEWEST = {"newest_first": "true"}


@pytest.fixture
def api(gateway, member, limits):
    limits("storage: memory")
    return Api(gateway, gateway.token(member, "--role", "admin"))


@pytest.fixture
def admin(gateway, root):
    return Api(gateway, gateway.token(root, "--role", "admin"))


def pages(api, path, **query):
    """Without checking each against the schema, which is slow."""
    cursor = ""
    while cursor is not None:
        page = api.gateway.request("GET", path, api.token, cursor=cursor, **query).json()
        yield from page["items"]
        cursor = page["next"]


def ids(items, key="id"):
    return [item[key] for item in items]


def test_sandboxes_are_found_by_state_and_by_any_name(api, admin, neighbour):
    team = api.create(shared="Red-Team", start=True)
    own = api.create(agent="Planner", labels={"Stage": "Review 100%"})
    paused = api.create(start=True)
    api("pauseSandbox", paused).json()
    api("attachAgent", team, body={"agent": "visitor"}).json()
    theirs = Box(neighbour, shared="red-team").id

    def found(caller=api, **query):
        return ids(caller.items("listSandboxes", **query))
    for search, expected in {
            "d-TEA": [team], "VISIT": [team], "plan": [own], "stag": [own], "w 100%": [own],
            "age=rev": [own], "sta=rev": [], "stage=view": [], "_": [], "cubby-two": [],
            paused[3:].upper(): [paused], "DEFAULT": [team, own, paused], theirs: []}.items():
        assert found(search=search) == expected, search
    assert found(admin, search="red") == [team, theirs] and found(admin, search="y-two") == [theirs]
    assert found(states="stopped") == [own] and found(states="lost") == []
    assert found(states=["paused", "running"], limit=1, **NEWEST) == [paused, team]
    assert found(states="running", search="plan") == []
    api("listSandboxes", states="asleep").refused(400, "invalid_argument", "running")
    api("listSandboxes", search="x" * 257).refused(400, "invalid_argument", "256")


def test_sandboxes_are_paged_in_both_orders_whatever_goes_meanwhile(api, admin, member):
    real = [api.create() for _ in range(3)]
    page = api("listSandboxes", limit=1, **NEWEST).json()
    api("destroySandbox", real[2])
    assert ids(api("listSandboxes", cursor=page["next"], **NEWEST).json()["items"]) == real[1::-1]

    with crowd.crowded(api.gateway, messages(), [member.name, "other"], 150, 0) as made:
        for caller, count in [(api, 77), (admin, 152)]:
            whole = ids(pages(caller, "/v1/sandboxes", limit=1000))
            assert len(set(whole)) == count
            assert ids(pages(caller, "/v1/sandboxes", limit=7)) == whole
            assert ids(pages(caller, "/v1/sandboxes", limit=7, **NEWEST)) == whole[::-1]
        assert set(ids(pages(api, "/v1/sandboxes", limit=7, search="crowd=batch-1"))) == {
            sandbox for _, sandbox in made[100::2]}


def test_usage_of_some_sandboxes_and_of_tenants(api, admin, member, neighbour):
    running, stopped, unused = api.create(shared="team"), api.create(), api.create()
    theirs = Box(neighbour)
    theirs.sh("true")
    for box in (running, stopped):
        api.sh(box, "head -c 1M /dev/zero >f")
    api("stopSandbox", stopped).json()

    def lines(caller=api, **query):
        items = caller.items("listUsage", limit=1, **query)
        assert len(set(ids(items, "sandbox"))) == len(items)
        return {line["sandbox"]: line["usage"] for line in items}
    before = lines(live="true")
    assert list(before) == [running] and before[running]["memory"] > 0
    assert lines(live="true")[running]["run_us"] > before[running]["run_us"]
    assert set(lines(admin, live="true")) == {running, theirs.id}
    chosen = lines(only=["team", running, stopped, unused, theirs.id, "absent"])
    assert set(chosen) == {running, stopped, unused}
    assert chosen[stopped]["disk"] >= MIB and chosen[unused]["run_us"] == 0
    assert list(lines(only=[running, stopped], live="true")) == [running]

    def check_total():
        each = {line["sandbox"]: line["usage"] for line in api.items("listUsage")}
        total = each.pop("")
        for key in ("run_us", "cpu_us", "disk", "memory"):
            assert total[key] == sum(usage[key] for usage in each.values()), key
        assert lines(totals="true") == {"": total}
        return total
    disk = check_total()["disk"]
    api.sh(running, "head -c 2M /dev/zero >g")
    assert check_total()["disk"] >= disk + 2 * MIB
    assert ids(admin.items("listUsage", totals="true", limit=1), "tenant") == [
        member.name, neighbour.name]
    for query in ({"totals": "true", "live": "true"}, {"totals": "true", "sandbox": running},
                  {"history": "true", "only": running}, {"only": [running] * 101}):
        api("listUsage", **query).refused(400, "invalid_argument")


def test_usage_is_paged_across_tenants_and_past_runs(api, admin, member):
    api.create(start=True)
    with crowd.crowded(api.gateway, messages(), [member.name, "a", "a-b"], 9, 14_000):
        with Client() as client:
            client.send(usage={})
            whole = sorted((line.tenant, line.sandbox)
                           for answer in client.answers() for line in answer.usage)
        assert len(set(whole)) == len(whole) == 3 + 10 + 1750
        first = sum(tenant == "a" for tenant, _ in whole)
        for limit in (97, first - 1, first, first + 1):
            assert [(line["tenant"], line["sandbox"])
                    for line in pages(admin, "/v1/usage", limit=limit)] == whole
        assert ids(pages(api, "/v1/usage"), "sandbox") == [
            sandbox for tenant, sandbox in whole if tenant == member.name]
        past = whole[first + 5]
        assert ids(admin.items("listUsage", sandbox=past[1]), "tenant") == [past[0]]
        api("listUsage", sandbox=past[1]).refused(404, "not_found")


def test_a_history_has_what_was_measured_before_it_was_asked_for(api):
    box = api.create(start=True)
    earlier, = api.items("listUsage", live="true")
    history = api.items("listUsage", sandbox=box, history="true")
    assert history[0]["usage"]["run_us"] == earlier["usage"]["run_us"]


def test_the_end_of_a_command_says_what_ran(api, member, limits):
    def end():
        record = api("listAudit", operation="exit", limit=1, **NEWEST).json()["items"][0]
        assert record["usage"]["run_us"] >= 50_000
        return record["program"], record["arguments"], record["exit_code"]
    argv = ["sh", "-c", "sleep 0.05; exit 3", "x" * 5000]
    for audited, arguments in [("false", []), ("true", argv[1:3])]:
        limits(f"storage: memory, audit_arguments: {audited}")
        member.cubby("run", "--", *argv)
        assert end() == ("sh", arguments, 3)
        api("exec", api.create(), body={"argv": ["/bin/sh", *argv[1:]]}).json()
        assert end() == ("/bin/sh", arguments, 3)


def stored_records():
    with crowd.database() as database:
        return database.execute("SELECT id, time, tenant, sandbox, agent, operation, outcome"
                                " FROM audit ORDER BY id").fetchall()


def matching(rows, tenant="", sandbox="", agent="", operation="", outcome="", failed=False,
             since_ns=0, until_ns=2**62):
    return [row[0] for row in rows
            if since_ns <= row[1] <= until_ns and tenant in ("", row[2])
            and sandbox in ("", row[3]) and agent in ("", row[4])
            and (not operation or row[5] in operation.split(","))
            and (not outcome or row[6] in outcome.split(",")) and (not failed or row[6] in ERRORS)]


def check_random_searches(count):
    """Against the same search made naively, in both orders, from anywhere."""
    rows, chance = stored_records(), random.Random(3)
    rare = [row for row in rows if row[4] == "rare"]
    edges = [n + step for n in range(4096, rows[-1][0], 4096) for step in (-2, -1, 0, 1)]
    with Client() as client:
        def found(audit, **call):
            client.send(audit=audit, **call)
            return [record.id for answer in client.answers() for record in answer.records]
        for _ in range(count):
            _, time_ns, tenant, sandbox, agent, operation, outcome = chance.choice(
                chance.choice([rows, rare]))
            call, audit = ({key: value for key, value in choices if chance.random() < 0.3}
                           for choices in (
                [("tenant", tenant), ("sandbox", sandbox), ("agent", agent)],
                [("operation", chance.choice([operation, f"ge,{operation},put", "exe"])),
                 ("outcome", chance.choice([outcome, f"timeout,{outcome}"])), ("failed", True),
                 (chance.choice(["since_ns", "until_ns"]), time_ns)]))
            expected, edge = matching(rows, **call, **audit), chance.choice(edges)
            assert found({**audit, "after": edge, "first": 20}, **call) == [
                n for n in expected if n > edge][:20], (call, audit, edge)
            assert found({**audit, "before": edge, "last": 20}, **call) == [
                n for n in expected[::-1] if n < edge][:20], (call, audit, edge)
            assert found({**audit, "before": 2**64 - 1, "last": 20}, **call) == expected[:-21:-1]
            assert found({**audit, "first": 20}, **call) == expected[:20]


def test_the_index_finds_what_a_plain_search_does_also_after_trimming(api, member, neighbour,
                                                                      limits):
    api.create()
    tenants = [member.name, member.name, neighbour.name]
    with crowd.crowded(api.gateway, messages(), tenants, 6, 23_000):
        assert eventually(crowd.is_indexed)
        check_random_searches(60)
        with crowd.database() as database:  # As when they have yet to be made again.
            database.execute("DELETE FROM audit_blocks WHERE last_id IN (4095, 12287)")
        check_random_searches(30)
        api.gateway.restart()

        limits("storage: memory", top="audit_size: 1MiB")

        def is_trimmed():
            with crowd.database() as database:
                def ask(sql):
                    return database.execute(sql).fetchall()
                return (max(ask("SELECT sum(length(record)) FROM audit GROUP BY tenant"))[0] <= MIB
                        and ask("SELECT last_id, length(marks) / 12 FROM audit_blocks")
                        == ask("SELECT id | 4095, count(*) FROM audit GROUP BY 1 ORDER BY 1")[:-1])
        assert eventually(is_trimmed)
        check_random_searches(30)


def test_new_records_are_found_when_the_newest_have_gone(api, member):
    box = api.create()
    with crowd.crowded(api.gateway, messages(), [member.name], 1, 9000):
        assert eventually(crowd.is_indexed)
        api.gateway.kill(signal.SIGTERM)
        with crowd.database() as database:
            database.execute("DELETE FROM audit WHERE id > 5000")
        api.gateway.start()
        api("stopSandbox", box).json()
        assert ids(api.items("listAudit", operation="stop", **NEWEST), "sandbox") == [box]


def test_records_come_newest_first_over_http(api, admin, member, neighbour):
    api.create()
    with crowd.crowded(api.gateway, messages(), [member.name, neighbour.name], 4, 12_000):
        rows = stored_records()

        def found(caller, **query):
            return [int(n) for n in ids(pages(caller, "/v1/audit", **NEWEST, **query))][::-1]
        assert found(admin, limit=1000) == matching(rows)
        assert found(api, operation="exit", limit=333) == matching(rows, member.name,
                                                                   operation="exit")
        assert found(admin, failed="true", limit=1) == matching(rows, failed=True) != []
        blocked = {"operation": "resolve,connect,send", "outcome": "denied"}
        assert found(admin, **blocked) == matching(rows, **blocked) != []
        assert found(admin, after=rows[-6][0], limit=2) == matching(rows)[-5:]
        assert api("listAudit", cursor=b"zero".hex(), **NEWEST).json()["items"] == []
        assert [record.id for record in records(last=3, failed=True)] == matching(
            rows, failed=True)[-3:]
    for query in ({"last": 1}, {"follow": "true"}, {"headers": EVENTS}):
        api("listAudit", **NEWEST, **query).refused(400, "invalid_argument", "newest_first")
    api("listAudit", operation="a," * 32 + "a").refused(400, "invalid_argument", "32")
    assert code_of(records, before=5, follow=True) == "invalid_argument"


def test_several_operations_can_be_named_with_no_daemon_too(member, root):
    output(member.sh("true"))
    shown = json.loads(output(root.cubby("audit", "--json", "--operation", "exi,exec,destroy")))
    assert ids(shown, "operation") == ["exec", "destroy"]
