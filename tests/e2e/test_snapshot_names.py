"""Snapshots' names, through the command line and the socket."""

import json
import signal

import pytest

from box import Box, code_of, create
from daemon import Client
from harness import output, refused


@pytest.fixture
def box(limits, daemon, member):
    limits("disk: 16MiB")
    return Box(member)


def take(box, name, text="", caller=None):
    box.put("f", text.encode())
    caller = caller or box.caller
    return output(caller.cubby("snapshot", "create", box.id, "--name", name)).strip()


def names(caller):
    return {item["id"]: item["name"]
            for item in json.loads(output(caller.cubby("snapshot", "ls", "--json")))}


def test_a_name_serves_wherever_an_id_does(box, daemon, member):
    earlier, later = take(box, "deps", "one"), take(box, "deps", "two")
    tagged = take(box, "deps:v1", "three")
    daemon.restart()
    assert names(member) == {earlier: "", later: "deps", tagged: "deps:v1"}
    assert "deps:v1" in output(member.cubby("snapshot", "ls"))
    fork = create(member, "--from", "deps")
    assert fork.get("f") == b"two" and fork.view().snapshot == later
    output(member.cubby("snapshot", "export", "deps:v1", "out"))
    assert (member.folder / "out/f").read_text() == "three"
    with Client(member) as client:
        for name, found in (("deps", [later]), ("none", [])):
            client.send(list_stored={"id": name})
            assert [item.id for answer in client.answers() for item in answer.storage] == found

    output(member.cubby("snapshot", "rm", "deps"))
    refused(member.cubby("snapshot", "rm", "deps"), "not_found", '"deps"', status=1)
    assert code_of(Box, member, snapshot="deps") == "not_found"
    assert names(member) == {earlier: "", tagged: "deps:v1"}


def test_each_tenant_has_its_own(box, member, neighbour, root):
    mine = take(box, "deps", caller=root)
    assert code_of(Box, neighbour, snapshot="deps") == "not_found"
    theirs = take(Box(neighbour), "deps")
    assert names(root) == {mine: "deps", theirs: "deps"}
    refused(neighbour.cubby("snapshot", "rm", f"{member.name}/deps"), "invalid_argument", status=1)
    output(root.cubby("snapshot", "rm", "--tenant", neighbour.name, "deps"))
    assert names(root) == names(member) == {mine: "deps"}


def test_bad_names_make_no_snapshot(box, member):
    for name in ("a b", "a:", ":a", "a:b:c", "../a", "other/a", "a" * 64, box.id):
        assert code_of(box.call, snapshot={"name": name}) == "invalid_argument", name
    assert names(member) == {}
    longest = f"{'a' * 63}:{'b' * 63}"
    assert box.call(snapshot={"name": f"{member.name}/{longest}"}).storage[0].name == longest


def test_removal_with_no_daemon(box, daemon, member):
    first = take(box, "deps")
    daemon.kill(signal.SIGTERM)
    assert names(member) == {first: ""}
    refused(member.cubby("snapshot", "rm", "deps"), "not_found", "cubbyd", status=1)
    output(member.cubby("snapshot", "rm", first))
    daemon.start()
    assert code_of(Box, member, snapshot="deps") == "not_found"
    assert {take(box, "deps"): "deps"} == names(member)
