"""The cubby-files processes themselves: their confinement, and what happens when one is cut off."""

import os
import signal
import subprocess

import harness
import pytest
from harness import PATIENCE, eventually, output, refused
from test_export import drop
from test_import import entry, tar


def confined(role):
    """The pid of the cubby-files that has this role, once it has confined itself."""
    def find():
        for pid in harness.processes("cubby-files"):
            if (role in harness.read(f"/proc/{pid}/cmdline")
                    and int(harness.status(pid).get("Seccomp_filters", 0)) > own_filters):
                return pid
    own_filters = int(harness.status("self")["Seccomp_filters"])
    pid = eventually(find)
    assert pid
    return pid


def finish(process):
    stdout, stderr = process.communicate(timeout=PATIENCE)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


@pytest.fixture
def stalled_import(member):
    """A run whose archive has brought one file, and goes no further."""
    os.mkfifo(member.folder / "input")
    with open(member.folder / "input", "r+b", buffering=0) as pipe:
        pipe.write(tar(entry("first"))[:512])
        process = member.start("run", "--in", "input", "--", "echo", "started")
        yield process
        process.kill()
        process.wait()


@pytest.fixture
def stalled_merge(member):
    """A run whose merge is half way through a new version of `out/big`, its worker stopped."""
    member.write({"out/big": "old"})
    process = member.start("run", "--out", "out", "--", "truncate", "-s", "500M", "big",
                           start_new_session=True)
    assert eventually(lambda: len(os.listdir(member.folder / "out")) == 2)
    process.worker = confined("workspace")
    os.kill(process.worker, signal.SIGSTOP)
    yield process
    process.kill()
    process.wait()


def test_the_worker_is_confined_to_the_workspace(member, stalled_import):
    pid = confined("workspace")
    assert eventually(lambda: os.listdir(f"/proc/{pid}/root") == ["first"])
    status = harness.status(pid)
    assert {int(status[key], 16) for key in ("CapEff", "CapPrm", "CapBnd")} == {0b1010}
    assert status["NoNewPrivs"] == "1"
    assert int(status["Uid"].split()[0]) not in (0, member.uid)


def test_a_killed_worker_is_a_clear_error(stalled_import):
    os.kill(confined("workspace"), signal.SIGKILL)
    result = finish(stalled_import)
    refused(result, "unavailable", "cubby-files died")
    assert result.stdout == ""


def test_a_stalled_import_can_be_interrupted(stalled_import):
    confined("workspace")
    stalled_import.send_signal(signal.SIGINT)
    result = finish(stalled_import)
    assert result.returncode != 0 and result.stdout == ""


def test_the_merger_is_confined_and_dies_cleanly_with_the_cli(member, stalled_merge):
    pid = confined("destination")
    assert os.getsid(pid) == pid
    stalled_merge.kill()
    assert eventually(lambda: pid not in harness.processes("cubby-files"))
    assert os.listdir(member.folder) == ["out"] and os.listdir(member.folder / "out") == ["big"]
    assert (member.folder / "out/big").read_text() == "old"


def test_a_merge_that_loses_its_worker_leaves_the_old_file(member, stalled_merge):
    os.kill(stalled_merge.worker, signal.SIGKILL)
    drop(member, finish(stalled_merge), "unavailable", "cubby-files died")
    assert os.listdir(member.folder / "out") == ["big"]
    assert (member.folder / "out/big").read_text() == "old"


def test_an_edit_during_the_merge_is_not_overwritten(member, stalled_merge):
    (member.folder / "out/big").write_text("edited")
    os.kill(stalled_merge.worker, signal.SIGCONT)
    result = finish(stalled_merge)
    output(result)
    assert "'big'" in result.stderr and (member.folder / "out/big").read_text() == "edited"
    assert (member.folder / "out.skipped.tar.gz").exists()


def test_an_archive_cut_off_leaves_the_older_one(member):
    member.write({"out.zip": "older"})
    process = member.start("run", "--out", "out.zip", "--", "truncate", "-s", "2G", "big")
    pid = confined("workspace")
    assert eventually(lambda: "wchar: 0\n" not in harness.read(f"/proc/{pid}/io"))
    process.kill()
    finish(process)
    assert os.listdir(member.folder) == ["out.zip"]
    assert (member.folder / "out.zip").read_text() == "older"
