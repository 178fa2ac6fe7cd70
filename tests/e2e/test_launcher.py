"""The launcher distrusts its caller: the state that it starts in, what it asks, what it sends."""

import contextlib
import fcntl
import itertools
import os
import resource
import shutil
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest

import stepper
from harness import (COMPILED_POLICY, LAUNCHER, LIBEXEC, STATE, audit, eventually, leftovers,
                     output, processes, read, refused, same_file, status)
from probe import LIBC, call, inside
from running import running
from wire import Launcher, frame, keep_workspace, receive

STATE_OF_COMMAND = """
grep -E '^(Umask|SigBlk|SigIgn|SigPnd|ShdPnd)' /proc/self/status
cat /proc/self/limits /proc/self/personality /proc/self/oom_score_adj
chrt -p $$; nice; ionice; env | sort
"""


def ignore_and_block_signals():
    for number in (signal.SIGCHLD, signal.SIGPIPE, signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())


def lower_limits():
    for limit, soft in ((resource.RLIMIT_NOFILE, 24), (resource.RLIMIT_FSIZE, 1),
                        (resource.RLIMIT_STACK, 1 << 20), (resource.RLIMIT_CPU, 100)):
        resource.setrlimit(limit, (soft, resource.getrlimit(limit)[1]))


ODD_STATES = {
    "signals": ignore_and_block_signals,
    "limits": lower_limits,
    "umask": lambda: os.umask(0o777),
    "personality": lambda: LIBC.personality(0x0020000),
    "niceness": lambda: os.nice(5),
    "scheduler": lambda: os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0)),
    "io-priority": lambda: call("ioprio_set", 1, 0, 2 << 13 | 7),
    "oom-score": lambda: Path("/proc/self/oom_score_adj").write_text("500"),
}


@pytest.mark.parametrize("state", ODD_STATES)
def test_the_callers_state_does_not_reach_the_command(root, state):
    odd = root.sh(STATE_OF_COMMAND, preexec_fn=ODD_STATES[state], env={"TMPDIR": "/none"})
    assert output(odd) == output(root.sh(STATE_OF_COMMAND))


def test_the_callers_timers_are_stopped_before_the_request_is_read(member):
    steps = [step for step in stepper.run(member, ["run", "--", "true"]).steps
             if step.role == "launcher"]
    first = itertools.takewhile(lambda step: step.name != "recvmsg", steps)
    assert {step.args[0] for step in first if step.name == "setitimer"} == {
        signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF}


@pytest.mark.parametrize("argv", [[""], ["cubby-launcher", "--help"]])
def test_odd_arguments_are_refused(member, argv):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(frame("Request", describe=True))
        result = member.host("bash", "-c", 'exec -a "$1" "$0" "${@:2}" 3<&0', LAUNCHER, *argv,
                             stdin=theirs)
        theirs.shutdown(socket.SHUT_WR)
        assert (result.returncode, ours.recv(1)) == (2, b"")


@pytest.mark.parametrize("redirection", ["", "3>file", "3>file <&- >&- 2>&-"])
def test_it_wants_a_socket_and_writes_to_nothing_else(member, redirection):
    member.write({"file": ""})
    assert member.host("bash", "-c", f"exec {LAUNCHER} {redirection}").returncode == 2
    assert (member.folder / "file").read_text() == ""


def test_the_keeper_holds_nothing_of_the_callers(member):
    member.write({"extra": ""})
    with open(member.folder / "extra") as extra, running(
            member, pass_fds=[os.dup2(extra.fileno(), 200)]) as sandbox:
        os.close(200)
        keeper = Path(f"/proc/{sandbox.keeper}")
        assert [os.readlink(keeper / f"fd/{fd}") for fd in range(3)] == ["/dev/null"] * 3
        assert not (keeper / "fd/200").exists()
        assert os.readlink(keeper / "cwd") == "/"
        assert os.getsid(sandbox.keeper) == sandbox.keeper
        assert status(sandbox.keeper)["Uid"].split() == ["0"] * 4


def link_to_copy(path):
    path.rename(path.with_name("copy"))
    path.symlink_to("copy")


SPOILED_POLICIES = {
    "group-writable": lambda path: path.chmod(0o620),
    "world-writable": lambda path: path.chmod(0o602),
    "another-owner": lambda path: shutil.chown(path, "cubby-one"),
    "symlink": link_to_copy,
    "fifo": lambda path: path.unlink() or os.mkfifo(path, 0o600),
    "missing": Path.unlink,
    "empty": lambda path: os.truncate(path, 0),
    "cut-short": lambda path: os.truncate(path, path.stat().st_size - 1),
    "folder-writable": lambda path: path.parent.chmod(0o1777),
    "folder-of-another-owner": lambda path: shutil.chown(path.parent, "cubby-one"),
}


@pytest.mark.parametrize("fault", SPOILED_POLICIES)
def test_a_policy_that_may_not_be_roots_own_is_refused(member, fault):
    SPOILED_POLICIES[fault](COMPILED_POLICY)
    refused(member.sh("true"), "unavailable")


@contextlib.contextmanager
def changed(path, mode=None, owner=-1):
    before = path.stat()
    try:
        os.chown(path, owner, -1)
        path.chmod(mode or before.st_mode)
        yield
    finally:
        os.chown(path, before.st_uid, -1)
        path.chmod(before.st_mode)


@pytest.mark.parametrize("folder", ["/etc", STATE.parent, STATE, STATE / "records",
                                    STATE / "volumes", STATE / "audit"], ids=str)
def test_state_or_policy_under_a_folder_that_another_user_controls_is_refused(member, folder):
    output(member.sh("true"))
    for change in ({"mode": 0o775}, {"owner": member.uid}):
        with changed(Path(folder), **change):
            refused(member.sh("true"), "unavailable", "other than root")


def test_state_behind_a_link_is_refused(member, scratch, mount):
    (scratch / "state").mkdir()
    (scratch / "state/launcher").symlink_to(".")
    mount("--bind", scratch / "state", STATE.parent)
    refused(member.sh("true"), "unavailable", "symbolic link")
    assert os.listdir(scratch / "state") == ["launcher"]


def test_state_is_roots_alone(member):
    with running(member):
        paths = [STATE, *STATE.rglob("*")]
        assert len(paths) > 6
        for path in paths:
            # cubbyd reads these through descriptors that the launcher gives it.
            lent = STATE / "audit" in (path, path.parent) or path == STATE / "lasting"
            assert (path.stat().st_uid, path.stat().st_mode & (0o022 if lent else 0o077)) == (0, 0)


def test_a_refusal_late_in_set_up_is_audited_as_root(member):
    (member.folder / "deep").joinpath(*"d" * 300).mkdir(parents=True)
    member.own(member.folder)
    refused(member.sh("true", "--mount", "deep:/data"), "invalid_argument", "levels")
    assert [log.stat().st_uid for log in STATE.glob("audit/*")] == [0]


def test_only_a_folder_of_ones_own_can_be_mounted(member, neighbour):
    for folder in (neighbour.folder, "/etc"):
        refused(member.sh("true", "--mount", f"{folder}:/data"), "denied", "not your own")


def test_a_file_or_a_kernel_folder_cannot_be_lent(member):
    member.write({"file": ""})
    with running(member) as other:
        for path, code in ((member.folder / "file", "denied"),
                           (f"/proc/{other.cli.pid}", "invalid_argument")):
            with Launcher(member) as launcher:
                launcher.fds.append(os.open(path, os.O_PATH))
                assert launcher.create(launcher.fds, loans=[{"target": "/d"}]).failure.code == code


def test_a_forbidden_path_looks_like_a_missing_one(member, root):
    root.write({"there/file": ""})
    member.own(root.folder / "there")
    root.folder.chmod(0o700)
    there, missing = (member.sh("true", "--mount", f"{root.folder}/{name}:/data")
                      for name in ("there", "missing"))
    refused(there, "invalid_argument")
    assert there.stderr.replace("there", "missing") == missing.stderr


@pytest.mark.parametrize("data", [
    b"\0\0", b"\0\0\0\0", b"\0\0\0\x09abc", b"\xff\xff\xff\xff", b"\0\0\0\x02\xff\xff",
    {"finish": {}}, {"open_files": {}}, {"note": {}}, {"describe": True, "tenant": "../root"},
    {"reopen": "x" * (1 << 20)}, {"create": {"template": "default", "spec": "small"}},
    {"create": {"template": "default", "loans": [{"target": "/without-a-descriptor"}]}},
    {"create": {"template": "default", "skills": ["s"] * 65}},
], ids=lambda data: repr(data)[:48])
def test_a_malformed_request_is_refused(member, data):
    with Launcher(member) as launcher:
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            launcher.channel.sendall(frame("Request", **data) if isinstance(data, dict) else data)
            launcher.channel.shutdown(socket.SHUT_WR)
        assert launcher.reply().failure.code == "invalid_argument"


def test_the_launcher_judges_mount_targets_itself(member):
    for target in ("", "/", "data", "/data/", "/data/../etc", "//etc", "/./etc", "/etc", "/usr/bin",
                   "/proc/sys", "/run/cubby", "/dev/shm", "/home", "/tmp", "/var", "/a" * 600):
        with Launcher(member) as launcher:
            launcher.fds.append(os.open(member.folder, os.O_PATH))
            reply = launcher.create(launcher.fds, loans=[{"target": target}])
            assert reply.failure.code == "invalid_argument", target


def test_the_launcher_loads_no_code():
    headers = subprocess.check_output(["readelf", "-lWd", LAUNCHER], text=True)
    assert "INTERP" not in headers and "NEEDED" not in headers


def test_a_moved_launcher_runs_nothing_from_beside_itself(member):
    member.write({"cubby-init": "#!/bin/sh\n", "cubby-files": "#!/bin/sh\n"})
    moved = member.folder / "cubby-launcher"
    subprocess.run(["cp", "-p", LAUNCHER, moved], check=True)
    with Launcher(member, moved) as launcher:
        assert launcher.create().sandbox.id
        assert not launcher.ask(open_files={}).failure.code
        assert processes("cubby-init") and processes("cubby-files")


def test_a_launcher_that_is_not_setuid_says_so(member):
    plain = shutil.copyfile(LAUNCHER, member.folder / "plain")
    plain.chmod(0o755)
    with Launcher(member, plain) as launcher:
        assert "not setuid" in launcher.reply().failure.message


def privileges(pid):
    fields = status(pid)
    sets = {fields[f"Cap{name}"] for name in ("Inh", "Prm", "Eff", "Bnd", "Amb")}
    assert len(sets) == 1 and fields["NoNewPrivs"] == "1" and fields["Seccomp"] == "2", fields
    assert fields["Groups"] == ""
    ids = set(map(int, (fields["Uid"] + " " + fields["Gid"]).split()))
    assert len(ids) == 1 and min(ids) > 1 << 30
    names = subprocess.check_output(["/sbin/capsh", f"--decode={sets.pop()}"], text=True)
    return set(names.strip().partition("=")[2].replace("cap_", "").split(",")) - {""}


@pytest.mark.parametrize("user, granted", [
    ("sandbox", set()), ("root", {"chown", "dac_override", "fowner", "fsetid", "setuid", "setgid"})
], ids=["sandbox", "root"])
def test_init_and_the_command_hold_exactly_what_they_need(caller, limits, user, granted):
    limits(environment=f"user: {user}")
    with running(caller) as sandbox:
        assert privileges(sandbox.command) == granted
        assert privileges(sandbox.init) == granted | {"kill", "setuid", "setgid", "setpcap"}


def test_every_namespace_is_new_and_no_id_of_the_host_is_mapped(caller):
    with running(caller) as sandbox:
        for name in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup"):
            assert not os.path.samefile(f"/proc/{sandbox.command}/ns/{name}",
                                        f"/proc/self/ns/{name}"), name
        owner = int(status(sandbox.init)["Uid"].split()[0])
        for name in ("uid_map", "gid_map"):
            first, on_host, count = map(int, read(f"/proc/{sandbox.command}/{name}").split())
            assert (first, count) == (0, 65536) and 1 << 30 < owner < on_host
        with open(f"/proc/{sandbox.command}/ns/user") as namespace:
            get_owner_uid = 0xb704
            assert struct.unpack("I", fcntl.ioctl(namespace, get_owner_uid, bytes(4))) == (owner,)


PRYING = """
while read pid; do
    kill -0 $pid 2>/dev/null && echo -n "signal "
    for file in mem environ; do true 2>/dev/null </proc/$pid/$file && echo -n "$file "; done
    echo
done
"""


def test_the_caller_can_reach_no_process_at_any_step_of_set_up(member):
    reached, dumpable, steps = [], [], []
    with subprocess.Popen(["bash", "-c", PRYING], **member.options(stdin=subprocess.PIPE)) as pry:
        def look(step):
            if not same_file(f"/proc/{step.pid}/exe", LAUNCHER):
                return
            print(step.pid, file=pry.stdin, flush=True)
            ways = set(pry.stdout.readline().split())
            if not any(earlier.name == "setresuid" for earlier in steps):
                ways.discard("signal")  # It has made nothing yet.
            if ways:
                reached.append((step, ways))
            # The kernel gives a process its own files in /proc only while it is dumpable.
            with contextlib.suppress(FileNotFoundError, KeyError):
                user = int(status(step.pid)["Uid"].split()[1])
                if os.stat(f"/proc/{step.pid}/mem").st_uid == user != 0:
                    dumpable.append(step)
            steps.append(step)
        output(stepper.run(member, ["run", "--out", "out.tar", "--", "true"], look))
    assert (reached, dumpable, {step.role for step in steps}) == ([], [], {"launcher", "init"})


def test_another_tenants_workspace_cannot_be_destroyed_and_ids_match_exactly(member, neighbour):
    kept = keep_workspace(member)
    refused(neighbour.cubby("destroy", kept), "not_found", status=1)
    for name in (kept[:-1], kept + "0", f"./{kept}", f"../records/{kept}", "../audit/cubby-o", ""):
        with Launcher(member) as launcher:
            assert launcher.ask(reopen=name).failure.code == "not_found", name
    output(member.cubby("destroy", kept))
    refused(member.cubby("destroy", kept), "not_found", status=1)


def test_a_kept_workspace_cannot_be_written(member, limits, storage):
    limits(f"storage: {storage}")
    kept = keep_workspace(member)
    with Launcher(member) as launcher:
        assert launcher.ask(reopen=kept).sandbox.id == kept
        assert launcher.ask(open_files={"writing": True}).failure.code == "invalid_state"
        assert not launcher.ask(finish={}).failure.code


def test_only_root_can_knock_at_a_keeper(member, limits):
    limits("storage: memory")
    kept = keep_workspace(member)
    door = Path("/run/cubby-keepers", kept)
    modes = [path.stat().st_mode & 0o077 for path in (door, door.parent)]
    output(member.cubby("destroy", kept))
    assert modes == [0, 0o011] and eventually(lambda: not door.exists())


def test_callers_cannot_pile_up_behind_a_workspace_in_use(member, limits):
    limits("storage: memory")
    kept = keep_workspace(member)
    with contextlib.ExitStack() as stack:
        assert stack.enter_context(Launcher(member)).ask(reopen=kept).sandbox.id
        for _ in range(24):
            stack.enter_context(Launcher(member)).send(frame("Request", reopen=kept))
        drained = eventually(lambda: len(processes("cubby-launcher")) == 1)
    assert eventually(lambda: member.cubby("destroy", kept).returncode == 0)
    assert drained


def test_a_caller_that_does_not_read_holds_up_nobody(member):
    def fill(theirs):
        with contextlib.suppress(BlockingIOError):
            while True:
                theirs.send(bytes(4096), socket.MSG_DONTWAIT)

    def waiting_or_gone():
        return all("poll" in read(f"/proc/{pid}/wchan") for pid in processes("cubby-launcher"))
    with Launcher(member, prepare=fill) as launcher:
        launcher.send(frame("Request", reopen="0" * 16))
        unread = 0x5411
        assert eventually(lambda: fcntl.ioctl(launcher.channel, unread, bytes(4)) == bytes(4))
        assert eventually(waiting_or_gone)
        assert subprocess.run(["flock", "--nonblock", STATE / "records", "true"]).returncode == 0


def test_a_caller_cannot_forge_the_launchers_audit_records(member):
    with Launcher(member) as launcher:
        made = launcher.create().sandbox.id
        launcher.send(frame("Request", note={"operation": "forged", "tenant": "root", "uid": 0,
                                             "sandbox": "other", "source": "launcher"}))
        launcher.ask(finish={})
    forged, = (record for record in audit() if record["operation"] == "forged")
    assert [forged[key] for key in ("tenant", "uid", "sandbox", "source")] == [
        member.name, member.uid, made, "caller"]


def test_a_caller_cannot_make_the_audit_trail_unreadable(member):
    # A field numbered 0 is accepted in this long form, but not as it would be written again.
    note = b"\x3a\x01x" + b"\x80\x00\x00"
    request = b"\x32" + bytes([len(note)]) + note
    with Launcher(member) as launcher:
        launcher.create()
        launcher.send(struct.pack(">I", len(request)) + request)
        launcher.ask(finish={})
    assert [record["operation"] for record in audit()] == ["create", "x", "destroy"]


def test_a_caller_cannot_send_init_a_set_up_of_its_own(member):
    with Launcher(member) as launcher:
        launcher.create()
        with socket.socket(fileno=launcher.fds.pop()) as init:
            init.sendall(frame("InitSetup", capabilities=(1 << 41) - 1))
            assert receive(init, "InitEvent")[0].failure.code


def test_a_caller_cannot_outstay_the_lifetime(member, limits):
    limits("lifetime: 1s")
    with Launcher(member) as launcher:
        assert launcher.create().sandbox.id
        assert eventually(lambda: not processes("cubby-init"))
        assert leftovers(), "the workspace waits to be collected"


def descriptors(pid):
    return {fd.name: os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()}


def test_the_command_gets_three_pipes_of_its_own_and_nothing_else(member):
    with open(member.folder / "extra", "w") as extra:
        with running(member, pass_fds=[extra.fileno()]) as sandbox:
            held = descriptors(sandbox.command)
            assert sorted(held) == ["0", "1", "2"]
            assert all(target.startswith("pipe:") for target in held.values())
            assert not set(held.values()) & {os.readlink(f"/proc/{sandbox.cli.pid}/fd/{fd}")
                                             for fd in range(3)}
            assert os.getsid(sandbox.command) == sandbox.command


def test_inits_descriptors_are_closed_before_the_program_is_looked_up(member):
    held = {}

    def look(step):
        if step[:3] == ("command", "execve", 0):
            held.update(descriptors(step.pid))
    output(stepper.run(member, ["run", "--", "/bin/true"], look))
    assert held and all(target.startswith(("pipe:", "socket:")) for target in held.values()), held


def test_no_descriptor_leads_to_a_program_on_the_host(member):
    canary = shutil.copy("/bin/true", member.folder)
    for fd in range(3, 12):
        result = member.cubby("run", "--", f"/proc/self/fd/{fd}{'/..' * 12}{canary}")
        assert result.returncode in (126, 127), fd


def test_a_working_directory_behind_a_descriptor_is_refused(root):
    root.write({"policy.yaml": "version: 1\nenvironments: {e: {image: host, "
                               "workdir: /proc/self/fd/4}}"})
    result = root.cubby("policy", "check", "policy.yaml")
    assert result.returncode == 1 and "reserved" in result.stderr


def test_init_runs_from_a_read_only_file_that_is_not_the_launcher(member):
    with running(member) as sandbox:
        program = f"/proc/{sandbox.init}/exe"
        assert os.path.samefile(program, LIBEXEC / "cubby-init")
        assert os.stat(program).st_mode & 0o6022 == 0
        flags = os.ST_RDONLY | os.ST_NOSUID
        assert os.statvfs(program).f_flag & flags == flags


def test_a_root_workload_cannot_touch_init(member, limits):
    def meddle():
        return {"kill": call("kill", 1, 9), "ptrace": call("ptrace", 0x4206, 1),
                "prlimit": call("prlimit64", 1, 7, bytes(16)),
                "nice": call("setpriority", 0, 1, 19),
                "affinity": call("sched_setaffinity", 1, 8, b"\xff" * 8),
                **{name: call("openat", 0, f"/proc/1/{name}".encode(), os.O_RDWR)
                   for name in ("mem", "exe", "fd/3", "oom_score_adj")},
                "its id": call("setuid", os.stat("/proc/1").st_uid) == "ok" and call("kill", 1, 0)}
    limits(environment="user: root")
    results = inside(member, meddle)
    assert set(results.values()) <= {"EPERM", "EACCES"}, results


def test_what_a_caller_names_is_printed_harmlessly(member):
    for flags in (["-t", "\x1b[2J\x9b"], ["--mount", ".:/etc/\x1b[2J\x07"]):
        result = member.sh("true", *flags)
        assert result.returncode == 125 and "\\x1b[2J" in result.stderr
        assert result.stderr.rstrip("\n").isprintable()
