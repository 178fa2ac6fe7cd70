"""Whatever a long-lived sandbox's workload has used up or killed, its next command works."""

import pytest

from box import Box, code_of
from harness import eventually

FORKS = """exec python3 -c '
import os, time
try:
    while os.fork():
        pass
except OSError as error:
    raise SystemExit(error.strerror)
time.sleep(999)'"""


@pytest.fixture
def box(limits, storage, daemon, member):
    limits(f"storage: {storage}, memory: 64MiB, disk: 16MiB, pids: 64")
    box = Box(member)
    box.put("kept", b"kept")
    return box


def assert_works(box):
    for _ in range(3):  # Every lane that was ready beforehand has a turn.
        assert box.sh("cat kept | cat") == "kept"
    assert box.put("new", b"new").entry.size == 3 and box.get("new") == b"new"


def test_after_memory_has_run_out(box):
    assert box.run("tail /dev/zero").reason == "out_of_memory"
    assert_works(box)
    assert box.wait(box.start("tail /dev/zero")).reason == "out_of_memory"
    assert_works(box)


def test_after_processes_have_run_out(box):
    assert b"Resource temporarily unavailable" in box.run(FORKS).stderr
    assert_works(box)


def test_files_and_kill_work_while_processes_have_run_out(box):
    hog = box.start(FORKS.replace("raise SystemExit(error.strerror)", "print(1, flush=True)"))
    assert eventually(lambda: box.logs(hog).stdout)
    assert box.get("kept") == b"kept" and box.put("more", b"more").entry.size == 4
    assert box.call(kill={"command": hog}).command.exit.signal == 9
    assert_works(box)


def test_after_the_disk_has_filled(box):
    assert b"No space left" in box.run("cat /dev/zero >full").stderr
    assert code_of(box.put, "kept", bytes(1 << 20)) == "disk_full"
    box.call(stop={})
    assert box.sh("cat kept; rm full; sync -f .") == "kept"
    assert_works(box)


@pytest.mark.parametrize("signal", ["KILL", "STOP"])
def test_after_a_signal_to_all_that_it_can_reach(box, signal):
    assert_works(box)
    victim = box.start("exec sleep 999")
    assert box.sh(f"kill -{signal} -1; kill -{signal} 1 $PPID; echo alive") == "alive\n"
    assert_works(box)
    assert box.call(kill={"command": victim}).command.exit.signal == 9
