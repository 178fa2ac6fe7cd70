"""cubbyd's audit trail and its accounts of usage."""

import hashlib
import json
import time

import pytest

import wire
from box import Box, code_of, create
from daemon import DAEMON_STATE, Client, records
from harness import STATE, eventually, output, refused

MIB = 1 << 20
WORK = """python3 -c '
import time
held = b"x" * (48 << 20)
open("f", "wb").write(held[:4 << 20])
while time.process_time() < 0.2: pass'; sync f"""


@pytest.fixture(autouse=True)
def small(limits, daemon):
    limits("disk: 16MiB")


def audit(caller, *args):
    return json.loads(output(caller.cubby("audit", "--json", *args)))


def usage(caller, *args):
    return {line["id"]: line["usage"]
            for line in json.loads(output(caller.cubby("usage", "--json", *args)))}


def append_to_trail(caller, numbers, **fields):
    """As the launcher would, but thousands at once. Each has its number as its size."""
    fields = {"version": 1, "tenant": caller.name, "uid": caller.uid, "source": "caller",
              "operation": "import", "outcome": "ok", "sandbox": "0" * 16, **fields}
    now = time.time_ns()
    with open(STATE / f"audit/{caller.name}.log", "ab") as log:
        log.write(b"".join(wire.frame("AuditRecord", **{"time_ns": now, **fields}, size=number)
                           for number in numbers))


def sizes(caller, **filters):
    return [record.size for record in records(caller, operation="import", **filters)]


def test_a_round_is_recorded_step_by_step_without_its_secrets(member):
    member.write({"src/f": "file-secret"})
    box = create(member, "--in", "src", "-e", "TOKEN=variable-secret", "--agent", "coder")
    box.put("d/g", b"put-secret")
    box.put("d/g", b"!", append=True)
    box.call(get={"path": "/workspace/d/g", "offset": 4})
    assert code_of(box.get, "absent") == "file_not_found"
    box.call(move={"path": "d/g", "to": "h"})
    box.run("echo $TOKEN; exit 3 # argument-secret", variables=["A=exec-secret"])
    box.call(stop={})
    output(member.cubby("destroy", box.id, "--out", "out.tar"))
    entries = audit(member, box.id)
    assert [(entry["operation"], entry["outcome"], entry.get("path"), entry.get("size"))
            for entry in entries] == [
        ("create", "ok", None, None), ("import", "ok", ".", 11), ("put", "ok", "d/g", 10),
        ("append", "ok", "d/g", 1), ("get", "ok", "d/g", 7), ("get", "file_not_found", "absent", 0),
        ("move", "ok", "d/g", 0), ("exec", "ok", None, None), ("exit", "exited", None, None),
        ("stop", "ok", None, None), ("export", "ok", ".", 22), ("destroy", "ok", None, None)]
    assert [entry["sha256"] for entry in entries[2:5]] == [
        hashlib.sha256(data).hexdigest() for data in (b"put-secret", b"!", b"secret!")]
    assert (entries[0]["agent"], entries[6]["destination"], entries[7]["program"],
            entries[8]["exit_code"]) == ("coder", "h", "sh", 3)
    assert {(entry["tenant"], entry["uid"]) for entry in entries} == {(member.name, member.uid)}
    assert "secret" not in json.dumps(entries)
    assert b"secret" not in b"".join(log.read_bytes() for log in STATE.glob("audit/*"))
    assert b"put-secret" not in b"".join(file.read_bytes() for file in DAEMON_STATE.glob("*.db*"))


def test_arguments_are_recorded_where_the_spec_asks(limits, member):
    hashed = Box(member)
    limits("disk: 16MiB, audit_arguments: true")
    for box, arguments in ((hashed, []), (Box(member), ["-c", "true"])):
        box.sh("true")
        record, = box.records(operation="exec")
        assert record.arguments == arguments
        assert record.arguments_sha256 == hashlib.sha256(b"-c\0true\0").hexdigest()


def test_filters(member, neighbour, root):
    one, two = Box(member, shared="team"), Box(member)
    for box, agent, path in ((one, "a", "1"), (two, "a", "2"), (one, "b", "3"), (one, "a", "../4")):
        code_of(box.call, agent=agent, put={"path": path})
    Box(neighbour).put("5")

    def paths(*args, caller=member):
        return "".join(entry["path"][-1] for entry in audit(caller, "--operation", "put", *args))
    assert (paths(), paths("team"), paths(two.id), paths("--agent", "a")) == (
        "1234", "134", "2", "124")
    assert (paths("--outcome", "invalid_path"), paths("--since", "1h"), paths("--until", "1h")) == (
        "4", "1234", "")
    puts = records(member, operation="put")
    assert records(member, since_ns=puts[1].time_ns, until_ns=puts[2].time_ns) == puts[1:3]
    assert (paths("--last", 2), paths("--last", 9), paths("team", "--agent", "a", "--last", 2)) == (
        "34", "1234", "14")
    assert (paths(caller=root), paths("--tenant", neighbour.name, caller=root)) == ("12345", "5")
    refused(root.cubby("audit", "absent"), "not_found", status=1)


def test_a_long_trail_comes_whole_even_if_its_times_are_equal(member):
    append_to_trail(member, range(2500))
    assert sizes(member) == list(range(2500))
    assert sizes(member, last=1001) == list(range(1499, 2500))


def test_following_gives_the_past_and_then_each_new_record_once(member, neighbour):
    box = Box(member)
    box.put("old")
    with member.start("audit", "--follow", "--last", 1, "--json") as follower:
        def heard(count):
            return [json.loads(follower.stdout.readline()) for _ in range(count)]
        try:
            assert heard(1)[0]["path"] == "old"
            Box(neighbour).put("theirs")
            box.put("new")
            assert heard(1)[0]["path"] == "new"
            output(member.sh("true"))
            assert [entry["operation"] for entry in heard(4)] == [
                "create", "exec", "exit", "destroy"]
            assert eventually(lambda: len(usage(member)) == 3)
            append_to_trail(member, range(1, 1500), time_ns=1 + time.time_ns() - 10**12)
            assert [entry["size"] for entry in heard(1499)] == list(range(1, 1500))
        finally:
            follower.kill()


def test_daemonless_runs_are_taken_in_exactly_once(member, daemon):
    log, runs = STATE / f"audit/{member.name}.log", 0

    def run(rotating=False):
        nonlocal runs
        if rotating:
            with open(log, "ab") as file:
                file.truncate(32 * MIB)
        output(member.sh("true"))
        runs += 1

    def check():
        assert eventually(lambda: len(usage(member)) == runs + 1)
        assert [record.operation for record in records(member)] == [
            "create", "exec", "exit", "destroy"] * runs
    for daemon_is_away, rotating in ((False, False), (True, False), (False, True), (True, True)):
        if daemon_is_away:
            daemon.kill()
        run()
        assert eventually(lambda: not list(STATE.glob("records/*")))
        run(rotating)
        if daemon_is_away:
            daemon.start()
        check()
    daemon.restart()
    check()


def test_a_daemon_that_dies_taking_in_a_trail_repeats_and_loses_nothing(member, daemon):
    daemon.kill()
    append_to_trail(member, range(20_000))
    for _ in range(4):
        daemon.start()
        daemon.kill()
    daemon.start()
    assert sizes(member) == list(range(20_000))


def test_a_flood_pushes_out_only_its_own_tenants_oldest_records(limits, member, neighbour):
    limits("disk: 16MiB", top="audit_size: 64KiB")
    append_to_trail(neighbour, [1])
    output(member.sh("true"))
    assert eventually(lambda: usage(member))
    before = usage(member)[member.name]
    with Client(member) as client:
        box = Box(member)
        for number in range(150):
            code_of(client.call, sandbox=box.id, stat=f"{number}/" + "x/" * 500)
    assert eventually(lambda: sum(record.ByteSize() for record in records(member)) <= 64 << 10)
    kept = [int(record.path.split("/")[0]) for record in records(member)]
    assert len(kept) > 50 and kept == list(range(150 - len(kept), 150)) and sizes(neighbour) == [1]
    assert usage(member)[member.name]["run_us"] == before["run_us"] > 0


def test_old_records_go_and_usage_stays_in_the_totals(limits, member, neighbour):
    output(member.sh("true"))
    assert eventually(lambda: usage(member))
    before = usage(member)[member.name]
    append_to_trail(neighbour, [1], time_ns=time.time_ns() - 2 * 3600 * 10**9)
    append_to_trail(neighbour, [2])
    assert sizes(neighbour) == [1, 2]
    limits("disk: 16MiB", top="audit_retention: 1h")
    assert eventually(lambda: sizes(neighbour) == [2]) and len(records(member)) == 4
    limits("disk: 16MiB", top="audit_retention: 1ms")
    assert eventually(lambda: usage(member) == {member.name: before}), usage(member)
    assert records(member) == []


def test_usage_adds_up_across_stops_daemons_and_runs(limits, member, daemon, storage):
    limits(f"disk: 16MiB, storage: {storage}")
    box = Box(member)
    box.sh(WORK)
    first = usage(member, box.id)[box.id]
    assert first["cpu_us"] >= 200_000 and first["run_us"] >= 150_000
    assert first["peak_memory"] >= 48 * MIB > first["memory"] > 0
    assert 4 * MIB <= first["disk"] <= 16 * MIB
    box.call(stop={})
    stopped = usage(member)[box.id]
    daemon.restart()
    assert eventually(lambda: usage(member)[box.id]["disk"] >= 4 * MIB)
    assert usage(member)[box.id]["run_us"] == stopped["run_us"]
    box.sh(WORK)
    assert usage(member)[box.id]["cpu_us"] >= first["cpu_us"] + 200_000
    box.call(destroy={})
    output(member.sh(WORK))
    assert eventually(lambda: len(usage(member)) == 3)
    lines = usage(member)
    total, lasting, (run,) = lines.pop(member.name), lines.pop(box.id), lines.values()
    assert run["cpu_us"] >= 200_000 and run["peak_memory"] >= 48 * MIB and run["disk"] >= 4 * MIB
    for key in ("cpu_us", "run_us"):
        assert total[key] == lasting[key] + run[key]
    assert total["memory"] == total["disk"] == 0


def test_each_tenant_has_its_own_lines_and_total(member, neighbour, root):
    for caller, count in ((member, 500), (neighbour, 501)):
        for number in range(count):
            append_to_trail(caller, [0], source="launcher", sandbox=f"{caller.uid}{number:012}",
                            usage={"run_us": 1, "sent": 2, "received": 3})
    ours, theirs = usage(member), usage(neighbour)
    assert (len(ours), len(theirs)) == (501, 502) and usage(root) == {**ours, **theirs}
    assert [theirs[neighbour.name][key] for key in ("run_us", "sent", "received")] == [
        501, 1002, 1503]
    one = f"{neighbour.uid}{7:012}"
    assert usage(root, one) == usage(neighbour, one) == {one: theirs[one]}
