"""The host, its tenants and the policy, as root and each tenant may see them."""

import json
import os

import pytest

from api import Api
from harness import eventually

POLICY = """
version: 1
upstream_proxy: http://user:hunter2@proxy.test:3128
host_folders: {models: FOLDER, private-folder: FOLDER}
skills: {pdf: FOLDER, private-skill: FOLDER}
specs:
  small: {storage: memory, memory: 256MiB, cpu: 0.5}
  online: {disk: 16MiB, network: {allow: [example.com], deny_cidrs: [10.0.0.0/8], bandwidth: 8Mbit}}
  private-spec: {storage: memory, network: {allow: [private.test]}}
environments: {host: {image: host}, other: {image: host}, private-environment: {image: host}}
templates:
  default: {spec: small, environment: host,
            tools: [{tool: exec, match: {program: id}, action: ask}]}
  online: {spec: online, environment: other}
  private-template: {spec: private-spec, environment: private-environment}
tenants:
  acme: {users: [cubby-one], specs: [small], environments: [host], templates: [default, online],
         host_folders: [models], skills: [pdf], max_sandboxes: 7, max_disk: 1GiB}
  private-tenant: {users: [cubby-two], templates: [private-template]}
"""
MIB = 1 << 20


@pytest.fixture
def admin(gateway, policy, root, scratch):
    (scratch / "shared").mkdir()
    policy(POLICY.replace("FOLDER", str(scratch / "shared")))
    return Api(gateway, gateway.token(root, "--role", "admin"))


@pytest.fixture
def acme(admin, gateway, member):
    return Api(gateway, gateway.token(member, "--role", "admin"))


def test_the_host_is_shown_to_roots_admin_alone(admin, acme, gateway, root):
    host = admin("getHost").json()
    disk = os.statvfs("/var/lib/cubby/daemon")
    assert (host["name"], host["kernel"]) == (os.uname().nodename, os.uname().release)
    assert root.cubby("--version").stdout.split()[1] == host["version"]
    assert host["cpus"] == len(os.sched_getaffinity(0)) and host["max_sandboxes"] == 4000
    assert 0 < host["memory_available"] < host["memory"]
    assert host["disk_available"] < host["disk"] == disk.f_blocks * disk.f_frsize
    acme("getHost").refused(403, "denied", "root")
    admin("getHost", tenant="acme").refused(403, "denied")
    admin("getHost", token=gateway.token(root)).refused(403, "denied")


def test_a_tenant_sees_only_its_part_of_the_policy(admin, acme, gateway, root, scratch):
    shown = acme("getPolicy").json()
    specs = {view["spec"]["name"]: view for view in shown["specs"]}
    assert set(specs) == {"small", "online"} and not specs["small"].get("network")
    assert specs["online"]["bandwidth"] == 1_000_000
    assert [specs["online"]["network"][key] for key in ("allow", "deny_cidrs")] == [
        ["example.com"], ["10.0.0.0/8"]]
    assert [environment["name"] for environment in shown["environments"]] == ["host", "other"]
    assert (shown["host_folders"], shown["skills"]) == (["models"], ["pdf"])
    own, = shown["tenants"]
    assert (own["name"], own["uids"], own["max_sandboxes"]) == ("acme", [], 7)
    assert "private" not in json.dumps(shown)
    assert admin("getPolicy", tenant="acme").json() == shown
    assert admin("getPolicy", token=gateway.token(root)).json()["tenants"] == []

    whole = admin("getPolicy").json()
    assert len(whole["specs"]) == len(whole["environments"]) == 3
    assert [(len(tenant["uids"]), tenant["max_disk"]) for tenant in whole["tenants"]] == [
        (1, 1 << 30), (1, 0)]
    assert not any(secret in json.dumps(whole) for secret in (str(scratch), "proxy.test"))


def test_the_view_follows_the_policy_in_force(acme, admin, limits):
    assert not admin("getPolicy").json()["local_tenants"]
    limits("network: {allow: [new.test]}")
    shown = admin("getPolicy").json()
    assert shown["local_tenants"] and shown["tenants"] == []
    assert [view["network"]["allow"] for view in shown["specs"]] == [["new.test"]]


def test_tenants_count_what_they_hold(admin, acme):
    nothing = dict.fromkeys(["running", "paused", "stopped", "expired", "lost", "cpu_millis",
                             "memory", "disk", "approvals", "max_sandboxes", "max_disk"], 0)
    running, paused, _ = (acme.create(start=start) for start in (True, True, False))
    acme("pauseSandbox", paused).json()
    acme("expireSandbox", acme.create(template="online")).json()
    admin.create(template="online")
    held = {**nothing, "tenant": "acme", "running": 1, "paused": 1, "stopped": 1, "expired": 1,
            "cpu_millis": 1000, "memory": 512 * MIB, "disk": (3 * 128 + 16) * MIB,
            "max_sandboxes": 7, "max_disk": 1 << 30}
    assert acme.items("listTenants") == admin.items("listTenants", tenant="acme") == [held]
    assert admin.items("listTenants", limit=1) == [
        held, {**nothing, "tenant": "private-tenant"},
        {**nothing, "tenant": "root", "stopped": 1, "disk": 16 * MIB}]

    def waiting():
        return [tenant["approvals"] for tenant in admin.items("listTenants")]
    with acme.begin("exec", running, body={"argv": ["id"]}):
        assert eventually(lambda: waiting() == [1, 0, 0])
    assert eventually(lambda: waiting() == [0, 0, 0])


def test_a_confined_token_learns_nothing_of_the_rest_of_its_tenant(acme, gateway, member):
    own, other = acme.create(start=True), acme.create(start=True)
    token = gateway.token(member, "--role", "admin", "--sandbox", own)
    for operation in ("getHost", "listTenants", "getPolicy"):
        acme(operation, token=token).refused(403, "denied", "confined")
    acme("listUsage", token=token, totals="true").refused(403, "denied", "confined")
    for query in ({"live": "true"}, {"only": [own, other]}, {}):
        assert [line["sandbox"] for line in acme.items("listUsage", token=token, **query)] == [own]
    assert acme.items("listSandboxes", token=token, search=other) == []
    assert {record["sandbox"] for record in
            acme.items("listAudit", token=token, newest_first="true")} == {own}
