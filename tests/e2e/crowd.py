"""
A busy host in seconds: sandboxes and records, written into a stopped cubbyd's database.

The sandboxes are stopped ones that the launcher has never heard of. They can be listed and shown,
and are lost once they are used. The benchmark imports this too.
"""

import contextlib
import itertools
import random
import signal
import sqlite3
import time

DATABASE = "/var/lib/cubby/daemon/cubby.db"
SPAN_NS = 30 * 86400 * 10**9
RUN = [("create", "ok"), ("exec", "ok"), ("exit", "exited"), ("destroy", "ok")]
WORK = [("put", "ok"), ("exec", "ok"), ("exit", "exited"), ("get", "ok")]
ONLINE = [("exec", "ok"), ("resolve", "ok"), ("connect", "ok"), ("exit", "exited")]
TROUBLE = [("exec", "ok"), ("resolve", "denied"), ("exit", "timeout"), ("get", "file_not_found")]
RARE_EVERY = 2500  # Groups of four records, of which one is TROUBLE, by the agent "rare".
DETAILS = {
    "create": {"template": "default", "spec": "small", "environment": "host"},
    "exec": {"program": "python3", "arguments_sha256": "5e" * 32},
    "exit": {"program": "python3", "usage": {"run_us": 420_000, "cpu_us": 310_000}},
    "put": {"path": "input/data.csv", "size": 48213, "sha256": "c4" * 32},
    "get": {"path": "output/report.md", "size": 1822, "sha256": "9b" * 32},
    "resolve": {"destination": "example.com", "count": 1},
    "connect": {"destination": "example.com:443", "address": "203.0.113.7", "count": 1},
    "destroy": {}}


@contextlib.contextmanager
def database():
    with contextlib.closing(sqlite3.connect(DATABASE)) as connection, connection:
        connection.execute("PRAGMA cache_size = -200000")
        yield connection


def add_sandboxes(types, tenants, count):
    """Copies of a sandbox that exists, dealt to the tenants in turn. Returns [(tenant, id)]."""
    chance, made = random.Random(1), []
    with database() as connection:
        packed, = connection.execute("SELECT stored FROM sandboxes").fetchone()
        stored = types["StoredSandbox"].FromString(packed)
        view = stored.view
        stored.started = view.spec.in_memory = False
        view.state, view.shared = 0, ""
        for n, tenant in zip(range(count), itertools.cycle(tenants)):
            view.tenant, view.id, view.agent = tenant, chance.randbytes(8).hex(), f"agent-{n}"
            view.labels["crowd"] = f"batch-{n // 100}"
            view.created_ns -= n % 2  # Some are of an age.
            connection.execute("INSERT INTO sandboxes VALUES (?, ?)",
                               (view.id, stored.SerializeToString()))
            connection.execute("INSERT INTO usage VALUES (?, ?, 1, 9000000, 800000, 1 << 24,"
                               " 1 << 20, 0, 0)", (tenant, view.id))
            made.append((tenant, view.id))
    return made


def remove_sandboxes(sandboxes):
    with database() as connection:
        connection.executemany("DELETE FROM sandboxes WHERE id = ?",
                               [(sandbox,) for _, sandbox in sandboxes])


def groups(sandboxes):
    """Half are past runs, and a quarter are the first sandbox's."""
    chance = random.Random(2)
    for n in itertools.count(1):
        index = chance.randrange(len(sandboxes)) if n % 4 != 1 else 0
        tenant, sandbox = sandboxes[index]
        if n % RARE_EVERY == 3:
            yield tenant, sandbox, "rare", TROUBLE
        elif n % 2 == 0:
            yield tenant, chance.randbytes(8).hex(), "", RUN
        else:
            yield tenant, sandbox, f"agent-{index}", ONLINE if n % 10 == 5 else WORK


def add_records(types, sandboxes, count):
    """Over the last 30 days, with a row of usage for each past run."""
    record, runs = types["AuditRecord"], []
    kinds = {kind: record(version=1, uid=1000, source="daemon", operation=kind[0], outcome=kind[1],
                          **DETAILS[kind[0]]).SerializeToString()
             for kind in RUN + WORK + ONLINE + TROUBLE}

    def rows(last_id):
        own, began = record(), time.time_ns() - SPAN_NS
        for tenant, sandbox, agent, steps in itertools.islice(groups(sandboxes), count // 4):
            own.tenant, own.sandbox, own.agent = tenant, sandbox, agent
            if steps is RUN:
                runs.append((tenant, sandbox))
            for kind in steps:
                own.id = last_id = last_id + 1
                own.time_ns = began = began + SPAN_NS // (count + 1)
                yield (last_id, began, tenant, sandbox, agent, *kind,
                       kinds[kind] + own.SerializeToString())

    with database() as connection:
        last_id, = connection.execute("SELECT coalesce(max(id), 0) FROM audit").fetchone()
        connection.executemany("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows(last_id))
        connection.executemany("INSERT INTO usage VALUES (?, ?, 1, 450000, 310000, 1 << 23, 40960,"
                               " 512, 2048)", sorted(runs))


def is_indexed():
    """Whether cubbyd has caught up with the records. Until then a search is only slower."""
    with database() as connection:
        return connection.execute(
            "SELECT coalesce((SELECT max(last_id) FROM audit_blocks), 0) + 4096 > max(id)"
            " FROM audit").fetchone()[0]


@contextlib.contextmanager
def crowded(daemon, types, tenants, sandboxes=2000, records=1_000_000):
    """For a test's daemon that has a sandbox to copy; `types` is wire.messages()."""
    daemon.kill(signal.SIGTERM)
    made = add_sandboxes(types, tenants, sandboxes)
    try:
        add_records(types, made, records)
        daemon.start()
        yield made
    finally:
        if daemon.process:
            daemon.kill(signal.SIGTERM)
        remove_sandboxes(made)
        daemon.start()
