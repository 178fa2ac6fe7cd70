"""Whatever dies while something is stored, forked or removed, the old state stays or the new."""

import concurrent.futures
import contextlib
import fcntl
import os
import socket

import pytest

import stepper
from box import is_alive, kill
from harness import (LAUNCHER, PATIENCE, STATE, children, eventually, leftovers, output, processes,
                     status)
from test_crashes import STRIDE
from test_launcher_lasting import Keeper, await_no_keeper, cubbyd, granted, host  # noqa: F401
from test_launcher_stored import STORED, USE_W, W, end, snapshot
from wire import frame

# The calls after which more is stored, locked, mounted, stopped or running than before.
EFFECTS = {"clone3", "fallocate", "flock", "fsmount", "fsync", "ioctl", "linkat", "mkdirat",
           "pidfd_send_signal", "pwrite64", "sendfile", "sendmsg", "syncfs", "unlinkat", "write"}


class Stepped(Keeper):
    """A launcher of root's. `at_step` is called before each call that it or a child makes."""

    def __init__(self, at_step=lambda step: None):
        self.at_step, self.fds = at_step, []
        self.channel, theirs = socket.socketpair()
        ours, handover = socket.socketpair()
        with theirs, ours, handover:
            pid = os.fork()
            if pid == 0:
                try:
                    os.set_inheritable(os.dup2(theirs.fileno(), 3), True)
                    stepper.submit(handover)
                    os.execv(LAUNCHER, ["cubby-keeper"])
                finally:
                    os._exit(99)
            self.listener = socket.recv_fds(ours, 1, 1)[1][0]
        self.pool = concurrent.futures.ThreadPoolExecutor(1)
        self.serving = self.pool.submit(stepper.serve, self.listener, pid,
                                        lambda step: self.at_step(step))

    def __exit__(self, failure, *_):
        """Returns only when all of its processes have ended."""
        self.channel.close()
        for fd in self.fds:
            os.close(fd)
        if failure:
            kill(*processes("cubby-launcher"))
        with self.pool, os.fdopen(self.listener, "rb", 0):
            self.serving.result(PATIENCE)

    def attempt(self, **request):
        """The reply, or None if the launcher has died."""
        with contextlib.suppress(AssertionError, ConnectionError):
            return self.ask(**request)

    def begin(self, name):
        self.do(recall=name)
        self.start()
        self.init_pid, = processes("cubby-init")
        self.pid = int(status(self.init_pid)["PPid"])


class Moments:
    """Goes on while there is a later call of the launcher's, at which at_step() kills."""

    def __init__(self, stride, victim=lambda step: step.pid):
        self.stride, self.victim, self.due = stride * STRIDE, victim, 1

    def __iter__(self):
        while True:
            self.count, self.step = 0, None
            yield self
            if not self.step:
                return
            self.due += self.stride

    def at_step(self, step):
        if step.role in ("cli", "launcher") and step.name in EFFECTS and (pid := self.victim(step)):
            self.count += 1
            if self.count == self.due:
                self.step = step
                kill(pid)


@pytest.fixture
def state_in_memory(mount):
    """These tests make and remove hundreds of disks."""
    mount("-t", "tmpfs", "-o", "mode=700", "tmpfs", STATE)
    (STATE / "records").mkdir(mode=0o700)


@pytest.fixture
def quick(state_in_memory, host):
    return host


def clear_snapshots(host):
    """Checks that each is whole and that no stray file is there, removes them, and counts them."""
    listed = host.launch(list_stored={}).greeting.stored
    assert len(listed) == len(list(STORED.glob("*/*"))) - len(list(STORED.glob("*/workspace.w")))
    for item in listed:
        fork = host.run(snapshot=item.id)
        assert fork.sh("cat f; ls /tmp") == "kept\n"
        end(fork)
        granted(host.launch(tenant="cubby-one", remove_stored={"id": item.id}).greeting)
    return len(listed)


def filled(host, **fields):
    """The id of a sandbox that has files and no keeper."""
    keeper = host.run(**fields)
    keeper.sh("echo kept >f; echo private >/tmp/f")
    keeper.do(stop=True)
    keeper.hang_up()
    await_no_keeper()
    return keeper.id


def recall_briefly(host, name):
    """A keeper that is dying may still be handed the caller. cubbyd too then tries again."""
    with Keeper(host.cubbyd) as keeper, contextlib.suppress(AssertionError, ConnectionError):
        return not keeper.refuses(recall=name)


def test_a_snapshot_whose_helper_is_killed_costs_the_sandbox_nothing(quick, limits, storage):
    limits(f"disk: 8MiB, storage: {storage}")
    with Stepped() as keeper:
        keeper.do(tenant="cubby-one", create={"template": "default", "lasting": True})
        keeper.start()
        keeper.sh("echo kept >f; echo private >/tmp/f")
        pid, = processes("cubby-launcher")
        moments, outcomes = Moments(4, lambda step: step.pid != pid and step.pid), set()
        for moment in moments:
            keeper.do(open_files={})
            worker, = processes("cubby-files")
            keeper.at_step = lambda step: step.pid != worker and moment.at_step(step)
            code = keeper.refuses(snapshot=True)
            keeper.at_step = lambda step: None
            assert status(worker)["State"][0] != "T", moment.step
            assert keeper.sh("cat f") == "kept\n"
            outcomes.add((code, clear_snapshots(quick)))
            assert eventually(lambda: processes("cubby-files") == [worker]), moment.step
        assert {("", 1), ("unavailable", 0)} <= outcomes and ("", 0) not in outcomes


@pytest.mark.parametrize("fields", [{}, USE_W], ids=["blocks", "files"])
def test_a_keeper_killed_during_a_snapshot_takes_its_helpers_along(quick, limits, fields):
    limits("disk: 8MiB")
    made, counts = filled(quick, **fields), set()
    for moment in Moments(7, lambda step: keeper.pid):
        survivors, seen = [], set()

        def at_step(step):
            moment.at_step(step)
            if moment.step is step:
                eventually(lambda: not is_alive(keeper.pid))
            elif moment.step:  # Each may have had one call waiting already.
                if step.pid in seen and step.name in ("syncfs", "linkat"):
                    survivors.append(step)
                seen.add(step.pid)
        with Stepped() as keeper:  # This ends only if the workload is thawed, and so can die.
            keeper.begin(made)
            with keeper.open_lane() as link:
                link.sendall(frame("InitRequest", command=1, exec={"argv": ["/bin/sleep", "999"]}))
                assert eventually(lambda: any(map(children, children(keeper.init_pid))))
                keeper.at_step = at_step
                reply = keeper.attempt(snapshot=True)
                keeper.at_step = at_step if moment.step else lambda step: None
                kill(keeper.pid)
            await_no_keeper()
            assert eventually(lambda: recall_briefly(quick, made))
        assert not survivors, moment.step
        counts.add(count := clear_snapshots(quick))
        assert count or not reply
        await_no_keeper()
    assert counts == {0, 1}
    keeper = quick.recall(made)
    keeper.start()
    assert keeper.sh("cat f /tmp/f") == "kept\nprivate\n"


@pytest.mark.parametrize("spec", ["disk: 8MiB", "disk: 16MiB"], ids=["blocks", "files"])
def test_a_fork_that_is_killed_leaves_only_the_snapshot(quick, limits, spec):
    limits("disk: 8MiB")
    source = quick.recall(filled(quick))
    made = snapshot(source)
    end(source)
    limits(spec)
    for moment in Moments(5):
        with Stepped(moment.at_step) as keeper:
            keeper.attempt(tenant="cubby-one",
                           create={"template": "default", "lasting": True, "snapshot": made})
        assert eventually(lambda: quick.take_census() or not leftovers()), moment.step
    assert clear_snapshots(quick) == 1


def test_a_first_use_that_is_killed_leaves_no_workspace_or_a_free_one(quick, limits, member):
    limits("disk: 8MiB")
    found = set()
    for moment in Moments(5):
        with Stepped(moment.at_step) as keeper:
            keeper.attempt(tenant="cubby-one", create={"template": "default", **USE_W})
        found.add(len(list(STORED.glob("*/*"))))
        assert output(member.sh("ls; touch f", "--workspace", "w")) == "", moment.step
        output(member.cubby("workspace", "rm", "w"))
    assert found == {0, 1}


def test_a_removal_that_is_killed_leaves_all_or_nothing(quick, limits, member):
    limits("disk: 8MiB")
    found = set()
    for moment in Moments(1):
        output(member.sh("echo kept >f", "--workspace", "w"))
        with Stepped(moment.at_step) as launcher:
            launcher.attempt(tenant="cubby-one", remove_stored=W)
        found.add(output(member.sh("cat f 2>/dev/null; :", "--workspace", "w")))
    assert found == {"kept\n", ""}


@pytest.mark.parametrize("writes, code", [(1, ""), (3, "unavailable")])
def test_a_write_during_the_copy_is_noticed(host, writes, code):
    made, flushed, done = filled(host), [], []

    def at_step(step):
        if step.name == "syncfs":
            flushed.append(step)
        elif step.name == "pwrite64" and len(done) < min(len(flushed), writes):
            with open(f"/proc/{keeper.init_pid}/root/workspace/f", "a") as file:
                file.write("late\n")
                file.flush()
                os.fsync(file.fileno())
            done.append(status(worker)["State"])
    with Stepped() as keeper:
        keeper.begin(made)
        keeper.do(open_files={})
        worker, = processes("cubby-files")
        keeper.at_step = at_step
        reply = keeper.ask(snapshot=True)
        keeper.do(stop=True)
    assert (reply.failure.code, done) == (code, ["T (stopped)"] * writes)
    for item in reply.stored:
        assert host.run(snapshot=item.id).sh("cat f") == "kept\nlate\n"


QUOTA = """
version: 1
specs: {small: {disk: 8MiB}}
environments: {host: {image: host}}
templates: {default: {spec: small, environment: host}}
tenants: {acme: {users: [cubby-one], templates: [default], max_disk: 24MiB}}
"""


def test_two_that_are_made_at_once_cannot_share_one_place_in_the_quota(quick, policy):
    policy(QUOTA)
    rivals = []

    def at_step(step):
        if step.name == "fallocate" and not rivals:
            rivals.append(quick.hold("acme", workspaces=[{"name": "rival"}]))
    with Stepped(at_step) as keeper:
        reply = keeper.ask(tenant="acme", create={"template": "default", **USE_W})
    assert reply.failure.code == "limit_reached"
    assert [file.name for file in STORED.glob("*/*")] == ["workspace.rival"]


def test_nothing_slow_is_done_under_the_records_lock(host):
    host.hold(**USE_W)
    slow = []

    def at_step(step):
        if step.name in ("fsync", "syncfs", "fallocate", "fsmount", "clock_nanosleep"):
            records = os.open(STATE / "records", os.O_RDONLY)
            try:
                fcntl.flock(records, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                slow.append(step)
            os.close(records)
    create = {"template": "default", "lasting": True}
    with Stepped(at_step) as keeper:
        keeper.do(tenant="cubby-one", create={**create, "workspaces": [{"name": "own"}]})
        made = snapshot(keeper)
    both = [{"name": "own", "target": "/own"}, {"name": "w"}]
    for request, code in (({"create": {**create, "snapshot": made}}, ""),
                          ({"create": {**create, "workspaces": both}}, "in_use"),
                          ({"open_stored": {"id": made}}, ""),
                          ({"remove_stored": {"id": made}}, "")):
        with Stepped(at_step) as launcher:
            assert launcher.refuses(tenant="cubby-one", **request) == code
    assert not slow
