"""Tenants of cubbyd: what each sees, may use and may hold, and their own templates."""

import json
import os

import pytest

import wire
from box import Box, code_of, create, shell
from daemon import DAEMON_STATE, SOCKET, Client, Refused, records
from harness import STATE, eventually, output, refused

POLICY = """
version: 1
host_folders: {{models: {top}/models, private: {top}/private}}
skills: {{pdf: {top}/pdf, xls: {top}/xls}}
specs: {{small: {{disk: 16MiB}}, large: {{disk: 64MiB}}, {spare}}}
environments: {{host: {{image: host}}, admin: {{image: host, user: root}}}}
templates:
  default: {{spec: small, environment: host, env: {{KEY: admins-secret}}}}
  hidden: {{spec: large, environment: admin}}
tenants:
  acme: {{users: [{user}], specs: [{specs}], environments: [host], templates: [{templates}],
         host_folders: [models], skills: [pdf], {quota}}}
  other: {{users: [cubby-two], templates: [default]}}
"""
DEFAULTS = {"user": "cubby-one", "specs": "small, spare", "templates": "default", "quota": "",
            "spare": "spare: {disk: 16MiB, lifetime: 1ms}"}

OWN = """
spec: small
environment: host
env: {MODE: fixed, REGION: {default: eu, configurable: true}}
layout: [input]
mounts: [{folder: models, target: /models}]
skills: [pdf]
"""
PROBE = "echo $MODE $REGION $(ls -d input /models/f /skills/*)"

ON_A_SANDBOX = {
    "inspect": {}, "extend": {"by_ms": 1}, "stop": {}, "pause": {}, "resume": {}, "reset": {},
    "attach": {}, "detach": {}, "destroy": {}, "network": {}, "exec": shell("true"), "commands": {},
    "logs": {"command": 1}, "wait": {"command": 1}, "kill": {"command": 1}, "put": {"path": "f"},
    "get": {"path": "f"}, "list_files": {}, "stat": "f", "mkdir": "d", "watch": {}, "export": {},
    "move": {"path": "f", "to": "g"}, "remove": {"path": "f"}, "audit": {}, "usage": {},
    "snapshot": {}, "expire": {}, "connect": {"port": 80}, "link": {"port": 80}, "add_token": {},
    "tokens": {}, "pass": {}, "input": {"command": 1}, "quiesce": {}}
ON_NONE = {"chunk", "create", "list", "add_template", "templates", "remove_template",
           "own_template", "list_stored", "remove_stored", "export_stored", "add_credential",
           "credentials", "remove_credential", "remove_token", "whoami", "approvals", "decide",
           "redeem", "gateway", "health", "metrics", "host", "tenants", "policy"}


@pytest.fixture(autouse=True)
def tenants(policy, root, daemon):
    root.write({f"{name}/f": "" for name in ("models", "private", "pdf", "xls")})

    def apply(**changes):
        policy(POLICY.format(top=root.folder, **{**DEFAULTS, **changes}))
    apply()
    return apply


def listed(caller, *args):
    return [item["id"] for item in json.loads(output(caller.cubby(*args, "--json")))]


def add(caller, name, text=OWN):
    caller.write({"own.yaml": text})
    return caller.cubby("template", "add", name, "own.yaml")


def test_anothers_sandbox_is_like_one_that_never_was(member, neighbour):
    operations = wire.messages()["Call"].DESCRIPTOR.oneofs_by_name["operation"].fields
    assert {field.name for field in operations} == set(ON_A_SANDBOX) | ON_NONE
    box = Box(member, shared="team")
    box.start("touch f; sleep 100")
    before = box.records()
    for name, body in ON_A_SANDBOX.items():
        messages = set()
        for sandbox in (box.id, "team", "0123456789abcdef"):
            with pytest.raises(Refused, match="^not_found") as refusal:
                Box(neighbour, existing=sandbox).call(agent="a", **{name: body})
            messages.add(refusal.value.message.replace(sandbox, ""))
        assert len(messages) == 1, name
    assert box.records() == before and box.view().commands == 1
    assert listed(neighbour, "ls") == listed(neighbour, "usage") == []
    assert {record.tenant for record in records(neighbour)} == {"other"}
    box.call(destroy={})
    for verb in ("audit", "usage"):
        refused(neighbour.cubby(verb, box.id), "not_found", status=1)


def test_root_sees_all_and_acts_for_one(member, neighbour, root):
    ours, theirs = Box(member, shared="team"), Box(neighbour, shared="team")
    assert listed(root, "ls") == [ours.id, theirs.id]
    assert listed(root, "ls", "--tenant", "other") == [theirs.id]
    output(root.cubby("put", ours.id, "f", input="by id"))
    assert output(root.cubby("get", "team", "f", "--tenant", "acme")) == "by id"
    refused(root.cubby("inspect", ours.id, "--tenant", "other"), "not_found", status=1)
    assert [(record.tenant, record.uid) for record in ours.records(operation="put")] == [
        ("acme", 0)]
    made = output(root.cubby("create", "--tenant", "acme")).strip()
    assert listed(member, "ls") == [ours.id, made]
    refused(root.cubby("create", "--tenant", "acme", "-t", "hidden"), "denied", status=1)
    for tenant in ("other", "root", "absent"):
        refused(member.cubby("ls", "--tenant", tenant), "denied", status=1)


def test_only_what_was_granted_can_be_created(member):
    for wanted in ({"template": "hidden"}, {"template": "absent"}, {"skills": ["xls"]},
                   {"spec": "large", "environment": "host"},
                   {"spec": "small", "environment": "admin"}):
        assert code_of(Box, member, **wanted) == "denied"
    assert [record.outcome for record in records(member)] == ["denied"] * 5
    assert listed(member, "template", "ls") == ["default"]
    assert "admins-secret" not in output(member.cubby("template", "ls", "--json"))


def test_withdrawing_a_grant_reaches_open_connections(tenants, member, root):
    with Client(member) as client, Client(member) as follower:
        box = Box(member, existing=client.call(create={}).sandbox.id)
        tenants(templates="")
        assert code_of(client.call, create={}) == "denied" and box.sh("echo on") == "on\n"
        follower.send(audit={"follow": True})
        follower.receive()
        tenants(user="")
        assert code_of(client.call, sandbox=box.id, inspect={}) == "denied"
        assert code_of(follower.answers) == "denied"
    assert listed(root, "ls") == [box.id]


@pytest.mark.parametrize("quota", ["max_sandboxes: 2", "max_disk: 40MiB"])
def test_a_quota_counts_stopped_sandboxes_and_holds_against_a_race(tenants, member, neighbour,
                                                                   quota):
    tenants(quota=quota)
    clients = [Client(member) for _ in range(8)]
    for client in clients:
        client.send(create={})
    assert sorted(code_of(client.answers) for client in clients) == ["limit_reached"] * 6 + [
        "ok"] * 2
    refused(member.sh("true"), "limit_reached", quota.split(":")[0])
    assert Box(neighbour).id
    with clients[0] as client:
        for _ in range(5):
            client.call(sandbox=client.sandboxes()[0].id, destroy={})
            assert code_of(client.call, create={"variables": ["KEY=x"]}) == "invalid_argument"
            client.call(create={})
    for client in clients:
        client.close()


def test_an_expired_sandbox_frees_its_place_but_not_its_disk(tenants, member):
    tenants(quota="max_sandboxes: 1, max_disk: 40MiB")
    expired = Box(member, spec="spare", environment="host")
    assert eventually(lambda: expired.state() == "expired")
    Box(member).call(destroy={})
    tenants(quota="max_disk: 20MiB")
    assert code_of(Box, member) == "limit_reached"


def test_only_members_reach_the_socket_and_none_reaches_the_state(member, outsider, daemon):
    with pytest.raises(PermissionError):
        Client(outsider)
    box = Box(member)
    output(add(member, "mine"))
    assert box.sh(f"test ! -e {SOCKET} && ! grep cubby /proc/net/unix") == ""
    for path in (DAEMON_STATE, DAEMON_STATE / "cubby.db", DAEMON_STATE / "templates/acme/mine",
                 STATE / "audit/acme.log", STATE / "lasting" / box.id, STATE / "volumes" / box.id,
                 f"/proc/{daemon.process.pid}/fd", f"/proc/{daemon.process.pid}/mem"):
        assert os.path.exists(path) and member.host("test", "-r", path).returncode == 1, path
    for path in (os.path.dirname(SOCKET), f"/run/cubby-keepers/{box.id}"):
        assert os.path.exists(path) and member.host("test", "-w", path).returncode == 1, path


def test_an_own_template_serves_its_tenant_alone(member, neighbour, root, daemon):
    output(add(member, "mine"))
    daemon.restart()
    expected = "fixed us /models/f /skills/pdf input\n"
    assert create(member, "-t", "mine", "-e", "REGION=us").sh(PROBE) == expected
    assert output(member.sh(PROBE, "-t", "mine", "-e", "REGION=us")) == expected
    refused(member.cubby("create", "-t", "mine", "-e", "MODE=x"), "invalid_argument", status=1)
    refused(member.sh("true", "-t", "mine", "-e", "MODE=x"), "invalid_argument")
    assert listed(neighbour, "template", "ls") == ["default"]
    assert listed(root, "template", "ls") == ["default", "hidden", "mine"]
    assert code_of(Box, neighbour, template="mine") == "denied"
    refused(neighbour.sh("true", "-t", "mine"), "denied")
    refused(neighbour.cubby("template", "rm", "mine"), "not_found", status=1)
    with Client(neighbour) as client:
        client.send(own_template="../acme/mine")
        assert not any(answer.templates for answer in client.answers())


def test_what_is_still_referred_to_cannot_be_removed(tenants, member, root):
    output(add(member, "mine"))
    box = Box(member, template="mine")
    refused(member.cubby("template", "rm", "mine"), "in_use", box.id, status=1)
    output(add(member, "mine", "{spec: spare, environment: host}"))
    assert box.sh("echo $MODE") == "fixed\n"
    box.call(destroy={})
    root.write({"less.yaml": POLICY.format(top=root.folder,
                                           **{**DEFAULTS, "spare": "", "specs": ""})})
    refused(root.cubby("policy", "apply", "less.yaml"), "in_use", "spare", status=1)
    output(member.cubby("template", "rm", "mine"))
    output(root.cubby("policy", "apply", "less.yaml"))
    refused(member.cubby("template", "rm", "default"), "denied", status=1)


def test_an_own_template_loses_what_is_no_longer_granted(tenants, member):
    output(add(member, "mine"))
    box = Box(member, template="mine")
    tenants(specs="")
    assert code_of(Box, member, template="mine") == "denied"
    refused(member.sh("true", "-t", "mine"), "denied")
    assert box.sh("echo $MODE") == "fixed\n"


def test_the_daemon_checks_a_template_itself(member):
    def mount(folder="models", target="/m", **more):
        return {"mounts": [{"folder": folder, "target": target, **more}]}
    refusals = {
        "denied": [{"spec": "large"}, {"spec": ""}, {"environment": "admin"}, {"skills": ["xls"]},
                   mount("private"), mount("/etc"), mount(writable=True)],
        "in_use": [{"name": "default"}],
        "invalid_argument": [
            {"name": ""}, {"name": "../other/x"}, {"name": ".new"}, {"name": "x" * 64},
            mount(target="/usr/bin"), mount(target="m"), mount(target="/m/../etc"),
            {"mounts": mount()["mounts"] * 2}, {"layout": ["../x"]}, {"layout": ["/x"]},
            {"layout": ["d"] * 257}, {"read_only": ["a/b"]}, {"read_only": [".."]},
            {"file_roots": ["home"]}, {"file_rules": [{"path": ""}]},
            {"variables": [{"name": "A=B"}]}, {"variables": [{"name": "A", "value": "x" * 2**17}]},
            {"variables": [{"name": f"V{i}"} for i in range(1025)]}, {"description": "x" * 2**20}]}
    with Client(member) as client:
        for code, changes in refusals.items():
            for change in changes:
                template = {"name": "t", "spec": "small", "environment": "host", **change}
                assert code_of(client.call, add_template=template) == code, str(change)[:80]
        assert code_of(client.call, remove_template="../../cubby.db") == "invalid_argument"
    assert listed(member, "template", "ls") == ["default"]
