"""cubbyd opens the database of an earlier release whole, and leaves a later one's alone."""

import contextlib
import shutil
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest

from box import Box, code_of
from daemon import CUBBYD, DAEMON_STATE, Client, records
from harness import PATIENCE, output
from wire import messages

DATABASE = DAEMON_STATE / "cubby.db"

# What takes a database from each format back to the one before.
UNDO = {5: "DROP TRIGGER usage_added; DROP TRIGGER usage_raised; DROP TABLE usage_totals;"
           "DROP TABLE audit_blocks; CREATE INDEX audit_by_tenant ON audit (tenant);",
        4: "DROP TABLE settings;",
        3: "DROP TABLE snapshot_names;"}


def open_database(path=DATABASE):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


def test_format_1_is_migrated_and_a_newer_one_refused(limits, daemon, member, scratch):
    limits("storage: memory", top="audit_retention: 3650d")
    box = Box(member)
    command = box.start("echo retained")
    box.wait(command)
    daemon.kill(signal.SIGTERM)
    # A sandbox must be one that the launcher holds. Format 2 did not change these rows.
    with open_database(scratch / "old.db") as old:
        old.executescript(Path(__file__).with_name("format_1.sql").read_text())
        past, = old.execute("SELECT sandbox FROM usage").fetchone()
        # What had been folded into the tenant's total.
        old.execute("INSERT INTO usage VALUES (?, '', 0, 0, 0, 1 << 40, 0, 7, 0)", [member.name])
        old.execute("ATTACH ? AS new", [str(DATABASE)])
        for table in ("sandboxes", "commands", "outputs"):
            old.execute(f"INSERT INTO main.{table} SELECT * FROM new.{table}")
    for path in DAEMON_STATE.glob("cubby.db*"):
        path.unlink()
    shutil.chown(shutil.copy(scratch / "old.db", DATABASE), "cubby", "cubby")

    daemon.start()
    secret = output(member.cubby("token", "create")).strip()
    daemon.restart()
    assert box.logs(command).stdout == b"retained\n" and box.sh("echo alive") == "alive\n"
    assert [record.operation for record in records(member, first=5)] == [
        "create", "put", "exec", "exit", "destroy"]
    with Client() as client:
        client.send(token=secret, sandbox=past, usage={})
        assert client.answers()[0].usage[0].usage.run_us > 0
        client.send(token=secret, usage={})
        *each, total = (line.usage for answer in client.answers() for line in answer.usage)
        assert total.run_us == sum(usage.run_us for usage in each) and len(each) == 2
        assert (total.peak_memory, total.sent) == (1 << 40, 7)

    daemon.kill(signal.SIGTERM)
    with open_database() as database:
        current, = database.execute("PRAGMA user_version").fetchone()
        database.execute(f"PRAGMA user_version = {current + 1}")
    newer = subprocess.run([CUBBYD], capture_output=True, text=True, timeout=PATIENCE)
    with open_database() as database:
        database.execute(f"PRAGMA user_version = {current}")
    assert newer.returncode == 1 and "a newer Cubby wrote" in newer.stderr


@pytest.mark.parametrize("version", [2, 3])
def test_a_later_format_is_migrated(limits, daemon, member, version):
    limits("storage: memory")
    box, secret = Box(member), output(member.cubby("token", "create")).strip()
    box.call(snapshot={"name": "old"})
    before = records(member)
    daemon.kill(signal.SIGTERM)
    with open_database() as database:
        assert database.execute("PRAGMA user_version").fetchone() == (max(UNDO),)
        for undone in range(max(UNDO), version, -1):
            database.executescript(f"{UNDO[undone]} PRAGMA user_version = {undone - 1}")
    daemon.start()
    assert records(member)[:len(before)] == before
    box.call(snapshot={"name": "new"})
    with Client() as client:
        client.send(token=secret, list_stored={})
        names = {stored.name for answer in client.answers() for stored in answer.storage}
    assert names == {"old" if version >= 3 else "", "new"}


def test_fields_that_an_earlier_release_stored_unchecked_are_not_used(limits, daemon, member):
    limits("storage: memory")
    with Client(member) as client:
        client.call(add_template={"name": "own", "spec": "small", "environment": "host"})
    box = Box(member, template="own")
    box.sh("true")
    daemon.kill(signal.SIGTERM)
    unchecked = messages()["Template"](app={"port": 80},
                                       tools=[{"tool": "*", "action": "DENY"}] * 129)
    with open_database() as database:
        packed, = database.execute("SELECT stored FROM sandboxes").fetchone()
        stored = messages()["StoredSandbox"].FromString(packed)
        stored.template.MergeFrom(unchecked)
        database.execute("UPDATE sandboxes SET stored = ?", [stored.SerializeToString()])
    (DAEMON_STATE / "templates" / member.name / "own").write_bytes(
        messages()["OwnTemplate"](version=1, template=stored.template).SerializeToString())

    daemon.start()
    assert box.sh("echo alive") == "alive\n" and box.view().app_port == 0
    assert code_of(Box, member, template="own") == "unavailable"
