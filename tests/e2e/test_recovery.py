"""What becomes of a long-lived sandbox when one of Cubby's processes dies, or all of them."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from box import Box, code_of, is_alive, kill, shell
from daemon import DAEMON_STATE, Client
from harness import MOMENT, STATE, assert_nothing_left, cgroups, eventually, processes, read

# It ends only once a file has been put, so only if it is running then.
GATED = "echo before; until [ -e go ]; do sleep 0.01; done; echo after; exit 7"


@pytest.fixture
def box(limits, storage, daemon, member):
    limits(f"storage: {storage}, disk: 16MiB")
    box = Box(member)
    box.put("kept", b"kept")
    return box


def is_frozen():
    return any("FROZEN" in read(path) or "frozen 1" in read(path) for cgroup in cgroups()
               for name in ("freezer.state", "cgroup.events") for path in Path(cgroup).rglob(name))


def sleeper(box):
    """A background command, and its pid."""
    command = box.start("exec sleep 999")
    return command, eventually(lambda: box.named("sleep"))[0]


def test_a_command_that_ends_with_no_daemon_keeps_its_status_and_output(box, daemon):
    command = box.start("echo out; sleep 999; echo err >&2; exit 7")
    pid, = eventually(lambda: box.named("sleep"))
    shell_pid, = box.named("sh")
    daemon.kill()
    kill(pid, number=signal.SIGINT)
    assert eventually(lambda: not is_alive(shell_pid))
    for _ in range(2):
        daemon.start()
        assert box.wait(command).status == 7
        assert (box.logs(command).stdout, box.logs(command).stderr) == (b"out\n", b"err\n")
        assert [record.exit_code for record in box.records(operation="exit")] == [7]
        daemon.kill()


def test_a_foreground_command_is_adopted_with_its_busy_slot(box, daemon):
    with box.begin(exec=shell("exec sleep 999")) as client:
        command = client.receive().command.id
        daemon.restart()
    assert code_of(box.run, "true") == "busy"
    box.call(kill={"command": command, "signal": signal.SIGTERM})
    assert box.wait(command).status == 128 + signal.SIGTERM
    assert box.run("true").id == command + 1


def test_a_paused_sandbox_stays_paused_while_the_daemon_dies(box, daemon):
    command = box.start(GATED)
    box.call(pause={})
    daemon.restart()
    assert box.state() == "paused" and is_frozen() and box.export() == {"kept": b"kept"}
    assert is_frozen()
    box.call(resume={})
    box.put("go")
    assert box.logs(command, follow=True).stdout == b"before\nafter\n"


def test_a_sandbox_thaws_if_the_daemon_dies_exporting_it(box, daemon):
    command = box.start(GATED)
    assert box.export() == {"kept": b"kept"} and not is_frozen()
    kill(*box.helpers("cubby-files"), number=signal.SIGSTOP)  # So that the export lasts.
    with box.begin(export={}):
        assert eventually(is_frozen)
        daemon.kill()
    assert eventually(lambda: not is_frozen())
    daemon.start()
    box.put("go")
    assert box.wait(command).status == 7


@pytest.mark.parametrize("paused", [False, True], ids=["running", "paused"])
def test_when_the_keeper_is_killed(box, storage, paused):
    command, pid = sleeper(box)
    if paused:
        box.call(pause={})
    kill(box.keeper())
    assert box.wait(command).reason == "lost" and eventually(lambda: not is_alive(pid))
    assert eventually(lambda: box.state() == {"disk": "stopped", "memory": "lost"}[storage])
    if storage == "disk":
        assert box.sh("cat kept") == "kept"
    else:
        assert code_of(box.run, "true") == code_of(box.get, "kept") == "invalid_state"
        assert_nothing_left()


@pytest.mark.parametrize("paused", [False, True], ids=["running", "paused"])
def test_when_init_is_killed(box, paused):
    command, pid = sleeper(box)
    if paused:
        box.call(pause={})
    kill(box.init())
    assert box.wait(command).reason == "lost" and eventually(lambda: not is_alive(pid))
    assert eventually(lambda: box.state() == "stopped")
    assert box.sh("cat kept") == "kept"
    assert ["init" in record.reason for record in box.records(operation="stop")] == [True]


def test_when_the_worker_is_killed_during_a_put(box):
    with box.begin(put={"path": "kept", "data": b"new", "more": True}) as client:
        client.send(chunk={"data": bytes(2 << 20)})
        kill(*box.helpers("cubby-files"))
        assert code_of(client.answers) == "unavailable"
    assert box.export() == {"kept": b"kept"} and box.put("kept", b"new").entry.size == 3


def test_after_a_reboot(box, daemon, member, storage):
    idle = Box(member)
    idle.put("kept", b"too")
    ended = box.wait(box.start("echo last words; exit 3")).id
    command, pid = sleeper(box)
    daemon.kill()
    everything = [pid for name in ("launcher", "init", "files")
                  for pid in processes(f"cubby-{name}")]
    kill(*everything)
    assert eventually(lambda: not any(map(is_alive, everything)))
    for folder in ("/run/cubby", "/run/cubby-keepers"):
        shutil.rmtree(folder)
    daemon.start()
    assert box.wait(command).reason == "lost"
    assert (box.wait(ended).status, box.logs(ended).stdout) == (3, b"last words\n")
    if storage == "disk":
        assert box.state() == idle.state() == "stopped"
        assert box.sh("cat kept") + idle.sh("cat kept") == "kepttoo"
    else:
        assert box.state() == idle.state() == "lost"
        assert_nothing_left()


def test_files_can_be_collected_after_the_database_is_lost(box, daemon, member, neighbour):
    running = Box(member)
    running.put("kept", b"kept")
    _, pid = sleeper(running)
    daemon.kill()
    shutil.rmtree(DAEMON_STATE)
    daemon.start()
    for rescued in (box, running):
        assert eventually(lambda: rescued.state() == "expired")
        assert rescued.export() == {"kept": b"kept"}
        assert code_of(Box(neighbour, rescued.id).view) == "not_found"
    assert not is_alive(pid)


def test_max_lifetime_holds_with_no_daemon(limits, daemon, member):
    limits(f"disk: 16MiB, lifetime: {2 * MOMENT}s, max_lifetime: {2 * MOMENT}s")
    box = Box(member)
    command = box.start("echo kept >kept; exec sleep 999")
    pid, = eventually(lambda: box.named("sleep"))
    daemon.kill()
    assert eventually(lambda: not is_alive(pid))
    daemon.start()
    assert eventually(lambda: box.state() == "expired")
    assert box.wait(command).status != 0 and box.get("kept") == b"kept\n"


@pytest.fixture
def small_disk(scratch, mount):
    """Puts all of Cubby's state on a volume of its own. Gives a function that fills it."""
    subprocess.run(["mkfs.ext4", "-q", "-m0", "-b4096", scratch / "image", "128M"], check=True)
    (scratch / "disk").mkdir()
    mount("-o", "loop", scratch / "image", scratch / "disk")
    subprocess.run(["cp", "-a", STATE, scratch / "disk"], check=True)
    mount("--bind", scratch / "disk", STATE.parent)

    def fill():
        with open(STATE.parent / "filler", "ab", buffering=0) as filler:
            for size in (1 << 20, 4096, 4096):
                with pytest.raises(OSError, match="No space"):
                    while True:
                        os.posix_fallocate(filler.fileno(), filler.seek(0, os.SEEK_END), size)
                os.fsync(filler.fileno())
    return fill


@pytest.mark.parametrize("restart", [False, True], ids=["same daemon", "next daemon"])
def test_get_and_destroy_work_when_the_hosts_disk_is_full(small_disk, limits, daemon, member,
                                                          restart):
    limits("disk: 16MiB")
    running, stopped = Box(member), Box(member)
    for box in (running, stopped):
        box.put("kept", b"kept")
    command, pid = sleeper(running)
    small_disk()
    if restart:
        daemon.restart()
    assert eventually(lambda: code_of(running.put, "other") == "limit_reached")
    assert code_of(running.run, "touch unrecorded") == "limit_reached"
    kill(pid)
    assert running.wait(command).status == 137
    assert running.get("kept") == stopped.get("kept") == b"kept"
    stopped.call(destroy={})
    assert eventually(lambda: code_of(running.put, "other") == "ok")
    assert running.sh("ls") == "kept\nother\n"
    assert eventually(lambda: running.records(operation="exit", outcome="signaled"))
    daemon.restart()
    with Client() as client:
        assert [sandbox.id for sandbox in client.sandboxes()] == [running.id]
