"""Agents' own sandboxes, shared instances and variables."""

import json
import os

import pytest

from box import Box, code_of, create
from daemon import Client
from harness import assert_nothing_left, eventually, output, refused

POLICY = """
version: 1
skills: {{pdf: {top}/pdf}}
specs: {{small: {{disk: 16MiB}}, brief: {{disk: 16MiB, lifetime: 300ms}}}}
environments: {{host: {{image: host}}, admin: {{image: host, user: root}}}}
templates:
  default: {{spec: small, environment: host,
            env: {{TZ: UTC, REGION: {{default: eu, configurable: true}}}}}}
  brief: {{spec: brief, environment: host}}
tenants: local
"""


@pytest.fixture(autouse=True)
def templates(policy, root, daemon):
    root.write({"pdf/SKILL.md": ""})
    policy(POLICY.format(top=root.folder))


def test_each_agent_gets_a_sandbox_of_its_own(member, neighbour, daemon):
    first, second = (create(member, "--agent", key) for key in ("one", "two"))
    first.put("f", b"mine")
    assert code_of(second.get, "f") == "file_not_found"
    daemon.restart()
    assert create(member, "--agent", "one").id == first.id
    assert create(neighbour, "--agent", "one").id != first.id
    refused(member.cubby("create", "--agent", "one", "-t", "brief"), "invalid_argument", status=1)
    refused(member.cubby("attach", first.id, "--agent", "two"), "invalid_argument", status=1)
    first.call(destroy={})
    assert create(member, "--agent", "one").id not in (first.id, second.id)


def test_agents_share_an_instance_which_stays_while_any_is_attached(member, neighbour, daemon):
    box = create(member, "--shared", "team", "--agent", "one")
    for _ in range(2):
        output(member.cubby("attach", "team", "--agent", "two"))
    assert create(member, "--shared", "team", "--agent", "three").id == box.id
    assert create(member, "--agent", "two").id == box.id
    assert create(neighbour, "--shared", "team").id != box.id
    output(member.cubby("put", "team", "f", "--agent", "one", input="shared"))
    assert output(member.cubby("exec", "team", "--agent", "two", "cat", "f")) == "shared"
    daemon.restart()
    assert json.loads(output(member.cubby("inspect", "team", "--json")))["attached"] == [
        "one", "two", "three"]
    for key in ("one", "two", "three"):
        refused(member.cubby("destroy", "team"), "in_use", key, status=1)
        output(member.cubby("detach", "team", "--agent", key))
    refused(member.cubby("detach", "team", "--agent", "one"), "not_found", status=1)
    output(member.cubby("destroy", "team"))
    assert create(member, "--shared", "team").export() == {}


def test_an_instance_refuses_an_agent_that_asks_for_other_settings(member):
    member.write({"a/f": "", "b/f": ""})
    same = ["-t", "default", "-e", "REGION=us", "-e", "TZ=UTC", "--mount", "a:/data"]
    box = create(member, "--shared", "team", *same)
    for other in (["-t", "brief"], ["-e", "REGION=eu"], ["-e", "NEW=1"], ["-e", "TZ=CET"],
                  ["--skill", "pdf"], ["--mount", "b:/data"], ["--mount", "a:/data:rw"],
                  ["--mount", "a:/other"], ["--spec", "brief", "--environment", "host"],
                  ["--spec", "small", "--environment", "admin"]):
        for verb in (["attach", "team"], ["create", "--shared", "team"]):
            refused(member.cubby(*verb, "--agent", "x", *other), "invalid_argument", status=1)
    assert box.view().attached == []
    output(member.cubby("attach", "team", "--agent", "x", *same))


def test_a_create_can_be_repeated_word_for_word(member):
    wanted = {"shared": "team", "variables": ["A=1", "A=2", "A=1", "B=1", "B=2"]}
    box = Box(member, **wanted)
    assert Box(member, **wanted).id == box.id and box.sh("echo $A $B") == "1 2\n"


@pytest.mark.parametrize("call", [{"agent": "key", "create": {}}, {"create": {"shared": "team"}}])
def test_creates_of_one_key_at_once_make_one_sandbox(member, call):
    clients = [Client(member) for _ in range(12)]
    for client in clients:
        client.send(**call)
    ids = {client.answers()[-1].sandbox.id for client in clients}
    assert [sandbox.id for sandbox in clients[0].sandboxes()] == list(ids)
    for client in clients:
        client.close()


def test_a_create_that_is_given_up_passes_its_key_to_the_next(member):
    source, sink = os.pipe()
    with Client(member) as first, Client(member) as second:
        first.send([source], agent="key", descriptors=True, create={"import": True})
        assert first.receive().more
        second.send(agent="key", create={})
        assert not Box(member).view().agent  # Others do not wait.
        first.close()
        assert second.answers()[-1].sandbox.agent == "key" and len(second.sandboxes()) == 2
    os.close(source)
    os.close(sink)


def test_a_create_that_waited_for_a_destroy_makes_a_new_instance(member):
    box = Box(member, shared="team")
    with box.begin(destroy={"export": {}}) as destroyer, Client(member) as creator:
        while not destroyer.receive().stored:
            pass
        creator.send(agent="one", create={"shared": "team"})
        assert box.view().attached == []
        destroyer.send(chunk={"end": True})
        made = creator.answers()[-1].sandbox
    assert made.id != box.id and made.attached == ["one"]


def test_expiry_frees_the_key_and_the_name(member, daemon):
    own = create(member, "-t", "brief", "--agent", "one")
    shared = create(member, "-t", "brief", "--shared", "team", "--agent", "two")
    assert eventually(lambda: own.state() == shared.state() == "expired")
    assert create(member, "--agent", "one").id != own.id
    successor = create(member, "--shared", "team")
    daemon.restart()
    shared.call(destroy={})
    assert Box(member, existing="team").view().id == successor.id != shared.id


def test_only_configurable_variables_can_be_changed(member):
    box = create(member, "-e", "REGION=us", "-e", "TOKEN=secret-value")
    assert box.sh("echo $TZ $REGION $TOKEN") == "UTC us secret-value\n"
    assert box.run("echo $REGION", variables=["REGION=ap"]).stdout == b"ap\n"
    assert box.sh("echo $REGION") == "us\n" and Box(member).sh("echo $REGION") == "eu\n"
    refused(member.cubby("exec", box.id, "-e", "TZ=CET", "true"), "invalid_argument", "TZ")
    assert box.view().variables == ["REGION", "TZ", "TOKEN"]
    assert b"secret-value" not in box.view().SerializeToString()


def test_a_malformed_create_leaves_nothing(member):
    for wanted in ({"variables": ["TZ=CET"]}, {"variables": ["NO_VALUE"]}, {"variables": ["=1"]},
                   {"variables": [f"V{i}=" for i in range(1025)]},
                   {"variables": [f"V{i}=" + "x" * 100_000 for i in range(3)]},
                   {"shared": "../x"}, {"shared": "0123456789abcdef"},
                   {"template": "default", "spec": "small"}, {"skills": ["pdf"] * 65},
                   {"skills": ["x" * 2_000_000]}):
        assert code_of(Box, member, **wanted) == "invalid_argument", str(wanted)[:80]
    with Client(member) as client:
        for key in ("a\nb", "x" * 129):
            assert code_of(client.call, agent=key, create={}) == "invalid_argument"
        assert code_of(client.call, descriptors=True, create={"import": True}) == "invalid_argument"
        assert client.sandboxes() == []
    assert_nothing_left()
