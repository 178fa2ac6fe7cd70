"""Each limit holds, and reaching it harms neither init, a neighbour nor the host."""

import ctypes
import errno
import fcntl
import json
import os
import re
import resource
import shlex
import shutil
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest

import stepper
from harness import (CGROUP_V2, STATE, assert_nothing_left, audit, cgroups, eventually, output,
                     read, refused, status)
from probe import LIBC, attempt, call, exhaust, inside, script
from running import running
from wire import Launcher, keep_workspace

MIB = 1 << 20


@pytest.fixture
def small(limits, storage):
    limits(f"memory: 64MiB, disk: 16MiB, pids: 32, storage: {storage}")


def setting(v1, v2):
    """The text of a file in the one running workload's cgroup."""
    name = f"work/{v2}" if CGROUP_V2 else v1
    path, = (path for top in cgroups() for path in Path(top).glob(name))
    return path.read_text()


def test_memory_runs_out_for_the_workload_alone(member, small):
    take = "dd if=/dev/zero of=/dev/null count=1 bs="
    assert output(member.sh(f"{take}256M; echo $?; {take}32M")) == "137\n"


def test_swap_is_no_way_round_the_memory_limit(member, small):
    with running(member):
        assert int(setting("memory.memsw.limit_in_bytes", "memory.swap.max")) == (
            0 if CGROUP_V2 else 64 * MIB)


def test_socket_buffers_count_as_memory(member, limits):
    def stuff():
        server, held = socket.create_server(("127.0.0.1", 0)), []
        for _ in range(4):
            held += [socket.create_connection(server.getsockname()), server.accept()[0]]
            exhaust(lambda _: held[-2].send(bytes(65536), socket.MSG_DONTWAIT), 16)
        print("up", flush=True)
        input()
    limits("memory: 64MiB")
    with running(member, before=f"python3 -c {shlex.quote(script(stuff))}"):
        text = setting("memory.kmem.tcp.usage_in_bytes", "memory.stat")
        assert int(re.search(r"^(?:sock )?(\d+)$", text, re.MULTILINE)[1]) > MIB // 4


def test_processes_and_threads_run_out_and_come_back(member, small):
    def multiply():
        def fork(_):
            if os.fork() == 0:
                signal.pause()
        forks = exhaust(fork, 100)
        try:
            threading.Thread(target=int).start()
        except RuntimeError:
            forks.append("no thread")
        os.kill(-1, signal.SIGKILL)
        exhaust(lambda _: os.wait(), 100)
        return [*forks, os.system("true")]
    assert inside(member, multiply) == [31, "EAGAIN", "no thread", 0]


def test_a_time_out_ends_a_workload_that_has_used_up_its_processes_and_processor(member, limits):
    def spin():
        exhaust(lambda _: os.fork() or sum(range(1 << 60)), 32)
        signal.pause()
    limits("memory: 64MiB, pids: 16, cpu: 0.2")
    assert member.python(script(spin), "--timeout", "1s").returncode == 124


def test_the_processor_quota_throttles_the_workload(member, limits):
    limits("cpu: 0.05")
    with running(member, before="while :; do :; done &"):
        assert setting("cpu.cfs_quota_us", "cpu.max").split()[0] == "5000"
        assert eventually(lambda: "nr_throttled 0\n" not in setting("cpu.stat", "cpu.stat"))


def test_a_root_workload_cannot_raise_its_priority_or_its_limits(member, limits):
    def climb():
        files = [os.path.join(folder, name) for folder, _, names in os.walk("/sys/fs/cgroup")
                 for name in names]
        return {"nice": attempt(os.nice, -1),
                "real time": attempt(os.sched_setscheduler, 0, os.SCHED_FIFO, os.sched_param(1)),
                "real-time I/O": call("ioprio_set", 1, 0, 1 << 13),
                "spared": attempt(os.write, os.open("/proc/self/oom_score_adj", os.O_WRONLY),
                                  b"-1000"),
                "locked memory": call("prlimit64", 0, resource.RLIMIT_MEMLOCK, b"\xff" * 16),
                "cgroup": attempt(os.mkdir, os.path.dirname(files[-1]) + "/new"),
                **{path: attempt(os.open, path, os.O_WRONLY) for path in files}}
    limits(environment="user: root")
    assert [name for name, result in inside(member, climb).items() if result == "ok"] == []


def test_the_command_is_in_its_cgroups_from_its_first_instruction_and_init_is_not(member):
    in_sandbox = output(member.cubby("run", "--", "cat", "/proc/self/cgroup", "/proc/1/cgroup"))
    lines = in_sandbox.splitlines()
    command, init = lines[:len(lines) // 2], lines[len(lines) // 2:]
    if CGROUP_V2:
        assert (command, init) == (["0::/work"], ["0::/init"])
    else:
        limited = {name for line in command if "/cubby-" in line
                   for name in line.split(":")[1].split(",")}
        assert limited >= {"cpu", "memory", "pids"} and "cubby-" not in "".join(init)


@pytest.mark.parametrize("hidden", [""] if CGROUP_V2 else ["", "cpu", "memory", "pids"])
def test_a_limit_that_cannot_be_enforced_stops_the_start(member, hidden):
    hide = f"mount -t tmpfs tmpfs /sys/fs/cgroup/{hidden}; mkdir -p /sys/fs/cgroup/{hidden}$1"
    own = re.search(rf"[:,]{hidden}[^:]*:(.*)", read("/proc/self/cgroup"))[1]
    result = subprocess.run(["unshare", "--mount", "sh", "-ec",
                             f"{hide}; cubby run -- echo started || echo $?", "sh", own],
                            capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert result.stdout == "125\n" and "cannot enforce" in result.stderr
    output(member.sh("true"))


def test_workspace_home_and_tmp_share_one_disk_that_fills_and_empties(member, small):
    result = member.sh("""
        head -c 48M /dev/zero >filler; stat -c %s filler
        for folder in ~ /tmp /var/tmp; do head -c 1M /dev/zero >$folder/more; done
        rm filler; head -c 8M /dev/zero >/tmp/more""")
    assert 12 * MIB < int(output(result)) <= 16 * MIB
    assert result.stderr.count("No space left on device") == 4


def test_a_full_workspace_can_still_be_exported(member, small):
    result = member.sh("echo result >result; cat /dev/zero >/tmp/filler", "--out", "out")
    assert result.returncode == 1 and (member.folder / "out/result").read_text() == "result\n"


@pytest.mark.parametrize("folder", ["/workspace", "/dev/shm"])
def test_inodes_run_out(member, small, folder):
    def make_files(folder):
        return exhaust(lambda count: os.mknod(f"{folder}/{count}"), 20_000)
    count, error = inside(member, make_files, folder)
    assert 900 < count < 5000 and error == "ENOSPC"


def test_shared_memory_takes_a_quarter_of_memory(member, small):
    result = member.sh("head -c 48M /dev/zero >/dev/shm/filler; stat -c %s /dev/shm/filler")
    assert int(output(result)) == 16 * MIB and "No space left on device" in result.stderr


def hoard():
    """Fills all that outlives a process, and says what stopped each."""
    def checked(result):
        if result < 0:
            raise OSError(ctypes.get_errno(), "")
        return result

    def segment(_):
        LIBC.shmat.restype = ctypes.c_void_p
        address = LIBC.shmat(checked(LIBC.shmget(0, 1 << 20, 0o600)), None, 0)
        ctypes.memset(address, 1, 1 << 20)
        LIBC.shmdt(ctypes.c_void_p(address))

    def queue(_):
        made = checked(LIBC.msgget(0, 0o600))
        exhaust(lambda _: checked(LIBC.msgsnd(made, b"\1" * 8, 0, 0o4000)), 20_000)

    ends = {"segments": exhaust(segment, 48), "queues": exhaust(queue, 16),
            "semaphores": exhaust(lambda _: checked(LIBC.semget(0, 250, 0o600)), 100),
            "posix queues": exhaust(lambda count: checked(
                LIBC.mq_open(b"/%d" % count, os.O_CREAT | os.O_RDWR, 0o600, None)), 100)}
    for folder in ("/dev/shm", "/workspace"):
        fd = os.open(f"{folder}/filler", os.O_CREAT | os.O_WRONLY)
        ends[f"inodes in {folder}"] = exhaust(lambda count: os.mknod(f"{folder}/{count}"), 20_000)
        ends[folder] = exhaust(lambda _: os.write(fd, bytes(1 << 18)), 400)
    return {name: error for name, (_, error) in ends.items()}


def test_memory_that_outlives_a_process_leaves_room_for_the_next(member, limits, storage):
    limits(f"memory: 128MiB, disk: 64MiB, storage: {storage}")
    ends, after = output(member.sh(f"python3 -c {shlex.quote(script(hoard))}; /bin/echo alive")
                         ).splitlines()
    ends = json.loads(ends)
    assert ends.pop("posix queues") == "EMFILE"
    assert set(ends.values()) == {"ENOSPC"} and after == "alive", ends


def use_up(hold):
    """Takes all there is of what the kernel counts for each user, or for the whole host."""
    def checked(name, *args):
        result = call(name, *args)
        if result != "ok":
            raise OSError(getattr(errno, result), name)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
    pipes = [os.pipe() for _ in range(1100)]
    ends = {
        "first pipe": fcntl.fcntl(pipes[0][0], fcntl.F_GETPIPE_SZ),
        "terminals": exhaust(lambda _: os.openpty(), 200),
        "inotify": exhaust(lambda _: checked("inotify_init1"), 300),
        "signals": exhaust(lambda _: checked("tgkill", os.getpid(), os.getpid(), signal.SIGRTMIN),
                           10_000),
        "locked memory": exhaust(lambda _: checked("mmap", 0, 1 << 20, 3, 0x2022, -1), 16),
    }
    if hold:
        print("up", flush=True)
        input()
    return ends


@pytest.mark.alone
def test_what_one_sandbox_uses_up_is_still_there_for_its_neighbour_and_the_host(member):
    with running(member, before=f"python3 -c {shlex.quote(script(use_up, True))}; exit") as first:
        second = inside(member, use_up, False)
        assert output(member.host("python3", "-c", "import ctypes, os; os.openpty(); "
                                  "print(ctypes.CDLL(None).inotify_init() > 0)")) == "True\n"
        assert json.loads(output(first.finish())) == second
    assert second == {"first pipe": 65536, "terminals": [64, "ENOSPC"], "inotify": [128, "EMFILE"],
                      "signals": [4096, "EAGAIN"], "locked memory": [8, "EAGAIN"]}


def test_inotify_is_capped_whatever_the_host_allows(member):
    assert output(member.sh("cat /proc/sys/user/max_inotify_{instances,watches}")).split() == [
        "128", "131072"]


def ids(sandbox):
    return {int(status(pid)["Uid"].split()[0]) for pid in (sandbox.init, sandbox.command)}


def test_each_sandbox_has_ids_of_its_own(member):
    with running(member) as one, running(member) as two:
        assert len(ids(one) | ids(two)) == 4
        assert max(ids(two)) - max(ids(one)) >= 65536


def test_ids_are_not_reused_while_a_workspace_is_kept(member, limits):
    limits("storage: memory")
    first = output(member.sh("cat /proc/self/uid_map"))
    assert eventually(lambda: not list(STATE.glob("records/*")))
    kept = keep_workspace(member)
    second = output(member.sh("cat /proc/self/uid_map"))
    output(member.cubby("destroy", kept))
    assert first != second


def test_init_leaves_the_callers_session_keyring_for_a_new_one(member):
    """The workload has no call with which to look at its keyring, so this watches init."""
    join_unnamed = [1, 0]
    steps = stepper.run(member, ["run", "--", "true"]).steps
    assert [step.args[:2] for step in steps if step[:2] == ("init", "keyctl")] == [join_unnamed]


def test_far_more_than_the_memory_limit_can_be_written_to_disk(member, limits):
    limits("memory: 64MiB, disk: 512MiB")
    assert output(member.sh("head -c 400MB /dev/zero >big && sync big && wc -c <big && "
                            "cmp -n 400000000 big /dev/zero")) == "400000000\n"


def make_disk(folder, *options):
    subprocess.run(["/sbin/mkfs.ext4", "-q", "-b4096", "-Tdefault", *options, folder / "disk",
                    "96M"], check=True, stdout=subprocess.DEVNULL)
    return folder / "disk"


@pytest.fixture
def host_disk(scratch, mount):
    """Cubby's state, on a small filesystem of its own."""
    mount("-o", "loop", make_disk(scratch), STATE.parent)
    (STATE / "records").mkdir(0o700, parents=True)
    yield STATE.parent
    assert_nothing_left()


def fill_up(disk):
    assert shutil.disk_usage(disk).total < 96 * MIB
    subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k", "conv=fsync"],
                   stderr=subprocess.DEVNULL)
    assert os.statvfs(disk).f_bavail == 0


def test_a_full_host_refuses_new_sandboxes_and_harms_no_running_one(member, limits, host_disk):
    limits("disk: 32MiB")
    work = "head -c 24M /dev/urandom | tee data | md5sum; sync data; " \
           "dd if=data iflag=direct bs=1M status=none | md5sum"
    with running(member, "--out", "out", after=work) as sandbox:
        fill_up(host_disk)
        refused(member.sh("true"), "limit_reached")
        written, read_back = output(sandbox.finish()).splitlines()
    assert written == read_back == output(member.host("sh", "-c", "md5sum <out/data")).strip()
    assert [record["operation"] for record in audit()][-1] == "destroy"
    (host_disk / "filler").unlink()
    output(member.sh("true"))


def test_a_workspace_can_be_kept_on_a_full_host(member, limits, host_disk):
    limits("disk: 32MiB")
    with Launcher(member) as launcher:
        kept = launcher.create().sandbox.id
        fill_up(host_disk)
        assert not launcher.ask(finish={"keep": True}).failure.code
    output(member.cubby("destroy", kept, "--out", "out.tar"))


def test_disk_is_reserved_whole_and_is_free_again_when_a_run_returns(member, limits, host_disk):
    limits("disk: 48MiB")
    with running(member) as sandbox:
        refused(member.sh("true"), "limit_reached", "no room")
        output(sandbox.finish())
    for _ in range(10):
        output(member.sh("head -c 8M /dev/zero >dirty"))


def test_a_host_filesystem_that_cannot_reserve_is_refused(member, limits, scratch, mount):
    limits("disk: 32MiB")
    mount("-o", "loop", make_disk(scratch, "-O^extent,^64bit"), STATE.parent)
    refused(member.sh("true"), "unavailable", "cannot reserve space")
