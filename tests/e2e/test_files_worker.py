"""The cubby-files processes themselves: their confinement, and what happens when one is cut off."""

import contextlib
import functools
import hashlib
import io
import os
import signal
import socket
import struct
import subprocess
import tarfile

import harness
import pytest
from google.protobuf import descriptor_pb2, message_factory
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


@functools.cache
def messages():
    packed = subprocess.check_output(["protoc", "--include_imports", "-o/dev/stdout",
                                      "proto/files.proto"], cwd=harness.TOP)
    return message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(packed).file)


class Line(socket.socket):
    def tell(self, fds=(), kind="FilesRequest", **fields):
        packed = messages()[kind](**fields).SerializeToString()
        socket.send_fds(self, [struct.pack(">I", len(packed))], fds)
        self.sendall(packed)

    def hear(self):
        self.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", PATIENCE, 0))
        header, self.fds, _, _ = socket.recv_fds(self, 4, 1)
        size = struct.unpack(">I", header)[0]
        return messages()["FilesReply"].FromString(self.recv(size, socket.MSG_WAITALL))

    def ask(self, fds=(), **request):
        self.tell(fds, **request)
        while (reply := self.hear()).WhichOneof("kind") not in ("done", "failure"):
            pass
        return reply

    def done(self, fds=(), **request):
        reply = self.ask(fds, **request)
        assert reply.HasField("done"), reply
        return reply.done

    def begin_put(self, **put):
        reading, writing = os.pipe()
        self.tell([reading], put={"more": True, **put})
        os.close(reading)
        return open(writing, "wb", buffering=0)


def line_pair():
    ours, theirs = socket.socketpair()
    return Line(fileno=ours.detach()), theirs


class Worker:
    """The real program, with its filter, on a volume and with a folder lent as `lent`."""

    def __init__(self, volume, lent):
        self.first, theirs = line_pair()
        with theirs:
            self.process = subprocess.Popen(
                ["sh", "-c", 'exec "$0" workspace 3<&0', harness.LIBEXEC / "cubby-files"],
                stdin=theirs)
        fds = [os.open(path, os.O_RDONLY) for path in (volume / "work", volume / "staging", lent)]
        self.first.tell(fds, "FilesSetup", max_import=1 << 30, max_export=1 << 30, lasting=True,
                        max_transfer=64 << 20, workdir="/workspace",
                        rules=[{"path": f"{n}" + "/x" * 500} for n in range(256)],
                        roots=[{"path": "/workspace/lent", "reachable": True, "writable": True,
                                "on_host": True}])
        for fd in fds:
            os.close(fd)

    def line(self):
        ours, theirs = line_pair()
        with theirs:
            self.first.tell([theirs.fileno()], open_line=True)
        return ours

    def close(self):
        self.first.close()
        return self.process.wait(PATIENCE)


@pytest.fixture
def volume(scratch):
    folder = scratch / "volume"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8M", "tmpfs", folder], check=True)
    (folder / "work/lent").mkdir(parents=True)
    (folder / "staging").mkdir()
    (scratch / "lent").mkdir()
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def worker(volume, scratch):
    with contextlib.closing(Worker(volume, scratch / "lent")) as started:
        yield started


@pytest.mark.parametrize("top", ["", "lent/"])
def test_every_call_passes_the_filter(worker, top):
    content = os.urandom(3 << 20)
    with worker.line() as line, worker.line() as watching:
        line.done(mkdir=top + "a/b")
        watching.tell(watch={"path": top + "a", "recursive": True})
        assert watching.hear().HasField("batch")
        with line.begin_put(path=top + "a/b/f", sync=True) as pipe:
            pipe.write(content)
        assert line.done(commit=True).entry.sha256 == hashlib.sha256(content).hexdigest()
        assert [event.path for event in watching.hear().batch.events] == [top + "a/b/f"]
        line.done(put={"path": top + "a/b/f", "data": b"end", "append": True})
        line.done(move={"path": top + "a/b", "to": top + "a/c"})
        line.tell(get={"path": top + "a/c/f"})
        assert line.hear().opened.size == len(content) + 3
        with open(line.fds[0], "rb") as pipe:
            assert pipe.read() == content + b"end"
        assert line.hear().done.size == len(content) + 3
        line.tell(list={"path": top + "a", "depth": 2})
        assert [found.name for found in line.hear().batch.entries] == ["c", "f"]
        assert line.hear().HasField("done")
        line.done(remove={"path": top + "a", "recursive": True})
        while (reply := watching.hear()).HasField("batch"):
            pass
        assert reply.HasField("done")
        assert worker.close() == 0


def test_archives_move_side_by_side(worker, scratch):
    content = {f"f{n}": os.urandom(200_000) for n in range(20)}
    with contextlib.ExitStack() as stack:
        lines = [stack.enter_context(worker.line()) for _ in range(4)]
        spools = [stack.enter_context(open(scratch / f"spool{n}", "w+b")) for n in range(5)]
        with tarfile.open(fileobj=spools[4], mode="w") as archive:
            for name, data in content.items():
                header = tarfile.TarInfo(name)
                header.size = len(data)
                archive.addfile(header, io.BytesIO(data))
        spools[4].flush()
        lines[0].done([spools[4].fileno()], unpack={"sync": True})
        for line, spool in zip(lines, spools):
            line.tell([spool.fileno()], pack={"format": "FILES_FORMAT_TAR_GZIP"})
        for line, spool in zip(lines, spools):
            while (reply := line.hear()).WhichOneof("kind") not in ("done", "failure"):
                pass
            assert reply.done.left_out == 1
            spool.seek(0)
            with tarfile.open(fileobj=spool) as archive:
                assert {item.name: archive.extractfile(item).read() for item in archive} == content


@pytest.mark.parametrize("append", [False, True])
def test_a_full_disk_leaves_the_old_bytes(worker, volume, append):
    (volume / "work/f").write_text("old")
    with worker.line() as line:
        with line.begin_put(path="f", append=append) as pipe, contextlib.suppress(BrokenPipeError):
            pipe.write(bytes((5 if append else 9) << 20))
        assert line.ask(commit=True).failure.code == "disk_full"
        line.done(ping=True)
    assert (volume / "work/f").read_text() == "old"
    assert eventually(lambda: os.listdir(volume / "staging") == [])


def test_a_killed_worker_leaves_no_stray_file(worker, volume, scratch):
    with worker.line() as line, line.begin_put(path="new/f") as pipe:
        pipe.write(bytes(3 << 20))
        worker.process.kill()
        worker.close()
    assert os.listdir(volume / "work") == ["lent"] and os.listdir(volume / "staging")
    with contextlib.closing(Worker(volume, scratch / "lent")) as successor:
        successor.first.done(ping=True)
        assert os.listdir(volume / "staging") == []


def test_a_mount_that_it_was_not_told_of_is_not_crossed(worker, volume):
    (volume / "work/a/mount").mkdir(parents=True)
    (volume / "work/a/f").touch()
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", volume / "work/a/mount"], check=True)
    (volume / "work/a/mount/canary").touch()
    with worker.line() as line:
        for request in ({"get": {"path": "a/mount/canary"}}, {"put": {"path": "a/mount/new"}},
                        {"list": {"path": "a/mount"}},
                        {"remove": {"path": "a", "recursive": True}}):
            assert line.ask(**request).failure.code == "invalid_path"
    assert os.listdir(volume / "work/a/mount") == ["canary"] and (volume / "work/a/f").exists()
