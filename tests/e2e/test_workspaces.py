"""Named workspaces, through the command line and the socket."""

import errno
import io
import json
import tarfile

import pytest

import stepper
from box import Box, code_of, create
from daemon import Client, records
from harness import audit, eventually, output, processes, refused

MIB = 1 << 20
POLICY = """
version: 1
specs:
  small: {disk: 16MiB}
  large: {disk: 64MiB}
  warm: {disk: 16MiB, warm: %d}
environments: {host: {image: host}, admin: {image: host, user: root}}
templates:
  default: {spec: small, environment: host}
  admin: {spec: large, environment: admin}
  warm: {spec: warm, environment: host}
tenants:
  acme: {users: [cubby-one], templates: [default, admin, warm]}
  other: {users: [cubby-two], templates: [default], max_disk: 56MiB}
"""


@pytest.fixture(autouse=True)
def tenants(policy):
    policy(POLICY % 0)


def listed(caller, *flags):
    return {item["id"]: item
            for item in json.loads(output(caller.cubby("workspace", "ls", "--json", *flags)))}


def named(name):
    return {"kind": "WORKSPACE", "id": name}


def test_runs_share_one_with_no_daemon(member):
    member.write({"project/a": "1", "project/sub/b": "2", "project/sub/c.log": "3"})
    output(member.sh("echo more >>a", "--workspace", "site", "--in", "project"))
    assert output(member.sh("cat a", "--workspace", "site")) == "1more\n"
    assert output(member.sh("ls; cat /memory/sub/b", "--workspace", "site:/memory/")) == "2"
    assert member.sh("true", "--workspace", "site", "--in", "project").returncode == 125
    site, = listed(member).values()
    assert (site["id"], site["tenant"], site["size"], site["used_by"]) == (
        "site", "acme", 16 * MIB, "")
    assert output(member.cubby("workspace", "ls")).splitlines()[1].split()[:2] == ["site", "acme"]

    output(member.cubby("workspace", "export", "site", "all"))
    assert (member.folder / "all/a").read_text() == "1more\n"
    output(member.cubby("workspace", "export", "site", "part.tar", "--path", "sub",
                        "--exclude", "*.log"))
    with tarfile.open(member.folder / "part.tar") as archive:
        assert [file.name for file in archive if file.isreg()] == ["sub/b"]

    output(member.cubby("workspace", "rm", "site"))
    assert listed(member) == {}
    refused(member.cubby("workspace", "rm", "site"), "not_found", status=1)
    assert output(member.sh("ls", "--workspace", "site")) == ""
    assert [record["workspaces"] for record in audit()
            if (record["operation"], record["outcome"]) == ("remove_workspace", "ok")] == [["site"]]


def test_it_belongs_to_any_user_and_keeps_its_size(member):
    output(member.sh("touch first", "--workspace", "w"))
    assert output(member.sh("touch second; stat -c %U first", "--workspace", "w",
                            "-t", "admin")) == "root\n"
    assert output(member.sh("stat -c %U second", "--workspace", "w")) == "sandbox\n"
    assert listed(member)["w"]["size"] == 16 * MIB


@pytest.mark.parametrize("flags", [
    ["w:relative"], ["w:"], [":/data"], ["../w"], ["w:/proc"], ["w", "x"], ["w", "w:/data"],
    ["w:/data", "x:/data/inner"], [f"w{i}:/data{i}" for i in range(5)]])
def test_bad_names_and_targets_make_nothing(member, flags):
    words = [word for flag in flags for word in ("--workspace", flag)]
    refused(member.sh("true", *words), "invalid_argument")
    assert listed(member) == {}


def test_it_serves_one_sandbox_until_that_ends(member, daemon):
    box = create(member, "--workspace", "work", "--workspace", "memory:/memory")
    box.sh("echo 1 >f; echo 2 >/memory/f; echo 3 >/tmp/f")
    shown = output(member.cubby("inspect", box.id))
    assert "memory at /memory" in shown and "host (read-only)" in shown
    assert list(box.records(operation="create")[-1].workspaces) == ["work", "memory"]
    box.call(stop={})
    daemon.restart()
    assert listed(member)["memory"]["used_by"] == box.id
    refused(member.sh("true", "--workspace", "memory"), "in_use", box.id)
    for words in (["create", "--workspace", "work"], ["workspace", "rm", "work"],
                  ["workspace", "export", "work", "out"]):
        refused(member.cubby(*words), "in_use", status=1)

    box.call(reset={})
    assert box.sh("cat f /memory/f; ls /tmp") == "1\n2\n"
    box.call(destroy={})
    box = create(member, "--workspace", "memory")
    assert box.get("f") == b"2\n"
    box.call(expire={})
    assert output(member.sh("cat f", "--workspace", "memory")) == "2\n"


def test_it_is_among_the_settings_that_agents_compare(member, daemon):
    made = output(member.cubby("create", "--agent", "a", "--workspace", "w:/memory"))
    assert output(member.cubby("create", "--agent", "a", "--workspace", "w:/memory")) == made
    output(member.cubby("create", "--shared", "team", "--workspace", "shared"))
    output(member.cubby("attach", "team", "--agent", "b", "--workspace", "shared"))
    for other in ("w", "w:/other", "x:/memory"):
        for words in (["create", "--agent", "a"], ["attach", "team", "--agent", "c"]):
            refused(member.cubby(*words, "--workspace", other), "invalid_argument",
                    "named workspace", status=1)


def test_a_warm_sandbox_does_not_stand_in(member, policy, daemon):
    policy(POLICY % 1)
    output(member.sh("echo kept >f", "--workspace", "w"))
    assert eventually(lambda: processes("cubby-init"))
    assert create(member, "-t", "warm", "--workspace", "w").get("f") == b"kept\n"


def test_each_tenant_has_its_own_within_its_quota(member, neighbour, root, daemon):
    output(member.sh("echo ours >f", "--workspace", "w"))
    assert listed(neighbour) == {}
    for words in (["rm", "w"], ["export", "w", "out"]):
        refused(neighbour.cubby("workspace", *words), "not_found", status=1)
    refused(neighbour.cubby("workspace", "ls", "--tenant", "acme"), "denied", status=1)
    assert output(neighbour.sh("ls", "--workspace", "w")) == ""
    output(neighbour.sh("true", "--workspace", "x"))
    refused(neighbour.sh("true", "--workspace", "y"), "limit_reached")
    assert sorted(listed(root, "--tenant", "other")) == ["w", "x"]
    assert len(json.loads(output(root.cubby("workspace", "ls", "--json")))) == 3

    def totals(caller):
        lines = json.loads(output(caller.cubby("usage", "--json")))
        return {line["tenant"]: line["stored"] for line in lines if not line["sandbox"]}
    assert totals(neighbour) == {"other": 32 * MIB}
    assert totals(root) == {"acme": 16 * MIB, "other": 32 * MIB}
    output(root.cubby("workspace", "rm", "x", "--tenant", "other"))
    output(neighbour.sh("true", "--workspace", "y"))


def test_on_the_socket(member, neighbour, daemon):
    box = Box(member, workspaces=[{"name": "w"}])
    box.put("f", b"bytes")
    with Client(member) as ours, Client(neighbour) as theirs:
        assert code_of(ours.call, remove_stored=named("w")) == "in_use"
        box.call(destroy={})
        for call in ({"list_stored": named("w")}, {"remove_stored": named("w")},
                     {"export_stored": {"name": named("w")}}):
            assert code_of(theirs.call, **call) == "not_found"
        for call in ({"remove_stored": named("")}, {"remove_stored": {"kind": 7, "id": "w"}},
                     {"export_stored": {}}):
            assert code_of(ours.call, **call) == "invalid_argument"
        ours.send(list_stored=named(""))
        assert [item.id for answer in ours.answers() for item in answer.storage] == ["w"]
        ours.send(export_stored={"name": named("w")})
        packed = b"".join(answer.data for answer in ours.answers())
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            assert archive.extractfile("f").read() == b"bytes"
        ours.call(remove_stored=named("w"))
    assert listed(member) == {}
    for operation in ("export", "remove_workspace"):
        assert [(record.uid, list(record.workspaces))
                for record in records(member, operation=operation, outcome="ok")] == [
            (member.uid, ["w"])]


def test_a_run_whose_workspace_cannot_be_flushed_says_so(root):
    result = stepper.run(root, ["run", "--workspace", "notes", "--", "/bin/touch", "file"],
                         lambda step: step[:2] == ("launcher", "syncfs") and errno.EIO)
    refused(result, "unavailable", "may not be on the disk")


def test_an_expired_sandbox_outlives_the_loss_of_its_workspace(member, daemon, limits, storage):
    limits(f"disk: 16MiB, storage: {storage}")
    box = create(member, "--workspace", "w")
    box.call(expire={})
    output(member.cubby("workspace", "rm", "w"))
    for _ in range(3):
        refused(member.cubby("get", box.id, "f"), "invalid_state", "removed or used", status=1)
    assert box.call(inspect={}).sandbox.state == 3
