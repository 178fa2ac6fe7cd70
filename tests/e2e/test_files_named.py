"""The files worker on named workspaces: whole imports, and roots on other volumes."""

import contextlib
import os
import stat
import subprocess

import harness
import pytest
from harness import PATIENCE, eventually
from test_files_copy import at, picture, volumes  # noqa: F401
from test_files_worker import line_pair
from test_import import entry, folder, tar

LAYOUT = "mkdir -p ../staging input/raw output; chmod 750 output; touch -d 2001-02-03 input output"
ARCHIVE = tar(folder("input", mode=0o700, mtime=1000), entry("input/raw/a"),
              entry("input/new/b"), entry("output/c"), entry("d"))
PATHS = {".", "input", "input/raw", "input/raw/a", "input/new", "input/new/b", "output",
         "output/c", "d"}


@contextlib.contextmanager
def worker(*tops, **setup):
    """The first folder is the workspace. Each comes with its volume's staging folder."""
    line, theirs = line_pair()
    with theirs:
        line.process = subprocess.Popen(
            ["sh", "-c", 'exec "$0" workspace 3<&0', harness.LIBEXEC / "cubby-files"], stdin=theirs)
    fds = [os.open(path, os.O_RDONLY, dir_fd=top) for top in tops for path in (".", "../staging")]
    line.tell(fds, "FilesSetup", **{"named": True, "max_import": 1 << 30, "max_transfer": 1 << 30,
                                    **setup})
    for fd in fds:
        os.close(fd)
    with line.process, line:
        line.done(ping=True)
        yield line


@pytest.fixture
def make(volumes):  # noqa: F811
    return lambda script="", kind="tmpfs": volumes(kind, f"{LAYOUT}; {script or ':'}")


def unpack(line, archive):
    with open(os.memfd_create("archive"), "w+b", buffering=0) as file:
        file.write(archive)
        file.seek(0)
        return line.ask([file.fileno()], unpack={})


def begin_unpack(line, top):
    """Returns the pipe, once a part of the archive has been unpacked."""
    reading, writing = os.pipe()
    line.tell([reading], unpack={})
    os.close(reading)
    os.write(writing, tar(entry("tree/first"), entry("large", bytes(4 << 20)))[:3 << 20])
    assert eventually(lambda: any(files for _, _, files in os.walk(at(top, "../staging"))))
    return open(writing, "wb")


def staged(top):
    return os.listdir(at(top, "../staging"))


@pytest.mark.parametrize("kind", ["tmpfs", "ext4"])
def test_an_import_fills_the_folders_that_are_there(make, kind):
    top = make(kind=kind)
    before = {path: os.stat(at(top, path)).st_ino for path in picture(top)}
    with worker(top) as line:
        assert unpack(line, ARCHIVE).HasField("done")
    assert set(picture(top)) == PATHS and staged(top) == []
    assert before == {path: os.stat(at(top, path)).st_ino for path in before}
    listed, unlisted = os.stat(at(top, "input")), os.stat(at(top, "output"))
    assert (stat.S_IMODE(listed.st_mode), listed.st_mtime) == (0o700, 1000)
    assert stat.S_IMODE(unlisted.st_mode) == 0o750


@pytest.mark.parametrize("script", ["touch input/raw/secret", "ln -s x secret", "mkfifo secret",
                                    "mkdir -p " + "d/" * 257], ids=lambda script: script[:5])
def test_a_workspace_that_holds_anything_takes_no_import(make, script):
    top = make(script)
    before = picture(top)
    with worker(top) as line:
        failure = unpack(line, ARCHIVE).failure
    assert failure.code == "invalid_argument" and "already holds files" in failure.message
    assert "secret" not in failure.message
    assert picture(top) == before and staged(top) == []


@pytest.mark.parametrize("code, archive", [
    ("invalid_argument", ARCHIVE[:2600]),
    ("invalid_argument", tar(entry("a"), entry("output"))),
    ("disk_full", tar(entry("input/a"), entry("large", bytes(33 << 20)))),
], ids=["cut", "in the way", "full"])
def test_a_failed_import_leaves_it_as_it_was(make, code, archive):
    top = make()
    before = picture(top)
    with worker(top) as line:
        assert unpack(line, archive).failure.code == code
        assert picture(top) == before and staged(top) == []
        assert unpack(line, ARCHIVE).HasField("done")


def test_moves_that_fail_half_way_are_undone(make):
    top = make("chattr +i output", "ext4")
    before = {path: facts[0] for path, facts in picture(top).items()}
    with worker(top) as line:
        assert "cannot move the files" in unpack(line, ARCHIVE).failure.message
    assert {path: facts[0] for path, facts in picture(top).items()} == before and staged(top) == []


def test_a_cancelled_import_leaves_it_as_it_was(make):
    top = make()
    before = picture(top)
    with worker(top) as line, begin_unpack(line, top):
        line.close()
        line.process.wait(PATIENCE)
    assert picture(top) == before and staged(top) == []


def test_the_next_writer_clears_up_after_a_killed_import(make):
    top = make()
    before = picture(top)
    with worker(top) as line, begin_unpack(line, top):
        line.process.kill()
        line.process.wait(PATIENCE)
    with worker(top, max_import=0):
        assert picture(top) == before and staged(top)
    with worker(top):
        assert picture(top) == before and staged(top) == []


def test_the_next_writer_finishes_the_moves_and_replaces_nothing(make):
    top = make("echo later > taken; echo later > folder; touch input/moved; "
               "mkdir ../staging/import.whole; cd ../staging/import.whole; "
               "mkdir -p input/raw folder; touch input/raw/left folder/lost taken last")
    with worker(top):
        assert staged(top) == []
    assert set(picture(top)) == {".", "folder", "input", "input/moved", "input/raw",
                                 "input/raw/left", "last", "output", "taken"}
    assert harness.read(at(top, "taken")) == "later\n"


@pytest.fixture
def three(make):
    """A named workspace, the sandbox's own volume for /tmp, and a second named one."""
    tops = {"/workspace": make(kind="ext4"), "/tmp": make(), "/workspace/output": make(kind="ext4")}
    roots = [{"path": path, "reachable": True, "writable": True, "staging": True}
             for path in list(tops)[1:]]
    return tops, lambda: worker(*tops.values(), lasting=True, roots=roots)


@pytest.mark.parametrize("path", ["/tmp", "/workspace/output"])
def test_calls_work_on_another_volume(three, path):
    tops, start = three
    with start() as line:
        line.done(put={"path": f"{path}/a/f", "data": b"one", "sync": True})
        line.done(put={"path": f"{path}/a/f", "data": b"two", "append": True})
        line.done(move={"path": f"{path}/a", "to": f"{path}/b/c"})
        assert line.done(get={"path": f"{path}/b/c/f"}).data == b"onetwo"
        assert harness.read(at(tops[path], "b/c/f")) == "onetwo"
        assert "different mounts" in line.ask(move={"path": f"{path}/b", "to": "b"}).failure.message
        line.done(remove={"path": f"{path}/b", "recursive": True})
    assert sorted(os.listdir(tops[path])) == ["input", "output"]


@pytest.mark.parametrize("path", ["/tmp", "/workspace/output"])
def test_a_put_on_another_volume_waits_in_that_ones_staging(three, path):
    tops, start = three
    before = picture(tops[path])
    with start() as line, line.begin_put(path=f"{path}/input/f") as pipe:
        pipe.write(bytes(3 << 20))
        line.process.kill()
        line.process.wait(PATIENCE)
    assert picture(tops[path]) == before and staged(tops[path])
    with start():
        assert staged(tops[path]) == []
