"""E2B's network options, and the rules that a create takes on the socket."""

import socket

import pytest

import servers
from box import STATES, Box, code_of
from daemon import Client, records
from e2b import PACKAGES, Control, refused, run_suite
from harness import eventually, output
from network import OTHER, PORT, PRIVATE, PUBLIC, PUBLIC6

POLICY = f"""
version: 1
specs:
  open:
    storage: memory
    network: {{allow: ["*"], allow_cidrs: [{PRIVATE}], host_ports: [{PORT}]}}
  named: {{storage: memory, network: {{allow: [allowed.test]}}}}
  none: {{storage: memory}}
environments: {{host: {{image: host}}}}
templates:
  base: {{spec: open, environment: host}}
  named: {{spec: named, environment: host}}
  none: {{spec: none, environment: host}}
tenants: local
"""
FETCH = "for n in allowed other; do curl -sf $n.test/hello >/dev/null && echo $n; done; true"


@pytest.fixture
def reachable(policy, world, resolver, web, host):
    policy(POLICY)
    resolver.add(f"a.below.test A {OTHER}")
    servers.serve(listener := host.listen("127.0.0.1"), web.handle)
    yield
    listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("package", PACKAGES)
def test_through_the_sdk(reachable, gateway, member, package):
    run_suite(gateway, member, "network", package, PUBLIC=PUBLIC, PUBLIC6=PUBLIC6, OTHER=OTHER,
              PRIVATE=PRIVATE, HOST_PORT=str(PORT))


def test_updates_on_the_wire(reachable, gateway, member, neighbour):
    control = Control(gateway, gateway.token(member))
    made = control.create(network={"denyOut": ["0.0.0.0/0"], "egressProxy": None, "rules": {}})
    path, box = f"/sandboxes/{made.id}/network", Box(member, existing=made.id)
    for body, word in [({"allowPublicTraffic": False}, "allowPublicTraffic"),
                       ({"allowDns": True}, "allowDns"), ({"denyOut": "0.0.0.0/0"}, "array"),
                       ({"rules": {"a.test": [{"redirect": {}}]}}, "network.rules"),
                       ({"denyOut": [f"10.0.{n // 256}.{n % 256}" for n in range(1001)]}, "1000")]:
        refused(control("PUT", path, body), 400, 400, word)
    refused(Control(gateway, gateway.token(neighbour))("PUT", path, {}), 404, 404)
    approver = Control(gateway, gateway.token(member, "--role", "approver"))
    refused(approver("PUT", path, {}), 403, 403)
    assert "network" not in approver("GET", f"/sandboxes/{made.id}").json(200)
    assert box.sh(FETCH) == ""

    assert control("PUT", path, {"allowOut": [PUBLIC], "denyOut": ["128.0.0.0/1", "::/0"]}
                   ).status == 204
    box.call(stop={})
    gateway.restart()
    assert box.sh(FETCH) == "allowed\n"
    assert f"except-cidr {PUBLIC}" in " ".join(output(member.cubby("network", box.id)).split())
    output(member.cubby("network", box.id, "--deny-cidr", "128.0.0.0/1", "--deny-cidr", "::/0",
                        "--except-cidr", OTHER))
    assert box.sh(FETCH) == "other\n"
    assert [record.reason for record in box.records(outcome="ok")
            if record.operation in ("create", "network")] == ["narrowed"] * 3


@pytest.mark.parametrize("warm", [0, 1])
def test_rules_hold_before_the_app_starts(limits, world, web, daemon, member, warm):
    script = f"({FETCH}) >new; mv new reached; exec sleep 600"
    limits(f"storage: memory, warm: {warm}, network: {{allow: ['*.test']}}",
           f"app: {{port: 8080, command: [sh, -c, '{script}']}}")

    def create():
        """Only one from the pool is running when it is made."""
        with Client(member) as client:
            made = client.call(create={"network": {"allow": ["other.test"]}}).sandbox
            if (STATES[made.state] == "running") == bool(warm):
                return Box(member, existing=made.id)
            client.call(sandbox=made.id, destroy={})
    box = eventually(create)
    box.sh("until test -e reached; do sleep 0.01; done")
    assert box.get("reached") == b"other\n" and web.hosts() == {"other.test"}

    assert code_of(Box, member, network={"allow": ["*"]}) == "denied"
    assert code_of(Box, member, network={"deny": ["not a name"]}) == "invalid_argument"
    with Client(member) as client:
        assert [sandbox.id for sandbox in client.sandboxes()] == [box.id]
    assert [record.outcome for record in records(member, operation="create")][-3:] == [
        "ok", "denied", "invalid_argument"]
