"""Init in a lasting sandbox, driven as the daemon drives it: proto/init.proto."""

import contextlib
import itertools
import os
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest

from harness import CGROUP_V2, PATIENCE, cgroups, children, eventually, processes, read, status
from wire import Launcher, frame, receive

MIB = 1 << 20
TERMINAL = dict(input="TERMINAL", output="TERMINAL", error="TERMINAL")
EXITED, SIGNALED, TIMEOUT, OUT_OF_MEMORY = range(4)


class Link:
    def __init__(self, ours):
        self.socket, self.fds, self.pieces = ours, [], []

    def send(self, **request):
        self.socket.sendall(frame("InitRequest", **request))

    def next(self):
        event, fds = receive(self.socket, "InitEvent")
        self.fds += fds
        if event.HasField("output"):
            self.pieces.append(event.output)
        return event

    def is_closed(self):
        with contextlib.suppress(ConnectionResetError):
            return self.socket.recv(1, socket.MSG_PEEK) == b""
        return True

    def data(self, is_error=False):
        return b"".join(piece.data for piece in self.pieces if piece.is_error == is_error)

    def until(self, text):
        while text not in self.data():
            assert self.next().WhichOneof("event") in ("started", "output"), self.pieces

    def end(self):
        while (event := self.next()).WhichOneof("event") not in ("exit", "failure"):
            pass
        return event

    def rest(self):
        while not self.is_closed():
            assert self.next().HasField("output")
        return self.data()

    def ping(self):
        self.send(ping=True)
        while not self.next().pong:
            pass

    def close(self):
        self.socket.close()
        while self.fds:
            os.close(self.fds.pop())


class Lane(Link):
    def __init__(self, init):
        self.init, self.number, self.command = init, next(init.numbers), 0
        super().__init__(init.link(open_lane=self.number))

    def start(self, script, framed=True, **fields):
        self.command, self.pieces = next(self.init.numbers), []
        argv = ["bash", "-c", script] if isinstance(script, str) else script
        self.send(command=self.command, framed=framed,
                  exec=dict(argv=argv, variables=["PATH=/usr/bin:/bin"], **fields))
        return self

    def run(self, script, **fields):
        event = self.start(script, **fields).end()
        self.send(forget=True)
        return event

    def output(self, script, **fields):
        event = self.run(script, **fields)
        assert event.HasField("exit") and event.exit.exit_code == 0, (event, self.pieces)
        return self.data().decode()

    def attach(self, role, **fields):
        return Link(self.init.link(
            attach={"lane": self.number, "command": self.command, "role": role, **fields}))


class Init:
    def __init__(self, channel, stack):
        self.channel, self.stack, self.numbers = channel, stack, itertools.count(1)
        self.pid, = processes("cubby-init")

    def link(self, **request):
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self.channel, [frame("InitRequest", **request)], [theirs.fileno()])
        ours.settimeout(PATIENCE)
        return self.stack.enter_context(ours)

    def lane(self):
        return self.stack.enter_context(contextlib.closing(Lane(self)))

    def lanes(self):
        return children(self.pid)

    def spare(self):
        """Waits for the only lane's spare to have confined itself."""
        def find():
            return [pid for lane in self.lanes() for pid in children(lane)
                    if status(pid)["NSsid"] == status(pid)["NSpid"]]
        return eventually(find)[0]

    def programs(self):
        """The names of the workload's processes."""
        pids, names = self.lanes(), []
        for pid in pids:
            pids += children(pid)
            names.append(status(pid).get("Name"))
        return sorted(name for name in names if name and name != "cubby-init")


@pytest.fixture
def boot(root, limits):
    with contextlib.ExitStack() as stack:
        def boot_one(spec="", **parts):
            limits(f"storage: memory, {spec}", **parts)
            launcher = stack.enter_context(Launcher(root))
            assert not launcher.create(lasting=True).failure.code
            assert not launcher.ask(start={}).failure.code
            init = Init(stack.enter_context(socket.socket(fileno=launcher.fds.pop())), stack)
            init.launcher = launcher
            return init
        yield boot_one


@pytest.fixture
def init(boot):
    return boot()


@pytest.fixture
def lane(init):
    return init.lane()


def read_all(fd):
    with open(fd, "rb", closefd=False) as pipe:
        return pipe.read()


def pattern(size):
    """What `seq 9999999 | head -c SIZE` writes."""
    return "".join(f"{n}\n" for n in range(1, size // 5)).encode()[:size]


def test_a_lane_runs_one_command_after_another(init, lane):
    for code in (3, 0, 7):
        event = lane.run(f"echo out; echo err >/dev/stderr; cat; exit {code}")
        assert (event.exit.exit_code, event.reusable) == (code, True)
        assert (lane.data(), lane.data(is_error=True)) == (b"out\n", b"err\n")
        assert sorted(piece.offset for piece in lane.pieces) == [0, 4]
    assert lane.run(["no-such-program"]).exit.exit_code == 127
    assert len(init.lanes()) == 1
    lane.close()
    assert eventually(lambda: not init.lanes())


CONFINEMENT = r"""
grep -E '^(Umask|[UG]id|Groups|Sig[BIP]|ShdPnd|Cap|NoNew|Seccomp|Cpus_allowed:)' /proc/self/status
cat /proc/self/{limits,cgroup,personality,oom_score_adj,mountinfo}; readlink /proc/self/ns/*
ls /proc/self/fd; nice; pwd; env | sort; test "$(cut -d' ' -f6 /proc/$$/stat)" = $$
"""


@pytest.mark.parametrize("user", ["sandbox", "root"])
def test_later_commands_are_confined_like_the_first_and_like_a_run(boot, root, user):
    init = boot(environment=f"user: {user}")
    lane = init.lane()
    first = lane.output(CONFINEMENT)
    lane.output("umask 0; ulimit -n 9; renice 5 $$; cd /tmp")
    assert lane.output(CONFINEMENT) == init.lane().output(CONFINEMENT) == first
    assert "\n0\n1\n2\n3\n0\n/workspace\n" in first, "its streams, and the folder that ls reads"
    rights = "grep -E '^([UG]id|Groups|Sig[BI]|Cap|NoNew|Seccomp)' /proc/self/status"
    assert lane.output(rights) == root.sh(rights).stdout
    limited = {name for line in lane.output("cat /proc/self/cgroup").split()
               if "cubby-" in line or line == "0::/work" for name in line.split(":")[1].split(",")}
    assert limited >= ({""} if CGROUP_V2 else {"memory", "pids", "cpu"})


def test_a_root_workload_cannot_touch_a_lane_or_a_spare(boot):
    init = boot(environment="user: root")
    waiting = init.lane()
    spare = status(init.spare())["NSpid"].split()[-1:]
    assert init.lane().output("""
        for pid in $(grep -l cubby-init /proc/[0-9]*/comm | cut -d/ -f3); do
            echo tried
            kill -STOP $pid || prlimit -p $pid --nofile=1 || renice 5 $pid >&2 ||
                readlink /proc/$pid/fd/3 || continue
            echo reached
        done; kill -9 -1; true""") == "tried\n" * 4
    assert waiting.output("echo $$").split() == spare


def test_a_spare_that_has_died_is_replaced(init, lane):
    spare = init.spare()
    os.kill(spare, signal.SIGKILL)
    assert eventually(lambda: not status(spare))
    assert lane.output("echo ok") == "ok\n"


def test_a_stuck_spare_holds_up_neither_the_lane_nor_the_clock(init, lane):
    os.kill(init.spare(), signal.SIGSTOP)
    lane.start(["true", *["x" * 100_000] * 10], timeout_ms=300).ping()
    event = lane.next()
    assert (event.exit.reason, event.reusable) == (TIMEOUT, True)
    lane.send(forget=True)
    assert lane.output(["bash", "-c", "echo $#", *["x" * 100_000] * 10]) == "9\n"


def test_a_frozen_command_is_reported_and_dies_later(init, lane):
    lane.start("echo up; sleep 999").until(b"up")
    assert not init.launcher.ask(freeze={"paused": True}).failure.code
    lane.ping()
    lane.send(signal=signal.SIGKILL)
    event = lane.end()
    assert (event.exit.signal, event.reusable) == (9, CGROUP_V2), "only v2 lets the frozen die"
    assert not init.launcher.ask(freeze={}).failure.code
    assert eventually(lambda: not init.programs())


def test_the_directory_is_entered_as_the_commands_user(lane):
    lane.output("mkdir -p a/b shut; chmod 0 shut")
    assert lane.output("pwd", directory="a/b") == "/workspace/a/b\n"
    assert lane.output("pwd", directory="/tmp") == "/tmp\n"
    for directory in ("missing", "shut", "/proc/self/fd/4", "/proc/self/fd/5"):
        event = lane.run("pwd", directory=directory)
        assert (event.failure.code, event.reusable) == ("invalid_path", True)
    assert lane.run([]).failure.code
    assert lane.output("pwd") == "/workspace\n"


def test_usage_is_each_commands_own(boot):
    lane = boot("memory: 64MiB").lane()
    hog = lane.run("sleep 999 & exec python3 -c 'b\"x\" * (200 << 20)'")
    assert (hog.exit.reason, hog.exit.left_processes, hog.reusable) == (OUT_OF_MEMORY, False, True)
    small = lane.run(["false"]).exit
    assert (small.reason, small.oom_kills) == (EXITED, 0)
    assert small.peak_memory < 16 * MIB < hog.exit.peak_memory and small.cpu_us < hog.exit.cpu_us


def test_a_missed_network_is_each_commands_own(init, lane):
    dial = "echo >/dev/udp/127.0.0.1/9"
    assert lane.run(f"{dial}; false").exit.missed_network
    assert not lane.run(f"{dial}; true").exit.missed_network
    assert not lane.run("false").exit.missed_network
    assert not init.lane().run("false").exit.missed_network


def test_a_missed_network_is_seen_however_slow_the_lane(init, lane):
    init.spare()
    dawdle = ["strace", "-o/dev/null", "--inject=%network:delay_exit=50ms", f"-p{init.lanes()[0]}"]
    with subprocess.Popen(dawdle, stderr=subprocess.PIPE) as tracer:
        try:
            assert b"attached" in tracer.stderr.readline()
            assert lane.run("echo >/dev/udp/127.0.0.1/9; false").exit.missed_network
        finally:
            tracer.terminate()


def test_the_specs_time_out_binds_only_the_foreground(boot):
    init = boot("command_timeout: 1s")
    free = init.lane().start("sleep 1.3", background=True)
    capped = init.lane().start("sleep 999", timeout_ms=(1 << 64) - 1)
    assert init.lane().run("sleep 999", background=True, timeout_ms=50).exit.reason == TIMEOUT
    assert (capped.end().exit.exit_code, free.end().exit.exit_code) == (124, 0)


BOMB = """
import os
print("up", flush=True)
while True:
    try:
        os.fork() or os.setsid()
    except OSError:
        pass
"""


@pytest.mark.parametrize("how", ["time-out", "signal"])
def test_all_that_a_command_started_is_killed_and_nothing_else(boot, how):
    init = boot("pids: 100")
    init.lane().start("echo up; exec sleep 999").until(b"up")
    lane = init.lane().start(["python3", "-c", BOMB], timeout_ms=1000 if how == "time-out" else 0)
    if how == "signal":
        assert eventually(lambda: len(init.programs()) > 90)
        lane.send(signal=signal.SIGKILL)
    event = lane.end()
    assert event.exit.reason == (TIMEOUT if how == "time-out" else SIGNALED)
    assert eventually(lambda: init.programs() == ["sleep"])
    assert init.lane().output("echo ok | cat") == "ok\n"


def test_a_command_that_asks_to_be_traced_has_not_ended(lane):
    script = ("import ctypes, signal; ctypes.CDLL(None).ptrace(0, 0, 0, 0);"
              "signal.raise_signal(signal.SIGWINCH); exit(5)")
    assert lane.run(["python3", "-c", script]).exit.exit_code == 5


@pytest.mark.parametrize("role", ["WRITER", "READER"])
def test_a_signal_reaches_the_group_from_a_link_that_closes_at_once(lane, role):
    lane.start("trap 'wait; exit 9' TERM; (echo up; exec sleep 999) & wait").until(b"up")
    link = lane.attach(role)
    link.send(signal=signal.SIGTERM)
    link.close()
    event = lane.end()
    assert (event.exit.exit_code, event.exit.left_processes) == (9, False)


def test_a_late_signal_harms_no_other_command(lane):
    lane.start("echo up; sleep 999").until(b"up")
    old = lane.attach("WRITER")
    old.send(signal=signal.SIGKILL)
    assert lane.end().reusable
    lane.send(signal=signal.SIGKILL)
    lane.send(forget=True)
    command = lane.command
    lane.start("echo up; sleep 999").until(b"up")
    assert old.is_closed() and lane.attach("WRITER", command=command).is_closed()


@pytest.mark.parametrize("framed", [True, False])
def test_what_a_command_leaves_lives_on_until_it_is_killed(init, lane, framed):
    event = lane.run("""mkfifo go; (read <go; head -c 3000000 /dev/zero && exec setsid sleep 999) &
                        echo ok""", framed=framed)
    assert (event.exit.left_processes, event.reusable) == (True, False)
    assert (lane.data() if framed else read_all(lane.fds[1])) == b"ok\n"
    lane.close()
    with contextlib.closing(init.lane()) as other:
        other.output("echo >go")
    assert eventually(lambda: init.programs() == ["sleep"])
    lane.attach("WRITER").send(signal=signal.SIGKILL)
    assert eventually(lambda: not init.lanes())


def test_what_a_command_leaves_at_the_pids_limit_is_killed(boot):
    init = boot("pids: 16")
    lane = init.lane()
    event = lane.run(["sh", "-c", "while :; do sleep 999 & done"])
    assert (event.exit.left_processes, event.reusable, init.programs()) == (False, True, [])
    assert lane.run("sleep 999 &").exit.left_processes


def test_commands_cannot_go_far_past_the_pids_limit(boot):
    init = boot("pids: 4")
    init.lane().ping()
    assert {read(Path(path, "work" * CGROUP_V2, "pids.current")) for path in cgroups()} <= {
        "", "0\n"}
    events = [init.lane().start(["sleep", "999"]).next() for _ in range(24)]
    assert sum(event.started for event in events) == (4 if CGROUP_V2 else 20)
    assert (events[-1].failure.code, events[-1].reusable) == ("limit_reached", True)


def test_descriptors_carry_the_streams_with_no_owner(lane):
    assert lane.start("cat; seq 9999999 | head -c 3000000 >&2", framed=False).next().started
    lane.socket.close()
    os.write(lane.fds[0], b"typed")
    os.close(lane.fds.pop(0))
    assert (read_all(lane.fds[1]), read_all(lane.fds[0])) == (pattern(3_000_000), b"typed")
    assert lane.attach("OWNER").next().HasField("exit")


def test_the_exit_does_not_wait_for_a_reader_of_descriptors(init, lane):
    event = lane.run("for i in {1..100}; do echo $i; sleep 0.001; done", framed=False)
    assert not event.reusable
    assert read_all(lane.fds[1]).split() == [b"%d" % n for n in range(1, 101)]
    assert lane.is_closed()


def test_a_reader_that_goes_gives_the_command_sigpipe(lane):
    lane.start(["yes"], framed=False).next()
    assert os.read(lane.fds[1], 2) == b"y\n"
    os.close(lane.fds.pop(1))
    assert lane.end().exit.signal == signal.SIGPIPE


def test_a_terminals_descriptor_goes_out_directly(lane):
    assert lane.start("read; exit $REPLY", framed=False, **TERMINAL).next().started
    terminal, = lane.fds
    os.write(terminal, b"6\n")
    assert lane.end().exit.exit_code == 6


def test_a_foreground_owner_that_lags_loses_nothing(init, lane):
    lane.start("seq 9999999 | head -c 5000000")
    assert eventually(lambda: init.programs())

    def retained():
        with contextlib.closing(lane.attach("READER")) as reader:
            return len(reader.rest())
    assert eventually(lambda: retained() == MIB) and "head" in init.programs()
    assert lane.end().exit.exit_code == 0 and lane.data() == pattern(5_000_000)
    assert max(len(piece.data) for piece in lane.pieces) <= 32 << 10


@pytest.mark.parametrize("background", [True, False])
def test_with_no_owner_the_last_mebibyte_and_the_exit_are_kept(init, lane, background):
    lane.start("seq 9999999 | head -c 3000000; exit 4", background=background).next()
    lane.close()
    for _ in range(2):
        with contextlib.closing(lane.attach("OWNER")) as owner:
            assert owner.end().exit.exit_code == 4
            assert owner.pieces[0].offset == 3_000_000 - MIB
            assert owner.data() == pattern(3_000_000)[-MIB:]
    assert lane.attach("READER", offset=2_999_990).rest() == pattern(3_000_000)[-10:]
    init.channel.sendall(frame("InitRequest", release=True))
    assert eventually(lambda: not init.lanes()) and lane.attach("OWNER").is_closed()


def test_release_spares_a_command_that_runs_or_has_an_owner(init):
    running, owned = init.lane().start("echo up; sleep 999"), init.lane().start("exit 2")
    running.until(b"up")
    running.close()
    owned.end()
    init.channel.sendall(frame("InitRequest", release=True))
    assert running.attach("READER").rest() == b"up\n"
    assert owned.attach("FOLLOWER").end().exit.exit_code == 2


def test_a_follower_hears_what_a_background_owner_hears_at_the_end(lane):
    lane.start("echo one; cat", background=True, open_input=True)
    follower, first = lane.attach("FOLLOWER"), lane.attach("WRITER")
    follower.until(b"one\n")
    first.send(input=b"two\n")
    first.close()
    follower.until(b"two\n")
    lane.ping()
    assert not lane.pieces
    lane.attach("WRITER").send(end_input=True)
    assert follower.end().HasField("exit") and follower.is_closed()
    assert lane.end().reusable and lane.data() == follower.data() == b"one\ntwo\n"


@pytest.mark.parametrize("early", [True, False])
def test_a_slow_reader_gets_the_rest_after_forget(lane, early):
    lane.start("seq 9999999 | head -c 900000", background=True)
    if not early:
        assert lane.end().reusable
    reader = lane.attach("FOLLOWER")
    reader.next()
    if early:
        assert not lane.end().reusable
    lane.send(forget=True)
    if not early:
        lane.start("echo up; cat; echo alive", open_input=True).until(b"up")
        reader.send(signal=signal.SIGKILL)
    assert reader.end().exit.exit_code == 0 and reader.data() == pattern(900_000)
    if not early:
        lane.attach("WRITER").send(end_input=True)
        lane.until(b"alive")


def test_input_waits_for_the_command_and_holds_up_no_other_link(lane):
    lane.start("trap 'exec wc -c' USR1; echo up; while :; do sleep 0.01; done", open_input=True)
    lane.until(b"up\n")
    writer, chunk = lane.attach("WRITER"), frame("InitRequest", input=bytes(20_000))
    writer.socket.settimeout(0.2)
    with pytest.raises(TimeoutError):
        for sent in range(1000):
            assert writer.socket.send(chunk) == len(chunk)
    lane.attach("WRITER").send(signal=signal.SIGUSR1)
    writer.socket.settimeout(PATIENCE)
    writer.send(end_input=True)
    lane.end()
    assert lane.data().split() == [b"up", b"%d" % (sent * 20_000)]


def test_a_framed_terminal_is_resized_typed_at_and_drained(lane):
    lane.start("stty size; cat >/dev/null; stty size; seq 9999", window=dict(rows=5, columns=7),
               **TERMINAL).until(b"5 7")
    writer = lane.attach("WRITER")
    writer.send(window=dict(rows=11, columns=13))
    writer.send(input=b"typed\n")
    writer.send(end_input=True)
    assert lane.end().reusable
    assert lane.data().split() == [b"5", b"7", b"typed", b"11", b"13",
                                   *(b"%d" % n for n in range(1, 10000))]


def test_there_is_always_room_for_an_owner(lane):
    lane.start("sleep 999").next()
    guests = [lane.attach("FOLLOWER") for _ in range(17)]
    guests[15].ping()
    assert guests[16].is_closed()
    owner = lane.attach("OWNER")
    owner.send(signal=signal.SIGTERM)
    assert owner.next().exit.signal == signal.SIGTERM and lane.is_closed()


@pytest.mark.parametrize("role, data", [
    ("OWNER", dict(input=b"x")), ("OWNER", dict(exec={"argv": ["true"]})),
    ("FOLLOWER", dict(end_input=True)), ("WRITER", dict(forget=True)),
    ("WRITER", dict(open_lane=9)), ("OWNER", b"\0\0\0\1\xff"),
    ("WRITER", struct.pack(">I", 9 * MIB))])
def test_a_bad_request_costs_only_its_link(lane, role, data):
    lane.start("cat", open_input=True).next()
    stalled, link = lane.attach("WRITER"), lane.attach(role)
    stalled.socket.sendall(frame("InitRequest", input=b"half")[:-2])
    link.socket.sendall(data if isinstance(data, bytes) else frame("InitRequest", **data))
    assert link.is_closed()
    stalled.socket.sendall(b"lf" + frame("InitRequest", end_input=True))
    owner = lane.attach("OWNER")
    assert owner.end().exit.exit_code == 0 and owner.data() == b"half"


def test_init_passes_over_what_it_does_not_take(init):
    init.channel.sendall(frame("InitSetup", capabilities=(1 << 41) - 1)
                         + frame("InitRequest", open_lane=7) + frame("InitRequest", ping=True))
    assert Link(init.link(attach={"lane": 99})).is_closed()
    assert init.lane().output("echo ok") == "ok\n"


def test_a_stuck_lane_does_not_hold_up_init(init, lane):
    lane.ping()
    os.kill(init.lanes()[0], signal.SIGSTOP)
    for _ in range(1000):
        init.channel.sendall(frame("InitRequest", release=True))
    assert init.lane().output("echo ok") == "ok\n"


@pytest.mark.skipif(CGROUP_V2, reason="too slow for an emulated guest")
def test_lanes_are_limited(init, many_descriptors):
    lanes = [init.lane() for _ in range(1025)]
    assert lanes[-1].next().failure.code == "limit_reached" and lanes[-1].is_closed()
    assert lanes[-2].output("ls /proc/self/fd") == "0\n1\n2\n3\n"
    lanes[0].close()
    assert eventually(lambda: len(init.lanes()) == 1023)
    assert init.lane().output("echo ok") == "ok\n"
