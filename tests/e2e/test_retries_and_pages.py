"""What a remote client relies on: idempotency keys, short keeping, and the audit trail in pages."""

import contextlib
import io
import signal
import sqlite3
import tarfile

import pytest

import wire
from box import Box, code_of
from daemon import DAEMON_STATE, Client, records
from harness import eventually


@pytest.fixture(autouse=True)
def in_memory(limits, daemon):
    limits("storage: memory")


def archive(name):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        tar.addfile(tarfile.TarInfo(name))
    return packed.getvalue()


def test_a_key_gives_its_tenant_the_same_sandbox_for_the_same_request(member, neighbour, daemon):
    wanted = {"idempotency_key": "k", "variables": ["A=1"]}
    assert code_of(Box, member, template="missing", **wanted) == "not_found"
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(member)) for _ in range(4)]
        for client in clients:
            client.send(create=wanted)
        made, = {client.answers()[-1].sandbox.id for client in clients}
    daemon.restart()
    assert Box(member, **wanted).id == made != Box(neighbour, **wanted).id
    assert [r.outcome for r in records(member, operation="create")] == ["not_found", "ok"]
    for other in ({"variables": ["A=2"]}, {"idempotency_key": "x" * 257},
                  {"idempotency_key": "new", "transient": True}):
        assert code_of(Box, member, **{**wanted, **other}) == "invalid_argument"
    with Client(member) as client:
        assert code_of(client.call, agent="another", create=wanted) == "invalid_argument"
        client.call(sandbox=made, destroy={})
    assert Box(member, idempotency_key="k").id != made


@pytest.mark.parametrize("first_fails", [False, True])
def test_a_repeat_imports_only_if_the_first_try_failed(member, first_fails):
    wanted = {"idempotency_key": "k", "import": True}
    with Client(member) as first, Client(member) as second, Client(member) as probe:
        first.send(create=wanted)
        probe.call(whoami={})  # By now cubbyd has begun the first.
        second.send(create=wanted)
        second.send(chunk={"data": archive("second"), "end": True})
        first.send(chunk={"data": b"?" * 999 if first_fails else archive("first"), "end": True})
        assert code_of(first.answers) == ("invalid_argument" if first_fails else "ok")
        answer = second.answers()[-1]
        assert [sandbox.id for sandbox in second.sandboxes()] == [answer.sandbox.id]
    assert bool(answer.notice) != first_fails
    files = Box(member, existing=answer.sandbox.id).export()
    assert list(files) == ["second" if first_fails else "first"]


def test_expire_keeps_the_files_no_longer_than_it_is_asked(member, daemon):
    box, hour_ns = Box(member), 3600 * 10**9
    view = box.call(expire={"keep_ms": 2**64 - 1}).sandbox
    assert view.kept_until_ns - view.expires_ns == 24 * hour_ns
    shorter = box.call(expire={"keep_ms": 3600000}).sandbox.kept_until_ns
    assert view.expires_ns + hour_ns <= shorter < view.expires_ns + 2 * hour_ns
    daemon.restart()
    assert box.call(expire={"keep_ms": 7200000}).sandbox.kept_until_ns == shorter
    brief = Box(member)
    brief.call(expire={"keep_ms": 300})
    daemon.restart()
    assert eventually(lambda: code_of(brief.view) == "not_found") and box.state() == "expired"


def test_pages_of_the_audit_trail_have_each_record_once(member, neighbour):
    boxes = [Box(member), Box(neighbour), Box(member)]
    for number in range(30):
        code_of(boxes[number % 3].call, extend={"by_ms": number % 2})

    def check(read, **filters):
        whole, paged = sorted(record.id for record in read(**filters)), []
        while page := read(after=paged[-1] if paged else 0, first=4, **filters):
            assert len(page) == min(4, len(whole) - len(paged))
            paged += [record.id for record in page]
        assert paged == whole and len(whole) > 4
        assert [record.id for record in read(after=whole[1], **filters)] == whole[2:]
    middle = records(operation="extend")[12].time_ns
    for read in (records, lambda **filters: records(member, **filters), boxes[0].records):
        for filters in ({}, {"operation": "extend", "outcome": "ok"}, {"since_ns": middle}):
            check(read, **filters)
    assert records(after=2**64 - 1) == []
    for mixed in ({"first": 1, "last": 1}, {"after": 1, "last": 1}, {"first": 1, "follow": True}):
        assert code_of(records, **mixed) == "invalid_argument"
    with boxes[0].begin(audit={"after": records()[-1].id, "follow": True}) as follower:
        assert not follower.receive().records
        boxes[0].call(stop={})
        assert "stop" in [record.operation for record in follower.receive().records]


def test_a_sandbox_with_very_many_records_is_paged_too(member, daemon):
    beside = Box(member).view()
    daemon.kill(signal.SIGTERM)
    with contextlib.closing(sqlite3.connect(DAEMON_STATE / "cubby.db")) as database, database:
        database.executemany("INSERT INTO audit VALUES (?, ?, ?, ?, '', '', '', ?)", (
            (n, beside.created_ns + n, beside.tenant, "busy" if n % 2 else beside.id,
             wire.messages()["AuditRecord"](id=n).SerializeToString()) for n in range(100, 22000)))
    daemon.start()

    def page(**filters):
        return [record.id for record in Box(member, existing="busy").records(**filters)]
    assert page(first=2500) == list(range(101, 5100, 2)) and page(after=21996) == [21997, 21999]
    assert page(first=2, since_ns=beside.created_ns + 501) == [501, 503]
    assert page(first=2, since_ns=2**62) == []
