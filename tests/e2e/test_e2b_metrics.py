"""E2B's metrics, and a sandbox's history of usage on the socket."""

import pytest

from box import Box, code_of, create
from daemon import Client
from e2b import PACKAGES, Control, refused, run_suite
from harness import eventually, output

POLICY = """
version: 1
specs: {small: {cpu: 0.5, memory: 256MiB, disk: 64MiB}}
environments: {host: {image: host}}
templates:
  base: {spec: small, environment: host, concurrency: parallel}
tenants: local
"""
MIB = 1 << 20


@pytest.fixture(autouse=True)
def tenants(policy):
    policy(POLICY)


def history(box):
    return box.call(usage={"history": True}).usage


@pytest.mark.parametrize("package", PACKAGES)
def test_through_the_sdk(gateway, member, package):
    run_suite(gateway, member, "metrics", package)


def test_on_the_wire(gateway, member, neighbour):
    control = Control(gateway, gateway.token(member))
    made = control.create()
    path = f"/sandboxes/{made.id}/metrics"
    first, = control("GET", path).json(200)
    assert set(first) == {"timestamp", "timestampUnix", "cpuCount", "cpuUsedPct", "memUsed",
                          "memTotal", "memCache", "diskUsed", "diskTotal"}
    for query in ({"start": "-1"}, {"end": "now"}):
        refused(control("GET", path, **query), 400, 400, *query)
    refused(Control(gateway, gateway.token(neighbour))("GET", path), 404, 404)
    Box(member, existing=made.id).call(expire={})
    refused(control("GET", path), 404, 404)


def test_a_history_grows_only_when_asked_and_not_too_fast(daemon, member, neighbour):
    box = Box(member, template="base")
    box.sh("head -c 8M /dev/zero >file")
    box.call(usage={})
    first, = history(box)
    assert first.sandbox == box.id and first.usage.cpu_us > 0 and first.usage.disk >= 8 * MIB
    assert 0 < first.usage.cache <= first.usage.memory
    lines = eventually(lambda: len(lines := history(box)) >= 3 and lines)
    assert lines[0] == first
    assert all(b.time_ns - a.time_ns > 150e6 for a, b in zip(lines, lines[1:]))

    assert code_of(history, Box(neighbour, existing=box.id)) == "not_found"
    confined = output(member.cubby("token", "create", "--sandbox",
                                   Box(member, template="base").id)).strip()
    assert code_of(box.call, token=confined, usage={"history": True}) == "not_found"
    with Client(member) as client:
        assert code_of(client.call, usage={"history": True}) == "invalid_argument"


def test_a_stopped_sandbox_is_not_started(daemon, member):
    box = Box(member, template="base")
    box.sh("head -c 8M /dev/zero >file")
    fork = Box(member, snapshot=box.call(snapshot={}).storage[0].id)
    box.call(stop={})
    assert history(box)[-1].usage.disk >= 8 * MIB and history(fork)[-1].usage.disk >= 8 * MIB
    daemon.restart()
    for stopped in (box, fork):
        line, = history(stopped)
        assert line.usage.disk >= 8 * MIB and stopped.state() == "stopped"


def test_labels_from_the_command_line(daemon, member):
    box = create(member, "-t", "base", "--label", "job=a=b", "--label", "empty=")
    assert dict(box.view().labels) == {"job": "a=b", "empty": ""}
    assert "job=a=b" in output(member.cubby("inspect", box.id))
    assert "KEY=VALUE" in member.cubby("create", "--label", "job").stderr
