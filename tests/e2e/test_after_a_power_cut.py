"""A real power cut. The guest then runs the tests again from the first, which is this by name."""

import concurrent.futures
import io
import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

import images
from box import Box
from harness import STATE, eventually, loop_devices, output

NOTE = Path("/var/tmp/power-cut")
NAMES = [f"folder/{number}" for number in range(8)]
CHURN = "echo up; while :; do mkdir -p a/b; seq 20000 >a/b/c; mv a/b/c d; sync d; rm -r a; done"


def content(age, name):
    return f"{age} {name}\n".encode() * 5000


def archive():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name in NAMES:
            entry = tarfile.TarInfo(name)
            entry.size = len(content("old", name))
            tar.addfile(entry, io.BytesIO(content("old", name)))
    return packed.getvalue()


def imported():
    with Box(existing="none").begin(create={"import": True}) as client:
        client.send(chunk={"data": archive(), "end": True})
        return Box(existing=client.answers()[-1].sandbox.id)


def snapshot_and_fork(box):
    snapshot = box.call(snapshot={}).storage[0].id
    return snapshot, Box(snapshot=snapshot)


def cut_the_power(limits, root):
    """Each durable call is the last on its sandbox, and all come just before the cut."""
    with open("/proc/sysrq-trigger", "wb", buffering=0) as trigger, open(NOTE, "w") as note:
        os.sync()
        limits("storage: memory, disk: 32MiB")
        memory = Box()
        memory.put("file", content("new", "memory"))
        limits("disk: 32MiB")
        busy, stopped, synced = imported(), Box(), Box()
        command = busy.start(CHURN)
        assert eventually(lambda: busy.logs(command).stdout)
        stopped.sh("seq 1000 | tee file ~/file >/tmp/file")
        for name in NAMES:
            busy.put(name, content("new", name))
        with concurrent.futures.ThreadPoolExecutor() as pool:
            last = [pool.submit(imported), pool.submit(stopped.call, stop={}),
                    pool.submit(synced.put, "a/b/file", content("new", "file"), sync=True),
                    pool.submit(images.add, root, "one", images.small()),
                    pool.submit(root.sh, "seq 1000 >file", "--workspace", "named"),
                    pool.submit(snapshot_and_fork, memory), pool.submit(snapshot_and_fork, busy)]
        fresh, *_, (from_memory, _), (from_busy, fork) = [call.result() for call in last]
        boxes = [box.id for box in (memory, busy, stopped, synced, fresh, fork)]
        json.dump([boxes, from_memory, from_busy], note)
        note.flush()
        os.fdatasync(note.fileno())
        for name in NAMES[:3]:
            busy.put(name, content("last", name))
        trigger.write(b"b")


@pytest.mark.guest
def test_what_is_durable_survives_a_power_cut(daemon, limits, root):
    if not NOTE.exists():
        cut_the_power(limits, root)
    ids, from_memory, from_busy = json.loads(NOTE.read_text())
    NOTE.unlink()
    memory, busy, stopped, synced, fresh, fork = (Box(existing=name) for name in ids)
    assert memory.state() == "lost"
    assert {box.state() for box in (busy, stopped, synced, fresh)} == {"stopped"}
    assert busy.wait(1).reason == "lost"
    assert fresh.export() == {name: content("old", name) for name in NAMES}
    assert synced.export() == {"a/b/file": content("new", "file")}
    assert [record.outcome for record in synced.records(operation="put")] == ["ok"]
    assert stopped.sh("cat file ~/file /tmp/file | wc -l") == "3000\n"
    for name in NAMES:
        assert busy.get(name) in [content(age, name) for age in ("old", "new", "last")]
    assert Box(snapshot=from_memory, template="default").get("file") == content("new", "memory")
    for copy in (fork, Box(snapshot=from_busy)):
        assert [copy.get(name) for name in NAMES] == [content("new", name) for name in NAMES]
    assert output(root.sh("wc -l <file", "--workspace", "named")) == "1000\n"
    [shell] = images.STORE.glob("layers/*/usr/bin/sh")
    assert shell.read_bytes() == Path("/bin/sh").read_bytes() and images.listed(root)
    stopped.call(stop={})
    daemon.kill()
    assert eventually(lambda: not loop_devices())
    for disk in [*(STATE / "volumes" / name for name in ids[1:]), *STATE.glob("stored/root/*")]:
        subprocess.run(["e2fsck", "-fn", disk], check=True)
