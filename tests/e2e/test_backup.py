"""`cubby backup` on a live host, and what a restore of it gives back."""

import concurrent.futures
import os
import re
import signal
import stat
import subprocess
import threading

import pytest

import backups
import images
import stepper
from backups import (POLICY, TOP, collect, install_afresh, keep_a_workspace, kill_at, listing,
                     names, replace, shut_down, whoami)
from box import Box, code_of, create
from daemon import DAEMON_STATE, Client, records
from harness import COMPILED_POLICY, STATE, eventually, loop_devices, output, read, refused
from images import file, folder, hard_link, link, oci

cubbyd = backups.cubbyd
pytestmark = pytest.mark.usefixtures("cubbyd")

# At any one moment `second` has the number of `first`, or the one before.
WRITER = """
import itertools, os
first, second = (os.open(name, os.O_WRONLY | os.O_CREAT) for name in ("first", "second"))
for number in itertools.count():
    for fd in (first, second):
        os.pwrite(fd, b"%15d\\n" % number * 16384, 0)
        os.fsync(fd)
    if number == 0:
        print("up", flush=True)
"""
LAYERS = [{"opt/gone": "", "opt/d/old": "", "opt/mail": file("m", uid=8, gid=9, mode=0o640),
           "opt/twin": hard_link("opt/mail"), "opt/\udcff é": "odd", "opt/out": link("/etc"),
           "opt/" + ("long" * 50 + "/") * 20 + "f": "deep",
           "opt/spool": folder(mode=0o1733, uid=8)},
          {"opt/.wh.gone": "", "opt/d/.wh..wh..opq": "", "opt/d/new": ""}]


def start_writer(box):
    box.put("writer.py", WRITER.encode())
    command = box.start("python3 writer.py")
    assert eventually(lambda: box.logs(command).stdout)


def written(box):
    return [int(box.get(name, length=16)) for name in ("first", "second")]


def test_every_kind_of_object_comes_back_on_a_fresh_host(root, member, cubbyd):
    images.add(root, "layered", oci([images.small(), *LAYERS], compress=bytes))
    member.write({"own.yaml": "{spec: small, environment: host, env: {A: b}}"})
    output(member.cubby("template", "add", "own", "own.yaml"))
    output(member.cubby("credential", "add", "store", "--endpoint", "https://s3.example.com",
                        input="KEY:SECRET"))
    token = output(member.cubby("token", "create")).strip()
    box = create(member, "--shared", "team", "-e", "MARK=secret", "--workspace", "notes:/notes")
    box.sh("echo 1 >f; echo 2 >~/f; echo 3 >/tmp/f; echo 4 >/notes/f")
    passes = [made.secret for made in box.call(**{"pass": {}}).tokens]
    output(member.cubby("snapshot", "create", box.id, "--name", "base"))
    box.sh("echo later >>f")
    endless = box.start("sleep 1000")
    rooted = create(member, "--spec", "small", "--environment", "layered")
    look = "ls -R /opt; stat -c '%n %a %u:%g %h %Y %F' /opt/*; cat /opt/twin /changed"
    seen = rooted.run("echo yes >/changed; " + look).stdout
    assert b"gone" not in seen and b"old" not in seen and b"twin 640 8:9 2" in seen
    rooted.call(pause={})
    expired = Box(member)
    expired.put("f", b"expired")
    expired.call(expire={})
    in_memory = Box(member, spec="memory", environment="host")
    kept = keep_a_workspace(member)
    lists = [("template", "ls"), ("credential", "ls"), ("token", "ls"), ("snapshot", "ls"),
             ("workspace", "ls"), ("image", "ls")]
    before = [listing(root, *words) for words in lists]
    audit = [record.SerializeToString() for record in box.records()]
    edited = POLICY + "# Not applied yet.\n"
    (COMPILED_POLICY.parent / "policy.yaml").write_text(edited)

    with member.start_sh("echo up; read", stdin=subprocess.PIPE) as run:
        saved = root.cubby("backup", "b", umask=0)
        run.communicate("\n")
    assert output(saved) == "" and len(saved.stderr.splitlines()) == 2
    assert re.search(f"{in_memory.id} .* in memory", saved.stderr) and "cubby run" in saved.stderr
    assert stat.S_IMODE((root.folder / "b").stat().st_mode) == 0o600
    assert (box.state(), rooted.state()) == ("running", "paused")
    install_afresh(cubbyd)
    output(root.cubby("restore", "b"))
    cubbyd.start()

    assert eventually(lambda: [one.state() for one in (box, rooted, expired, in_memory)] == [
        "stopped", "stopped", "expired", "lost"])
    after = [listing(root, *words) for words in lists]
    for snapshot in (*before[3], *after[3]):
        del snapshot["size"]  # It counts the host's own blocks too.
    assert after == before
    assert set(audit) <= {record.SerializeToString() for record in box.records()}
    assert box.id in [line["id"] for line in listing(member, "usage")]
    assert read("/etc/cubby/policy.yaml") == edited
    assert whoami(token) == member.name and box.wait(endless).reason == "lost"
    assert [made.secret for made in box.call(**{"pass": {}}).tokens] == passes
    assert box.sh("cat f ~/f /tmp/f /notes/f; echo $MARK") == "1\nlater\n2\n3\n4\nsecret\n"
    assert rooted.run(look).stdout == seen
    assert expired.get("f") == b"expired" and collect(member, kept) == "precious\n"
    assert create(member, "--from", "base").get("f") == b"1\n"
    assert create(member, "-t", "own").sh("echo $A") == "b\n"


def test_a_disk_takes_only_its_data_and_is_reserved_again(root, member, cubbyd):
    box = Box(member, spec="large", environment="host", workspaces=[{"name": "w", "target": "/w"}])
    box.put("f", os.urandom(1 << 20))
    disks = [STATE / "volumes" / box.id, STATE / "stored" / member.name / "workspace.w"]
    backup = output(root.cubby("backup", "-", binary=True))
    assert len(subprocess.check_output(["zstd", "-d"], input=backup)) < 16 << 20
    shut_down(cubbyd)
    output(root.cubby("restore", "--replace", "-", input=backup, binary=True))
    assert all(disk.stat().st_blocks * 512 < 16 << 20 for disk in disks)
    cubbyd.start()
    box.put("g")
    assert all(disk.stat().st_blocks * 512 >= 1 << 30 for disk in disks)


def test_writers_and_creators_leave_nothing_torn(root, member, cubbyd):
    boxes = [Box(member), create(member, "--workspace", "busy")]
    for box in boxes:
        start_writer(box)
    done = threading.Event()

    def churn():
        made = []
        while not done.is_set():
            made.append(Box(member))
            made[-1].put("f", b"whole")
            made[-1].call(reset={})
            if len(made) > 2:
                made.pop(0).call(destroy={})
    with concurrent.futures.ThreadPoolExecutor() as threads:
        churning = threads.submit(churn)
        try:
            assert eventually(lambda: len(records(operation="destroy")) > 1)
            result = root.cubby("backup", "b")
        finally:
            done.set()
        churning.result()
    output(result)
    assert eventually(lambda: boxes[0].records(operation="quiesce", outcome="ok"))
    replace(root, cubbyd, "b")
    for box in boxes:
        first, second = written(box)
        assert first - second in (0, 1)
    saved = {name.rpartition("/")[2] for name in names(root.folder / "b") if "lasting/" in name}
    assert eventually(lambda: {line["id"] for line in listing(member, "ls")} <= saved)
    for line in listing(member, "ls"):
        assert code_of(Box(member, line["id"]).sh, "touch new") in ("ok", "not_found")


def test_what_goes_meanwhile_is_left_out_or_whole(root, member, cubbyd):
    images.add(root, "layered", oci([images.small()], compress=bytes))
    stays, goes = Box(member), create(member, "--workspace", "w")

    def after_the_database(step):
        if step.role == "cli" and step.name == "pread64" and copied and not changed:
            changed.append(Box(member))
            goes.call(destroy={})
            output(member.cubby("workspace", "rm", "w"))
            output(root.cubby("image", "rm", "layered"))
        copied.extend([step] if step.name == "wait4" else [])
    copied, changed = [], []
    output(stepper.run(root, ["backup", "b"], after_the_database))
    assert changed
    replace(root, cubbyd, "b")
    assert eventually(lambda: [line["id"] for line in listing(member, "ls")] == [stays.id])
    assert listing(member, "workspace", "ls") == []
    assert create(member, "--spec", "small", "--environment", "layered").sh("whoami") == "root\n"


def test_a_disk_that_wakes_while_it_is_copied_is_copied_again(root, member, cubbyd):
    box = Box(member)
    shut_down(cubbyd)
    cubbyd.start()
    assert eventually(lambda: not loop_devices())
    seen = set()

    def once_its_data_is_mapped(step):
        if step.name == "pread64" and "fadvise64" in seen and "woken" not in seen:
            box.put("f", b"woken" * 10000, sync=True)
            seen.add("woken")
        seen.add(step.name)
    output(stepper.run(root, ["backup", "b"], once_its_data_is_mapped))
    replace(root, cubbyd, "b")
    assert box.get("f") == b"woken" * 10000


def test_with_no_daemon_a_running_sandbox_is_flushed_first(root, member, cubbyd):
    box = Box(member)
    box.sh("echo cached >f")
    cubbyd.kill()
    output(root.cubby("backup", "b"))
    cubbyd.start()
    replace(root, cubbyd, "b")
    assert box.get("f") == b"cached\n"


def test_a_disk_that_never_holds_still_fails_the_backup(root, member):
    with member.start_sh("echo up; read", "--workspace", "w", stdin=subprocess.PIPE) as run:
        def write(step):
            if step.role == "cli" and step.name == "ftruncate":
                os.utime(STATE / "stored" / member.name / "workspace.w")
        refused(stepper.run(root, ["backup", "b"], write), "in_use", "workspace.w", "cubby run",
                status=1)
        assert not (root.folder / "b").exists()
        run.communicate("\n")


def test_a_killed_backup_leaves_no_file_and_nothing_frozen(root, member):
    box = Box(member)
    start_writer(box)
    (root.folder / "b").write_text("the last one")
    for name in ("flock", "wait4", "connect", "ftruncate", "fsync", "linkat"):
        result = stepper.run(root, ["backup", "b"], kill_at(lambda step: step.name == name))
        assert result.returncode == -signal.SIGKILL
        assert [path.read_text() for path in root.folder.glob("[.b]*")] == ["the last one"]
        before = written(box)
        assert eventually(lambda: written(box) != before), name
    assert all(path.stat().st_size == 0 for path in STATE.glob(".cubby-*"))


def test_a_daemon_that_dies_meanwhile_leaves_nothing_frozen(member, cubbyd):
    box = Box(member)
    start_writer(box)
    assert code_of(box.call, quiesce={}) == "denied"
    with Client() as client:
        client.send(sandbox=box.id, quiesce={})
        client.receive()
        cubbyd.restart()
    before = written(box)
    assert eventually(lambda: written(box) != before) and box.state() == "running"


def test_a_full_destination_or_spool_is_a_failure(root, member, mount):
    Box(member).put("f", os.urandom(2 << 20))
    full = root.folder / "full"
    full.mkdir()
    mount("-t", "tmpfs", "-o", "size=1m", "tmpfs", full)
    (full / "b").write_text("the last one")
    refused(root.cubby("backup", "full/b"), "disk_full", status=1)
    Box(member).sh("head -c 2M /dev/urandom >f")
    refused(root.cubby("backup", "--spool", "full", "b"), "disk_full", "--spool", status=1)
    assert [path.read_text() for path in full.iterdir()] == ["the last one"]
    assert not (root.folder / "b").exists()


def test_what_reads_the_database_has_nothing_of_roots(root):
    seen = []

    def look(step):
        if step.name == "exit_group" and step.role != "cli":
            seen.append([os.readlink(f"/proc/{step.pid}/{name}") for name in ("fd/1", "cwd")])
            assert os.getsid(step.pid) == step.pid

    assert stepper.run(root, ["backup", "b"], look).returncode == 0
    assert seen == [["/dev/null", "/"]]


def test_only_the_daemons_own_files_are_taken_for_its(root):
    (TOP / "canary").write_text("root's")
    stray = DAEMON_STATE / "stray"
    for plant in (lambda: os.link(TOP / "canary", stray), lambda: stray.symlink_to(TOP / "canary"),
                  lambda: os.mkfifo(stray)):
        plant()
        result = root.cubby("backup", "b")
        assert result.returncode == 1 and str(stray) in result.stderr
        stray.unlink()


def test_the_policys_text_may_be_a_link(root):
    source = COMPILED_POLICY.with_name("policy.yaml")
    (root.folder / "policy.yaml").write_text(POLICY + "# Edited.\n")
    source.unlink()
    source.symlink_to(root.folder / "policy.yaml")
    try:
        output(root.cubby("backup", "b"))
    finally:
        source.unlink()
    assert output(root.host("tar", "xOf", "b", "etc/policy.yaml")).endswith("# Edited.\n")


def test_a_path_that_could_not_be_restored_fails_the_backup(root, cubbyd):
    def add(name, length):
        path = ("x" * 200 + "/") * 20
        path += "y" * (length - len(path) - 1)
        tree = {path + "d": folder(uid=8), path + "f": "f", path + "g": hard_link(path + "f")}
        images.add(root, name, oci([tree], compress=bytes))

    add("layered", 4055)
    output(root.cubby("backup", "b"))
    replace(root, cubbyd, "b")
    add("longer", 4056)
    refused(root.cubby("backup", "b"), "invalid_state", "too long", status=1)


def test_bad_usage(root, member):
    for command in ("backup", "restore"):
        refused(member.cubby(command, "b"), "denied", "sudo", status=1)
        for args in ([], ["a", "b"], ["--what", "b"], ["b", "--keep", "soon"]):
            refused(root.cubby(command, *args), "invalid_argument", "--help", status=2)
        refused(root.cubby(command, "missing/b"), "file_not_found", status=1)
    refused(root.cubby("backup", "."), "invalid_argument", "plain file", status=1)
