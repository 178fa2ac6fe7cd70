"""Whatever dies or fails, and whenever: no workload runs unconfined, and nothing is left."""

import contextlib
import errno
import fcntl
import itertools
import os
import signal

import pytest

import stepper
from harness import (LAUNCHER, PATIENCE, STATE, assert_nothing_left, cgroups, children, eventually,
                     leftovers, loop_devices, output, processes, read, refused, same_file)
from running import running
from wire import Launcher, keep_workspace

# An emulated guest tries a sample of the moments.
STRIDE = 7 if os.environ.get("CUBBY_GUEST") else 1

JOB = ["run", "--in", "in", "--out", "out.tar", "--", "sh", "-c", "cp -r . /tmp/copy"]


def thinned(steps):
    """Of each unbroken run of the same call by the same role, the first and the last."""
    kept = []
    for role in ("launcher", "init", "command"):
        own = (step for step in steps if step.role == role)
        for _, same in itertools.groupby(own, lambda step: step.name):
            same = list(same)
            kept += dict.fromkeys([same[0][:3], same[-1][:3]])
    return kept


def sweep(caller):
    # A process that has ended may take a moment more to let go of its record.
    for record in STATE.glob("records/*"):
        with contextlib.suppress(FileNotFoundError), open(record) as held:
            fcntl.flock(held, fcntl.LOCK_SH)
    output(caller.sh("true"))
    assert_nothing_left()


@pytest.fixture
def small(limits, storage):
    limits(f"storage: {storage}, disk: 16MiB")


@pytest.fixture
def moments(member, small):
    """Counts of system calls, spread over a job with an import and an export."""
    member.write({f"in/{number}": bytes(100_000) for number in range(8)})
    result = stepper.run(member, JOB)
    output(result)
    return range(3, len(result.steps), STRIDE * len(result.steps) // 60)


def test_killing_cubby_at_any_moment_leaves_nothing(member, moments):
    killed = 0
    for moment in moments:
        seen = []

        def at_step(step):
            seen.append(step)
            if len(seen) == moment:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(seen[0].pid, signal.SIGKILL)
        killed += stepper.run(member, JOB, at_step).returncode == -signal.SIGKILL
        assert eventually(lambda: not leftovers()), (seen[moment - 1], leftovers())
    assert killed > len(moments) / 2


def test_killing_the_launcher_at_any_moment_leaves_only_what_the_next_one_sweeps(member, moments):
    left = 0
    for moment in moments:
        seen = []

        def at_step(step):
            seen.append(step)
            if len(seen) == moment:
                # Only the keeper mounts anything before init exists.
                keeper = next((step.pid for step in seen if step.name == "fsopen"), None)
                if same_file(f"/proc/{keeper}/exe", LAUNCHER):
                    os.kill(keeper, signal.SIGKILL)
        # This returns only when every process of the job has ended.
        assert stepper.run(member, JOB, at_step).returncode in (0, 125)
        left += bool(list(STATE.glob("records/*")))
        sweep(member)
    assert left > len(moments) / 3


def is_dead(pid):
    return read(f"/proc/{pid}/stat").rpartition(") ")[2][:1] in ("", "Z")


@pytest.mark.parametrize("victim", ["cli", "keeper", "init"])
def test_the_workload_dies_with_any_process_above_it(caller, small, victim):
    with running(caller, before="trap '' TERM HUP; setsid sleep 999 &") as sandbox:
        workload = [sandbox.command, *children(sandbox.command)]
        if victim == "keeper":
            sandbox.cli.send_signal(signal.SIGSTOP)  # So that it cannot help.
        os.kill(sandbox.cli.pid if victim == "cli" else getattr(sandbox, victim), signal.SIGKILL)
        assert len(workload) == 2 and eventually(lambda: all(map(is_dead, workload)))
        sandbox.cli.send_signal(signal.SIGCONT)
        assert sandbox.cli.wait(PATIENCE) == (-signal.SIGKILL if victim == "cli" else 125)
    if victim == "keeper":
        assert eventually(lambda: not loop_devices()) and cgroups()
        sweep(caller)


def crash(caller):
    with running(caller) as sandbox:
        os.kill(sandbox.keeper, signal.SIGKILL)
        assert eventually(lambda: is_dead(sandbox.init) and is_dead(sandbox.keeper))


def test_a_sweep_spares_kept_workspaces_and_running_sandboxes(member, neighbour, small):
    kept = keep_workspace(member)
    with running(member, before="echo mine >file", after="cat file") as alive:
        before = set(STATE.glob("records/*"))
        crash(member)
        output(neighbour.sh("true"))
        assert eventually(lambda: set(STATE.glob("records/*")) == before)
        assert output(alive.finish()) == "mine\n"
    output(member.cubby("destroy", kept, "--out", "out.tar"))


def test_a_workspace_on_disk_outlives_a_launcher_that_dies_exporting_it(member):
    kept = keep_workspace(member)
    with Launcher(member) as launcher:
        assert launcher.ask(reopen=kept).sandbox.id
        launcher.ask(open_files={})
        keeper, = processes("cubby-launcher")
        os.kill(keeper, signal.SIGKILL)
        assert eventually(lambda: not processes("cubby-files") and not loop_devices())
    output(member.cubby("destroy", kept, "--out", "out.tar"))


def test_a_workspace_in_memory_is_lost_with_its_keeper(member, limits):
    limits("storage: memory")
    kept = keep_workspace(member)
    keeper, = processes("cubby-launcher")
    os.kill(keeper, signal.SIGKILL)
    assert eventually(lambda: is_dead(keeper))
    refused(member.cubby("export", kept, "out.tar"), "not_found", status=1)


def test_a_record_that_was_never_written_is_swept_with_its_volume(member):
    output(member.sh("true"))
    for folder in ("records", "volumes"):
        (STATE / folder / "0123456789abcdef").touch(0o600)
    sweep(member)


# Calls that cannot fail, are retried, or decide nothing about confinement.
HARMLESS = {"close", "poll", "ppoll", "brk", "mmap", "munmap", "exit", "exit_group", "getpid",
            "getuid", "geteuid", "getgid", "gettid", "umask", "clock_gettime", "access",
            "faccessat", "faccessat2", "fstatfs"}


def may_fail(step):
    return (step.name in HARMLESS or step[:2] in (
        ("launcher", "setsid"),  # It forks, and tries again.
        ("init", "pread64"), ("command", "rt_sigprocmask"))
        # Sending a child to another processor is only a hint.
        or step.role == "launcher" and step.name.startswith("sched_") and "affinity" in step.name
        or step.name == "flock" and step.args[1] == fcntl.LOCK_UN
        or step.name == "fallocate" and step.args[1] != 0)


def between(steps, role, first, last):
    """A role's calls, from the first of one name to the first that `last` accepts."""
    own = list(itertools.dropwhile(lambda step: first and step.name != first,
                                   (step for step in steps if step.role == role)))
    return own[:next(index for index, step in enumerate(own) if last(step)) + 1]


def set_up_steps(steps):
    """All that leads to the command, less what libraries do before a program's main()."""
    return [step for step in (
        *between(steps, "launcher", "getsockopt",
                 lambda step: step.name == "sendmsg" and step.args[0] == 3),
        *between(steps, "init", None, lambda step: step.name == "execveat"),
        *between(steps, "init", "signalfd4", lambda step: step.name == "clone3"),
        *between(steps, "command", None, lambda step: step.name == "execve")) if not may_fail(step)]


def test_no_workload_starts_once_a_step_of_set_up_has_failed(root, limits):
    limits("disk: 16MiB, network: {allow: [example.test]}")
    root.write({"lent/.git/config": ""})
    args = ["run", "--mount", "lent:/data:rw", "--", "/bin/echo", "started"]
    sweep(root)
    trial = stepper.run(root, args)
    assert output(trial) == "started\n"
    faults, ignored = thinned(set_up_steps(trial.steps))[::STRIDE], []
    for fault in faults:
        result = stepper.run(root, args, lambda step: step[:3] == fault and not may_fail(step)
                             and errno.EIO)
        if result.stdout:
            ignored += [step for step in result.steps if step[:3] == fault and not may_fail(step)]
        if list(STATE.glob("records/*")):
            output(root.sh("true"))
        assert eventually(lambda: not leftovers()), (fault, leftovers())
    assert len(faults) > 200 // STRIDE and ignored == []
