"""What `cubby restore` refuses, and how it fits a backup to another host and a later day."""

import errno
import io
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import tarfile
import time
from contextlib import closing
from pathlib import Path

import pytest

import backups
import images
import stepper
import wire
from backups import (POLICY, TOP, collect, install_afresh, keep_a_workspace, kill_at, listing,
                     packed, picture, replace, shut_down, unpacked, whoami)
from box import Box, code_of
from daemon import DAEMON_STATE
from harness import COMPILED_POLICY, STATE, Caller, eventually, output, refused

cubbyd = backups.cubbyd
pytestmark = pytest.mark.usefixtures("cubbyd")

DAY_NS = 86400 * 10**9


@pytest.fixture
def box(root, member, cubbyd):
    """Its file says "old" in the backup `b`, and "new" on the host."""
    made = Box(member)
    made.put("f", b"old")
    output(root.cubby("backup", "b"))
    made.put("f", b"new")
    return made


def test_it_waits_for_the_admin_and_keeps_the_earlier_state(root, box, cubbyd):
    box.start("sleep 1000")
    refused(root.cubby("restore", "--replace", "b"), "in_use", "systemctl stop cubbyd", status=1)
    cubbyd.kill()
    refused(root.cubby("restore", "--replace", "b"), "in_use", box.id, "cubby stop", status=1)
    cubbyd.start()
    shut_down(cubbyd)
    refused(root.cubby("restore", "b"), "invalid_state", "sandboxes", "--replace", status=1)
    for owner, mode in ((0, 0o620), (1, 0o600)):
        shutil.copy(root.folder / "b", root.folder / "theirs")
        os.chown(root.folder / "theirs", owner, 0)
        os.chmod(root.folder / "theirs", mode)
        refused(root.cubby("restore", "--replace", "theirs"), "denied", "chown root", status=1)
    result = root.cubby("restore", "--replace", "b")
    aside, = TOP.glob("replaced-*")
    assert output(result) == "" and str(aside) in result.stderr
    cubbyd.start()
    assert box.get("f") == b"old"

    shut_down(cubbyd)
    for folder in (STATE, DAEMON_STATE):
        shutil.rmtree(folder)
        (aside / folder.name).rename(folder)
    for name in ("policy.yaml", "policy.compiled"):
        shutil.move(aside / name, COMPILED_POLICY.parent / name)
    cubbyd.start()
    assert box.get("f") == b"new"


def test_a_token_or_a_policy_is_state_too(root, cubbyd):
    output(root.cubby("backup", "b"))
    shut_down(cubbyd)
    refused(root.cubby("restore", "b"), "invalid_state", "policy", status=1)
    install_afresh(cubbyd)
    cubbyd.start()
    output(root.cubby("token", "create"))
    shut_down(cubbyd)
    refused(root.cubby("restore", "b"), "invalid_state", "tokens", status=1)
    cubbyd.start()
    output(root.cubby("token", "rm", listing(root, "token", "ls")[0]["id"]))
    shut_down(cubbyd)
    assert output(root.cubby("restore", "b")) == ""


def test_a_bad_archive_changes_nothing(root, box, cubbyd):
    shut_down(cubbyd)
    before, whole = picture(), (root.folder / "b").read_bytes()
    outside = root.folder / "outside"
    layer = "launcher/images/layers/x"
    chance = random.Random(1)
    flipped = [whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1:]
               for at in (0, len(whole) - 1, *chance.sample(range(16, len(whole)), 4))]
    # A few bits of a frame mean nothing.
    flipped = [data for data in flipped
               if root.host("zstd", "-t", input=data, binary=True).returncode]
    cut = [whole[:size] for size in (0, 3, len(whole) // 2, len(whole) - 4, len(whole) - 1)]
    straying = [{str(outside): ""}, {f"launcher/../../../../..{outside}": ""}, {"elsewhere": ""},
                {"launcher/audit": images.link(root.folder), "launcher/audit/outside": ""},
                {layer: images.link(root.folder), f"{layer}/outside": ""},
                {f"{layer}/f": images.hard_link(root.folder / "b")},
                {"daemon/pass.key": images.link(outside)}]
    good = unpacked(root.folder / "b")
    with tarfile.open(fileobj=io.BytesIO(good)) as archive:
        end = archive.getmembers() and archive.offset
    for data in (*flipped, *cut, whole + b"more", good, packed(images.tar({"f": ""})),
                 *(packed(good[:end] + images.tar(tree)) for tree in straying)):
        (root.folder / "bad").write_bytes(data)
        refused(root.cubby("restore", "--replace", "bad"), "invalid_argument", status=1)
    for manifest in ("format 2\n", "format 1\ncubby 10.0.0\n"):
        (root.folder / "bad").write_bytes(packed(images.tar({"cubby-backup": manifest})))
        refused(root.cubby("restore", "--replace", "bad"), "invalid_state", "newer", status=1)
    assert picture() == before and not outside.exists()
    assert not [*TOP.glob(".r*"), *TOP.glob("replaced*")]


def test_a_full_state_changes_nothing(root, member, cubbyd):
    Box(member).sh("head -c 8M /dev/urandom >f")
    output(root.cubby("backup", "b"))
    shut_down(cubbyd)
    subprocess.run(["sync", "-f", TOP], check=True)
    before, room = picture(), os.statvfs(TOP)
    subprocess.run(["fallocate", f"-l{room.f_bavail * room.f_frsize - (2 << 20)}", TOP / "filler"],
                   check=True)
    refused(root.cubby("restore", "--replace", "b"), "disk_full", status=1)
    (TOP / "filler").unlink()
    assert picture() == before and not (TOP / ".restoring").exists()


def is_move(step):
    return step.name in ("rename", "renameat", "renameat2")


def nth_move(number):
    """Counts from when all is staged."""
    seen = []

    def condition(step):
        if step.role == "cli" and (step.name == "syncfs" or seen and is_move(step)):
            seen.append(step)
            return len(seen) == number + 1
    return condition


@pytest.mark.parametrize("move", [0, 2, 4, 6, 9])
def test_a_killed_restore_never_leaves_a_mixture_in_use(root, member, box, cubbyd, move):
    shut_down(cubbyd)
    before = picture()
    result = stepper.run(root, ["restore", "--replace", "b"], kill_at(nth_move(move)))
    assert result.returncode == -signal.SIGKILL
    if picture() != before:
        refused(member.sh("true"), "unavailable", "no policy")
    replace(root, cubbyd, "b")
    assert box.get("f") == b"old" and not (TOP / ".restoring").exists()
    aside = min(TOP.glob("replaced-*"))
    for path in (STATE / "volumes" / box.id, DAEMON_STATE / "cubby.db"):
        assert (aside / path.relative_to(TOP)).stat().st_ino == before[path]
    assert (aside / "policy.yaml").read_text() == POLICY


def test_a_move_that_fails_is_undone(root, box, cubbyd):
    shut_down(cubbyd)
    before, last = picture(), nth_move(9)
    result = stepper.run(root, ["restore", "--replace", "b"],
                         lambda step: errno.EIO if last(step) else None)
    refused(result, "unavailable", "Input/output error", status=1)
    assert picture() == before
    cubbyd.start()
    assert box.get("f") == b"new"


def earlier(kind, data, fields, days):
    message = wire.messages()[kind].FromString(data)
    part = getattr(message, "view", message)
    for field in ("created_ns", "kept_until_ns", *fields):
        if moment := getattr(part, field):
            setattr(part, field, moment - days * DAY_NS)
    return message.SerializeToString()


def make_older(path, work, days):
    """As if the backup had been made that long ago."""
    work.mkdir()
    subprocess.run(["tar", "-xf", path, "-C", work], check=True)
    for record in (*work.glob("launcher/lasting/*"), *work.glob("launcher/records/*")):
        record.write_bytes(earlier("Record", record.read_bytes(), ["ends_ns"], days))
    with closing(sqlite3.connect(work / "daemon/cubby.db")) as database, database:
        for name, data in database.execute("SELECT id, stored FROM sandboxes").fetchall():
            database.execute("UPDATE sandboxes SET stored = ? WHERE id = ?",
                             (earlier("StoredSandbox", data, ["expires_ns"], days), name))
    files = [str(file.relative_to(work)) for file in work.glob("*/**/*") if file.is_file()]
    subprocess.run(["tar", "--zstd", "-Scf", path, "-C", work, "cubby-backup", *files], check=True)


def test_an_old_backups_files_outlast_the_daemons_start(root, member, cubbyd):
    live, expired = (Box(member, spec="brief", environment="host") for _ in range(2))
    for box in (live, expired):
        box.sh("echo precious >f")
    expired.call(expire={})
    kept = keep_a_workspace(member)
    output(root.cubby("backup", "b"))
    make_older(root.folder / "b", root.folder / "work", days=30)
    began = time.time_ns()
    replace(root, cubbyd, "--keep", "7d", "b")
    for box in (live, expired):
        assert eventually(lambda: box.state() == "expired")
        assert began - 10**6 <= box.view().kept_until_ns - 7 * DAY_NS <= time.time_ns()
    cubbyd.restart()
    output(member.sh("true"))  # A sweep.
    assert [collect(member, name) for name in (live.id, expired.id, kept)] == ["precious\n"] * 3


def accounts(*argv):
    subprocess.run(argv, check=True, stderr=subprocess.DEVNULL)


@pytest.fixture
def own_accounts(cubbyd):
    """Undoes what the test changes in the host's users and groups."""
    files = [Path("/etc", name) for name in ("passwd", "group", "shadow", "gshadow")]
    before = {file: file.read_text() for file in files}
    yield
    shut_down(cubbyd)
    for file, text in before.items():
        file.write_text(text)
    install_afresh(cubbyd)


def test_users_are_known_by_name_on_another_host(root, policy, cubbyd, scratch, own_accounts):
    for name, uid in (("cubby-moves", 61001), ("cubby-leaves", 61002)):
        accounts("useradd", "--no-create-home", "--groups=cubby", f"--uid={uid}", name)
    tenants = POLICY.replace("local", "{acme: {users: [USERS], templates: [default]}}")
    policy(tenants.replace("USERS", "cubby-moves, cubby-leaves"))
    moves, leaves = (Caller(name, scratch / name) for name in ("cubby-moves", "cubby-leaves"))
    tokens = [output(user.cubby("token", "create")).strip() for user in (moves, leaves)]
    box = Box(moves)
    box.put("f", b"ours")
    output(root.cubby("backup", "b"))
    shut_down(cubbyd)

    # Not with usermod, which refuses while another rig's cubbyd runs.
    users = Path("/etc/passwd").read_text()
    for old, new in (("cubby-moves:x:61001:", "cubby-moves:x:61002:"),
                     ("cubby-leaves:x:61002:", "cubby-stranger:x:61001:"),
                     (f"\ncubby:x:{DAEMON_STATE.stat().st_uid}:", "\ncubby:x:61003:")):
        users = users.replace(old, new)
    Path("/etc/passwd").write_text(users)
    accounts("gpasswd", "--add", "cubby-stranger", "cubby")
    install_afresh(cubbyd)
    refused(root.cubby("restore", "b"), "invalid_state", "cubby-leaves", "--policy", status=1)
    root.write({"other.yaml": tenants.replace("USERS", "cubby-moves")})
    result = root.cubby("restore", "--policy", "other.yaml", "b")
    assert output(result) == "" and "revoked" in result.stderr
    cubbyd.start()
    assert whoami(tokens[0]) == "acme" and code_of(whoami, tokens[1]) == "unauthenticated"
    refused(Caller("cubby-stranger", scratch / "stranger").cubby("ls"), "denied", status=1)
    box = Box(Caller("cubby-moves", scratch / "moved"), box.id)
    assert box.sh("cat f") == "ours"
    box.call(destroy={})
