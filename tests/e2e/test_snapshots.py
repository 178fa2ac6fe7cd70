"""Snapshots and their forks, through the command line and the socket."""

import contextlib
import json
import os
import signal
import tarfile
import time

import pytest

import images
from box import code_of, create, kill, outcome, shell
from daemon import Client, records
from harness import eventually, output, refused

POLICY = """
version: 1
specs:
  small: {disk: 32MiB}
  large: {disk: 64MiB}
  memory: {storage: memory, memory: 128MiB, disk: 32MiB}
environments: {host: {image: host}, admin: {image: host, user: root}}
templates:
  default: {spec: small, environment: host}
  disk: {spec: small, environment: host, env: {FROM: disk}, concurrency: parallel}
  memory: {spec: memory, environment: host, env: {FROM: memory}, concurrency: parallel}
  admin: {spec: large, environment: admin}
tenants:
  acme: {users: [cubby-one], templates: [default, disk, memory, admin], specs: [small, large],
         environments: [host]}
  other: {users: [cubby-two], templates: [default], max_disk: 52MiB}
"""
# At any one moment, `first` has as many lines as `second`, or one more.
WRITER = "while :; do echo x >>first; echo x >>second; done"


@pytest.fixture(autouse=True)
def tenants(policy, daemon):
    policy(POLICY)


def snapshot(box):
    return output(box.caller.cubby("snapshot", "create", box.id)).strip()


def listed(caller):
    return {item["id"]: item
            for item in json.loads(output(caller.cubby("snapshot", "ls", "--json")))}


def test_forks_have_the_workspace_and_nothing_else(member, storage):
    box = create(member, "-t", storage, "-e", "TOKEN=secret", "--workspace", "side:/side")
    box.sh("echo one >f; ln -s f link; mkdir empty; touch ~/h /tmp/t /side/s")
    made = snapshot(box)
    box.sh("echo two >f")
    first, second = create(member, "--from", made), create(member, "--from", made)
    assert first.sh("echo $FROM $TOKEN $(cat link) $(ls) $(ls -A ~ /tmp | grep -x '[ht]')") == (
        f"{storage} one empty f link\n")
    first.sh("echo three >f")
    assert made in output(member.cubby("inspect", first.id))
    assert first.records(operation="create")[-1].snapshot == made
    assert [record.snapshot for record in box.records(operation="snapshot")] == [made]
    output(member.cubby("snapshot", "rm", made))
    assert [each.get("f") for each in (box, first, second)] == [b"two\n", b"three\n", b"one\n"]
    second.call(reset={})
    assert second.sh("ls") == ""
    refused(member.cubby("create", "--from", made), "not_found", "snapshot ls", status=1)


def test_the_sandbox_stays_in_its_state(member):
    box = create(member)
    for change, state in ((None, "stopped"), ("resume", "running"), ("pause", "paused")):
        box.put(state)
        if change:
            box.start("sleep 100")
            box.call(**{change: {}})
        fork = create(member, "--from", snapshot(box))
        assert box.state() == state and state in fork.export()
    box.call(resume={})
    assert box.sh("echo thawed") == "thawed\n" and box.view().commands == 2
    box.call(expire={})
    refused(member.cubby("snapshot", "create", box.id), "invalid_state", status=1)


def test_it_shows_one_moment_of_a_writing_workload(member, storage):
    box = create(member, "-t", storage)
    box.start(WRITER)
    assert eventually(lambda: code_of(box.get, "second") == "ok")
    sizes = []
    for _ in range(3):
        files = create(member, "--from", snapshot(box)).export()
        assert files["first"] in (files["second"], files["second"] + b"x\n")
        assert set(files["first"]) == set(b"x\n")
        sizes.append(len(files["first"]))
    assert sizes == sorted(set(sizes))


def test_a_fork_takes_the_snapshots_settings_unless_it_names_others(member):
    member.write({"own.yaml": "{spec: large, environment: host, env: {FROM: own}}"})
    output(member.cubby("template", "add", "mine", "own.yaml"))
    assert create(member, "--from", snapshot(create(member, "-t", "mine"))).sh(
        "echo $FROM") == "own\n"

    box = create(member, "--spec", "large", "--environment", "host", "--workspace", "w")
    box.sh("echo kept >f")
    made = snapshot(box)
    view = create(member, "--from", made).view()
    assert (view.template, view.spec.name, list(view.workspaces)) == ("", "large", [])
    for template, user in (("admin", "root"), ("memory", "sandbox"), ("default", "sandbox")):
        assert create(member, "--from", made, "-t", template).sh(
            "cat f; stat -c %U f") == f"kept\n{user}\n"

    own = output(member.cubby("create", "--from", made, "--agent", "a"))
    assert output(member.cubby("create", "--from", made, "--agent", "a")) == own
    refused(member.cubby("create", "--from", snapshot(box), "--agent", "a"), "invalid_argument",
            "snapshot", status=1)
    member.write({"folder/f": ""})
    for source in ("folder", "http://allowed.test/a.tar"):
        refused(member.cubby("create", "--from", made, "--in", source), "invalid_argument",
                "--in or --from", status=1)


def test_a_fork_has_the_writable_root_and_the_images_variables(member, root, policy, daemon):
    images.add(root, "base", images.tar(images.oci([images.small()], env=["VERSION=1"])))
    policy(POLICY.replace("admin: {image: host,", "admin: {image: base, writable_root: true,"))
    box = create(member, "-t", "admin")
    assert box.sh("echo installed >/package; echo $VERSION") == "1\n"
    made = snapshot(box)
    images.add(root, "base", images.tar(images.oci([images.small()], env=["VERSION=2"])))
    fork = create(member, "--from", made)
    daemon.restart()
    assert fork.sh("cat /package; echo $VERSION") == "installed\n1\n"
    assert "base (writable root)" in output(member.cubby("inspect", fork.id))
    refused(member.cubby("create", "--from", made, "-t", "default"), "invalid_argument",
            "writable_root", status=1)


def test_it_outlives_its_sandbox_and_needs_no_daemon(member, daemon):
    box = create(member)
    box.put("sub/f", b"bytes")
    box.put("g")
    made = json.loads(output(member.cubby("snapshot", "create", box.id, "--json")))["id"]
    box.call(destroy={})
    daemon.kill()
    assert listed(member)[made]["sandbox"] == box.id
    assert output(member.cubby("snapshot", "ls")).splitlines()[1].split()[0] == made
    output(member.cubby("snapshot", "export", made, "out.tgz", "--path", "sub"))
    with tarfile.open(member.folder / "out.tgz") as archive:
        assert [file.name for file in archive if file.isreg()] == ["sub/f"]
    output(member.cubby("export", made, "folder"))
    assert (member.folder / "folder/sub/f").read_text() == "bytes"
    refused(member.cubby("destroy", made), "not_found", status=1)
    daemon.start()
    fork = create(member, "--from", made)
    daemon.restart()
    assert fork.get("sub/f") == b"bytes" and fork.view().snapshot == made


def test_another_tenants_is_like_one_that_never_was(member, neighbour, root):
    made = output(root.cubby("snapshot", "create", create(member).id)).strip()
    assert listed(neighbour) == {} and listed(root)[made]["tenant"] == "acme"
    for words in (["snapshot", "rm"], ["create", "--from"], ["create", "-t", "default", "--from"]):
        messages = set()
        for name in (made, "0123456789abcdef"):
            result = neighbour.cubby(*words, name)
            refused(result, "not_found", status=1)
            messages.add(result.stderr.replace(name, ""))
        assert len(messages) == 1
    refused(neighbour.cubby("snapshot", "export", made, "out"), "not_found", status=1)
    with Client(neighbour) as client:
        assert code_of(client.call, remove_stored={"id": made}) == "not_found"
        assert code_of(client.call, export_stored={"name": {"id": made}}) == "not_found"
    with Client() as client:
        client.send(list_stored={})
        assert [item.id for answer in client.answers() for item in answer.storage] == [made]
    assert made in listed(member)


def test_it_counts_what_it_holds_against_the_quota(neighbour):
    box = create(neighbour)
    box.sh("head -c 12M /dev/urandom >f")
    made = snapshot(box)
    size = listed(neighbour)[made]["size"]
    assert 12 << 20 <= size < 20 << 20
    assert json.loads(output(neighbour.cubby("usage", "--json")))[-1]["stored"] == size
    refused(neighbour.cubby("snapshot", "create", box.id), "limit_reached", "max_disk", status=1)
    assert list(listed(neighbour)) == [made] and box.sh("echo thawed") == "thawed\n"
    output(neighbour.cubby("snapshot", "rm", made))
    snapshot(box)


def test_exports_that_are_not_read_are_bounded(member):
    box = create(member)
    box.sh("head -c 2M /dev/urandom >f")
    export = {"name": {"id": snapshot(box)}}
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            client = stack.enter_context(Client(member))
            client.send(export_stored=export)
            while not client.receive().data:
                continue
        assert code_of(box.call, export_stored=export) == "limit_reached"
    assert eventually(lambda: code_of(box.call, export_stored=export) == "ok")


def test_a_slow_one_holds_up_no_other_and_nothing_is_taken_for_hung(member):
    """The stopped processes stand for a copy that outlasts the patience with a files worker."""
    box, other = create(member, "-t", "disk"), create(member)
    with box.begin(exec=shell("while [ ! -e f ]; do sleep 0.1; done; cat f")) as command, \
            box.begin(put={"path": "f", "more": True, "data": b"la"}) as put:
        command.receive()
        stopped = [box.keeper(), *eventually(lambda: box.helpers("cubby-files"))]
        kill(*stopped, number=signal.SIGSTOP)
        try:
            with box.begin(snapshot={}) as call:
                assert other.sh("echo free") == "free\n"
                time.sleep(11)
                kill(*stopped, number=signal.SIGCONT)
                assert call.answers()[-1].storage[0].sandbox == box.id
        finally:
            kill(*stopped, number=signal.SIGCONT)
        put.send(chunk={"data": b"te", "end": True})
        put.answers()
        assert outcome(command.answers()).stdout == b"late"


def test_a_daemon_that_dies_during_one_leaves_the_sandbox_running(member, daemon):
    box = create(member)
    box.sh("echo kept >f")
    keeper = box.keeper()
    os.kill(keeper, signal.SIGSTOP)
    with box.begin(snapshot={}):
        box.view()  # The daemon has got as far as the keeper.
        daemon.kill()
    os.kill(keeper, signal.SIGCONT)
    daemon.start()
    assert box.sh("cat f") == "kept\n"
    assert [record.outcome for record in records(member, operation="snapshot")] == ["unknown"]
    made, = listed(member)
    assert create(member, "--from", made).get("f") == b"kept\n"
