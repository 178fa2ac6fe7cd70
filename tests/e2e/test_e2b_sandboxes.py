"""E2B's control plane for sandboxes."""

import contextlib
import datetime
import json
import socket
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import pytest

from box import Box
from daemon import Client, records
from e2b import PACKAGES, Control, Remote, refused, run_suite
from harness import eventually, output
from test_approvals import decide, waiting

SESSION = {"sandboxID": str, "templateID": str, "clientID": str, "envdVersion": str}
DETAIL = {**SESSION, "startedAt": str, "endAt": str, "cpuCount": int, "memoryMB": int,
          "diskSizeMB": int, "state": str, "metadata": dict}


@pytest.fixture
def control(gateway, member):
    return Control(gateway, gateway.token(member))


@pytest.fixture
def base(policy):
    def apply(spec="", tools="", tenant=""):
        policy(f"""
version: 1
specs: {{base: {{storage: memory, memory: 64MiB, {spec}}}}}
environments: {{host: {{image: host}}}}
templates: {{base: {{spec: base, environment: host, tools: [{tools}]}}}}
tenants:
  one: {{users: [cubby-one], templates: [base], {tenant}}}
""")
    return apply


def has(value, fields):
    return all(type(value[name]) is kind for name, kind in fields.items())


def ids(control, **query):
    return [item["sandboxID"] for item in control("GET", "/v2/sandboxes", **query).json(200)]


def info(control, remote):
    return control("GET", f"/sandboxes/{remote.id}").json(200)


def span(control, remote):
    shown = info(control, remote)
    start, end = (datetime.datetime.fromisoformat(shown[key].replace("Z", "+00:00"))
                  for key in ("startedAt", "endAt"))
    return (end - start).total_seconds()


def snapshots(caller):
    return json.loads(output(caller.cubby("snapshot", "ls", "--json")))


@pytest.mark.parametrize("package", PACKAGES)
def test_through_the_sdk(gateway, member, package):
    run_suite(gateway, member, "sandboxes", package)


def test_as_the_python_sdk_calls(control):
    odd = {"a b/é": "c&d=%+"}
    remote = control.create(timeout=300, metadata=odd, envVars={}, secure=True, autoPause=False,
                            allow_internet_access=True, autoResume={"enabled": False}, mcp=None,
                            network={}, volumeMounts=[])
    path = f"/sandboxes/{remote.id}"
    assert has(remote.created, SESSION) and has(info(control, remote), DETAIL)
    assert has(control("GET", "/v2/sandboxes").json(200)[0], DETAIL)
    quoted = {urllib.parse.quote(key): urllib.parse.quote(value) for key, value in odd.items()}
    assert ids(control, metadata=urllib.parse.urlencode(quoted), state=["paused", "running"],
               startedAfter="2020-01-01T01:00:00.123456+01:00") == [remote.id]
    assert remote.request("GET", "/health").status == 204
    assert has(control("POST", path + "/connect", {"timeout": 300}).json(200), SESSION)
    assert control("POST", path + "/timeout", {"timeout": 600}).status == 204
    assert control("POST", path + "/pause").status == 204
    refused(control("POST", path + "/pause", {"memory": True}), 409, 409, "paused")
    refused(remote.request("GET", "/health"), 502, 502, "paused")
    assert has(control("POST", "/v2" + path + "/connect", {}).json(201), SESSION)
    fork, = control("POST", path + "/fork", {"timeout": 300, "count": 1}).json(201)
    assert has(fork["sandbox"], SESSION)
    assert control("DELETE", path).status == 204
    refused(control("DELETE", path), 404, 404)


def test_malformed_calls(control):
    path = f"/sandboxes/{control.create().id}"
    for target, body, word in (
            ("/sandboxes", {"timeout": -1}, "timeout"), ("/sandboxes", {"timeout": 0}, "timeout"),
            ("/sandboxes", {"metadata": {"a": 1}}, "metadata.a"), ("/sandboxes", b"{", "JSON"),
            ("/sandboxes", {"envVars": {"A=B": "c"}}, "'='"), ("/sandboxes", {"gpu": 1}, "gpu"),
            ("/sandboxes", {"autoResume": {"enabled": True}}, "autoPause"),
            (path + "/timeout", {}, "timeout"), (path + "/connect", {"timeout": 0}, "timeout"),
            (path + "/fork", {"count": 0}, "count"), (path + "/fork", {"count": 21}, "count")):
        refused(control("POST", target, body), 400, 400, word)
    for name, value in (("state", "running,lost"), ("order", "up"), ("limit", "1001"),
                        ("limit", "x"), ("nextToken", "xyz"), ("startedAfter", "soon"),
                        ("metadata", "a"), ("metadata", "a=%"), ("metadata", "a=%2500"),
                        ("team", "mine")):
        refused(control("GET", "/v2/sandboxes", **{name: value}), 400, 400, name)
    assert len(ids(control)) == 1


def test_tenants_are_kept_apart(gateway, control, member, neighbour, root):
    remote = control.create(metadata={"note": "private words"})
    other = Control(gateway, gateway.token(neighbour))
    assert ids(other) == []
    for method, end, body in (("GET", "", None), ("DELETE", "", None), ("POST", "/pause", {}),
                              ("POST", "/connect", {}), ("POST", "/fork", {}),
                              ("POST", "/timeout", {"timeout": 1})):
        refused(other(method, f"/sandboxes/{remote.id}{end}", body), 404, 404)
    admin = Control(gateway, gateway.token(root, "--role", "admin"))
    fork, = admin("POST", f"/sandboxes/{remote.id}/fork", {}).json(201)
    assert ids(admin) == ids(control) == [fork["sandbox"]["sandboxID"], remote.id]
    assert not snapshots(root) and "private words" not in str(records())
    assert [record.outcome for record in records(member, operation="create")] == ["ok", "ok"]


def test_a_snapshot_serves_as_a_template(gateway, base, member):
    base()
    control = Control(gateway, gateway.token(member))
    box = Box(member, existing=control.create().id)
    box.put("note", b"kept")
    snapshot = box.call(snapshot={}).storage[0].id
    first, again = (control("POST", "/v2/sandboxes", {"templateID": snapshot},
                            {"Idempotency-Key": "k"}).json(201)["sandboxID"] for _ in range(2))
    assert Box(member, existing=first).get("note") == b"kept"
    assert ids(control, template=snapshot) == [first] == [again]
    refused(control("POST", "/sandboxes", {"templateID": "other"}), 403, 403, "docs/e2b.md")


def test_each_fork_may_fail_alone(gateway, base, member):
    base(tenant="max_sandboxes: 2")
    control = Control(gateway, gateway.token(member))
    made, failed = control("POST", f"/sandboxes/{control.create().id}/fork", {"count": 2}).json(201)
    assert Remote(control, made["sandbox"]).request("GET", "/health").status == 204
    assert list(failed) == ["error"] and failed["error"]["code"] == 429
    refused(control("POST", "/sandboxes", {}), 429, 429)
    assert not snapshots(member)


def test_a_fork_whose_client_goes_leaves_nothing(gateway, base, member):
    base(tools="{tool: create_sandbox, action: ask}")
    control = Control(gateway, gateway.token(member))
    with Client(member) as client:
        client.send(create={"template": "base"})
        decide(eventually(waiting)[0].id)
        source = client.answers()[-1].sandbox.id
    with contextlib.closing(gateway.connection()) as connection:
        connection.request("POST", f"/sandboxes/{source}/fork", '{"count": 3}',
                           {"X-API-Key": control.key})
        decide(eventually(waiting)[0].id)
        assert eventually(waiting) and len(ids(control)) == 2 and snapshots(member)
    assert eventually(lambda: ids(control) == [source])
    assert not snapshots(member) and not waiting()


def test_a_create_that_fails_late_leaves_nothing(gateway, control, member):
    gateway.serve_tls()
    for headers in ({}, {"Idempotency-Key": "k"}):
        refused(control("POST", "/sandboxes", {"network": {"allowPublicTraffic": True}}, headers),
                400, 400, "allowPublicTraffic")
    assert len(records(member, operation="create", outcome="ok")) == 2
    with Client(member) as client:
        assert not client.sandboxes()


def test_killing_an_expired_sandbox_frees_its_files(control, member):
    box = Box(member, existing=control.create().id)
    box.call(expire={})
    refused(control("DELETE", f"/sandboxes/{box.id}"), 404, 404)
    with Client(member) as client:
        assert not client.sandboxes()


def test_no_limit_on_the_usual_timeout_keeps_a_client_out(gateway, base, member):
    base("lifetime: 3m, max_lifetime: 4m")
    control = Control(gateway, gateway.token(member))
    remote = control.create()
    control("POST", f"/sandboxes/{remote.id}/connect", {"timeout": 300}).json(200)
    assert span(control, remote) == 240

    base("lifetime: 4m", "{tool: extend_sandbox, action: deny}")
    remote = control.create()
    control("POST", f"/sandboxes/{remote.id}/connect", {}).json(200)
    for target, body in (("/sandboxes", {"timeout": 241}), ("/sandboxes", {"autoPause": True}),
                         (f"/sandboxes/{remote.id}/connect", {"timeout": 600}),
                         (f"/sandboxes/{remote.id}/timeout", {"timeout": 600}),
                         (f"/sandboxes/{remote.id}/pause", {})):
        refused(control("POST", target, body), 403, 403, "extend_sandbox")
    assert span(control, remote) == 240 and info(control, remote)["state"] == "running"


def test_a_refused_pause_or_resume_leaves_the_timeout_as_it_was(gateway, base, member):
    base(tools="{tool: kill_command, action: deny}")
    control = Control(gateway, gateway.token(member))
    remote = control.create()
    path = f"/sandboxes/{remote.id}"
    refused(control("POST", path + "/pause", {"memory": False}), 403, 403, "kill_command")
    assert span(control, remote) < 2 * 3600 and info(control, remote)["state"] == "running"
    assert control("POST", path + "/pause").status == 204
    refused(control("POST", path + "/connect", {"memory": False}), 403, 403, "kill_command")
    assert span(control, remote) == 24 * 3600 and info(control, remote)["state"] == "paused"


def test_no_hang_up_or_race_parts_a_pause_from_its_timeout(gateway, base, member):
    base("lifetime: 5m")
    control = Control(gateway, gateway.token(member))
    remote = control.create()
    path = f"/sandboxes/{remote.id}/"

    def hang_up(action, delay_s):
        with contextlib.closing(gateway.connection()) as connection:
            connection.request("POST", path + action, "{}", {"X-API-Key": control.key})
            time.sleep(delay_s)
            connection.sock.shutdown(socket.SHUT_WR)
            with contextlib.suppress(ConnectionResetError):
                while connection.sock.recv(4096):
                    pass

    def check():
        assert (span(control, remote) > 3600) == (info(control, remote)["state"] == "paused")

    for step in range(40):
        for action, statuses in (("pause", {204, 409}), ("connect", {200, 201})):
            hang_up(action, step * 50e-6)
            check()
            with ThreadPoolExecutor() as pool:
                assert set(pool.map(lambda _: control("POST", path + action, {}).status,
                                    range(3))) <= statuses
            check()
        with ThreadPoolExecutor() as pool:
            for _ in range(step % 4):
                pool.submit(control, "POST", path + "timeout", {"timeout": 300})
            assert control("POST", path + "pause", {}).status == 204
        check()
        control("POST", path + "connect", {}).json(201)
